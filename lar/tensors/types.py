"""Element types, and the declared type of an input or output."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lar import text

Array: TypeAlias = NDArray[Any]
Value: TypeAlias = Array | list[Any] | dict[Any, Any] | None
"""A tensor, a sequence, a map, or an absent optional."""
Dim: TypeAlias = int | str | None
"""A fixed size, a free dimension's name, or a free dimension without one."""
Container: TypeAlias = Literal["optional", "sequence", "map", "sparse", "opaque"]


@dataclass(frozen=True)
class DType:
    """An element type, under all its names."""

    name: str
    """The type's name, as numpy or ml_dtypes spells it."""
    code: int
    """ONNX's number for it."""
    onnx_name: str
    kind: Literal["float", "integer", "bool", "string", "complex"]
    bits: int

    @property
    def is_native(self) -> bool:
        """Whether numpy has this type without ml_dtypes."""
        return self.code < 16

    @property
    def numpy(self) -> np.dtype[Any]:
        if self.is_native:
            return np.dtype(object if self.kind == "string" else self.name)
        import ml_dtypes

        scalar: type[np.generic] = getattr(ml_dtypes, self.name)
        return np.dtype(scalar)

    @property
    def limits(self) -> tuple[float, float]:
        """The least and the greatest finite value of a numeric type."""
        if self.kind == "float":
            if self.is_native:
                return float(np.finfo(self.numpy).min), float(np.finfo(self.numpy).max)
            import ml_dtypes

            return float(ml_dtypes.finfo(self.numpy).min), float(ml_dtypes.finfo(self.numpy).max)
        if self.kind == "bool":
            return 0, 1
        if self.name.startswith("u"):
            return 0, 2**self.bits - 1
        return -(2 ** (self.bits - 1)), 2 ** (self.bits - 1) - 1


_ALL = (
    DType("float32", 1, "float", "float", 32),
    DType("uint8", 2, "uint8", "integer", 8),
    DType("int8", 3, "int8", "integer", 8),
    DType("uint16", 4, "uint16", "integer", 16),
    DType("int16", 5, "int16", "integer", 16),
    DType("int32", 6, "int32", "integer", 32),
    DType("int64", 7, "int64", "integer", 64),
    DType("string", 8, "string", "string", 64),
    DType("bool", 9, "bool", "bool", 8),
    DType("float16", 10, "float16", "float", 16),
    DType("float64", 11, "double", "float", 64),
    DType("uint32", 12, "uint32", "integer", 32),
    DType("uint64", 13, "uint64", "integer", 64),
    DType("complex64", 14, "complex64", "complex", 64),
    DType("complex128", 15, "complex128", "complex", 128),
    DType("bfloat16", 16, "bfloat16", "float", 16),
    DType("float8_e4m3fn", 17, "float8e4m3fn", "float", 8),
    DType("float8_e4m3fnuz", 18, "float8e4m3fnuz", "float", 8),
    DType("float8_e5m2", 19, "float8e5m2", "float", 8),
    DType("float8_e5m2fnuz", 20, "float8e5m2fnuz", "float", 8),
    DType("uint4", 21, "uint4", "integer", 4),
    DType("int4", 22, "int4", "integer", 4),
    DType("float4_e2m1fn", 23, "float4e2m1", "float", 4),
    DType("float8_e8m0fnu", 24, "float8e8m0", "float", 8),
    DType("uint2", 25, "uint2", "integer", 2),
    DType("int2", 26, "int2", "integer", 2),
    DType("float6_e2m3fn", 27, "float6e2m3", "float", 6),
    DType("float6_e3m2fn", 28, "float6e3m2", "float", 6),
)
DTYPES: dict[str | int, DType] = {key: d for d in _ALL for key in (d.code, d.onnx_name, d.name)}
"""Each type, by ONNX's number, ONNX's name and numpy's name."""


@dataclass(frozen=True)
class Port:
    """An input or an output, as declared."""

    name: str
    dtype: DType | None
    """The element type of the innermost tensors, or None if it is not declared or is newer than lar."""
    shape: tuple[Dim, ...] | None
    """The shape of the innermost tensors, or None if not even the rank is declared."""
    containers: tuple[Container, ...] = ()
    """What holds the tensors, outermost first."""
    key: DType | None = None
    """The type of a map's keys."""

    @property
    def type_name(self) -> str:
        """A name such as `float32` or `sequence(map(string, float32))`."""
        name = self.dtype.name if self.dtype else "unknown"
        for container in reversed(self.containers):
            key = f"{self.key.name}, " if container == "map" and self.key else ""
            name = f"{container}({key}{name})"
        return name

    def accepts(self, shape: tuple[int, ...]) -> bool:
        if self.shape is None:
            return True
        return len(shape) == len(self.shape) and all(
            size == dim for size, dim in zip(shape, self.shape, strict=True) if isinstance(dim, int)
        )

    def __str__(self) -> str:
        return f"{self.type_name} {text.shape(self.shape)}"


def parse_port(name: str, type_text: str, shape: tuple[Dim, ...] | None = None) -> Port:
    """Read a type as the engine writes it, such as `seq(map(string,tensor(float)))`."""
    words: dict[str, Container] = {
        "optional": "optional",
        "seq": "sequence",
        "map": "map",
        "sparse_tensor": "sparse",
        "opaque": "opaque",
    }
    *outer, element = type_text.lower().rstrip(")").replace(",", "(").split("(")
    key = DTYPES.get(outer[outer.index("map") + 1]) if "map" in outer[:-1] else None
    return Port(name, DTYPES.get(element), shape, tuple(words[w] for w in outer if w in words), key)


def is_exotic(value: Any) -> bool:
    """Whether it is an array of a type that numpy lacks without ml_dtypes."""
    dtype = DTYPES.get(value.dtype.name) if isinstance(value, np.ndarray) else None
    return dtype is not None and not dtype.is_native


def map_item(item: Any) -> Array:
    """Return a value of a map as a tensor."""
    return np.array(item, object if isinstance(item, str) else None)


def value_bytes(value: Value) -> int:
    """Return the bytes of a tensor, or of all tensors in a sequence."""
    return sum(map(value_bytes, value)) if isinstance(value, list) else int(getattr(value, "nbytes", 0))


def describe_value(value: Value) -> str:
    """Spell the shape of a value, such as `{1,3}`, or `2 x {1,3}` for a sequence."""
    if isinstance(value, np.ndarray):
        return text.shape(value.shape)
    if isinstance(value, list):
        shapes = list(dict.fromkeys(map(describe_value, value)))
        return f"{len(value)} x {text.listing(shapes, 2)}" if value else "empty"
    if isinstance(value, dict):
        return text.count(len(value), "key")
    return "absent" if value is None else "?"
