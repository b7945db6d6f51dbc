"""Converting between opsets. The oracle is the engine on the model as it was, or else numpy."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from repairing import inputs_for

from lar.remedies.opsets import Inconvertible, converted, restated

from support import f32, parse, unoptimized_session

HEAD = "g (float[2,4,5,6] x) => (float[?,?,?,?] y)"
WEIGHTS = {
    "up": f32([1, 1, 1.5, 2]),
    "both": f32([1, 1, 0.7, 1.6]),
    "four": f32([1, 2, 3, 4]),
    "two": f32([2, 3]),
    "at": np.zeros((1, 1, 1, 2), np.int64),
    "new": f32([[[[7, 8]]]]),
    "rois": f32([[0.5, 1, 4, 3.5]]),
    "first": np.array([0]),
    "grid": np.linspace(-1, 1, 24, dtype=np.float32).reshape(2, 2, 3, 2),
}
OLD = [
    (7, 'y = Upsample<scales=[1.0,1.0,1.5,2.0], mode="nearest">(x)'),
    (9, 'y = Upsample<mode="linear">(x, up)'),
    (10, "y = Resize(x, both)"),
    (10, 'y = Resize<mode="linear">(x, both)'),
    (9, "y = Slice<starts=[1], ends=[-1], axes=[3]>(x)"),
    (9, "y, i = TopK<k=2>(x)"),
    (9, "y = Scatter<axis=3>(x, at, new)"),
    (7, "c = Clip<max=1.0>(x)  y = Pad<pads=[0,0,1,2,0,0,0,1], value=3.0>(c)"),
    (7, "d = Dropout<ratio=0.2>(x)  y = BatchNormalization<spatial=1>(d, four, four, four, four)"),
    (11, "y = Softmax(x)"),
    (11, "y = LogSoftmax<axis=2>(x)"),
    (11, "y = Hardmax<axis=3>(x)"),
    (11, "u = Unsqueeze<axes=[0]>(x)  s = Squeeze<axes=[0]>(u)  y = ReduceSum<axes=[1]>(s)"),
    (11, "a, y = Split<axis=1>(x)"),
    (11, "a, y = Split<axis=1, split=[1,3]>(x)"),
    (13, "m = ReduceMean<axes=[-1]>(x)  y = ReduceMax(m)"),
    (10, "y = RoiAlign<output_height=2, output_width=2>(x, rois, first)"),
    (16, 'y = GridSample<mode="bicubic">(x, grid)'),
    (11, "y = AveragePool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(x)"),
    (9, "y = ImageScaler<scale=0.5, bias=[1.0,2.0,3.0,4.0]>(x)"),
    (9, "a = Affine<alpha=2.0, beta=1.0>(x)  y = ScaledTanh<alpha=2.0, beta=0.5>(a)"),
    (9, "y = ParametricSoftplus<alpha=2.0, beta=0.5>(x)"),
    (9, "y = Crop<border=[1,2,0,1]>(x)"),
    (9, "y = Crop<border=[1,2,0,0], scale=[2,3]>(x)"),
]


def outputs(model, inputs):
    return unoptimized_session(model).run(None, inputs)[0]


@pytest.mark.parametrize(("opset", "body"), OLD)
def test_a_raised_model_gives_the_same_numbers(opset, body):
    old = parse(f"{HEAD} {{ {body} }}", opset=opset, **WEIGHTS)
    inputs = inputs_for(old)
    for target in (target for target in (11, 13, 18, 21) if target > opset):
        new = converted(old, target)
        onnx.checker.check_model(new, full_check=True)
        np.testing.assert_allclose(
            outputs(new, inputs), outputs(old, inputs), 1e-5, 1e-6, err_msg=str(target)
        )


def test_a_group_normalisation_gets_a_scale_for_each_channel():
    old = parse(f"{HEAD} {{ y = GroupNormalization<num_groups=2>(x, two, two) }}", opset=18, **WEIGHTS)
    x = inputs_for(old)["x"]
    groups = x.reshape(2, 2, -1)
    normal = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    expected = ((normal + 1) * WEIGHTS["two"][:, None]).reshape(x.shape)
    np.testing.assert_allclose(outputs(converted(old, 21), {"x": x}), expected, 1e-4, 1e-4)


@pytest.mark.parametrize("opset", [1, 6])
def test_the_first_opsets_broadcast_along_an_axis(opset):
    body = "r = Relu(x)  a = Mul<broadcast=1, axis=1>(r, four)  s = Sub(a, x)  y = PRelu(s, four)"
    old = parse(f"{HEAD} {{ {body} }}", opset=opset, **WEIGHTS)
    x, by_channel = inputs_for(old)["x"], WEIGHTS["four"][:, None, None]
    s = np.maximum(x, 0) * by_channel - x
    np.testing.assert_allclose(outputs(converted(old, 9), {"x": x}), np.where(s < 0, s * by_channel, s), 1e-6)


@pytest.mark.parametrize("body", ["y = Gelu(x)", "y = Swish<alpha=2.0>(x)", "y = RMSNormalization(x, six)"])
def test_an_operator_that_is_newer_is_spelt_out(body):
    new = parse(f"{HEAD} {{ {body} }}", opset=24, six=f32(range(6)))
    old, inputs = converted(new, 18), inputs_for(new)
    onnx.checker.check_model(old, full_check=True)
    np.testing.assert_allclose(outputs(old, inputs), ReferenceEvaluator(new).run(None, inputs)[0], 1e-4, 1e-5)


@pytest.mark.parametrize(("op_type", "function"), [("Log1p", np.log1p), ("Expm1", np.expm1)])
def test_the_formulas_keep_the_digits_of_small_values(op_type, function):
    if not onnx.defs.has(op_type):
        pytest.skip("needs a newer onnx")
    new = parse(f"g (float[n] x) => (float[n] y) {{ y = {op_type}(x) }}", opset=29)
    x = f32([0, 1e-30, -1e-9, 3e-7, -1e-4, 0.3, -0.999, -1, 5, 80, 1e30, np.inf])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(outputs(converted(new, 21), {"x": x}), function(x), 1e-6)


def test_functions_subgraphs_and_notes_stay():
    old = parse(
        """g (float[2,4,5,6] x, bool c) => (float[2,4,5,6] y) {
            [call] f = local.Soft(x)
            y = If(c) <then_branch = t () => (float[2,4,5,6] a) { [inner] a = Softmax(f) },
                       else_branch = e () => (float[2,4,5,6] b) { b = Identity(f) }> }
        <domain: "local", opset_import: ["": 11]> Soft (p) => (q) { q = Softmax<axis=2>(p) }""",
        opset=11,
        domains=("local",),
    )
    old.graph.node[0].metadata_props.add(key="namespace", value="net.soft")
    old.metadata_props.add(key="labels", value="cat")
    new, inputs = converted(old, 18), inputs_for(old) | {"c": np.array(True)}
    onnx.checker.check_model(new, full_check=True)
    assert [function.name for function in new.functions] == ["Soft"]
    assert (new.graph.node[0], new.metadata_props) == (old.graph.node[0], old.metadata_props)
    np.testing.assert_allclose(outputs(new, inputs), outputs(old, inputs), 1e-5)


def test_a_node_that_would_mean_something_else_is_not_lowered():
    new = parse(f"{HEAD} {{ [soft] y = Softmax<axis=1>(x) }}", opset=13)
    inputs = inputs_for(new)
    assert not np.allclose(outputs(restated(new, 12), inputs), outputs(new, inputs))
    try:
        old = converted(new, 12)
    except Inconvertible as error:
        assert "soft (Softmax)" in str(error)
    else:
        np.testing.assert_allclose(outputs(old, inputs), outputs(new, inputs), 1e-5)
