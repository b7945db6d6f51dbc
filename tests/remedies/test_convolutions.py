"""Convolutions and pools are rewritten into forms that compute the same at every size."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lar.remedies.speed.convolutions.branches_concatenated import BranchesConcatenated
from lar.remedies.speed.convolutions.branches_summed import BranchesSummed
from lar.remedies.speed.convolutions.channels_split import ChannelsSplit
from lar.remedies.speed.convolutions.convolution_as_linear_layer import ConvolutionAsLinearLayer
from lar.remedies.speed.convolutions.convolution_down_a_column import ConvolutionDownAColumn
from lar.remedies.speed.convolutions.convolution_in_one_dimension import ConvolutionInOneDimension
from lar.remedies.speed.convolutions.convolution_in_three_dimensions import ConvolutionInThreeDimensions
from lar.remedies.speed.convolutions.convolutions_in_a_row import ConvolutionsInARow
from lar.remedies.speed.convolutions.dilation_by_batches import DilationByBatches
from lar.remedies.speed.convolutions.enlarged_branch import EnlargedBranch
from lar.remedies.speed.convolutions.few_output_channels import FewOutputChannels
from lar.remedies.speed.convolutions.gate_with_shortcut import GateWithShortcut
from lar.remedies.speed.convolutions.large_pool import LargePool
from lar.remedies.speed.convolutions.local_response_norm import LocalResponseNorm
from lar.remedies.speed.convolutions.narrow_groups import NarrowGroups
from lar.remedies.speed.convolutions.nearest_resize import NearestResize
from lar.remedies.speed.convolutions.odd_channel_count import OddChannelCount
from lar.remedies.speed.convolutions.pad_before_window import PadBeforeWindow
from lar.remedies.speed.convolutions.pointwise_on_large_picture import PointwiseOnLargePicture
from lar.remedies.speed.convolutions.repeated_pixels import RepeatedPixels
from lar.remedies.speed.convolutions.squeeze_and_excite import SqueezeAndExcite
from lar.remedies.speed.convolutions.transposed_without_stride import TransposedWithoutStride
from lar.remedies.speed.convolutions.winograd import Winograd

from remedying import assert_same, build, cured, left_alone, noise, op_types

few = settings(max_examples=6)
PADS = st.lists(st.integers(0, 2), min_size=4, max_size=4)
STRIDES = st.lists(st.integers(1, 2), min_size=2, max_size=2)
NORMED = "BatchNormalization(%s, b, b, b, positive)"


def network(body, channels=8, sizes="H,W", opset=17, outputs="y", batch="N", **given):
    """A weight that is given as a shape is noise."""
    weights = {k: noise(*v, seed=n) if isinstance(v, tuple) else v for n, (k, v) in enumerate(given.items())}
    free = ",".join("?" * (sizes.count(",") + 3))
    results = ", ".join(f"float[{free}] {name}" for name in outputs.split())
    return build(f"main (float[{batch},{channels},{sizes}] x) => ({results}) {{ {body} }}", opset, **weights)


def changed(remedy, model, *sizes):
    """Return the operators of the rewritten model, which the remedy must then leave alone."""
    batch, channels, *_ = (dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim)
    inputs = ({"x": noise(batch or 2, channels, *size)} for size in sizes or [(9, 12), (14, 7)])
    after = cured(remedy, model, *inputs)
    assert left_alone(remedy, after)
    return op_types(after)


@few
@given(st.integers(1, 3), st.integers(1, 2), PADS, st.sampled_from([1, 2, 8]), st.sampled_from([11, 17]))
def test_one_dimension_stays_two_between_convolutions(stride, dilation, pads, group, opset):
    body = f"""c = Conv<strides=[{stride}], dilations=[{dilation}], pads={pads[:2]}, group={group}>(x, w, b)
        n = {NORMED % "c"}  r = LeakyRelu(n)  m = Mul(r, v)  a = Add(m, n)  j = Concat<axis=1>(a, r)
        p = MaxPool<kernel_shape=[2], pads=[0,1]>(j)  y = Conv<auto_pad="SAME_LOWER">(p, u)"""
    shapes = {"w": (8, 8 // group, 3), "b": (8,), "v": (8, 1), "u": (4, 16, 2)}
    model = network(body, sizes="T", opset=opset, positive=noise(8) ** 2, **shapes)
    kinds = changed(ConvolutionInOneDimension, model, (11,), (20,))
    assert kinds.count("Squeeze") == kinds.count("Unsqueeze") == 1


def test_padding_that_depends_on_a_free_size_is_left_alone():
    model = network('y = Conv<auto_pad="SAME_UPPER", strides=[2]>(x, w)', sizes="T", w=(8, 8, 3))
    assert left_alone(ConvolutionInOneDimension, model)


@few
@given(
    st.sampled_from([9, 18, 58]),
    st.sampled_from(["Sigmoid", "Softmax", "Relu"]),
    st.sampled_from(["y", "y a"]),
)
def test_odd_channels_are_padded(channels, activation, outputs):
    body = f"""c = Conv(x, w, b)  a = {activation}(c)  n = {NORMED % "a"}
        d = Conv<group={channels}, pads=[1,1,1,1]>(n, depthwise)  g = GlobalAveragePool(d)  m = Mul(d, g)
        s = Add(m, c)  y = Conv(s, u)"""
    shapes = {
        "w": (channels, 8, 1, 1),
        "b": (channels,),
        "depthwise": (channels, 1, 3, 3),
        "u": (8, channels, 1, 1),
    }
    kinds = changed(OddChannelCount, network(body, outputs=outputs, positive=noise(channels) ** 2, **shapes))
    assert ("Pad" in kinds) == (activation == "Softmax")


def test_one_channel_that_is_broadcast_is_not_padded():
    body = "c = Conv(x, w)  g = Conv(x, one)  s = Sigmoid(g)  m = Mul(c, s)  y = Conv(m, u)"
    changed(OddChannelCount, network(body, w=(10, 8, 1, 1), one=(1, 8, 1, 1), u=(8, 10, 1, 1)))


@settings(max_examples=12)
@given(st.sampled_from([1, 3, 8]), st.sampled_from([(9, 1), (1, 15), (7, 7)]), STRIDES, PADS, st.booleans())
def test_few_output_channels_are_packed(outputs, kernel, strides, pads, is_fixed):
    body = f"y = Conv<strides={strides}, pads={pads}>(x, w, b)"
    model = network(body, sizes="133,150" if is_fixed else "H,W", w=(outputs, 8, *kernel), b=(outputs,))
    if not left_alone(FewOutputChannels, model):
        assert "Transpose" in changed(
            FewOutputChannels, model, *[(133, 150), (9, 15), (32, 48)][: 1 if is_fixed else 3]
        )
    else:
        assert max(strides) > 1


def test_a_dilated_axis_is_not_packed():
    assert left_alone(FewOutputChannels, network("y = Conv<dilations=[2,1]>(x, w)", w=(1, 8, 9, 1)))


@few
@given(
    st.sampled_from(["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1, "]),
    PADS,
    st.integers(1, 2),
)
def test_a_large_pool_is_separated(pool, pads, stride):
    model = network(f"y = {pool}kernel_shape=[5,7], pads={pads}, strides=[{stride},1]>(x)")
    assert len(changed(LargePool, model)) == 2


@pytest.mark.parametrize(
    "window", ["kernel_shape=[3,3]", "kernel_shape=[7,7], strides=[7,7]", "kernel_shape=[7,7], ceil_mode=1"]
)
def test_other_pools_are_left_alone(window):
    assert left_alone(LargePool, network(f"y = MaxPool<{window}>(x)"))


@pytest.mark.parametrize("coordinates", ["half_pixel", "pytorch_half_pixel"])
@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil"])
@pytest.mark.parametrize("factors", [(2, 2), (3, 8)])
def test_a_resize_that_repeats_pixels(coordinates, rounding, factors):
    body = f'y = Resize<coordinate_transformation_mode="{coordinates}", nearest_mode="{rounding}">(x, , s)'
    changed(NearestResize, network(body, s=np.float32([1, 1, *factors])), (1, 1), (5, 33))


@pytest.mark.parametrize(
    ("attribute", "factor"),
    [
        ('nearest_mode="floor"', 2),
        ('mode="linear"', 2),
        ('mode="nearest"', 1.5),
        ('coordinate_transformation_mode="align_corners"', 2),
    ],
)
def test_other_resizes_are_left_alone(attribute, factor):
    assert left_alone(
        NearestResize, network(f"y = Resize<{attribute}>(x, , s)", s=np.float32([1, 1, factor, factor]))
    )


@pytest.mark.parametrize(
    ("body", "kinds"),
    [
        ('r = Resize<mode="linear">(x, , s)  y = Conv(r, w, b)', "Conv Resize"),
        (
            "c = Conv(x, w, b)  y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(c)",
            "AveragePool Conv",
        ),
        ("c = Conv(x, w, b)  y = GlobalAveragePool(c)", "GlobalAveragePool Conv"),
        (
            "c = Conv(x, w, b)  y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], count_include_pad=1>(c)",
            "",
        ),
        ("c = Conv(x, w, b)  y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(c)", ""),
        ("r = Resize(x, , s)  y = Conv<pads=[1,1,1,1]>(r, w, b)", ""),
    ],
)
def test_a_pointwise_convolution_moves_to_the_smaller_picture(body, kinds):
    model = network(body, w=(4, 8, 1, 1), b=(4,), s=np.float32([1, 1, 2, 3]))
    assert (
        changed(PointwiseOnLargePicture, model) == kinds.split()
        if kinds
        else left_alone(PointwiseOnLargePicture, model)
    )


@few
@given(st.permutations(["n", "p", "i", "r"]), st.sampled_from([1, 2, 8]), st.integers(1, 2))
def test_summed_branches_become_one_convolution(order, group, reach):
    body = f"""c = Conv<pads={[reach] * 4}, dilations={[reach] * 2}, group={group}>(x, w)  n = {NORMED % "c"}
        p = Conv<group={group}>(x, u, b)  i = {NORMED % "x"}  r = Relu(x)
        s = Add({order[0]}, {order[1]})  y = Sum(s, {order[2]}, {order[3]})"""
    model = network(body, w=(8, 8 // group, 3, 3), u=(8, 8 // group, 1, 1), b=(8,), positive=noise(8) ** 2)
    assert sorted(changed(BranchesSummed, model)) == ["Add", "Conv", "Relu"]


def test_branches_whose_windows_stick_out_or_that_are_read_again_are_left_alone():
    body = "c = Conv<pads=[1,1,1,1]>(x, w)  d = Conv<pads=%s>(x, w)  y = Add(c, d)"
    assert left_alone(BranchesSummed, network(body % [2, 2, 0, 0], w=(8, 8, 3, 3)))
    assert left_alone(BranchesSummed, network(body % [1, 1, 1, 1], outputs="y d", w=(8, 8, 3, 3)))


@few
@given(
    PADS,
    STRIDES,
    st.sampled_from(
        ["p, q = Split<axis=1>(x)", "p = Slice(x, zero, four, one)  q = Slice(x, four, end, one)", ""]
    ),
)
def test_concatenated_branches_become_one_convolution(pads, strides, parts):
    window, (first, second) = f"Conv<pads={pads}, strides={strides}>", "pq" if parts else "xx"
    body = f"{parts}  c = {window}({first}, w, b)  d = {window}({second}, u)  y = Concat<axis=1>(c, d)"
    bounds = {name: np.array([n]) for name, n in {"zero": 0, "one": 1, "four": 4, "end": 99}.items()}
    shape = (3, 4 if parts else 8, 3, 3)
    assert changed(BranchesConcatenated, network(body, w=shape, u=shape, b=(3,), **bounds)) == ["Conv"]


def test_parts_in_another_order_are_left_alone():
    body = "p, q = Split<axis=1>(x)  c = Conv(q, w)  d = Conv(p, w)  y = Concat<axis=1>(c, d)"
    assert left_alone(BranchesConcatenated, network(body, w=(3, 4, 1, 1)))


@few
@given(
    PADS,
    st.sampled_from([[8, 16], [16, 8]]),
    st.sampled_from(["a = Relu(c)", "s = Sigmoid(c)  a = Mul(c, s)"]),
)
def test_split_channels_are_made_apart(pads, sizes, activation):
    body = f"c = Conv<pads={pads}>(x, w, b)  {activation}  y, z = Split<axis=1>(a, parts)"
    weights = {"w": (24, 8, 3, 3), "b": (24,), "parts": np.array(sizes)}
    assert "Split" not in changed(ChannelsSplit, network(body, outputs="y z", **weights))
    assert left_alone(ChannelsSplit, network(body, outputs="y z a", **weights))
    assert left_alone(ChannelsSplit, network(body, outputs="y z c", **weights))


@few
@given(PADS, STRIDES, st.booleans())
def test_convolutions_in_a_row_are_multiplied_out(pads, strides, is_pointwise_first):
    window = f"Conv<pads={pads}, strides={strides}>"
    if is_pointwise_first:
        model = network(f"c = Conv(x, w)  y = {window}(c, u, b)", w=(16, 8, 1, 1), u=(4, 16, 3, 2), b=(4,))
    else:
        model = network(f"c = {window}(x, w, b)  y = Conv(c, u)", w=(16, 8, 3, 2), u=(4, 16, 1, 1), b=(16,))
    assert changed(ConvolutionsInARow, model) == ["Conv"]


def test_a_bias_before_padding_and_a_bottleneck_are_left_alone():
    body = "c = Conv(x, w, b)  y = Conv<pads=[1,1,1,1]>(c, u)"
    assert left_alone(ConvolutionsInARow, network(body, w=(16, 8, 1, 1), b=(16,), u=(4, 16, 3, 3)))
    assert left_alone(
        ConvolutionsInARow, network("c = Conv(x, w)  y = Conv(c, u)", w=(2, 8, 1, 1), u=(8, 2, 1, 1))
    )


@few
@given(PADS, STRIDES, st.sampled_from([1, 2]))
def test_a_transposed_convolution_without_stride(pads, dilations, group):
    body = f"y = ConvTranspose<pads={pads}, dilations={dilations}, group={group}%s>(x, w, b)"
    weights = {"w": (8, 6 // group, 3, 4), "b": (6,)}
    assert changed(TransposedWithoutStride, network(body % "", **weights)) == ["Conv"]
    assert left_alone(TransposedWithoutStride, network(body % ", strides=[1,2]", **weights))


@pytest.mark.parametrize("tail", ["m = Mul(x, g)  y = Add(x, m)", "m = Mul(g, x)  y = Add(m, x)"])
def test_a_gate_takes_its_shortcut_in(tail):
    body = "p = GlobalAveragePool(x)  g = Sigmoid(p)  " + tail
    assert changed(GateWithShortcut, network(body))[-1] == "Mul"
    assert left_alone(GateWithShortcut, network(body, outputs="y m"))


@pytest.mark.parametrize("kernel", [(3, 3), (5, 1), (4, 2), (1, 11)])
@settings(max_examples=2)
@given(pads=PADS, is_fixed=st.booleans())
def test_winograd_gives_the_same_within_a_few_roundings(kernel, pads, is_fixed):
    body = f"c = Conv<pads={pads}>(x, w, b)  y = Relu(c)"
    model = network(body, 96, "19,30" if is_fixed else "H,W", w=(96, 96, *kernel), b=(96,))
    inputs = [{"x": noise(2, 96, *size)} for size in [(19, 30), kernel, (8, 12)][: 1 if is_fixed else 3]]
    after = cured(Winograd, model, *inputs)
    assert_same(model, after, *inputs, tolerance=1e-5)
    assert left_alone(Winograd, after)


@pytest.mark.parametrize(
    ("window", "channels"), [("strides=[2,2]", 96), ("dilations=[2,2]", 96), ("group=1", 8)]
)
def test_winograd_leaves_strides_dilations_and_narrow_layers_alone(window, channels):
    assert left_alone(Winograd, network(f"y = Conv<{window}>(x, w)", channels, w=(channels, channels, 3, 3)))


@pytest.mark.parametrize(
    ("apart", "repeat", "result", "is_resize"),
    [
        ([3, 1, 4, 1], "Tile(u, times)", [6, 12], True),
        ([3, 4, 1, 1], "Concat<axis=4>(u, u)", [3, 8], True),
        ([3, 1, 4, 1], "Concat<axis=3>(u, u)", [6, 4], True),
        ([3, 1, 4, 1], "Concat<axis=3>(u, u)", [3, 8], False),
        ([3, 1, 4, 1], "Concat<axis=4>(u, u)", [3, 8], False),
        ([1, 3, 4, 1], "Concat<axis=2>(u, u)", [6, 4], False),
    ],
)
def test_repeated_pixels_become_a_resize(apart, repeat, result, is_resize):
    shapes = {
        "apart": np.array([2, 8, *apart]),
        "times": np.array([1, 1, 1, 2, 1, 3]),
        "whole": np.array([2, 8, *result]),
    }
    model = network(
        f"u = Reshape(x, apart)  r = {repeat}  y = Reshape(r, whole)", sizes="3,4", batch=2, **shapes
    )
    assert (
        changed(RepeatedPixels, model, (3, 4)) == ["Resize"]
        if is_resize
        else left_alone(RepeatedPixels, model)
    )


@pytest.mark.parametrize("opset", [11, 17])
def test_squeeze_and_excite_stays_in_blocks(opset):
    body = "c = Conv(x, w)  m = ReduceMean<axes=%s>(c)  e = Conv(m, w)  g = Sigmoid(e)  y = Mul(g, c)"
    model = network(body % [2, 3], sizes="7,41", opset=opset, w=(8, 8, 1, 1))
    assert {"GlobalAveragePool", "Resize"} <= set(changed(SqueezeAndExcite, model, (7, 41)))
    assert left_alone(SqueezeAndExcite, network(body % [3], sizes="7,41", opset=opset, w=(8, 8, 1, 1)))


@few
@given(st.sampled_from([3, 5, 11]), st.sampled_from([0.5, 0.75]))
def test_lrn_is_spelled_out(size, beta):
    assert "LRN" not in changed(
        LocalResponseNorm, network(f"y = LRN<size={size}, beta={beta}, alpha=0.3, bias=2.0>(x)")
    )
    assert left_alone(LocalResponseNorm, network(f"y = LRN<size={size}, beta=0.6>(x)"))


@few
@given(st.sampled_from([(2, 2), (4, 4), (4, 6), (2, 12)]), PADS)
def test_narrow_groups_are_joined(widths, pads):
    inputs, outputs = widths
    body = f"y = Conv<group=8, pads={pads}>(x, w, b)"
    changed(NarrowGroups, network(body, 8 * inputs, w=(8 * outputs, inputs, 3, 2), b=(8 * outputs,)))
    assert left_alone(NarrowGroups, network(body, w=(8, 1, 3, 3), b=(8,)))


@few
@given(PADS, STRIDES)
def test_a_column_becomes_a_row(pads, steps):
    body = f"y = Conv<pads=[{pads[0]},%d,{pads[1]},0], strides=[{steps[0]},1], dilations=[{steps[1]},1]>(x, w, b)"
    changed(ConvolutionDownAColumn, network(body % 0, sizes="H,1", w=(4, 8, 3, 1), b=(4,)), (9, 1), (14, 1))
    assert left_alone(ConvolutionDownAColumn, network(body % 1, sizes="H,1", w=(4, 8, 3, 1), b=(4,)))


@few
@given(PADS, STRIDES, st.integers(1, 3), st.sampled_from([1, 8]))
def test_a_volume_is_convolved_plane_by_plane(pads, steps, depth, group):
    window = f"pads={[*pads, 1, 0]}, strides=[{steps[0]},1,2], dilations=[{steps[1]},2,1], group={group}"
    model = network(f"y = Conv<{window}>(x, w, b)", sizes="D,H,W", w=(8, 8 // group, depth, 2, 3), b=(8,))
    assert changed(ConvolutionInThreeDimensions, model, (5, 6, 7), (8, 4, 4)).count("Conv") == depth


@few
@given(PADS, STRIDES, st.sampled_from([1, 8]))
def test_a_kernel_along_the_depth_alone_needs_one_convolution(pads, steps, group):
    window = f"pads=[{pads[0]},0,0,{pads[1]},0,%d], strides=[{steps[0]},1,1], dilations=[{steps[1]},2,2]"
    for margin, count in ((0, 1), (1, 3)):
        body = f"y = Conv<{window % margin}, group={group}>(x, w, b)"
        model = network(body, sizes="D,H,W", w=(8, 8 // group, 3, 1, 1), b=(8,))
        assert changed(ConvolutionInThreeDimensions, model, (5, 6, 7), (8, 1, 4)).count("Conv") == count


DEALT = """a = Transpose<perm=[1,0,2,3]>(x)  s = SpaceToDepth<blocksize=2>(a)  t = Transpose<perm=[1,2,3,0]>(s)
    u = Transpose<perm=[0,3,1,2]>(t)  c = Conv<%s>(u, w, b)  v = Transpose<perm=[1,0,2,3]>(c)
    y = DepthToSpace<blocksize=2>(v)"""


@few
@given(PADS, STRIDES, st.sampled_from([1, 8]))
def test_a_picture_that_is_dealt_out_into_a_batch_is_convolved_with_a_dilation(pads, dilations, group):
    body = DEALT % f"pads={pads}, dilations={dilations}, group={group}"
    model = network(body, w=(8, 8 // group, 3, 2), b=(8,))
    assert "SpaceToDepth" not in changed(DilationByBatches, model, (10, 12), (14, 6))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("group=1", "strides=[1,2]"),
        ("2>(v)", '2, mode="CRD">(v)'),
        ("2>(a)", "4>(a)"),
        ("[0,3,1,2]", "[0,3,2,1]"),
        ("[1,0,2,3]>(c)", "[0,1,2,3]>(c)"),
    ],
)
def test_other_ways_of_dealing_out_a_picture_stay(old, new):
    body = (DEALT % "group=1").replace(old, new)
    assert left_alone(DilationByBatches, network(body, w=(8, 8, 3, 3), b=(8,)))


def test_a_convolution_over_its_whole_input_becomes_a_gemm():
    given = {"sizes": "6,7", "w": (64, 8, 6, 7), "b": (64,)}
    assert "Gemm" in changed(ConvolutionAsLinearLayer, network("y = Conv(x, w, b)", batch=5, **given), (6, 7))
    assert left_alone(ConvolutionAsLinearLayer, network("y = Conv(x, w, b)", batch=1, **given))
    assert left_alone(ConvolutionAsLinearLayer, network("y = Conv<pads=[0,0,0,1]>(x, w)", batch=5, **given))


@few
@given(
    PADS, st.sampled_from([("Conv<pads=[1,0,0,1]>(p, w)", 0), ("MaxPool<kernel_shape=[3,3]>(p)", -np.inf)])
)
def test_a_pad_joins_the_window(pads, reader):
    weights = {"pads": np.array([0, 0, *pads[:2], 0, 0, *pads[2:]]), "w": (4, 8, 3, 3)}
    body = f"p = Pad<mode=%s>(x, pads, v)  y = {reader[0]}"
    assert "Pad" not in changed(
        PadBeforeWindow, network(body % '"constant"', v=np.float32(reader[1]), **weights)
    )
    assert left_alone(PadBeforeWindow, network(body % '"edge"', v=np.float32(reader[1]), **weights))
    assert left_alone(PadBeforeWindow, network(body % '"constant"', v=np.float32(-1), **weights))


@few
@given(st.sampled_from(["r, x", "x, r"]), st.sampled_from(["nearest", "linear"]))
def test_the_enlarged_part_of_a_concat_is_convolved_while_small(parts, mode):
    body = f"""small = Conv<strides=[2,2]>(x, v)  r = Resize<mode="{mode}">(small, , s)  j = Concat<axis=1>({parts})
        y = Conv(j, w, b)  z = Conv%s(j, w)"""
    weights = {"v": (3, 8, 2, 2), "w": (4, 11, 1, 1), "b": (4,), "s": np.float32([1, 1, 2, 2])}
    assert "Concat" not in changed(
        EnlargedBranch, network(body % "", outputs="y z", **weights), (4, 6), (10, 2)
    )
    assert left_alone(EnlargedBranch, network(body % "<strides=[2,2]>", outputs="y z", **weights))
    assert left_alone(EnlargedBranch, network(body % "", outputs="y z r", **weights))
