"""--repair on a frozen batch. The oracle is the plain engine on the original, at the size that works."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from repairing import FIXED, refusal, repair

import lar

from remedying import build, noise
from support import errors, save, unoptimized_session


def graph(body, inputs="float[B,4,6] x", outputs="float[?,?,?] y", batch=1, opset=17, **weights):
    """B stands for the batch."""
    head = f"g ({inputs}) => ({outputs})".replace("B", str(batch))
    return build(f"{head} {{ {body} }}", opset, **weights)


def assert_items_kept(original, traced=1, inputs=None, outputs=(0,), **sizes):
    """`inputs` and `outputs` have the axes of the items. An output's items follow each other there."""
    onnx.checker.check_model(FIXED, full_check=True)
    ports = unoptimized_session(original).get_inputs()
    axes = {port.name: 0 for port in ports} if inputs is None else inputs
    count, pool = 7 * traced, {}
    for seed, port in enumerate(ports):
        shape = [sizes.get(dim, dim) for dim in port.shape]
        if port.name in axes:
            shape[axes[port.name]] = count
        pool[port.name] = np.asarray(np.random.default_rng(seed).normal(size=shape), np.float32)

    def batch(items):
        return pool | {name: pool[name].take(items, axis) for name, axis in axes.items()}

    original = onnx.ModelProto.FromString(original.SerializeToString())
    del original.graph.value_info[:]
    reference, fixed = unoptimized_session(original), onnxruntime.InferenceSession(FIXED)
    groups = [reference.run(None, batch(range(n, n + traced))) for n in range(0, count, traced)]
    for size in (1, 2, 7):
        for index, actual in enumerate(fixed.run(None, batch(range(size)))):
            whole = np.concatenate([np.atleast_1d(group[index]) for group in groups], outputs[index])
            expected = np.concatenate(np.split(whole, count, outputs[index])[:size], outputs[index])
            assert actual.shape == expected.shape
            np.testing.assert_allclose(actual, expected, 1e-4, 1e-5)


def remedies(model, **flags):
    return {remedy["name"]: remedy for remedy in repair(model, **flags)["repair"]["remedies"]}


def edited_nodes(remedy):
    return [node for change in remedy["changes"] for node in change["nodes"]]


def frozen_graphs(b):
    """Graphs as tracing leaves them at a batch of b."""
    heads = (
        "h = Reshape(t, s)  q = Transpose<perm=[1,0,2]>(h)  k = Transpose<perm=[1,2,0]>(h)  p = MatMul(q, k)"
    )
    return {
        "reshape": ("r = Reshape(x, s)  y = Softmax(r)", {"s": [b, -1, 3]}),
        "rows": ("r = Reshape(x, s)  m = MatMul(r, w)  y = Reshape(m, u)", {"s": [b * 4, 6], "u": [b, 4, 2], "w": noise(6, 2)}),
        "heads": (
            f"t = Transpose<perm=[1,0,2]>(x)  {heads}  a = Add(p, bias)  y = Reshape(a, u)",
            {"s": [4, b * 2, 3], "u": [b, 2, 16], "bias": np.tile(noise(2, 4, 4), (b, 1, 1))},
        ),
        "steps first": (
            "t = Transpose<perm=[1,0,2]>(x)  r = Reshape(t, s)  g = Gemm(r, w)  u = Reshape(g, v)"
            "  y = Transpose<perm=[1,0,2]>(u)",
            {"s": [4 * b, 6], "v": [4, b, 5], "w": noise(6, 5)},
        ),
        "class token": ("y = Concat<axis=1>(c, x)", {"c": np.tile(noise(1, 1, 6), (b, 1, 1))}),
        "expanded token": ("e = Expand(c, s)  y = Concat<axis=1>(e, x)", {"c": noise(1, 1, 6), "s": [b, 1, 6]}),
        "tiled token": ("e = Tile(c, s)  y = Concat<axis=1>(e, x)", {"c": noise(1, 1, 6), "s": [b, 1, 1]}),
        "zeros": ("z = ConstantOfShape(s)  y = Concat<axis=2>(x, z)", {"s": [b, 4, 2]}),
        "expand": ("m = ReduceMax<axes=[1]>(x)  y = Expand(m, s)", {"s": [b, 5, 6]}),
        "resize": ('y = Resize<mode="nearest">(x, , , s)', {"s": [b, 4, 12]}),
        "slice": ("y = Slice(x, s, e)", {"s": [0, 1], "e": [b, 3]}),
        "twins": (
            "n = Neg(x)  c = Concat<axis=0>(x, n)  t = Relu(c)  a, z = Split<axis=0>(t, s)"
            "  l = Slice(t, f, e)  y = Sum(a, z, l)",
            {"s": [b, b], "f": [b], "e": [2 * b]},
        ),
        "initial state": (
            "t = Transpose<perm=[1,0,2]>(x)  o, h = GRU<hidden_size=2>(t, w, r, , , h0)"
            "  y = Transpose<perm=[1,0,2]>(h)",
            {"w": noise(1, 6, 6), "r": noise(1, 6, 2), "h0": np.tile(noise(1, 1, 2), (1, b, 1))},
        ),
        "gather_nd": ("y = GatherND(x, i)", {"i": [[[n, 3], [n, -2]] for n in range(b)]}),
        "scatter_nd": (
            "m = ReduceMin<axes=[1]>(x)  y = ScatterND(x, i, m)",
            {"i": [[[n, 2]] for n in range(b)]},
        ),
        "flat gather": ("f = Flatten<axis=2>(x)  y = Gather(f, i)", {"i": [[4 * n + 1, 4 * n] for n in range(b)]}),
        "einsum": ('y = Einsum<equation="bik,bkj->bij">(x, w)', {"w": np.tile(noise(1, 6, 2), (b, 1, 1))}),
        "branch": (
            "y = If(yes) <then_branch = a () => (float[?,?,?] p) { p = Reshape(x, s) },"
            " else_branch = e () => (float[?,?,?] q) { n = Neg(x)  q = Reshape(n, s) }>",
            {"yes": True, "s": [b, 8, 3]},
        ),
        "loop": (
            "y = Loop(trips, yes, start) <body = l (int64 i, bool c, float[?,?,?] sum) => (bool d, float[?,?,?] n)"
            " { d = Identity(c)  r = Reshape(x, s)  m = Mul(sum, r)  n = Concat<axis=1>(m, r) }>",
            {"trips": 1, "yes": True, "s": [b, 1, 24], "start": np.ones((b, 1, 24), np.float32)},
        ),
        "scan": (
            "y, all = Scan<num_scan_inputs=1, scan_input_axes=[1], body = l (float[?,?,?] sum, float[?,?] row)"
            " => (float[?,?,?] n, float[?,?] o) { r = Reshape(row, s)  n = Add(sum, r)  o = Neg(row) }>(start, x)",
            {"s": [b, 2, 3], "start": np.zeros((b, 2, 3), np.float32)},
        ),
    }  # fmt: skip


@pytest.mark.parametrize("traced", [1, pytest.param(3, marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", frozen_graphs(1))
def test_a_fixed_batch_is_freed(case, traced):
    body, weights = frozen_graphs(traced)[case]
    model = onnx.shape_inference.infer_shapes(graph(body, batch=traced, **weights))
    report = repair(model, free_batch=True)
    assert "original-at-its-batch-size" in report["repair"]["verified_by"]
    assert_items_kept(model, traced)


@pytest.mark.parametrize(
    ("case", "traced"), [("reshape", 1), ("rows", 6), ("heads", 2), ("class token", 5), ("slice", 1)]
)
def test_a_batch_that_is_declared_free_is_repaired_unasked(case, traced):
    body, weights = frozen_graphs(traced)[case]
    model = graph(body, outputs="float[B,?,?] y", batch="batch", **weights)
    assert list(remedies(model)) == ["frozen-batch"]
    assert_items_kept(model, traced)


@pytest.mark.parametrize(
    ("body", "rank"),
    [
        ("s = Squeeze(x, zero)  t = Tanh(s)  y = Unsqueeze(t, zero)", 3),
        ("s = Squeeze(x)  y = Softmax(s)", 2),
        ("s = Gather(x, first)  r = Gather(s, last)  y = Unsqueeze(r, zero)", 2),
        (
            "s = Squeeze(x, zero)  t = Transpose(s)  p = MatMul(s, t)  o = MatMul(p, s)  y = Unsqueeze(o, zero)",
            3,
        ),
        ("s = Gather(x, first)  m = ReduceMean<axes=[0]>(s)  y = Sub(s, m)", 2),
        ("f = Flatten<axis=0>(x)  y = Softmax(f)", 2),
        ("m = ReduceSum<keepdims=0>(x, rest)  s = Squeeze(m)  y = Exp(s)", 0),
        ("m = ReduceSum<keepdims=0>(x, one)  y = Add(x, m)", 3),
        (
            "m = ReduceMax<axes=[2], keepdims=0>(x)  i = ArgMax<axis=1, keepdims=0>(m)  y = Gather<axis=1>(x, i)",
            3,
        ),
    ],
)
def test_an_axis_of_1_that_was_dropped_or_broadcast(body, rank):
    output = f"float[{','.join('?' * rank)}] y" if rank else "float y"
    model = graph(body, outputs=output, zero=[0], one=[1], rest=[1, 2], first=0, last=-1)
    repair(model, free_batch=True)
    assert_items_kept(model)


def test_only_the_frozen_node_changes_and_other_dimensions_stay_free():
    body = """size = Shape<end=2>(x)  target = Concat<axis=0>(size, heads)  free = Reshape(x, target)
        t = Transpose<perm=[0,2,1,3]>(free)  y = Reshape(t, traced)"""
    model = graph(body, "float[batch,seq,6] x", heads=[2, 3], traced=[2, -1, 3])
    model.graph.output[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    assert edited_nodes(remedies(model)["frozen-batch"]) == ["Reshape_4"]
    for seq in (1, 2, 9):
        assert_items_kept(model, seq=seq)


def test_a_function_is_freed_for_each_call():
    model = graph("a = my.Split(x)  t = Transpose<perm=[0,2,1]>(x)  b = my.Split(t)  y = Add(a, b)")
    text = '<domain: "my", opset_import: ["": 17]> Split (v) => (r) { s = Constant<value_ints=[1,2,12]>()  r = Reshape(v, s) }'
    model.functions.append(onnx.parser.parse_function(text))
    model.opset_import.add(domain="my", version=1)
    repair(model, free_batch=True)
    assert_items_kept(model)


def test_a_classifier_whose_scores_are_maps():
    body = """y, p = ai.onnx.ml.LinearClassifier<coefficients=[1., 2., -1., 0.5], intercepts=[0., 0.],
        classlabels_ints=[0, 1]>(x)  scores = ai.onnx.ml.ZipMap<classlabels_int64s=[0, 1]>(p)"""
    model = graph(body, "float[1,2] x", "int64[1] y, seq(map(int64,float)) scores")
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    repair(model, free_batch=True)
    _, scores = onnxruntime.InferenceSession(FIXED).run(None, {"x": np.eye(2, dtype=np.float32)})
    assert scores == [{0: 1, 1: -1}, {0: 2, 1: 0.5}]


def test_states_and_settings_among_the_inputs():
    body = """t = Transpose<perm=[1,0,2]>(x)  n = Neg(h)  o, last = GRU<hidden_size=2>(t, w, r, , , n)
        scaled = Mul(last, gain)  y = Add(scaled, table)"""
    inputs = "float[1,4,6] x, float[1,1,2] h, float[1] gain, float[2] table"
    model = graph(body, inputs, "float[1,1,2] y", w=noise(1, 6, 6), r=noise(1, 6, 2))
    repair(model, free_batch=True)
    shapes = [port.shape for port in onnxruntime.InferenceSession(FIXED).get_inputs()]
    assert shapes == [["batch", 4, 6], [1, "batch", 2], [1], [2]]
    assert_items_kept(model, inputs={"x": 0, "h": 1}, outputs=[1])


def test_the_branch_that_the_inputs_do_not_take_is_freed_too():
    body = """y = If(flag) <then_branch = a () => (float[?,?,?] p) { p = Reshape(x, s) },
        else_branch = e () => (float[?,?,?] q) { n = Neg(x)  q = Reshape(n, s) }>"""
    repair(graph(body, "float[1,4,6] x, bool flag", s=[1, 8, 3]), free_batch=True)
    x, session = noise(5, 4, 6), onnxruntime.InferenceSession(FIXED)
    for flag, sign in ((True, 1), (False, -1)):
        np.testing.assert_array_equal(
            session.run(None, {"x": x, "flag": np.array(flag)})[0], sign * x.reshape(5, 8, 3)
        )


@pytest.mark.parametrize(
    ("body", "node", "traced"),
    [
        ("m = ReduceMean<axes=[0]>(x)  y = Sub(x, m)", "ReduceMean_0", 1),
        ("m = ReduceMax(x)  y = Div(x, m)", "ReduceMax_0", 1),
        ("r = Reshape(x, same)  y = Softmax<axis=0>(r)", "Softmax_1", 1),
        ("t = Transpose<perm=[1,2,0]>(x)  u = Transpose<perm=[1,0,2]>(x)  y = MatMul(u, t)", "MatMul_2", 3),
        ("n = NonZero(x)  c = Cast<to=1>(n)  y = Unsqueeze(c, zero)", "NonZero_0", 1),
        ("q, s, z = DynamicQuantizeLinear(x)  y = DequantizeLinear(q, s, z)", "DynamicQuantizeLinear_0", 3),
        ("r = Reshape(x, rows)  y = Softmax<axis=0>(r)", "Softmax_1", 1),
        ("y = Add(x, each)", "Add_0", 3),
        ("y = Gather(x, turned)", "Gather_0", 3),
    ],
)
def test_items_that_depend_on_each_other_are_refused_at_their_node(body, node, traced):
    model = graph(
        body, batch=traced, same=[1, 4, 6], rows=[-1, 2, 3], zero=[0], each=noise(3, 1, 6), turned=[2, 0, 1]
    )
    assert f"depend on each other at {node} " in refusal(model, free_batch=True)


@pytest.mark.parametrize("scales", [np.float32(0.01), noise(3)], ids=["per tensor", "per channel"])
def test_each_item_keeps_its_own_scale_in_dynamic_quantisation(scales):
    body = """q, s, z = DynamicQuantizeLinear(x)  i = MatMulInteger(q, w, z)  f = Cast<to=1>(i)
        both = Mul(s, scales)  y = Mul(f, both)"""
    model = graph(body, w=np.int8(noise(6, 3) * 20), scales=scales)
    repair(model, free_batch=True)
    assert_items_kept(model)
    assert not remedies(
        graph(body, batch="batch", w=np.int8(noise(6, 3) * 20), scales=scales), free_batch=True
    )


@pytest.mark.parametrize("name", ["N", "?"])
def test_a_reshape_that_silently_mixes_the_items_of_a_barely_named_batch(name):
    body = "r = Reshape(x, row)  p = Softmax(r)  s = Shape(x)  y = Reshape(p, s)"
    repair(graph(body, batch=name, row=[1, -1]))
    x = noise(3, 4, 6)
    (y,) = onnxruntime.InferenceSession(FIXED).run(None, {"x": x})
    np.testing.assert_allclose(y, np.exp(x) / np.exp(x).sum((1, 2), keepdims=True), 1e-5)
    # Here the axis is a sequence, which gets a batch of 1.
    assert not remedies(graph(body.replace("Softmax", "Softmax<axis=1>"), batch=name, row=[1, -1, 24]))


@pytest.mark.parametrize(
    ("body", "inputs", "outputs", "axis"),
    [
        ("y = Reshape(x, row)", "float[batch,4,6] x", "float[1,?] y", 0),
        ("t = Transpose<perm=[1,0,2]>(x)  y = Reshape(t, flat)", "float[4,N,6] x", "float[N,24] y", 1),
        (
            "r = Reshape(x, flat)  y = Gemm<transB=1>(r, k)",
            "float[N,4,6] x, float[K,24] k",
            "float[N,K] y",
            0,
        ),
    ],
)
def test_a_batch_that_is_declared_free_is_found_unasked(body, inputs, outputs, axis):
    model = graph(body, inputs, outputs, row=[1, -1], flat=[1, 24])
    repair(model)
    assert_items_kept(model, inputs={"x": axis}, K=5)


def test_a_reshape_that_stands_for_a_transpose_gives_each_item_its_row():
    model = graph("y = Reshape(x, s)", "float[4,1,6] x", "float[1,4,6] y", s=[1, 4, 6])
    repair(model, free_batch=True)
    assert_items_kept(model, inputs={"x": 1})


def test_a_batch_that_is_frozen_only_in_the_branch_not_taken():
    body = """y = If(flag) <then_branch = a () => (float[?,?] p) { p = Flatten(x) },
        else_branch = e () => (float[?,?] q) { n = Neg(x)  q = Reshape(n, s) }>"""
    repair(graph(body, "float[N,4,6] x, bool flag", "float[N,24] y", s=[1, 24]))
    x = noise(5, 4, 6)
    (y,) = onnxruntime.InferenceSession(FIXED).run(None, {"x": x, "flag": np.array(False)})
    np.testing.assert_array_equal(y, -x.reshape(5, 24))


def test_the_proof_catches_what_no_rule_knows():
    # A Pad that moves the items along by one keeps the batch's size.
    model = graph("y = Pad(x, pads)", batch=3, pads=[1, 0, 0, -1, 0, 0])
    assert "does not give what the original gave" in refusal(model, free_batch=True)


def test_a_proof_needs_items_that_differ():
    assert "could not show a fault" in refusal(graph("y = Sub(x, x)"), free_batch=True)
    label = graph(
        "s = Add(x, big)  y = ArgMax<axis=2>(s)",
        outputs="int64[1,4,1] y",
        big=np.float32([99, 0, 0, 0, 0, 0]),
    )
    assert "frozen-batch" in remedies(label, free_batch=True)


@pytest.mark.parametrize(
    ("body", "inputs"),
    [
        ("y = Relu(x)", "float[1,4,6] x"),
        ("y = Reshape(x, free)", "float[batch,4,6] x"),
        ("m = ReduceMean<axes=[0]>(x)  y = Sub(x, m)", "float[batch,4,6] x"),
        ("f = Slice(x, zero, one)  y = Sub(x, f)", "float[batch,4,6] x"),
        ("r = Reshape(x, one_item)  y = ReduceMean<axes=[1]>(r)", "float[batch,4,6] x"),
        ("r = Reshape(x, one_item)  y = Softmax<axis=1>(r)", "float[n,4,6] x"),
        ("r = Reshape(x, one_item)  y = Softmax<axis=1>(r)", "float[frames,4,6] x"),
        ("t = Transpose<perm=[1,0,2]>(h)  y = Concat<axis=1>(x, t)", "float[?,4,6] x, float[2,?,6] h"),
        ("n = RandomNormalLike(x)  y = Add(x, n)", "float[batch,4,6] x"),
    ],
)
def test_a_sound_model_comes_back_unchanged(body, inputs):
    assert not remedies(graph(body, inputs, free=[0, 8, 3], one_item=[1, -1, 6], zero=[0], one=[1]))
    assert Path(FIXED).read_bytes() == Path("broken.onnx").read_bytes()


def test_an_axis_that_the_weights_settle_is_no_frozen_batch():
    model = graph("t = Transpose<perm=[1,2,0]>(x)  y = Conv(t, w)", "float[n,4,6] x", w=noise(2, 6, 5))
    assert not remedies(model, dim="n=5")


def test_an_axis_of_time_is_not_taken_for_a_batch():
    model = graph("y = Softmax<axis=0>(x)", "float[frames,4,6] x")
    assert "frames runs along one item" in refusal(model, free_batch=True)


@pytest.mark.parametrize("check", ["check_dims", "check_batch"])
def test_a_finding_ends_with_the_command_that_cures_it(check):
    def last_line(body):
        model = graph(body, "float[batch,4,6] x", "float[batch,?] y", s=[1, 24])
        return errors(lar.run(save(model, "m.onnx"), **{check: True}, quiet=True, iter=1))[0]["details"][-1]

    assert last_line("y = Reshape(x, s)").endswith("lar m.onnx --repair m_repaired.onnx")
    assert "--repair" not in last_line("r = Reshape(x, s)  y = Softmax<axis=0>(r)")


@st.composite
def traced_chains(draw):
    """A chain of rearrangements with constant shapes, and of nodes that work along one axis."""
    traced = draw(st.sampled_from([1, 1, 2, 3]))
    shape, nodes, weights = [traced, 4, 6], [], {}
    for step in range(draw(st.integers(2, 7))):
        source, result, weight = f"t{step}", f"t{step + 1}", f"w{step}"
        axis = draw(st.integers(0, len(shape) - 1))
        kind = draw(st.sampled_from(["merge", "merge", "split", "transpose", "softmax", "add", "repeat"]))
        if kind == "transpose":
            order = draw(st.permutations(range(len(shape))))
            shape = [shape[each] for each in order]
            nodes.append(f"{result} = Transpose<perm={list(order)}>({source})")
        elif kind == "softmax":
            nodes.append(f"{result} = Softmax<axis={axis}>({source})")
        elif kind == "add":
            weights[weight] = noise(*shape[axis:], seed=step)
            nodes.append(f"{result} = Add({source}, {weight})")
        elif kind == "repeat":
            shape[axis] *= 2
            nodes.append(f"n{step} = Neg({source})  {result} = Concat<axis={axis}>({source}, n{step})")
        else:
            if kind == "merge":
                shape[axis : axis + 2] = [int(np.prod(shape[axis : axis + 2]))]
            else:
                first = draw(st.sampled_from([n for n in range(1, 7) if shape[axis] % n == 0]))
                shape[axis : axis + 1] = [first, shape[axis] // first]
            weights[weight] = np.where(np.arange(len(shape)) == draw(st.integers(0, 5)), -1, shape)
            nodes.append(f"{result} = Reshape({source}, {weight})")
    output = f"float{shape} {result}"
    return graph("  ".join(nodes), "float[B,4,6] t0", output, traced, **weights), traced


@pytest.mark.slow
@settings(max_examples=60)
@given(traced_chains())
def test_any_chain_keeps_each_items_numbers_or_is_refused(case):
    model, traced = case
    try:
        repair(model, free_batch=True)
    except lar.ModelError as error:
        assert "depend on each other at" in str(error)
        return
    x = noise(2 * traced, 4, 6)
    alone = [unoptimized_session(model).run(None, {"t0": part})[0] for part in np.split(x, 2)]
    (together,) = onnxruntime.InferenceSession(FIXED).run(None, {"t0": x})
    np.testing.assert_allclose(np.sort(together, None), np.sort(alone, None), 1e-5, 1e-6)
    (same,) = onnxruntime.InferenceSession(FIXED).run(None, {"t0": x[:traced]})
    assert same.shape == alone[0].shape
    np.testing.assert_allclose(same, alone[0], 1e-5, 1e-6)
