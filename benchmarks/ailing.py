"""Small models that are needlessly slow, each with a twin that computes the same as fast as it can."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper

Pair = tuple[onnx.ModelProto, onnx.ModelProto]


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def model(x: tuple[int, ...], y: tuple[int, ...], body: str, **weights: Any) -> onnx.ModelProto:
    versions = '<ir_version: 8, opset_import: ["": 17]>'
    parsed = onnx.parser.parse_model(f"{versions} main (float{list(x)} x) => (float{list(y)} y) {{ {body} }}")
    parsed.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), k) for k, v in weights.items())
    return parsed


def signed_integer_convolution() -> Pair:
    """quantize_dynamic's default gives ConvInteger signed weights, which take the engine's slow path."""
    body = """q, scale, zero = DynamicQuantizeLinear(x)
        sums = ConvInteger<pads=[1,1,1,1]>(q, w, zero, w_zero)
        wide = Cast<to=1>(sums)
        y = Mul(wide, scale)"""
    shape, w = (1, 64, 56, 56), np.clip(noise(64, 64, 3, 3) * 30, -127, 127).astype(np.int8)
    twin = model(shape, shape, body, w=(w.astype(np.int16) + 128).astype(np.uint8), w_zero=np.uint8(128))
    return model(shape, shape, body, w=w, w_zero=np.int8(0)), twin


def weights_listed_as_inputs() -> Pair:
    """Weights that are also inputs may be overridden, so the engine folds, fuses and packs nothing."""
    body = """c = Conv<pads=[1,1,1,1], group=64>(x, depthwise)
        n = BatchNormalization(c, one, zero, zero, one)
        r = Relu(n)
        y = Conv(r, pointwise)"""
    weights = {"depthwise": noise(64, 1, 3, 3), "pointwise": noise(64, 64, 1, 1)}
    weights |= {"one": np.ones(64, np.float32), "zero": np.zeros(64, np.float32)}
    slow, twin = (model((1, 64, 28, 28), (1, 64, 28, 28), body, **weights) for _ in range(2))
    slow.graph.input.extend(
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, w.shape) for name, w in weights.items()
    )
    return slow, twin


def einsum_for_a_linear_layer() -> Pair:
    """An Einsum transposes its weight in every run, where a MatMul's is packed once."""
    shapes, w = ((1, 8, 768), (1, 8, 3072)), noise(3072, 768) / 28
    slow = model(*shapes, 'y = Einsum<equation="bsd,fd->bsf">(x, w)', w=w)
    return slow, model(*shapes, "y = MatMul(x, w)", w=w.T.copy())


def activation_spelled_out() -> Pair:
    """A hard swish in four nodes makes four passes over memory, and breaks the blocked layout."""
    body = "c = Conv<pads=[1,1,1,1], group=32>(x, w)  {}  y = Conv<pads=[1,1,1,1], group=32>(a, w)"
    steps = "up = Add(c, three)  gate = Clip(up, zero, six)  product = Mul(c, gate)  a = Div(product, six)"
    shape, w = (1, 32, 112, 112), noise(32, 1, 3, 3)
    numbers = {"zero": np.float32(0), "three": np.float32(3), "six": np.float32(6)}
    slow = model(shape, shape, body.format(steps), w=w, **numbers)
    return slow, model(shape, shape, body.format("a = HardSwish(c)"), w=w)


PAIRS: dict[str, Callable[[], Pair]] = {
    build.__name__: build
    for build in (
        signed_integer_convolution,
        weights_listed_as_inputs,
        einsum_for_a_linear_layer,
        activation_spelled_out,
    )
}


def provide(folder: Path, name: str) -> tuple[Path, Path, dict[str, np.ndarray]]:
    """Write the slow model and its twin, and return their paths with an input set."""
    paths = folder / f"{name}.onnx", folder / f"{name}_twin.onnx"
    slow, twin = PAIRS[name]()
    for proto, path in zip((slow, twin), paths, strict=True):
        onnx.save(proto, path)
    return *paths, {"x": noise(*(dim.dim_value for dim in twin.graph.input[0].type.tensor_type.shape.dim))}
