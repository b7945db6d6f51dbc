"""--check_dims, and the warning of a shape that is not the declared one. Plain onnxruntime is the oracle."""

import numpy as np
import onnx
import pytest

import lar

from support import errors, f32, failure, run, save, unoptimized_session, warnings

SEQ = "g (float[batch,seq,8] x) => (float[batch,seq,8] y)"
POOLED = "g (float[batch,seq,8] x) => (float[batch,8] y)"
PICTURE = "g (float[batch,1,height,width] x) => (float[batch,?,?,?] y)"
LENGTH = "s = Shape<start=1, end=2>(x)"
ONES = np.ones


def ints(*values):
    return np.array(values, np.int64)


def working_sizes(path, shape_of, sizes):
    session = unoptimized_session(onnx.load(path))

    def works(size):
        try:
            return bool(session.run(None, {"x": ONES(shape_of(size), np.float32)}))
        except Exception:
            return False

    return list(filter(works, sizes))


def dim(report, name):
    return next(entry for entry in report["check_dims"]["dims"] if entry["name"] == name)


FROZEN = {
    "a Reshape that fails": (SEQ + "{ a = Relu(x) [cut] b = Reshape(a, c) y = Neg(b) }", ints(0, 23, 8), "seq", 23),
    "a Reshape that regroups": (SEQ + "{ [cut] b = Reshape(x, c) y = Relu(b) }", ints(-1, 4, 8), "seq", 4),
    "the same before pooling": (POOLED + "{ [cut] b = Reshape(x, c) y = ReduceMean<keepdims=0>(b, one) }", ints(-1, 6, 8), "seq", 6),
    "a Reshape whose last axis takes up the rest": (
        POOLED + "{ [cut] b = Reshape(x, c) d = Softmax(b) s = Shape(x) e = Reshape(d, s) y = ReduceMean<keepdims=0>(e, one) }",
        ints(0, 16, -1), "seq", 16,
    ),
    "a size among computed ones": (
        SEQ + "{ n = Shape<end=1>(x) t = Concat<axis=0>(n, c, eight) [cut] b = Reshape(x, t) y = Relu(b) }", ints(11), "seq", 11,
    ),
    "folded positions": (SEQ + "{ [cut] y = Add(x, c) }", ONES((1, 19, 8), "f"), "seq", 19),
    "folded positions before pooling": (POOLED + "{ [cut] b = Add(x, c) y = ReduceMean<keepdims=0>(b, one) }", ONES((19, 8), "f"), "seq", 19),
    "a Slice": (SEQ + "{ [cut] y = Slice(x, zero, c, one) }", ints(9), "seq", 9),
    "a Slice that a later node minds": (SEQ + "{ [cut] b = Slice(x, zero, c, one) y = Add(b, x) }", ints(9), "seq", 9),
    "the last index": (POOLED + "{ [cut] y = Gather<axis=1>(x, c) }", np.int64(11), "seq", 12),
    "the batch": (SEQ + "{ [cut] b = Reshape(x, c) y = Relu(b) }", ints(1, -1, 8), "batch", 1),
    "a batch of 6": (SEQ + "{ [cut] b = Reshape(x, c) y = Relu(b) }", ints(6, 0, 8), "batch", 6),
    "a hidden state": ("g (float[batch,8] x) => (float[batch,12] y) { [cut] y = Concat<axis=1>(x, c) }", ONES((5, 4), "f"), "batch", 5),
    "a flattened picture": (
        "g (float[batch,1,side,side] x) => (float[batch,?] y) { [cut] y = Reshape(x, c) }", ints(-1, 1, 28, 28), "side", 28,
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", FROZEN)
def test_a_frozen_size_is_traced_to_its_node_and_constant(case):
    text, constant, name, size = FROZEN[case]
    text = text.replace("(float[batch,?] y)", "(float[batch,1,side,side] y)")
    report = run(save(text, c=constant, zero=ints(0), one=ints(1), eight=ints(8)), check_dims=True)
    finding = next(finding for finding in errors(report) if finding["dim"] == name)
    assert (report["exit_code"], report["check_dims"]["passed"], dim(report, name)["status"]) == (
        1,
        False,
        "frozen",
    )
    assert (finding["node"], finding["constant"], finding["frozen_size"]) == ("cut", "c", size)


def test_two_sizes_that_are_frozen_together(cli):
    result = cli(save(SEQ + "{ [cut] b = Reshape(x, c) y = Relu(b) }", c=ints(3, 21, 8)), "--check_dims")
    assert result.code == 1
    assert "batch is frozen at 3" in result.out and "seq is frozen at 21" in result.out
    assert "c = [3, 21, 8]" in result.out


def test_a_constant_of_the_same_size_elsewhere_is_not_blamed():
    """Each token is split into heads of 4, and the traced length is 4 too."""
    text = SEQ + "{ a = Reshape(x, heads) b = Reshape(a, back) [cut] d = Reshape(b, c) y = Relu(d) }"
    finding = failure(
        save(text, heads=ints(0, 0, 2, 4), back=ints(0, 0, 8), c=ints(-1, 4, 8)), check_dims=True, dim="seq=4"
    )
    assert (finding["node"], finding["constant"]) == ("cut", "c")


def test_a_squeeze_of_every_axis_fails_at_1():
    text = "g (float[batch,8] x) => (float[batch,8] y) { a = Squeeze(x) [turn] y = Softmax<axis=1>(a) }"
    finding = failure(save(text), check_dims=True)
    assert (finding["sizes"], finding["node"]) == ({"batch": 1}, "turn")


def test_sides_that_have_to_be_equal():
    finding = failure(
        save(PICTURE + "{ t = Transpose<perm=[0,1,3,2]>(x) [sum] y = Add(x, t) }"), check_dims=True
    )
    assert "height works only where it equals width" in finding["message"] and finding["node"] == "sum"


def test_a_length_taken_from_the_batch():
    text = SEQ + "{ n = Shape<end=1>(x) t = Concat<axis=0>(n, n, eight) [cut] y = Reshape(x, t) }"
    assert failure(save(text, eight=ints(8)), check_dims=True, dim="batch=4,seq=4")["node"] == "cut"


@pytest.mark.parametrize(
    ("names", "code"), [(("?", "?"), 0), (("unk__1", "unk__2"), 0), (("source", "target"), 1)]
)
def test_two_inputs_of_one_length(names, code):
    text = "g (float[1,{}] a, float[1,{}] b) => (float[2,?] y) {{ y = Concat<axis=0>(a, b) }}".format(*names)
    report = run(save(text), check_dims=True)
    assert (report["exit_code"], len(report["check_dims"]["dims"][0]["tied_to"])) == (code, 1)


def pyramid(levels, pads=0):
    down = " ".join(
        f"d{n + 1} = MaxPool<kernel_shape=[2,2], strides=[2,2], ceil_mode={pads}>(d{n})"
        for n in range(levels)
    )
    body = f"{{ d0 = Relu(x) {down} up = Resize(d{levels}, , scales) [join] y = Concat<axis=1>(d0, up) }}"
    return save(PICTURE + body, scales=f32([1, 1, 2**levels, 2**levels]))


@pytest.mark.parametrize("levels", [1, 3, 5])
@pytest.mark.parametrize("pads", [0, 1])
def test_multiples_are_a_rule(cli, levels, pads):
    model, step = pyramid(levels, pads), 2**levels
    report = run(model, check_dims=True)
    assert working_sizes(model, lambda size: (1, 1, size, step), range(1, 70)) == list(range(step, 70, step))
    for name in ("height", "width"):
        assert [dim(report, name)[key] for key in ("status", "least", "step", "greatest")] == [
            "rule",
            step,
            step,
            None,
        ]
    assert report["exit_code"] == 0
    assert f"multiples of {step} " in cli(model, "--check_dims").out


def test_patches_of_14_and_a_run_whose_own_sizes_break_the_rule():
    report = run(
        save(SEQ + "{ a = Reshape(x, c) s = Shape(x) y = Reshape(a, s) }", c=ints(0, -1, 14, 8)),
        check_dims=True,
    )
    assert (report["exit_code"], dim(report, "seq")["step"], report["timing"]["iterations"] > 0) == (
        0,
        14,
        True,
    )


def test_a_size_of_the_users_that_breaks_a_rule_fails():
    assert failure(pyramid(2), check_dims=True, dim="height=6,width=8")["node"] == "join"


def test_a_filter_needs_room():
    model = save(PICTURE + "{ [filter] y = Conv(x, w) }", w=ONES((2, 1, 11, 6), "f"))
    report = run(model, check_dims=True)
    assert [dim(report, name)["least"] for name in ("height", "width")] == [11, 6]
    assert working_sizes(model, lambda size: (1, 1, size, 6), range(1, 13)) == [11, 12]
    assert report["exit_code"] == 0 and "filter" in dim(report, "height")["reasons"][0]


@pytest.mark.parametrize("length", [20, 77, 512])
@pytest.mark.parametrize(
    "reader",
    ["p = Slice(table, zero, s, zero)", "n = Squeeze(s) r = Range(start, n, step) p = Gather(table, r)"],
)
def test_the_length_of_a_position_table_is_a_rule(length, reader):
    weights = {"table": ONES((length, 8), "f"), "zero": ints(0), "start": np.int64(0), "step": np.int64(1)}
    model = save(SEQ + f"{{ {LENGTH} {reader} y = Add(x, p) }}", **weights)
    entry = dim(report := run(model, check_dims=True), "seq")
    assert (report["exit_code"], entry["greatest"]) == (0, length)
    assert working_sizes(model, lambda size: (1, size, 8), [length, length + 1]) == [length]
    assert entry["reasons"] == [f"the table table has {length} positions"]


def test_a_small_table_nearby_does_not_excuse_a_frozen_limit():
    text = """g (int64[batch,seq] ids) => (float[batch,seq,8] y) {
        x = Gather(words, ids) [cut] b = Slice(x, zero, c, one) y = Add(b, x) }"""
    model = save(text, words=ONES((16, 8), "f"), zero=ints(0), one=ints(1), c=ints(16))
    assert failure(model, check_dims=True)["node"] == "cut"


def test_a_healthy_model_and_one_whose_weights_fix_an_axis(cli):
    result = cli(
        save(
            "g (float[batch,seq,features] x) => (float[batch,seq,3] y) { y = MatMul(x, w) }",
            w=ONES((8, 3), "f"),
        ),
        "--check_dims",
    )
    assert result.code == 0 and "check_dims: passed, 3 dimensions" in result.out
    assert "only 8" in result.out and "any size" in result.out


MISDECLARED = {
    "twice the length": SEQ + "{ a = Relu(x) y = Concat<axis=1>(a, a) }",
    "the same by a computed shape": SEQ + "{ a = Concat<axis=1>(x, x) s = Shape(a) y = Reshape(a, s) }",
    "a pooled length": SEQ + "{ y = ReduceMean(x, one) }",
    "the first token": SEQ + "{ y = Slice(x, zero, one, one) }",
    "a batch of 1": "g (float[batch,8] x) => (float[1,8] y) { y = Relu(x) }",
    "another rank": "g (float[batch,seq,8] x) => (float[batch,seq] y) { y = Relu(x) }",
    "classes that are called seq": "g (float[batch,seq,8] x) => (float[batch,seq] y) { y = ReduceMean<keepdims=0>(x, one) }",
}


@pytest.mark.parametrize("case", MISDECLARED)
def test_a_wrong_declaration_is_a_warning(case):
    report = run(save(MISDECLARED[case], zero=ints(0), one=ints(1)), check_dims=True)
    (warning,) = (finding for finding in report["findings"] if finding["check"] == "check_dims")
    assert (report["exit_code"], warning["node"], warning["tensor"]) == (0, None, "y")


def test_a_wrong_declaration_hides_no_frozen_size():
    text = "g (float[batch,seq,8] x) => (float[1,seq,8] y) { [cut] y = Slice(x, zero, c, one) }"
    assert failure(save(text, zero=ints(0), one=ints(1), c=ints(9)), check_dims=True)["node"] == "cut"


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("f")


LINE = "g (float[batch,1,n] x) => (float[] y)"
PATCHES = "p = Conv<strides=[4]>(x, k) t = Transpose<perm=[0,2,1]>(p)"
BRANCH = """s = Shape<start=2>(x) short = Less(s, nine) b = If(short) <then_branch = a () => (float[] o) { o = ReduceMax<keepdims=0>(x, last) },
    else_branch = e () => (float[] d) { d = Relu(x) }> y = Gemm(b, one_row)"""
LIMITS = {
    "a flattened map": ("p = Conv<strides=[4]>(x, k) f = Flatten(p) y = MatMul(f, w)", "fixed width"),
    "the same by a Reshape": ("p = Conv<strides=[4]>(x, k) f = Reshape(p, flat) y = MatMul(f, w)", "fixed width"),
    "a whole table of positions": (f"{PATCHES} y = Add(t, table)", "6 positions"),
    "one row": ("p = Conv<strides=[40], pads=[2,2]>(x, k) y = Squeeze(p, last)", "one row"),
    "a branch on the size": (BRANCH, "another branch"),
    "a traced number of patches": (f"{PATCHES} [cut] y = Reshape(t, traced)", None),
    "the same before weights": (f"{PATCHES} [cut] r = Reshape(t, rest) y = MatMul(r, square)", None),
    "a folded grid": (f"{PATCHES} [cut] y = Add(t, grid)", None),
}  # fmt: skip
LIMITING = {
    "k": noise(8, 1, 4), "w": noise(48, 3), "flat": ints(-1, 48), "table": noise(1, 6, 8), "last": ints(2), "nine": ints(9),
    "one_row": noise(1, 3), "traced": ints(0, 6, 8), "rest": ints(0, 6, -1), "square": noise(8, 8), "grid": ONES((1, 6, 8), "f"),
}  # fmt: skip


@pytest.mark.parametrize("case", LIMITS)
def test_a_limit_of_the_design_is_a_fact_and_a_traced_size_is_not(case):
    body, reason = LIMITS[case]
    path = save(f"{LINE} {{ {body} }}", **{name: v for name, v in LIMITING.items() if f" {name})" in body})
    report = run(path, check_dims=True, dim="n=8" if body == BRANCH else "n=24")
    if reason is None:
        assert [finding["node"] for finding in errors(report)] == ["cut"]
        return
    entry = dim(report, "n")
    assert report["exit_code"] == 0 and reason in "".join(entry["reasons"])
    edges = [entry["greatest"], entry["greatest"] + 1]
    assert working_sizes(path, lambda size: (1, 1, size), edges) == edges[:1]


@pytest.mark.parametrize("declared", ["batch,8", "?,?"])
def test_a_stale_annotation_is_named_and_no_node_is(declared):
    model = onnx.load(
        save(
            f"""g (float[batch,2,4] x) => (float[{declared}] y) {{ hidden = Relu(x) s = Shape(hidden)
                n = Gather(s, zero) t = Concat<axis=0>(n, rest) y = Reshape(hidden, t) }}""",
            zero=ints(0),
            rest=ints(-1),
        )
    )
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("hidden", 1, [1, 2, 4]))
    finding = failure(save(model), check_dims=True)
    assert "stale value_info" in finding["message"] and (finding["tensor"], finding["node"]) == (
        "hidden",
        None,
    )


@pytest.mark.parametrize("flatten", ["Flatten(p)", "Reshape(p, flat)"])
def test_the_size_that_weights_were_made_for_is_found(flatten):
    text = f"g (float[batch,1,height,width] x) => (float[batch,3] y) {{ p = Conv<strides=[2,2]>(x, k) f = {flatten} y = MatMul(f, w) }}"
    path = save(text, k=noise(1, 1, 2, 2), w=noise(196, 3), flat=ints(-1, 196))
    report = run(path, check_dims=True)
    assert (report["exit_code"], dim(report, "width")["least"], dim(report, "width")["greatest"]) == (
        0,
        28,
        29,
    )


def test_two_sides_share_the_room_that_a_topk_needs():
    report = run(
        save(PICTURE.replace(",?,?,?", ",?") + "{ f = Flatten(x) y, i = TopK(f, k) }", k=ints(300)),
        check_dims=True,
    )
    assert report["exit_code"] == 0 and "if others are small" in dim(report, "height")["reasons"][-1]


def test_one_row_that_is_only_broadcast_excuses_no_traced_resize():
    body = """{ a = MaxPool<kernel_shape=[1,1], strides=[2,2]>(x) n = Shape<end=2>(a) t = Concat<axis=0>(n, c)
        [cut] r = Resize(a, , , t) y = Add(a, r) }"""
    assert {f["node"] for f in errors(run(save(PICTURE + body, c=ints(23, 41)), check_dims=True))} == {"cut"}


def test_the_other_checks_go_on_at_the_frozen_size():
    report = run(save(SEQ + "{ y = Reshape(x, c) }", c=ints(0, 23, 8)), check_all=True)
    verdicts = {check["name"]: check["verdict"] for check in report["checks"]}
    assert (report["exit_code"], verdicts["check_dims"], verdicts["check_batch"]) == (1, "failed", "passed")


@pytest.mark.parametrize("sides", ["height,width", "?,?"])
def test_a_picture_without_a_batch(sides):
    text = f"""g (float[{sides},3] image) => (float[] y) {{ t = Transpose<perm=[2,0,1]>(image) u = Unsqueeze(t, zero)
        d = Conv<strides=[4,4]>(u, k) r = Resize(d, , scales) j = Add(u, r) y = Conv(j, k) }}"""
    path = save(text, zero=ints(0), k=noise(3, 3, 4, 4), scales=f32([1, 1, 4, 4]))
    report = run(path, check_dims=True, check_batch=True)
    assert (errors(report), [entry["step"] for entry in report["check_dims"]["dims"]]) == ([], [4, 4])


def test_a_state_has_the_batch_along_another_axis():
    text = """g (float[?,4] x, float[2,?,4] h, float[2,?,4] c, float[2,?] other) => (float[] y, float[] z) {
        a = Add(x, h) y = Add(a, c) z = Relu(other) }"""
    report = run(save(text), check_dims=True)
    assert (report["exit_code"], dim(report, "axis 0 of x")["tied_to"]) == (0, ["axis 1 of h", "axis 1 of c"])


def test_a_frozen_size_in_a_branch():
    text = (
        SEQ
        + """{ y = If(yes) <then_branch = a () => (float[?,?,8] b) { [cut] b = Reshape(x, c) },
        else_branch = e () => (float[?,?,8] d) { d = Relu(x) }> }"""
    )
    finding = failure(save(text, yes=np.array(True), c=ints(0, 9, 8)), check_dims=True)
    assert (finding["node"], finding["constant"]) == ("cut", "c")


def test_what_cannot_be_varied_is_a_gap(cli):
    model = save("g (float[2,3] x) => (float[2,3] y) { y = Relu(x) }")
    assert "passed in part" in cli(model, "--check_dims").out
    assert cli(model, "--check_dims", "--fail_on_skipped").code == 1
    cli(
        save(SEQ + "{ y = Relu(x) }"), "--check_dims", "--strict", "--input", "x:[[[1,2,3,4,5,6,7,8]]]"
    ).refused("--strict")


def test_a_time_limit_is_a_gap():
    report = run(pyramid(1), check_dims=True, max_time=1e-9)
    assert not report["check_dims"]["coverage"]["complete"]


def test_given_inputs_do_not_keep_the_sizes_from_varying():
    model = save(SEQ + "{ [cut] y = Reshape(x, c) }", c=ints(0, 23, 8))
    assert failure(model, check_dims=True, input={"x": ONES((2, 23, 8), "f")})["frozen_size"] == 23


def test_any_run_warns_of_a_shape_that_is_not_declared():
    model = save(SEQ + "{ y = Reshape(x, c) }", c=ints(-1, 4, 8))
    (warning,) = warnings(report := run(model, dim="batch=2,seq=8"))
    assert (
        warning["message"] == "the output y is {4,4,8}, but is declared as {batch,seq,8} with batch=2, seq=8"
    )
    assert report["exit_code"] == 0
    assert warnings(run(model, dim="batch=2,seq=4")) == []
    assert len(warnings(run(model, dim="batch=2,seq=8", lite=True))) == 1


def test_a_later_item_of_a_feed_is_held_to_the_declaration():
    class Lengths(lar.Feed):
        names, iterations = frozenset("x"), 3

        def inputs(self, iteration):
            return {"x": ONES((1, (4, 4, 8)[iteration], 8), "f")}

        def locate(self, iteration):
            return range(iteration, iteration + 1), f"item {iteration}"

        def identity(self):
            return {}

    class Supplier:
        def lar_after_load(self, run):
            run.feed = Lengths()

    report = run(save(SEQ + "{ y = Reshape(x, c) }", c=ints(-1, 4, 8)), plugins=[Supplier()])
    assert [warning["iteration"] for warning in warnings(report)] == [2]


@pytest.mark.parametrize(
    ("declared", "is_wrong"),
    [("n + n", False), ("2*n + 1", True), ("n / 2", False), ("other", False), ("n", True)],
)
def test_formulas_are_worked_out(declared, is_wrong):
    model = onnx.load(save("g (float[n] x) => (float[m] y) { y = Concat<axis=0>(x, x) }"))
    model.graph.output[0].type.tensor_type.shape.dim[0].dim_param = declared
    assert bool(warnings(run(save(model), dim="n=3"))) == is_wrong


def towers(count, last="Relu(x{n})", **weights):
    """Each input has a dimension and an output of its own."""
    ports = [", ".join(f"float[d{n},4] {side}{n}" for n in range(count)) for side in "xy"]
    lines = [f"y{n} = Relu(x{n})" for n in range(count - 1)] + [f"[odd] y{{n}} = {last}".format(n=count - 1)]
    return save(f"g ({ports[0]}) => ({ports[1]}) {{ {' '.join(lines)} }}", **weights)


def test_many_dimensions_take_no_more_runs_than_a_few():
    few, many = (run(towers(count), check_dims=True)["check_dims"] for count in (6, 60))
    assert [entry["name"] for entry in many["dims"]] == [f"d{n}" for n in range(60)]
    assert many["passed"] and many["runs"] < 2 * few["runs"]


@pytest.mark.parametrize(
    ("last", "weights"),
    [("Reshape(x{n}, c)", {"c": ints(5, 4)}), ("Add(x{n}, c)", {"c": ONES((9, 4), np.float32)})],
)
def test_one_frozen_dimension_among_many(last, weights):
    alone, among = (run(towers(count, last, **weights), check_dims=True) for count in (1, 20))
    assert among["exit_code"] == alone["exit_code"]
    assert (
        dim(among, "d19") | {"name": "d0", "inputs": 0}
        == dim(alone, "d0") | {"inputs": 0}
        != dim(among, "d0")
    )


def test_two_dimensions_that_must_be_equal_among_many():
    report = run(towers(20, "Add(x{n}, x7)"), check_dims=True)
    assert (report["exit_code"], dim(report, "d7")["tied_to"], dim(report, "d0")["tied_to"]) == (
        0,
        ["d19"],
        [],
    )


def test_a_stride_is_not_hidden_by_sizes_that_round_up_to_it():
    """As in YOLO, each halving rounds up, so that 25 to 32 fit the deepest level alike."""
    halve = "MaxPool<kernel_shape=[1], strides=[2]>"
    source = f"""g (float[1,1,n] x) => (float[] y) {{ a = {halve}(x) b = {halve}(a) c = {halve}(b) d = {halve}(c) e = {halve}(d)
        u = Resize(e, "", twice) v = Concat<axis=1>(u, d) w = Resize(v, "", twice) y = Concat<axis=1>(w, c) }}"""
    model = save(source, twice=[1.0, 1.0, 2.0])
    entry = dim(run(model, check_dims=True, dim="n=64"), "n")
    assert (entry["least"], entry["step"], entry["margins"]) == (32, 32, [7, 0])
    foretold = [n for n in range(1, 200) if -n % 32 <= 7]
    assert working_sizes(model, lambda n: (1, 1, n), range(1, 200)) == foretold
