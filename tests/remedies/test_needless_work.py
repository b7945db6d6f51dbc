"""Remedies for work on copies, on pieces and on what is dropped afterwards, against the unchanged graph."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sketching import ints, settled, sketch

from lar.remedies.speed.classical_operators import ClassicalOperators
from lar.remedies.speed.convolutions.skipped_positions import SkippedPositions
from lar.remedies.speed.loops.piece_by_piece import PieceByPiece
from lar.remedies.speed.movement.gathered_rows import GatheredRows
from lar.remedies.speed.redundancy.early_copies import EarlyCopies
from lar.remedies.speed.redundancy.idle_nodes import IdleNodes
from lar.remedies.speed.redundancy.late_maximum import LateMaximum
from lar.remedies.speed.redundancy.late_slice import LateSlice
from lar.remedies.speed.redundancy.needless_concat import NeedlessConcat
from lar.remedies.speed.redundancy.unread_indices import UnreadIndices

from remedying import build, left_alone, noise, op_types

NUMBERS = {f"n{n}": ints(n) for n in range(5)} | {f"i{n}": np.int64(n) for n in range(3)}
LAYER = {"w": noise(32, 32), "b": noise(32), "half": np.float32(0.5)}
PICTURE = {"x": (2, 8, 17, 18)}


def holds(remedy, is_cured, model, inputs):
    return settled(remedy, model, inputs) if is_cured else left_alone(remedy, model, inputs)


@pytest.mark.parametrize(
    ("body", "is_cured"),
    [
        ("e = Expand(x, rows)  p = MatMul(e, w)  q = Add(b, p)  y = Tanh(q)", True),
        ("e = Tile(x, down)  p = MatMul(e, w)  y = Mul(p, half)", True),
        ("e = Tile(x, across)  y = Sub(half, e)", True),
        ('e = Resize<mode="nearest">(x, , scales)  y = Sigmoid(e)', True),
        ('e = Resize<mode="linear">(x, , scales)  y = Sigmoid(e)', False),
        ("e = Tile(x, across)  y = Add(e, long)", False),
        ("e = Expand(x, rows)  y = Add(e, each)", False),
        ("e = Expand(x, rows)  y = Softmax<axis=2>(e)", False),
        ("e = Expand(x, rows)  t = Tanh(e)  y = Add(t, e)", False),
    ],
)
def test_work_that_treats_all_copies_alike_comes_before_them(body, is_cured):
    counts = {"rows": ints(64, 32), "down": ints(1, 1, 64, 1), "across": ints(1, 1, 1, 64)}
    others = {"scales": np.float32([1, 1, 16, 4]), "long": noise(2048), "each": noise(64, 1)}
    assert holds(EarlyCopies, is_cured, *sketch(body, {"x": (1, 3, 1, 32)}, **LAYER, **counts, **others))


@pytest.mark.parametrize(
    ("body", "is_cured"),
    [
        ("s = Sigmoid(x)  y = ReduceMax<axes=[1], keepdims=0>(s)", True),
        ("s = Exp(x)  y = ReduceMin<axes=[2,3]>(s)", True),
        ("s = Tanh(x)  y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(s)", True),
        ("s = HardSwish(x)  y = ReduceMax<axes=[1]>(s)", False),
        ("s = Sigmoid(x)  y = ReduceMax<axes=[0]>(s)", False),
        ("s = Sigmoid(x)  m = ReduceMax<axes=[1]>(s)  y = Div(s, m)", False),
    ],
)
def test_a_rising_function_comes_after_a_maximum_that_is_never_empty(body, is_cured):
    assert holds(LateMaximum, is_cured, *sketch(body, PICTURE, shapes={"x": ["n", 8, 17, 18]}))


@pytest.mark.parametrize(
    "search",
    ["MaxPool<kernel_shape=[2,3], storage_order=1>(x)", "TopK(x, n1)", "TopK<axis=1, largest=0>(x, n1)"],
)
def test_indices_are_found_only_if_they_are_read(search):
    after = settled(UnreadIndices, *sketch(f"y, places = {search}", PICTURE, **NUMBERS))
    assert [len(node.output) for node in after.graph.node] == [1]
    assert left_alone(UnreadIndices, *sketch(f"y, places = {search}", PICTURE, outputs="y places", **NUMBERS))
    assert left_alone(UnreadIndices, *sketch("y, places = TopK(x, n2)", PICTURE, **NUMBERS))


@pytest.mark.parametrize(
    "body",
    [
        "p = Gemm<transB=1, alpha=2.0>(x, w, b)  r = Relu(p)  y = Slice(r, n1, n4, n1)",
        "p = Gemm<transA=1>(x, w, w)  y = Gather(p, i2)",
        "p = MatMul(x, w)  r = Add(p, b)  y = Gather(r, wanted)",
        "p = Gemm(x, w, b)  y = Gather<axis=1>(p, wanted)",
        "c = Conv(picture, k, b)  r = Relu(c)  y = Slice(r, n1, n4, n1)",
        "e = Erf(picture)  r = Mul(e, picture)  y = Gather<axis=1>(r, i1)",
    ],
)
def test_only_the_wanted_rows_columns_or_channels_are_computed(body):
    inputs = {"x": (32, 32), "picture": (2, 8, 17, 18), "wanted": ints(5, -1, 5)}
    model, inputs = sketch(body, inputs, shapes={"wanted": ["k"]}, k=noise(32, 8, 3, 3), **LAYER, **NUMBERS)
    after = settled(LateSlice, model, inputs, inputs | {"wanted": ints(0)})
    assert op_types(after)[0] in ("Gather", "Slice")


@pytest.mark.parametrize(
    "body",
    [
        "c = Conv<group=2>(x, k)  y = Slice(c, n1, n4, n1)",
        "e = Erf(x)  y = Slice(e, n1, n4, n0)  z = Neg(e)",
        "e = Erf(x)  y = Slice(e, n1, far, n2)",
    ],
)
def test_groups_a_second_reader_and_a_small_crop_keep_their_place(body):
    assert left_alone(LateSlice, *sketch(body, PICTURE, k=noise(32, 4, 3, 3), far=ints(99), **NUMBERS))


@settings(max_examples=12)
@given(st.integers(1, 3), st.integers(2, 3), st.integers(0, 2), st.integers(0, 1), st.sampled_from([5, 99]))
def test_a_step_from_end_to_end_becomes_a_stride(stride, step, pad, start, end):
    body = f"""c = Conv<strides=[{stride},1], pads=[{pad},1,0,{pad}]>(x, k)  r = Relu(c)
        y = Slice(r, starts, ends, axes, steps)"""
    bounds = {"starts": ints(0, start), "ends": ints(99, end), "axes": ints(2, -1), "steps": ints(step, 2)}
    assert holds(
        SkippedPositions, (start, end) == (0, 99), *sketch(body, PICTURE, k=noise(4, 8, 3, 2), **bounds)
    )


@pytest.mark.parametrize(
    ("indices", "shape", "axis", "is_cured"),
    [
        ((2, 5, 1, 1), (2, 5, 17, 18), 1, True),
        ((2, 8, 3, 1), (2, 8, 3, 18), -2, True),
        ((3, 1, 1, 1), (3, 8, 17, 18), 0, True),
        ((2, 5, 1, 1), (2, 5, 17, 9), 1, False),
        ((2, 5, 17, 1), (2, 5, 17, 18), 1, False),
        ((1, 5, 1, 1), (2, 5, 17, 18), 1, False),
    ],
)
def test_whole_rows_are_gathered_as_rows(indices, shape, axis, is_cured):
    places = np.random.default_rng(0).integers(-2, 2, indices, np.int32)
    body = f"e = Expand(i, shape)  y = GatherElements<axis={axis}>(x, e)"
    assert holds(GatheredRows, is_cured, *sketch(body, PICTURE | {"i": places}, shape=ints(*shape)))


def unrolled(cut, step, order=(0, 1, 2), outputs="y"):
    pieces = [f"{cut}  {step}".replace("#", str(n)).replace("+", str(n + 1)) for n in range(3)]
    joined = ", ".join(f"o{n}" for n in order)
    body = f"s0, s1, s2 = Split<axis=1>(x)  {'  '.join(pieces)}  y = Concat<axis=1>({joined})"
    weights = LAYER | NUMBERS | {"each": noise(2, 32), "wide": noise(3, 32)}
    weights |= {f"own{n}": noise(*[1] * (n % 2), seed=n) for n in range(3)}
    weights |= {f"row{n}": noise(32, seed=n) for n in range(3)}
    return sketch(body, {"x": (2, 3, 32)}, outputs=outputs, **weights)


STACKED = "p# = Gemm<transB=1>(g#, w, b)  r# = Mul(p#, g#)  t# = Softmax(r#)  o# = Unsqueeze(t#, n1)"
JOINED = "p# = MatMul(g#, w)  r# = Add(b, p#)  o# = Mul(r#, g#)"
BY_INDEX, BY_SLICE = "g# = Gather<axis=1>(x, i#)", "g# = Slice(x, n#, n+, n1)"


@pytest.mark.parametrize(
    ("cut", "step"),
    [
        (BY_INDEX, STACKED),
        ("g# = Squeeze(s#, n1)", STACKED),
        (BY_SLICE, JOINED),
        (BY_SLICE, "p# = Sub(own#, g#)  o# = Div(p#, own#)"),
        (BY_INDEX, "p# = Mul(g#, own#)  r# = Neg(p#)  o# = Unsqueeze(r#, n1)"),
    ],
)
def test_pieces_go_through_their_nodes_together_if_they_stay_in_order(cut, step):
    for order in ((0, 1, 2), (1, 2)):
        assert "Concat" not in op_types(settled(PieceByPiece, *unrolled(cut, step, order)))
    assert left_alone(PieceByPiece, *unrolled(cut, step, (0, 2, 1)))
    assert left_alone(PieceByPiece, *unrolled(cut, step, outputs="y p1"))


@pytest.mark.parametrize(
    ("cut", "step"),
    [
        (BY_INDEX, "r# = Add(g#, each)  o# = Unsqueeze(r#, n1)"),
        (BY_SLICE, "o# = Add(g#, wide)"),
        (BY_SLICE, "o# = Add(g#, row#)"),
        (BY_SLICE, "p# = Add(g#, wide)  o# = Mul(p#, own#)"),
        (BY_SLICE, "o# = Softmax<axis=1>(g#)"),
        (BY_SLICE, "o# = LeakyRelu<alpha=0.#>(g#)"),
    ],
)
def test_pieces_that_are_treated_differently_are_left_alone(cut, step):
    assert left_alone(PieceByPiece, *unrolled(cut, step))


@pytest.mark.parametrize(("declared", "is_cured"), [("float[n,3]", True), ("double[n,3]", False)])
def test_features_are_picked_and_scaled_by_plain_operators(declared, is_cured):
    text = f"""g ({declared} x) => (float[n,2] y) {{ picked = ai.onnx.ml.ArrayFeatureExtractor(x, columns)
        y = ai.onnx.ml.Scaler<offset=[1.0,-2.0], scale=[0.5,3.0]>(picked) }}"""
    model = build(text, columns=ints(2, 0))
    if all(each.domain != "ai.onnx.ml" for each in model.opset_import):
        model.opset_import.add(domain="ai.onnx.ml", version=3)
    assert holds(ClassicalOperators, is_cured, model, {"x": noise(5, 3)})


JOINED_PICTURES = "n = Neg(x)  c = Concat<axis=1>(x, n)"
STACK = "n = Exp(x)  u = Unsqueeze(x, n4)  v = Unsqueeze(n, n4)  c = Concat<axis=-1>(u, v, u)"


@pytest.mark.parametrize(
    ("body", "is_cured"),
    [
        (f"{JOINED_PICTURES}  p, q = Split<axis=-3>(c)  y = Sub(q, p)", True),
        (f"{JOINED_PICTURES}  y = Slice(c, eight, far, n1)", True),
        (f"{STACK}  y = Gather<axis=4>(c, i1)", True),
        (f"{STACK}  y = ReduceSum<keepdims=0>(c, n4)", True),
        (f"{STACK}  y = ReduceMean<axes=[-1]>(c)", True),
        (f"{JOINED_PICTURES}  p, q = Split<axis=0>(c)  y = Sub(q, p)", False),
        (f"{JOINED_PICTURES}  y = Slice(c, n4, far, n1)", False),
        (f"{JOINED_PICTURES}  y = ReduceSum(c, n1)", False),
        (f"{STACK}  y = ReduceMean<axes=[3,4]>(c)", False),
    ],
)
def test_a_concat_goes_if_its_inputs_are_taken_out_whole_or_added_up(body, is_cured):
    assert holds(NeedlessConcat, is_cured, *sketch(body, PICTURE, eight=ints(8), far=ints(99), **NUMBERS))


@pytest.mark.parametrize("ratio", [0, 0.5])
def test_a_dropout_in_training_is_idle_if_it_drops_nothing(ratio):
    body = "d = Dropout(x, ratio, on)  y = Neg(d)"
    assert holds(IdleNodes, not ratio, *sketch(body, PICTURE, ratio=np.float32(ratio), on=np.array(True)))
