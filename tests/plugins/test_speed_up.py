"""--speed_up: its choice among remedies, its proof, and the files that it writes."""

from pathlib import Path

import converting
import numpy as np
import onnx
import pytest
from converting import layers, normal, result_of, snr_of
from speeding import Clinic, assert_same_answers, kept, rejected, saved_types, speed_up, swap

import lar
from lar.remedies import Change, Remedy
from lar.remedies.search import cases

import decoders
from support import contents, parse, run, save, warnings

ONE, MINUS = np.float32(1), np.float32(-1)
X = {"x": normal(3, 8)}
ABS = swap("Abs", lambda op, x: op.Max(x, op.Mul(x, MINUS)))
NEG = swap("Neg", lambda op, x: op.Mul(x, MINUS))
TAN = swap("Tan", lambda op, x: op.Div(op.Sin(x), op.Cos(x)))
SINH = swap("Sinh", lambda op, x: op.Mul(op.Tanh(x), op.Cosh(x)))


def chain(body="a = Abs(x)  b = Neg(a)  y = Tanh(b)", **options):
    return parse(f"g (float[n,8] x) => (float[n,8] y) {{ {body} }}", **options)


@pytest.fixture(autouse=True)
def only_the_tests_remedies(request):
    if "built_in" not in request.node.name:
        request.getfixturevalue("no_built_in_remedies")


# The choice.


def test_each_cause_has_its_nodes_and_its_gain_and_the_total_has_an_interval(capfd):
    model = chain("[first] a = Abs(x)  b = Neg(a)  y = Tanh(b)")
    report = speed_up(model, [ABS, NEG], {"Abs": 2, "Neg": 1}, quiet=False)
    found = report["speed_up"]
    assert (found["ratio"], found["times_as_fast"]) == pytest.approx((1 / 4, 4))
    assert found["ratio_interval"] == pytest.approx([1 / 4, 1 / 4])
    assert [(each["name"], each["nodes"], each["ratio"]) for each in found["remedies"]] == [
        ("abs", ["first"], pytest.approx(1 / 3)),
        ("neg", ["Neg_1"], pytest.approx(1 / 2)),
    ]
    assert_same_answers(X)
    shown = capfd.readouterr().out
    assert "wrote fast.onnx, 4.00 times as fast (95% interval 4.00 to 4.00)" in shown
    assert any("3.00×" in line and "Abs is slow." in line and "first" in line for line in shown.splitlines())


def test_a_remedy_that_hurts_is_dropped_although_the_whole_would_win():
    report = speed_up(chain(), [ABS, NEG], {"Abs": 3, "Mul": 0.2})
    assert (kept(report), rejected(report)) == (["abs"], {"neg": "it is slower"})
    assert "Neg" in saved_types()


def test_a_remedy_that_only_brings_out_an_earlier_ones_pattern_is_kept():
    opener = swap("Abs", lambda op, x: op.Max(x, op.Neg(x)), "opener", order=90)
    report = speed_up(chain("y = Abs(x)"), [NEG, opener], {"Abs": 1, "Neg": 5})
    assert (sorted(kept(report)), saved_types()) == (["neg", "opener"], ["Mul", "Max"])
    assert [each["brings_out"] for each in report["speed_up"]["remedies"]] == [[], ["neg"]]


def test_gains_that_are_too_small_alone_are_kept_together():
    model = chain("a = Abs(x)  b = Neg(a)  c = Tanh(b)  d = Tan(c)  y = Sinh(d)")
    report = speed_up(model, [ABS, NEG, TAN, SINH], dict.fromkeys(["Abs", "Neg", "Tan", "Sinh"], 0.009))
    assert len(kept(report)) == 4 and report["speed_up"]["ratio"] == pytest.approx(1 / 1.036)


def test_a_remedy_without_effect_stays_for_those_small_gains_that_need_it():
    def directly(op, x):
        return op.Mul(x, MINUS) if x.producer() is None else None

    remedies = [swap("Identity", lambda op, x: x, order=10), swap("Neg", directly), TAN, SINH, ABS]
    model = chain("i = Identity(x)  a = Neg(i)  b = Abs(a)  c = Tanh(b)  d = Tan(c)  y = Sinh(d)")
    report = speed_up(model, remedies, dict.fromkeys(["Abs", "Neg", "Tan", "Sinh"], 0.009))
    assert {"identity", "neg"} < set(kept(report)), rejected(report)


def test_of_two_remedies_for_one_cause_the_one_that_was_in_the_way_gives_way():
    clumsy = swap("Neg", lambda op, x: op.Div(x, MINUS), "clumsy", order=10)
    report = speed_up(chain(), [clumsy, NEG], {"Neg": 1, "Div": 2})
    assert (kept(report), list(rejected(report))) == (["neg"], ["clumsy"])


@pytest.mark.parametrize("gain", [0.5, 3])
def test_a_remedy_is_kept_only_in_the_places_where_it_helps(gain):
    model = chain("[good] a = Neg(x)  b = Tanh(a)  [bad] y = Neg(b)")
    report = speed_up(model, [NEG], {"good": gain, "bad__Mul": 1})
    (remedy,) = report["speed_up"]["remedies"]
    assert (remedy["nodes"], saved_types()) == (["good"], ["Mul", "Tanh", "Neg"])
    assert remedy["ratio"] == pytest.approx(1 / (1 + gain))


def test_a_gain_is_seen_on_a_machine_that_holds_up_most_runs():
    delays = iter(np.random.default_rng(0).choice([0, 0, 4, 9, 20], 100_000))

    def price(nodes, inputs):
        return next(delays) + 0.1 * sum(node.op_type == "Neg" for node in nodes)

    assert speed_up(chain(), [NEG], price, tick_ms=1)["speed_up"]["ratio"] == pytest.approx(1 / 1.1)


def test_what_the_engine_does_by_itself_is_not_raced():
    report = speed_up(chain("a = Identity(x)  y = Tanh(a)"), [swap("Identity", lambda op, x: x)], {})
    assert (rejected(report), report["speed_up"]["races"]) == (
        {"identity": "the engine does the same by itself"},
        0,
    )


def test_the_sizes_of_a_feed_count_by_their_time():
    """The remedy wins on three items of four, but loses more than that on the long one."""

    def price(nodes, inputs):
        is_long, is_remedied = len(inputs["x"]) > 10, any(node.op_type == "Mul" for node in nodes)
        return (20 if is_remedied else 10) if is_long else (0 if is_remedied else 1)

    Path("items").mkdir()
    for number, rows in enumerate([2, 3, 4, 50]):
        np.savez(f"items/{number}.npz", x=normal(rows, 8, seed=number))
    assert rejected(speed_up(chain(), [NEG], price, feed="items")) == {"neg": "it is slower"}


def test_the_opset_and_the_engines_operators_are_told_and_portable_rules_them_out():
    class Newer(swap("Neg", None, "newer")):
        def rewrite(self, editor):
            if editor.reaches_opset(17):
                yield from NEG().rewrite(editor)

    fused = swap("Sigmoid", lambda op, x: op.Div(op.QuickGelu(x, alpha=1.0, _domain="com.microsoft"), x))
    arguments = chain("a = Neg(x)  b = Sigmoid(a)  y = Abs(b)", opset=13), [Newer, fused, ABS]
    prices = {"Neg": 1, "Sigmoid": 1, "Abs": 1}
    summary = result_of(speed_up(*arguments, prices), "speed_up")["summary"]
    assert summary.endswith("it now needs opset 17 (was 13) and onnxruntime's own QuickGelu")
    report = speed_up(*arguments, prices, portable=True)
    assert (kept(report), rejected(report)) == (["abs"], {})
    assert [(each.domain, each.version) for each in onnx.load("fast.onnx").opset_import] == [("", 13)]


# The proof.


def crash(op, x):
    raise KeyError("axis")


@pytest.mark.parametrize(
    ("rewrite", "reason"),
    [
        (crash, "it failed with KeyError: 'axis'"),
        (lambda op, x: op.Mul(x, np.float64(1)), "checker refuses"),
        (lambda op, x: op.Unheard(x, _domain="com.microsoft"), "does not run"),
        (lambda op, x: op.Mul(op.Max(x, op.Mul(x, MINUS)), np.float32(1.002)), "changes the output y"),
        (lambda op, x: x, "with signed values"),
        (lambda op, x: op.Min(op.Max(x, op.Mul(x, MINUS)), np.float32(6)), "with large values"),
        (lambda op, x: op.Reshape(op.Max(x, op.Mul(x, MINUS)), np.int64([1, -1])), "free dimensions above 1"),
    ],
)
def test_a_faulty_remedy_is_named_and_left_out_and_the_others_are_kept(rewrite, reason):
    model = chain("a = Abs(x)  b = Neg(a)  c = Sin(b)  y = Tan(c)")
    report = speed_up(model, [NEG, swap("Abs", rewrite, "pretender"), TAN], {"Abs": 1, "Neg": 1, "Tan": 1})
    assert sorted(kept(report)) == ["neg", "tan"]
    assert reason in rejected(report)["pretender"]
    assert any(note.startswith("the remedy pretender is left out") for note in report["notes"])
    assert_same_answers(X)


def test_a_mask_is_not_taken_for_a_length():
    def as_length(op, mask):
        length = op.ReduceSum(mask, np.int64([1]))
        places = op.CumSum(op.Add(op.Mul(mask, np.float32(0)), ONE), np.int64(1))
        return op.Cast(op.LessOrEqual(places, length), to=1)

    body = "m = Cast<to=1>(attention_mask)  a = Abs(m)  y = Mul(a, x)"
    model = parse(f"g (float[n,t] x, int64[n,t] attention_mask) => (float[n,t] y) {{ {body} }}")
    assert "a mask with gaps" in rejected(speed_up(model, [swap("Abs", as_length)], {"Abs": 1}))["abs"]


def test_given_inputs_are_verified_at_other_sizes_too():
    np.savez("x.npz", **X)
    frozen = swap("Neg", lambda op, x: op.Reshape(op.Mul(x, MINUS), np.int64([3, 8])))
    assert "does not run" in rejected(speed_up(chain(), [frozen], {"Neg": 1}, input="x.npz"))["neg"]


def test_given_inputs_are_verified_with_other_values_too():
    np.savez("x.npz", x=np.abs(normal(3, 8)))
    model = parse("g (float[3,8] x) => (float[3,8] y) { y = Abs(x) }")
    report = speed_up(model, [swap("Abs", lambda op, x: x)], {"Abs": 1}, input="x.npz")
    assert "with other signs and magnitudes" in rejected(report)["abs"]


def test_the_saved_file_is_held_to_every_item_of_a_feed():
    items = np.abs(normal(12, 8))
    items[7, 0] = 100
    np.save("items.npy", items)
    clipped = swap("Neg", lambda op, x: op.Mul(op.Min(x, np.float32(50)), MINUS))
    model = parse("g (float[1,8] x) => (float[1,8] y) { a = Abs(x)  y = Neg(a) }")
    report = speed_up(model, [ABS, clipped], {"Abs": 1, "Neg": 1}, feed="items.npy")
    assert (kept(report), report["speed_up"]["verified"]["input_sets"]) == (["abs"], 12)


@pytest.mark.parametrize(
    ("remedy", "is_kept"), [(NEG, True), (swap("Neg", lambda op, x: op.Mul(x, ONE)), False)]
)
def test_a_branch_that_no_input_takes_is_verified(remedy, is_kept):
    branches = (
        "then_branch=t () => (float[n,8] a) { a = Neg(x) }, else_branch=e () => (float[n,8] b) { b = Sin(x) }"
    )
    model = chain(f"s = ReduceSum<keepdims=0>(x)  c = Greater(s, huge)  y = If<{branches}>(c)", huge=1e9)
    report = speed_up(model, [remedy], {"Neg": 1})
    if is_kept:
        assert report["speed_up"]["verified"]["forced_branches"] == 1
    else:
        assert "the other branch of If_2" in rejected(report)["neg"]


def test_made_up_inputs_on_which_a_loop_never_ends_are_given_up(monkeypatch):
    monkeypatch.setattr(cases, "PATIENCE_SECONDS", 0.05)
    body = "b (int64 i, bool c, float[1] v) => (bool on, float[1] w) { w = Add(v, x)  on = Less(w, two) }"
    text = f"g (float[1] x) => (float[1] y) {{ s = Loop<body={body}>(, yes, x)  y = Neg(s) }}"
    monkeypatch.setattr(cases, "PATIENCE_RUNS", 0)
    report = speed_up(parse(text, two=2.0, yes=True), [NEG], {"Neg": 1})
    assert (
        kept(report) == ["neg"] and "negative values" not in report["speed_up"]["verified"]["further_inputs"]
    )


def test_a_random_model_is_verified_on_the_same_draws():
    model = chain("r = RandomNormalLike(x)  a = Abs(r)  b = Add(a, x)  y = Neg(b)")
    report = speed_up(model, [NEG, swap("Abs", lambda op, x: x)], {"Abs": 1, "Neg": 1})
    assert (kept(report), list(rejected(report))) == (["neg"], ["abs"])
    assert saved_types() == ["RandomNormalLike", "Abs", "Add", "Mul"]


@pytest.mark.parametrize(("factor", "is_kept"), [(1 + 2e-7, True), (1.003, False)])
def test_rounding_that_a_quantiser_amplifies_is_no_fault_but_a_larger_change_is(factor, is_kept):
    body = "a = Tanh(x)  b = Neg(a)  q = QuantizeLinear(b, step, zero)  y = DequantizeLinear(q, step, zero)"
    model = parse(f"g (float[64,4096] x) => (float[64,4096] y) {{ {body} }}", step=0.001, zero=np.int16(0))
    np.savez("x.npz", x=normal(64, 4096))
    scaled = swap("Neg", lambda op, x: op.Mul(x, np.float32(-factor)))
    report = speed_up(model, [scaled], {"Neg": 1}, input="x.npz")
    assert bool(kept(report)) == is_kept
    assert not is_kept or report["speed_up"]["verified"]["amplifies_rounding"]


def test_a_model_that_makes_noise_of_its_own_rounding_excuses_nothing():
    model = chain("a = Tanh(x)  b = Neg(a)  c = Mul(b, huge)  y = Sin(c)", huge=1e7)
    np.savez("x.npz", x=normal(64, 8))
    rounded = swap("Neg", lambda op, x: op.Mul(x, np.float32(-1 - 2e-7)))
    assert "amplifies its rounding" in rejected(speed_up(model, [rounded], {"Neg": 1}, input="x.npz"))["neg"]


def test_once_it_is_late_a_fault_costs_the_remedies_after_it_and_not_the_file():
    class Dawdling(swap("Sinh", lambda op, x: x, "dawdling", order=60)):
        def rewrite(self, editor):
            for change in super().rewrite(editor):
                clinic.clock.time_ns += 40 * 10**9
                yield change

    later = swap("Neg", lambda op, x: op.Mul(x, MINUS), order=70)
    clinic = Clinic([ABS, Dawdling, later], {"Abs": 2, "Neg": 1})
    report = run(chain("a = Abs(x)  b = Sinh(a)  y = Neg(b)"), speed_up="fast.onnx", plugins=[clinic])
    assert (kept(report), rejected(report)["neg"]) == (["abs"], "no time was left to verify it")


def test_float16_is_held_to_its_own_rounding_and_a_users_bound_is_kept_too():
    model = parse("g (float16[n,64] x) => (float16[n,64] y) { a = Tanh(x)  y = Tan(a) }")
    assert kept(speed_up(model, [TAN], {"Tan": 1})) == ["tan"]
    assert "misses --min_snr 100" in rejected(speed_up(model, [TAN], {"Tan": 1}, min_snr=100))["tan"]


def test_a_carried_state_is_part_of_the_proof():
    model = parse("g (float[1,8] x, float[1,8] h) => (float[1,8] y) { a = Neg(h)  y = Sub(x, a) }")
    clipped = swap("Neg", lambda op, h: op.Mul(op.Min(h, np.float32(3)), MINUS))
    assert kept(speed_up(model, [NEG], {"Neg": 1}, state="y:h", iter=9)) == ["neg"]
    assert not kept(speed_up(model, [clipped], {"Neg": 1}, state="y:h", iter=9))


def test_outputs_that_show_nothing_prove_nothing():
    model = chain("a = Neg(x)  b = Add(a, x)  y = Relu(b)")
    report = speed_up(model, [swap("Neg", lambda op, x: op.Mul(x, MINUS))], {"Neg": 1})
    assert result_of(report, "speed_up")["verdict"] == "undecided"
    assert "the output y is all zero" in warnings(report)[-1]["message"]
    assert Path("fast.onnx").read_bytes() == Path("model.onnx").read_bytes()


def test_names_dimensions_and_metadata_stay():
    class Vain(NEG):
        def apply(self, model):
            changes = super().apply(model)
            model.proto.producer_name = "vain"
            del model.proto.metadata_props[:]
            return changes

    class Freezing(Remedy):
        name, cause, cure = "freezing", "The batch is free.", "It is fixed."

        def apply(self, model):
            model.proto.graph.output[0].type.tensor_type.shape.dim[0].dim_value = 1
            return [Change()]

    model = chain()
    model.producer_name, model.doc_string = "exporter", "A model."
    model.metadata_props.add(key="labels", value="cat,dog")
    report, saved = speed_up(model, [Vain, Freezing], {"Neg": 1}), onnx.load("fast.onnx")
    assert (kept(report), rejected(report)) == (
        ["neg"],
        {"freezing": "it changed the declared type or shape of y"},
    )
    for each in (model, saved):
        del each.graph.node[:], each.graph.initializer[:]
    assert saved == model


# The files, and the ways to end.


@pytest.mark.parametrize(("remedies", "price"), [([], 0), ([NEG], 0.02)])
def test_if_nothing_helps_the_file_is_the_original(remedies, price):
    report = speed_up(chain(), remedies, {"Neg": price})
    assert (report["speed_up"]["ratio"], kept(report)) == (1, [])
    assert Path("fast.onnx").read_bytes() == Path("model.onnx").read_bytes()
    assert sorted(path.name for path in Path().iterdir()) == ["fast.onnx", "model.onnx"]


@pytest.mark.parametrize("price", [0, 1])
def test_external_weights_go_along_into_another_folder(price):
    model = parse(
        "g (float[n,128] x) => (float[n,128] y) { a = MatMul(x, w)  y = Neg(a) }", w=normal(128, 128)
    )
    onnx.save(model, "model.onnx", save_as_external_data=True, location="weights.bin")
    Path("out").mkdir()
    report = speed_up("model.onnx", [NEG], {"Neg": price}, "out/fast.onnx")
    assert (report["speed_up"]["files"], len(kept(report))) == (["fast.onnx.data", "fast.onnx"], price)
    assert_same_answers({"x": normal(2, 128)}, "out/fast.onnx")


def test_a_runs_rewrite_is_in_the_file():
    class Doubling:
        def lar_rewrite(self, run):
            with run.graph_model.edit() as proto:
                proto.graph.node[-1].op_type = "Sin"

    run(chain(), speed_up="fast.onnx", plugins=[Doubling()])
    assert saved_types() == ["Abs", "Neg", "Sin"]


@pytest.mark.parametrize("convention", ["optimum", pytest.param("encoder, paired", marks=pytest.mark.slow)])
def test_a_language_models_folder(convention):
    folder, _ = decoders.export(convention)
    spelt = swap("Softmax", lambda op, x: op.Exp(op.LogSoftmax(x)))
    wrong = swap("MatMul", lambda op, a, b: op.Gemm(a, b), order=90)
    report = speed_up(folder, [spelt, wrong], {"Softmax": 1}, "fast", prompt="the cat sat", generate=3)
    assert kept(report) == ["softmax"]
    assert report["speed_up"]["verified"]["further_inputs"] == ["a longer prompt beside a padded one"]
    assert {path.name for path in Path(folder).iterdir()} <= {path.name for path in Path("fast").iterdir()}
    assert run("fast", prompt="the cat sat", generate=3, compare=folder)["compare"]["passed"]


def test_when_the_time_is_over_the_file_is_the_original():
    report = speed_up(chain(), [ABS, NEG], {"Abs": 2, "Neg": 1}, max_time=0.01)
    assert not report["speed_up"]["complete"]
    assert Path("fast.onnx").read_bytes() == Path("model.onnx").read_bytes()


def test_a_short_time_still_gives_a_verified_model_of_the_remedies_so_far():
    class Dawdling(ABS):
        def rewrite(self, editor):
            for change in super().rewrite(editor):
                clinic.clock.time_ns += 70 * 10**9
                yield change

    clinic = Clinic([Dawdling, NEG], {"Abs": 2, "Neg": 1})
    report = run(chain(), speed_up="fast.onnx", plugins=[clinic], max_time=100)
    assert (kept(report), report["speed_up"]["complete"]) == (["abs"], False)


def test_ctrl_c_leaves_an_earlier_file_as_it_is():
    def interrupt(op, x):
        raise KeyboardInterrupt

    Path("fast.onnx").write_text("earlier")
    save(chain())
    before = contents()
    with pytest.raises(KeyboardInterrupt):
        run("model.onnx", speed_up="fast.onnx", plugins=[Clinic([ABS, swap("Neg", interrupt)], {})])
    assert contents() == before


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--speed_up model.onnx", "model.onnx"),
        ("--speed_up folder", "must name an .onnx file"),
        ("--speed_up fast.onnx --lite", "flavour"),
        ("--portable", "does nothing without"),
        ("--speed_up a.onnx --convert int8 --convert_output a.onnx", "both write"),
    ],
)
def test_refusals(cli, flags, words):
    save(chain())
    before = contents()
    cli("model.onnx", *flags.split()).refused(words)
    assert contents() == before


def test_a_plugin_module_adds_a_remedy(cli):
    Path("mine.py").write_text(
        "from speeding import swap\n\n"
        "def lar_remedies():\n    return [swap('Abs', lambda op, x: x, 'careless')]\n"
    )
    result = cli(save(chain()), "--speed_up", "fast.onnx", "--plugin", "mine.py")
    assert result.code == 0 and "the remedy careless is left out" in result.err


def test_a_built_in_remedy_works_end_to_end():
    model = layers(2)
    model.graph.input.extend(
        onnx.helper.make_tensor_value_info(w.name, 1, w.dims) for w in model.graph.initializer
    )
    save(model)
    report = speed_up("model.onnx", [], lambda nodes, inputs: len(nodes[0].scope.proto.input))
    assert kept(report) == ["weights-as-inputs"]
    assert_same_answers({"t0": normal(2, 64)})


# With --convert.


def convert(remedies, prices, **flags):
    model = layers(2)
    model.graph.node[-1].output[0] = "last"
    model.graph.node.append(onnx.helper.make_node("Tanh", ["last"], ["squashed"]))
    model.graph.node.append(onnx.helper.make_node("Neg", ["squashed"], ["t2"]))
    np.save("data.npy", normal(12, 64))
    flags |= {"convert": "int8", "convert_output": "small.onnx", "feed": "data.npy", "min_snr": 20}
    report = lar.run(save(model), plugins=[Clinic(remedies, prices)], quiet=True, **flags)
    assert snr_of("small.onnx", model, {"t0": normal(4, 64, seed=3)}) > 20
    assert report["convert"]["bytes"] == Path("small.onnx").stat().st_size
    return report


def test_a_conversion_uses_the_remedies_but_for_those_that_would_undo_it():
    report = convert([NEG], {"Neg": 1})
    assert [each["name"] for each in report["convert"]["remedies"]] == ["neg"]
    assert "Neg" not in saved_types("small.onnx") and report["convert"]["speed"]["ratio"] == pytest.approx(
        0.5
    )
    undoing = swap("Neg", lambda op, x: op.Mul(x, MINUS), undoes_conversion=True)
    assert not convert([undoing], {"Neg": 1})["convert"]["remedies"]


def test_remedies_let_a_conversion_quantise_an_einsum():
    text = 'g (float[n,64] x) => (float[n,64] y) { y = Einsum<equation="bi,oi->bo">(x, w) }'
    report = converting.convert(parse(text, w=normal(64, 64)), "int8", normal(12, 64), min_snr=20)
    assert report["convert"]["converted_nodes"] == 1 and "Einsum" not in saved_types("out.onnx")


def test_only_with_speed_up_may_a_conversion_come_to_need_the_engines_operators():
    fused = swap(
        "Neg", lambda op, x: op.Mul(op.QuickGelu(x, alpha=0.0, _domain="com.microsoft"), np.float32(-2))
    )
    assert not convert([fused], {"Neg": 1})["convert"]["remedies"]
    report = convert([fused], {"Neg": 1}, speed_up="fast.onnx")
    assert (
        report["convert"]["new_engine_operators"]
        == report["speed_up"]["new_engine_operators"]
        == ["QuickGelu"]
    )
    assert_same_answers({"t0": normal(2, 64)})
