"""Remedies for kernels that move few elements at a time, against the unchanged graph."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sketching import ints, settled, sketch

from lar.remedies.speed.movement.block_assignment import BlockAssignment
from lar.remedies.speed.movement.fixed_gather import FixedGather
from lar.remedies.speed.movement.masked_selection import MaskedSelection
from lar.remedies.speed.movement.short_broadcast import ShortBroadcast
from lar.remedies.speed.movement.short_repeats import ShortRepeats
from lar.remedies.speed.movement.short_softmax import ShortSoftmax
from lar.remedies.speed.movement.slow_gathers import SlowGathers
from lar.remedies.speed.movement.slow_reductions import SlowReductions
from lar.remedies.speed.movement.slow_transposes import SlowTransposes

from remedying import applied, assert_same, left_alone, noise, op_types


@settings(max_examples=30)
@given(st.permutations(range(6)), st.sets(st.integers(0, 5), max_size=3))
def test_any_transpose_keeps_its_result_at_any_size(order, free):
    sizes = (2, 7, 1, 5, 6, 11)
    shapes = {"x": [f"n{axis}" if axis in free else size for axis, size in enumerate(sizes)]}
    model, inputs = sketch(f"y = Transpose<perm={order}>(x)", {"x": sizes}, 13, shapes)
    others = [{"x": noise(*(size if axis in free else n for axis, n in enumerate(sizes)))} for size in (0, 3)]
    _, after = applied(SlowTransposes, model)
    assert_same(model, after, inputs, *others, tolerance=0)
    assert left_alone(SlowTransposes, after)


@pytest.mark.parametrize("shape", [[2, 12, 16, 20], ["n", 12, "h", "w"]])
@pytest.mark.parametrize(
    "node",
    ['DepthToSpace<blocksize=2, mode="CRD">', "DepthToSpace<blocksize=2>", "Transpose<perm=[0,3,2,1]>"],
)
def test_a_shuffle_is_one_or_two_simple_transposes(node, shape):
    after = settled(SlowTransposes, *sketch(f"y = {node}(x)", {"x": (2, 12, 16, 20)}, shapes={"x": shape}))
    orders = [list(each.attribute[0].ints) for each in after.graph.node if each.op_type == "Transpose"]
    assert orders == [[0, 2, 1], [0, 2, 1, 3]]


@pytest.mark.parametrize("order", [[0, 2, 3, 1], [0, 3, 1, 2], [2, 1, 0, 3]])
def test_a_transpose_that_has_a_fast_kernel_stays(order):
    assert left_alone(SlowTransposes, *sketch(f"y = Transpose<perm={order}>(x)", {"x": (2, 12, 16, 20)}))


@pytest.mark.parametrize("shape", [[2, 20, 50, 3], ["n", "h", "w", 3]])
@pytest.mark.parametrize("body", ["y = Sub(x, colour)", "y = Div(colour, x)", "y = Mul(x, alpha)"])
def test_a_short_operand_is_repeated(body, shape):
    inputs = {"x": (2, 20, 50, 3), "alpha": (2, 20, 50, 1)}
    after = settled(ShortBroadcast, *sketch(body, inputs, shapes={"x": shape}, colour=noise(3)))
    assert {"Concat", "Expand"} & set(op_types(after))


@pytest.mark.parametrize(
    ("x", "b"), [((64, 64, 3), ()), ((64, 3, 64), (64,)), ((2, 5, 3), (3,)), ((64, 64, 3), (64, 3))]
)
def test_broadcasting_that_is_fast_stays(x, b):
    assert left_alone(ShortBroadcast, *sketch("y = Add(x, b)", {"x": x}, b=noise(*b)))


@pytest.mark.parametrize(("op_type", "counts"), [("Tile", ints(1, 2, 1, 3)), ("Expand", ints(2, 1, 3))])
def test_single_elements_are_repeated_by_concat(op_type, counts):
    body = f"y = {op_type}(x, counts)"
    assert op_types(settled(ShortRepeats, *sketch(body, {"x": (64, 1, 64, 1)}, counts=counts)))[0] == "Concat"
    assert left_alone(ShortRepeats, *sketch(body, {"x": (64, 1, 64, 3)}, counts=counts))


def masked(*shape):
    """Return large scores, of which some are masked, and in the first item all."""
    scores = np.where(noise(*shape, seed=1) > 1, -np.inf, noise(*shape) * 200).astype(np.float32)
    scores[0] = -np.inf
    return scores


@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax"])
def test_a_softmax_over_few_channels_is_spelled_out(op_type):
    scores = {"x": noise(2, 9, 16, 16) * 200}
    assert op_type not in op_types(settled(ShortSoftmax, *sketch(f"y = {op_type}<axis=1>(x)", scores)))
    assert left_alone(ShortSoftmax, *sketch(f"y = {op_type}(x)", scores))
    assert left_alone(ShortSoftmax, *sketch(f"y = {op_type}<axis=1>(x)", scores, 11))


@settings(max_examples=20)
@given(
    st.sampled_from(["Max", "Min", "Mean", "L1", "L2", "SumSquare", "LogSumExp"]),
    st.sampled_from([[0, 2], [1, -1], [3, 0, 1]]),
    st.integers(0, 1),
)
def test_a_reduction_is_made_of_vectorised_ones(kind, axes, keeps):
    body = f"y = Reduce{kind}<axes={axes}, keepdims={keeps}>(x)"
    settled(SlowReductions, *sketch(body, {"x": (4, 8, 10, 16)}))


def test_masked_rows_and_rows_of_zeros_keep_their_results():
    settled(SlowReductions, *sketch("y = ReduceLogSumExp<axes=[1]>(x)", {"x": masked(64, 64)}))
    x = noise(64, 64) * (np.arange(64, dtype="f") % 2)
    for p in (1, 2):
        settled(SlowReductions, *sketch(f"y = LpNormalization<axis=0, p={p}>(x)", {"x": x}))
    assert left_alone(SlowReductions, *sketch("y = ReduceMean<axes=[0,1]>(x)", {"x": x}))


@settings(max_examples=20)
@given(st.integers(-20, 19), st.sampled_from([-2, -1, 1, 2]), st.integers(8, 20))
def test_a_range_of_indices_is_a_slice_unless_it_wraps(first, step, count):
    indices = np.array([index for index in range(first, first + step * count, step) if -20 <= index < 20])
    model, inputs = sketch(
        "y = Gather<axis=1>(x, i)", {"x": (2, 20, 2)}, shapes={"x": ["n", "m", 2]}, i=indices
    )
    if len(indices) < 2 or indices.min() < 0 <= indices.max():
        assert left_alone(SlowGathers, model)
    else:
        assert op_types(settled(SlowGathers, model, inputs, {"x": noise(1, 23, 2)})) == ["Slice"]


def test_elements_of_the_last_axis_are_gathered_for_all_rows_at_once():
    inputs = {"x": (3, 4, 9), "i": ints(8, -2, 0, 0, 3, 5, 1, 1)}
    model, inputs = sketch("y = Gather<axis=2>(x, i)", inputs, shapes={"x": ["n", 4, 9], "i": ["k"]})
    assert "GatherElements" in op_types(settled(SlowGathers, model, inputs, inputs | {"i": ints(2)}))


spans = st.tuples(st.integers(0, 3), st.integers(1, 4)).map(lambda pair: range(pair[0], min(sum(pair), 4)))


@settings(max_examples=20)
@given(st.lists(spans, min_size=1, max_size=3), st.sampled_from(["none", "add", "mul"]))
def test_a_block_is_assigned_and_gathered_without_coordinates(block, reduction):
    places = np.stack(np.meshgrid(*block, indexing="ij"), -1)
    body = f'i = Neg(negated)  y = ScatterND<reduction="{reduction}">(x, i, u)  z = GatherND(x, i)'
    inputs = {"x": (4, 4, 4), "u": (*places.shape[:-1], *[4] * (3 - len(block)))}
    model, inputs = sketch(body, inputs, outputs="y z", negated=-places)
    after = settled(FixedGather, settled(BlockAssignment, model, inputs), inputs)
    assert not {"ScatterND", "GatherND"} & set(op_types(after))


@pytest.mark.parametrize("places", [[[0], [2]], [[1], [0]], [[1], [1]]])
def test_places_that_are_no_block_in_order_are_still_scattered(places):
    assert left_alone(
        BlockAssignment, *sketch("y = ScatterND(x, i, u)", {"x": (4, 4), "u": (2, 4)}, i=ints(*places))
    )


ASSIGNMENT = """s = Shape(x)  n = Gather(s, zero)  m = Gather(s, two)  all_n = Range(zero, n, one)
    all_m = Range(zero, m, one)  part = Slice(all_m, start, end)  a = Reshape(all_n, column)
    sum = Add(a, part)  grid = Shape(sum)  rest = Slice(s, three, far)
    ea = Expand(a, grid)  eb = Expand(picked, grid)  ec = Expand(part, grid)
    ua = Unsqueeze(ea, last)  ub = Unsqueeze(eb, last)  uc = Unsqueeze(ec, last)  i = Concat<axis=-1>({})
    shape = Concat<axis=0>(grid, rest)  f = Cast<to=1>(sum)  g = Unsqueeze(f, last)  u = Expand(g, shape)
    y = ScatterND(x, i, u)"""


def assignment(start, end, columns="ua, ub, uc"):
    numbers = {"zero": np.int64(0), "one": np.int64(1), "two": np.int64(2), "three": ints(3), "far": ints(9)}
    numbers |= {"start": ints(start), "end": ints(end), "column": ints(-1, 1), "last": ints(-1)}
    shapes = {"x": ["n", 5, "m", 2]}
    return sketch(ASSIGNMENT.format(columns), {"x": (5, 5, 5, 2)}, 17, shapes, picked=ints(-2), **numbers)


@pytest.mark.parametrize("span", [(1, 3), (2, 2**63 - 1), (0, -1), (-3, -1), (-2, 2**63 - 1)])
def test_a_traced_assignment_needs_no_coordinates_at_any_size(span):
    model, inputs = assignment(*span)
    after = settled(BlockAssignment, model, inputs, {"x": noise(1, 5, 2, 2)}, {"x": noise(3, 5, 7, 2)})
    assert "ScatterND" not in op_types(after)


def test_an_assignment_that_transposes_or_whose_ends_may_cross_stays():
    assert left_alone(BlockAssignment, *assignment(0, 9, "uc, ub, ua"))
    assert left_alone(BlockAssignment, *assignment(2, -1))


def test_a_softmax_is_spelled_out_before_the_transpose_that_moves_its_axis():
    body = "t = Transpose<perm=[0,3,2,1]>(x)  y = Softmax<axis=3>(t)"
    assert op_types(settled(ShortSoftmax, *sketch(body, {"x": (2, 9, 16, 16)}, 12)))[-1] == "Transpose"


def test_a_table_of_indices_is_gathered_from_the_last_axis():
    model, inputs = sketch("y = Gather<axis=1>(x, i)", {"x": (512, 9)}, i=np.arange(-6, 6).reshape(3, 4))
    assert "GatherElements" in op_types(settled(SlowGathers, model, inputs))


@pytest.mark.parametrize("rest", [(), (3,)])
def test_a_mask_of_the_tensors_own_size_selects_without_coordinates(rest):
    body, mask = "p = NonZero(mask)  i = Transpose<perm=[1,0]>(p)  y = GatherND(x, i)", noise(4, 5) > 0
    inputs, shapes = {"x": (4, 5, *rest), "mask": mask}, {"x": ["n", 5, *rest], "mask": ["n", 5]}
    model, fed = sketch(body, inputs, shapes=shapes)
    assert op_types(settled(MaskedSelection, model, fed, fed | {"mask": mask & False}))[-1] == "Compress"
    assert left_alone(MaskedSelection, *sketch(body, inputs, shapes=shapes | {"mask": ["n", "m"]}))
