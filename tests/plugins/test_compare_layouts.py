"""Tensors that the engine has laid out anew are compared whole, in the user's layout, or are skipped."""

import numpy as np
import pytest

from generated import Generated, quantise
from support import errors, failure, fetch_every_tensor, parse, require_webgpu, run, save

DEVICES = ["cpu", pytest.param("webgpu", marks=pytest.mark.slow)]
FIRST, LAST = "Transpose<perm=[0,3,1,2]>", "Transpose<perm=[0,2,3,1]>"
BODIES = {
    "squeeze and excite": "a = Conv(x, w) b = GlobalAveragePool(a) c = Conv(b, v) d = Sigmoid(c) "
    "e = Mul(a, d) f = Add(e, c) y = Conv(f, w)",
    "channels last": f"a = {FIRST}(x) b = Conv(a, w) c = {LAST}(b) d = Tanh(c) e = Add(d, x) f = {FIRST}(e) "
    f"g = Conv(f, v) h = {LAST}(g) y = Abs(h)",
    "concat and resize": 'a = Conv(x, w) b = Conv(x, v) c = Concat<axis=1>(a, b) d = Resize(c, "", scales) '
    "e = MaxPool<kernel_shape=[2,2]>(d) y = Abs(e)",
    "reduce": f"a = {LAST}(x) b = Abs(a) c = ReduceMax<axes=[1]>(b) d = Sin(c) "
    "e = ReduceMax<axes=[2], keepdims=0>(d) f = Cos(e) y = Transpose<perm=[2,1,0]>(f)",
    "shape": f"a = {LAST}(x) b = Exp(a) c = Shape(b) d = {FIRST}(b) e = Cast<to=1>(c) f = ReduceSum(e) y = Add(d, f)",
    "folded weights": "u = Neg(w) a = Conv(x, u) b = Tanh(a) y = Conv(b, v)",
}


def cube(body, size, **weights):
    """All sizes are equal, so that a wrong layout shows in the values alone."""
    rng = np.random.default_rng(0)
    given = {name: rng.normal(0, 0.2, (size, size, 1, 1)).astype(np.float32) for name in "wv"}
    given |= {"scales": np.array([1, 1, 2, 2], np.float32)} | weights
    model = parse(f"g (float[1,{size},{size},{size}] x) => (y) {{ {body} }}", opset=17, **given)
    return model, {"x": rng.normal(size=(1, size, size, size)).astype(np.float32)}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("size", [12, 16])
@pytest.mark.parametrize("name", BODIES)
def test_a_healthy_model_passes_with_every_element_compared(name, size, device):
    if device == "webgpu":
        require_webgpu()
    model, inputs = cube(BODIES[name], size)
    truth = fetch_every_tensor(model, inputs)
    report = run(model, input=inputs, compare="unoptimized", device=device)
    assert errors(report) == []
    assert all(tensor["elements"] == truth[tensor["name"]].size for tensor in report["compare"]["tensors"])
    assert report["compare"]["skipped"] == [] or name == "reduce"


def test_an_index_is_in_the_users_layout():
    body = f"a = Conv(x, w) b = {LAST}(a) c = Abs(b) [fault] d = Add(c, shift) e = {FIRST}(d) y = Conv(e, v)"
    shift = np.full((1, 12, 12, 12), 0.5, np.float32)
    other = save(cube(body, 12, shift=shift)[0], "other.onnx")
    shift[0, 3, 7, 11] = 2
    model, inputs = cube(body, 12, shift=shift)
    finding = failure(model, input=inputs, compare=other)
    assert (finding["node"], finding["index"], finding["over_tolerance"]) == ("fault", [0, 3, 7, 11], 1)


def test_a_gross_difference_that_dies_down_still_fails():
    """The next tensor agrees, which says nothing against the pairing of this one."""
    body = "[fault] a = Conv(x, w) b = Conv(a, v) y = Tanh(b)"
    deaf = np.zeros((16, 16, 1, 1), np.float32) + (np.arange(16) != 5)[:, None, None]
    weight = np.full((16, 16, 1, 1), 0.1, np.float32)
    other = save(cube(body, 16, w=weight, v=deaf)[0], "other.onnx")
    weight[5] = 3
    model, inputs = cube(body, 16, w=weight, v=deaf)
    finding = failure(model, input=inputs, compare=other, maxerr=0.5)
    assert (finding["node"], finding["index"][1], finding["later"]) == ("fault", 5, [])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("seed", [0, 3, 9, 228])
def test_nodes_that_are_named_like_their_results(seed, device):
    """The engine names a rearranged tensor after its node, so such a name vouches for nothing."""
    if device == "webgpu":
        require_webgpu()
    graph = Generated(seed, channels=20 if seed == 3 else 16)
    graph.names_collide = True
    assert run(graph.model(), input=graph.inputs, compare="unoptimized", device=device)["findings"] == []


def test_a_tensor_that_keeps_its_name_in_another_layout():
    graph = Generated(47, channels=20)
    model = quantise(graph.model(), graph.inputs, "QOperator", "small.onnx")
    assert run(model, input=graph.inputs, compare="unoptimized", maxerr=0.5)["findings"] == []
