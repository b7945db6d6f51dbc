import numpy as np
import onnx
import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16

from lar_plugins.checks.compare import lar_describe_report

from generated import Generated, quantise
from support import (
    ROOT,
    errors,
    f32,
    failure,
    fetch_every_tensor,
    parse,
    require_webgpu,
    run,
    save,
    save_ort,
    warnings,
)

CHAIN = "g (float[n] x) => (y) {{ [first] a = Sin(x) [second] b = {}(a) [third] y = Neg(b) }}"
GELU = """g (float[1,8,64] x) => (y) <float root = {1.4142135}, float one = {1}, float half = {0.5}> {
    [bias] b = Add(x, w) d = Div(b, root) [erf] e = Erf(d) s = Add(e, one) m = Mul(b, s) [last] gelu = Mul(m, half) y = Neg(gelu) }"""
LOOP = """g (float[1] x) => (y) <int64 n = {{{trips}}}, float top = {{{top}}}> {{
    y = Loop(n, "", x) <body = b (int64 i, bool c, float[1] s) => (bool c, float[1] t) {{ d = Add(s, s) [cap] t = Min(d, top) }}> }}"""


def by_name(report):
    return {tensor["name"]: tensor for tensor in report["compare"]["tensors"]}


def test_figures_are_those_of_fetching_every_tensor():
    inputs, ours, theirs = {"x": f32([0.5, 1, 2])}, parse(CHAIN.format("Tanh")), parse(CHAIN.format("Atan"))
    report = run(ours, input=inputs, compare=save(theirs, "other.onnx"))
    (finding,) = errors(report)
    assert (finding["tensor"], finding["node"], finding["later"]) == ("b", "second", ["y"])
    e, g = (fetch_every_tensor(model, inputs)["y"].astype(float) for model in (theirs, ours))
    found = by_name(report)["y"]
    assert found["max_abs_error"] == abs(e - g).max()
    assert found["snr_db"] == pytest.approx(20 * np.log10(np.linalg.norm(e) / np.linalg.norm(e - g)))
    assert found["cosine"] == pytest.approx(e @ g / np.linalg.norm(e) / np.linalg.norm(g))
    assert run(ours, compare="other.onnx", maxerr=0.1)["exit_code"] == 0


def test_the_result_ranks_nodes_by_the_error_that_they_add():
    report = run(CHAIN.format("Tanh"), compare=save(CHAIN.format("Atan"), "other.onnx"))
    (result,) = lar_describe_report(report)
    assert result.headline == "compare with other.onnx: FAILED, 2 of 3 tensors beyond rounding"
    assert result.blocks[-1].rows == [("Infinity", by_name(report)["b"]["snr_db"], "Tanh", "second")]


def test_a_fault_that_only_fusion_has_is_found_and_reproduced():
    model = save(GELU, opset=17, w=np.linspace(-3, 3, 64, dtype=np.float32))
    assert run(model, compare="unoptimized")["findings"] == []
    report = run(
        model, compare="unoptimized", session_option="optimization.enable_gelu_approximation=1", repro="case"
    )
    (finding,) = errors(report)
    assert finding["tensor"] == "gelu"
    assert {"bias", "erf", "last"} <= set(finding["source_nodes"])
    assert "Neg" not in [node["op_type"] for node in report["repro"]["nodes"]]


def test_a_difference_in_a_later_trip():
    flags = {"input": "x:[1]", "compare": save(LOOP.format(trips=5, top=100), "other.onnx")}
    finding = failure(LOOP.format(trips=5, top=5), **flags)
    assert (finding["node"], finding["trips"], finding["expected"], finding["actual"]) == ("cap", [2], 8, 5)


@pytest.mark.parametrize("trips", [0, 3, 7])
@pytest.mark.parametrize("names", ["d", "other"])
def test_loops_of_different_lengths_fail_though_their_results_agree(trips, names):
    model = """g (float[1] x) => (y) <int64 n = {{{0}}}> {{ [repeat] y = Loop(n, "", x)
        <body = b (int64 i, bool c, float[1] s) => (bool c, float[1] {1}) {{ {1} = Abs(s) }}> }}"""
    flags = {"input": "x:[1]", "compare": save(model.format(5, names), "other.onnx"), "maxerr": 100}
    finding = failure(model.format(trips, "d"), **flags)
    assert (finding["node"], finding["tensor"]) == ("repeat", "y")
    assert finding["mismatch"] == f"the loop repeat (Loop) made {trips} trips instead of 5"
    assert run(model.format(5, "d"), **flags)["findings"] == []


def test_an_inner_loop_of_another_length_is_named_with_the_outer_trip():
    model = """g (float[1] x) => (y) <int64 n = {{4}}, int64 most = {{{}}}> {{ [outer] y = Loop(n, "", x)
        <body = b (int64 i, bool c, float[1] s) => (bool c, float[1] t) {{ {name} = Min(i, most)
            [inner] t = Loop({name}, "", s) <body = b (int64 j, bool d, float[1] u) => (bool d, float[1] v) {{ v = Abs(u) }}>
        }}> }}"""
    finding = failure(model.format(2, name="k"), compare=save(model.format(9, name="m"), "other.onnx"))
    assert (finding["node"], finding["trips"], finding["later"]) == ("inner", [3], [])
    assert "2 trips instead of 3" in finding["mismatch"]


@pytest.mark.parametrize("condition", ["Less(x, zero)", "Constant<value=bool{0}>()"])
def test_a_branch_that_only_one_side_takes_fails_though_the_results_agree(condition):
    model = """g (float x) => (y) <float zero = {{0}}> {{ {0} = {1} [choose] y = If({0}) <
        then_branch = a () => (float p) {{ p0 = Sin(x) p = Abs(p0) }},
        else_branch = b () => (float q) {{ q0 = Sin(x) q = Relu(q0) }}> }}"""
    ours, theirs = (
        save(model.format("c", "Greater(x, zero)")),
        save(model.format("d", condition), "other.onnx"),
    )
    for first, second in [(ours, theirs), (theirs, ours)]:
        finding = failure(first, input="x:1", compare=second)
        assert "took the" in finding["mismatch"]
        assert finding["node"] == "choose" or "Constant" in condition
    assert run(theirs, input="x:1", compare="unoptimized")["findings"] == []


def test_random_operators_draw_the_same_on_both_sides():
    model = "g (float[64] x) => (y) { noise = RandomNormalLike(x) y = Add(x, noise) }"
    assert by_name(run(model, compare="unoptimized", iter=3))["y"]["max_abs_error"] == 0


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("keep_io_types", [True, False])
def test_a_float16_copy(seed, keep_io_types):
    graph = Generated(seed)
    half = save(convert_float_to_float16(graph.model(), keep_io_types=keep_io_types), "half.onnx")
    report = run(graph.model(), input=graph.inputs, compare=half, maxerr=0.03)
    assert report["findings"] == run(graph.model(), input=graph.inputs, compare=half)["findings"] == []
    assert len(report["compare"]["tensors"]) > 5
    assert failure(graph.model(), input=graph.inputs, compare=half, maxerr=1e-6)["snr_db"] > 40


@pytest.mark.parametrize("seed", [0, 5, 6, 19, 22])
@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_quantised_copy_is_compared_in_real_terms(seed, form):
    graph = Generated(seed)
    save(graph.model())
    quantise(graph.model(), graph.inputs, form, "small.onnx")
    for model, reference in [
        ("model.onnx", "small.onnx"),
        ("small.onnx", "model.onnx"),
        ("small.onnx", "unoptimized"),
    ]:
        report = run(model, input=graph.inputs, compare=reference, maxerr=0.5)
        assert report["findings"] == []
        assert len(report["compare"]["tensors"]) > 5


def test_ports_of_other_names_go_by_their_order():
    other = save("g (float[n] data) => (result) { result = Add(data, data) }", "other.onnx")
    report = run(save(), compare=other)
    assert by_name(report)["y"]["passed"]
    assert "the input data of other.onnx is taken for x" in report["notes"]


def test_what_was_not_compared_is_said():
    report = run(ROOT / "examples" / "block.onnx", compare="unoptimized")
    assert report["compare"]["unmatched"] == ["projected", "shifted"]
    assert "only the outputs" in warnings(run(save(), compare=save_ort()))[0]["message"]
    assert "compared with itself" in warnings(run(save(), compare="cpu"))[0]["message"]


def test_refusals(cli):
    cli(save(), "--compare", "unoptimzed").refused("Did you mean unoptimized?")
    cli(save(), "--compare", "cuda").refused("--compare", "onnxruntime-gpu")
    cli(save(), "--compare", "none.onnx").refused("--compare none.onnx", "no such model")
    other = save("g (float[n] x, float[n] z) => (y) { y = Add(x, z) }", "other.onnx")
    cli(save(), "--compare", other).refused("--compare other.onnx", "inputs that the model lacks: z")
    other = save("g (float[5] x) => (y) { y = Add(x, x) }", "other.onnx")
    cli(save(), "--compare", other).refused("--compare other.onnx", "{5}")
    onnx.save(parse("g (float[n] x) => (a, b) { a = Neg(x) b = Abs(x) }"), other)
    cli(save(), "--compare", other).refused("no output or tensor in common")


@pytest.mark.parametrize("device", ["cpu", pytest.param("webgpu", marks=pytest.mark.slow)])
@pytest.mark.parametrize(("channels", "side", "first"), [(16, 6, 0), (12, 12, 10)])
def test_fused_and_rearranged_tensors_are_found(device, channels, side, first):
    """A tensor that is traced to the wrong origin would differ, or be skipped."""
    if device == "webgpu":
        require_webgpu()
    for seed in [*range(first, first + 10), 35, 82, 92, 105]:
        graph = Generated(seed, channels=channels, side=side)
        report = run(graph.model(), input=graph.inputs, device=device, compare="unoptimized")
        assert report["findings"] == [], seed
        assert {tensor["elements"] for tensor in report["compare"]["tensors"]} == {graph.inputs["x"].size}


def test_an_overflow_inside_a_float16_chain():
    model = "g ({0}[2] x) => ({0}[2] y) {{ [square] a = Mul(x, x) y = Sqrt(a) }}"
    flags = {"input": "x:[300,1]", "compare": save(model.format("float"), "wide.onnx"), "maxerr": 0.01}
    finding = failure(model.format("float16"), **flags)
    assert (finding["node"], finding["actual"]) == ("square", "Infinity")


def test_error_grows_at_the_fault_in_a_loop_and_not_where_it_comes_round():
    model = """g (float[4] x) => (y) <int64 n = {{5}}> {{ y = Loop(n, "", x) <body = b (int64 i, bool c, float[4] s)
        => (bool c, float[4] t) {{ [sound] a = Tanh(s) [fault] t = {}(a, x) }}> }}"""
    tensors = by_name(run(model.format("Sub"), compare=save(model.format("Add"), "other.onnx")))
    assert max(tensors.values(), key=lambda tensor: tensor["growth"])["node"] == "fault"
    assert tensors["a"]["growth"] == 0


def test_an_output_without_a_counterpart_is_named():
    report = run("g (float[n] x) => (y, z) { y = Add(x, x) z = Neg(x) }", compare=save(path="other.onnx"))
    assert "the output z" in errors(report)[0]["message"]


def test_a_closed_subgraph_is_named():
    model = """g (seq(float[2]) xs) => (seq(float[2]) ys) {
        ys = SequenceMap(xs) <body = b (float[2] a) => (float[2] inner) { inner = Exp(a) }> }"""
    assert [entry["name"] for entry in run(model, compare="unoptimized")["compare"]["skipped"]] == ["inner"]


def test_an_operator_that_the_engine_rewrites_draws_the_same():
    assert run("g (float[64] x) => (y) { y = Bernoulli(x) }", compare="unoptimized")["findings"] == []


def test_tensors_of_four_bits():
    model = "g (float[3] x) => (y) <float s = {0.1}> { q = QuantizeLinear<output_dtype=22>(x, s) y = DequantizeLinear(q, s) }"
    report = run(model, compare="unoptimized", check_var_value=1, io_dump="log.txt", bin_io_dump="dump")
    assert (report["findings"], report["check_var_value"]["checked"]) == ([], 2)


@pytest.mark.parametrize(("large", "is_hinted"), [(1e5, True), (1, False)])
def test_an_error_that_is_lost_among_large_values_still_fails_with_a_hint(cli, large, is_hinted):
    text = "g (float[2] x) => (float[2] y) <float[2] c = {0, %s}> { y = Add(x, c) }"
    models = save(text % 0), "--compare", save(text % 0.1, "other.onnx")
    result = cli(*models, f"--input=x:[{large},1]", "--maxerr=0.01")
    assert (result.code, "where large values cancel" in result.out) == (1, is_hinted)


@pytest.mark.parametrize("is_swapped", [False, True])
def test_a_quantised_embedding_is_compared_after_dequantising(is_swapped):
    table = np.arange(12, dtype=np.uint8).reshape(4, 3) + 100
    head, tail = "g (int64[2] ids) => (float[2,3] y) {", '["/head/Neg"] y = Neg(rows) }'
    plain = save(f'{head} ["/words/Gather"] rows = Gather(w, ids) {tail}', "plain.onnx", w=f32(table) / 64)
    body = '["/words/Gather"] rows_quantized = Gather(w, ids) ["/words/Dequantize"] rows = DequantizeLinear(rows_quantized, s)'
    small = save(f"{head} {body} {tail}", "small.onnx", w=table, s=f32(1 / 64))
    model, other = (small, plain) if is_swapped else (plain, small)
    section = run(model, compare=other)["compare"]
    assert section["passed"] and "rows" in [tensor["name"] for tensor in section["tensors"]]
