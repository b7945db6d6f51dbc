"""Remedies for needless work, against the unchanged graph."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper
from sketching import ints, settled, sketch

from lar.remedies.speed.redundancy.cast_pairs import CastPairs
from lar.remedies.speed.redundancy.concat_chains import ConcatChains
from lar.remedies.speed.redundancy.dead_work import DeadWork
from lar.remedies.speed.redundancy.idle_nodes import IdleNodes
from lar.remedies.speed.redundancy.late_mean import LateMean
from lar.remedies.speed.redundancy.late_slice import LateSlice
from lar.remedies.speed.redundancy.needless_expand import NeedlessExpand
from lar.remedies.speed.redundancy.softmax_before_argmax import SoftmaxBeforeArgMax
from lar.remedies.speed.redundancy.sort_for_a_few import SortForAFew
from lar.remedies.speed.redundancy.split_sequence import SplitSequence
from lar.remedies.speed.redundancy.undone_steps import UndoneSteps

from remedying import applied, assert_same, left_alone, noise, op_types

X = {"x": (4, 32)}
NUMBERS = {"zero": ints(0), "one": ints(1), "four": ints(4), "last": ints(-1), "end": ints(2**62)}


def test_dead_nodes_go_with_their_weights():
    after = settled(DeadWork, *sketch("a = Relu(x)  b = Mul(a, w)  c = Exp(b)  y = Neg(a)", X, w=noise(32)))
    assert (op_types(after), len(after.graph.initializer)) == (["Relu", "Neg"], 0)


def before_relu(node, **options):
    weights = {"ones": np.ones(32, "f"), "zeros": np.zeros((1, 1), "f"), "deep": np.ones((1, 1, 1), "f")}
    weights |= {"pads": ints(0, 0, 0, 0), "once": ints(1, 1), "shape": ints(4, 32), "on": np.array(True)}
    return sketch(f"{node}  y = Relu(a)", X, **weights, **NUMBERS, **options)


@pytest.mark.parametrize(
    "node",
    [
        "Mul(ones, x)", "Sub(x, zeros)", "Identity(x)", "Dropout(x)", "Cast<to=1>(x)", "Pad(x, pads)",
        "Tile(x, once)", "Expand(x, shape)", "Reshape(x, shape)", "Slice(x, zero, four)", "Sum(x)",
        "Slice(x, zero, end, last, one)", "Concat<axis=0>(x)", "Transpose<perm=[0,1]>(x)",
    ],
)  # fmt: skip
def test_a_node_that_changes_nothing_goes(node):
    assert op_types(settled(IdleNodes, *before_relu(f"a = {node}"))) == ["Relu"]


@pytest.mark.parametrize(
    "node",
    [
        "Div(ones, x)", "Sub(zeros, x)", "Mul(x, deep)", 'Dropout(x, "", on)', "Expand(x, shape)",
        "Slice(x, zero, four)", "Slice(x, zero, end, last, four)", "Transpose(x)",
    ],
)  # fmt: skip
def test_a_node_that_may_change_something_stays(node):
    assert left_alone(IdleNodes, *before_relu(f"a = {node}", shapes={"x": ["n", 32]}))


TYPES = st.sampled_from([np.dtype(code) for code in "?bBhiqefd"])


@settings(max_examples=50)
@given(TYPES, TYPES, TYPES, st.booleans())
def test_casts_merge_only_where_the_first_loses_nothing(first, middle, last, is_moved):
    values = np.array(
        [[0, 1, -1, 0.3, 100.7, -128], [255, 2049, 30001, 2**24 + 1, 2**31 - 1, 2**53 + 1]], object
    )
    with np.errstate(all="ignore"):
        x = values.astype(float if first.kind == "f" else np.int64).astype(first)
    middle_code, last_code = map(helper.np_dtype_to_tensor_dtype, (middle, last))
    body = f"a = Cast<to={middle_code}>(x)  b = {'Transpose' if is_moved else 'Identity'}(a)  y = Cast<to={last_code}>(b)"
    model, inputs = sketch(body, {"x": x})
    changes, after = applied(CastPairs, model)
    if changes:
        assert op_types(after).count("Cast") < 2
        assert_same(model, after, inputs, tolerance=0)


def test_a_trip_through_float64_goes_and_one_through_float16_stays():
    body = "a = Cast<to={}>(x)  b = Transpose(a)  y = Cast<to=1>(b)"
    assert op_types(settled(CastPairs, *sketch(body.format(11), X))) == ["Transpose"]
    assert left_alone(CastPairs, *sketch(body.format(10), X))


@settings(max_examples=15)
@given(st.permutations(range(3)), st.permutations(range(3)))
def test_transposes_merge_and_negations_cancel(first, second):
    body = f"a = Transpose<perm={first}>(x)  b = Transpose(a)  c = Transpose<perm={second}>(b)  d = Neg(c)  y = Neg(d)"
    types = op_types(settled(UndoneSteps, *sketch(body, {"x": (2, 3, 4)})))
    assert "Neg" not in types and types.count("Transpose") <= 1


def test_concats_merge_along_one_axis_without_other_readers():
    body = "a = Concat<axis={}>(x, z)  b = Concat<axis=-1>(a, a)  c = Concat<axis=1>(b, a)  y = Concat<axis=1>(a, c)"
    inputs = {"x": (64, 32), "z": (64, 32)}
    assert op_types(settled(ConcatChains, *sketch(body.format(1), inputs))) == ["Concat"] * 2
    assert left_alone(ConcatChains, *sketch(body.format(0), inputs, outputs="y b c"))
    assert left_alone(ConcatChains, *sketch("a = Concat<axis=0>(x, z)  y = Concat<axis=1>(a, a)", inputs))


def repeating(body, batch):
    inputs = {"x": (3, 4, 32), "s": ints(3, 32, 32)}
    weights = {"b": noise(1, 1, 32), "w": noise(32, 32), "shape": ints(3, 4, 32), "counts": ints(1, 4, 1)}
    return sketch(
        body, inputs, shapes={"x": [batch, 4, 32]}, **weights, twice=ints(1, 2, 1), half=noise(1, 2, 32)
    )


@pytest.mark.parametrize(
    ("body", "batch", "left"),
    [
        ("e = Expand(b, shape)  y = Add(x, e)", 3, ["Add"]),
        ("e = Tile(b, counts)  y = Div(e, x)", "n", ["Div"]),
        ("t = Shape(x)  e = Expand(b, t)  y = Sub(x, e)", "n", ["Sub"]),
        ("e = Expand(w, s)  y = MatMul(x, e)", "n", ["MatMul", "Slice", "Concat", "Expand"]),
    ],
)
def test_copies_for_a_broadcasting_operator_go(body, batch, left):
    model, inputs = repeating(body, batch)
    single = [inputs | {"x": noise(1, 4, 32)}] if batch == "n" else []
    assert sorted(op_types(settled(NeedlessExpand, model, inputs, *single))) == sorted(left)


def test_a_weight_that_is_tiled_for_each_item_of_a_free_batch_is_read_once():
    body = "n = Shape<end=1>(z)  counts = Concat<axis=0>(n, rest)  e = Tile(w, counts)  y = MatMul(x, e)"

    def tiling(*rest):
        given, shapes = {"x": (3, 4, 8), "z": (3,)}, {"x": ["n", 4, 8], "z": ["m"]}
        return sketch(body, given, shapes=shapes, w=noise(1, 8, 1), rest=ints(*rest))

    model, inputs = tiling(1, 1)
    assert "Tile" not in op_types(settled(NeedlessExpand, model, inputs, inputs | {"x": noise(1, 4, 8)}))
    assert left_alone(NeedlessExpand, *tiling(1, 2))


@pytest.mark.parametrize("repeat", ["Expand(b, shape)", "Tile(half, twice)"])
def test_copies_that_broadcasting_might_not_make_stay(repeat):
    assert left_alone(NeedlessExpand, *repeating(f"e = {repeat}  y = Add(x, e)", "n"))


def test_a_softmax_goes_before_an_argmax_along_its_axis():
    body, x = "p = Softmax<axis=1>(x)  y = ArgMax<axis={}>(p)", {"x": (2, 5, 7)}
    assert op_types(settled(SoftmaxBeforeArgMax, *sketch(body.format(-2), x))) == ["ArgMax"]
    assert left_alone(SoftmaxBeforeArgMax, *sketch(body.format(2), x))
    assert left_alone(SoftmaxBeforeArgMax, *sketch(body.format(1), x, outputs="y p"))


@pytest.mark.parametrize("count", ["k = Shape<start=1>(x)", "k = Constant<value_ints=[32]>()"])
def test_a_sort_is_cut_to_what_is_used_with_ties_in_the_same_order(count):
    body = f"{count}  v, i = TopK(x, k)  y = Slice(i, zero, four, last)  z = Gather<axis=1>(v, one)"
    options = {"shapes": {"x": [4, "n"]}, "outputs": "y z", **NUMBERS}
    model, inputs = sketch(body, {"x": noise(4, 32).round()}, **options)
    settled(SortForAFew, model, inputs, *([{"x": noise(4, 2)}] if "Shape" in count else []))
    assert left_alone(SortForAFew, *sketch(body.replace("zero, four", "last, end"), X, **options))
    assert left_alone(SortForAFew, *sketch(body.replace("four, last", "four, zero"), X, **options))


BLOCK = """p = MatMul(x, w)  q = Add(p, b)  r = Relu(q)  s = Add(r, other)  t = Add(s, q)
    m = ReduceMean<axes=[-1]>(t)  c = Sub(t, m)  n = LayerNormalization(c, b)  h = MatMul(n, w)"""


def block(pick, length=5, other=5, **options):
    shapes = {"x": [2, length, 8], "other": [2, other, 8]}
    inputs = {"x": (2, 5, 8), "other": (2, 5, 8)}
    weights = {"w": noise(8, 8), "b": noise(8), "first": np.int64(0), "final": np.int64(-1), **NUMBERS}
    return sketch(f"{BLOCK}  y = {pick}", inputs, shapes=shapes, **weights, **options)


@pytest.mark.parametrize(
    ("pick", "is_at_an_end"),
    [
        ("Gather<axis=1>(h, first)", True),
        ("Gather<axis=-2>(h, final)", True),
        ("Slice(h, last, end, one)", True),
        ("Slice(h, one, four, one)", False),
        ("Gather<axis=1>(h, four)", False),
    ],
)
def test_rows_are_taken_before_the_layers_unless_an_operand_may_be_broadcast(pick, is_at_an_end):
    assert op_types(settled(LateSlice, *block(pick)))[0] == "Slice"
    model, inputs = block(pick, "n", "m")
    after = settled(LateSlice, model, inputs, inputs | {"other": noise(2, 1, 8)})
    assert (op_types(after)[0] == "Slice") == is_at_an_end


def test_columns_are_taken_from_the_weight_and_a_second_reader_keeps_all_rows():
    assert op_types(settled(LateSlice, *block("Slice(h, one, four, last)")))[-2:] == ["Slice", "MatMul"]
    assert left_alone(LateSlice, *block("Gather<axis=1>(h, first)", outputs="y h"))
    body = "p = MatMul(x, w)  s = Softmax<axis=0>(p)  y = Gather(s, one)"
    assert left_alone(LateSlice, *sketch(body, X, w=noise(32, 8), **NUMBERS))


def test_a_quantiser_goes_that_gets_its_own_steps_back():
    body, x = (
        "d = DequantizeLinear(x, s, z)  y = QuantizeLinear(d, t, z)",
        np.arange(256, dtype="B").reshape(8, 32),
    )
    numbers = {"s": np.abs(noise(32)), "z": x[3]}
    assert op_types(settled(UndoneSteps, *sketch(body, {"x": x}, t=numbers["s"], **numbers))) == ["Identity"]
    assert left_alone(UndoneSteps, *sketch(body, {"x": x}, t=2 * numbers["s"], **numbers))


@pytest.mark.parametrize(
    ("body", "moves"),
    [
        ("p = MatMul(x, w)  q = Add(b, p)  y = ReduceMean<axes=[1,2], keepdims=0>(q)", True),
        ("p = Conv(x, k, b)  y = GlobalAveragePool(p)", True),
        ("p = Conv(x, k)  y = ReduceMean<axes=[2,3], keepdims=0>(p)", True),
        ("p = MatMul(x, w)  q = Add(p, w)  y = ReduceMean<axes=[2]>(q)", False),
        ("p = MatMul(x, w)  y = ReduceMean<axes=[3]>(p)", False),
        ("p = Conv<pads=[1,1,1,1]>(x, k, b)  y = GlobalAveragePool(p)", False),
        ("p = Conv<strides=[2,2]>(x, k, b)  y = GlobalAveragePool(p)", False),
    ],
)
def test_a_mean_comes_before_a_layer_that_treats_all_positions_alike(body, moves):
    model, inputs = sketch(body, {"x": (2, 4, 4, 4)}, w=noise(4, 4), k=noise(4, 4, 1, 1), b=noise(4))
    if moves:
        assert op_types(settled(LateMean, model, inputs))[0] in ("GlobalAveragePool", "ReduceMean")
    else:
        assert left_alone(LateMean, model)


@pytest.mark.parametrize("position", [0, 2, -1])
@pytest.mark.parametrize(
    "split", ["<axis=1, keepdims=0>(x)", "<axis=-1>(x)", "<axis=1>(x, each)", "(x, lengths)"]
)
def test_parts_are_taken_without_a_sequence(split, position):
    numbers = {"i": np.int64(position), "each": np.int64(12), "lengths": ints(1, 1, 2)}
    model, inputs = sketch(f"s = SplitToSequence{split}  y = SequenceAt(s, i)", X, **numbers)
    if "each" in split and position < 0:
        assert left_alone(SplitSequence, model)
    else:
        assert "SplitToSequence" not in op_types(settled(SplitSequence, model, inputs))
