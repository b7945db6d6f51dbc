"""Reading protobuf messages in place, without parsing what is not asked for.

The protobuf library can only parse a whole model: it copies every weight, and needs the onnx package.
Skipping over fields instead takes milliseconds, whatever the size of the file.
"""

import mmap
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple, TypeAlias

Buffer: TypeAlias = bytes | mmap.mmap

VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5


# The field numbers of onnx.proto that lar reads.
class ModelField(IntEnum):
    IR_VERSION = 1
    PRODUCER_NAME = 2
    PRODUCER_VERSION = 3
    GRAPH = 7
    OPSET_IMPORT = 8
    METADATA_PROPS = 14
    FUNCTIONS = 25


class GraphField(IntEnum):
    NODE = 1
    INITIALIZER = 5
    INPUT = 11
    OUTPUT = 12
    VALUE_INFO = 13
    SPARSE_INITIALIZER = 15


class FunctionField(IntEnum):
    NAME = 1
    INPUT = 4
    NODE = 7
    DOMAIN = 10
    OVERLOAD = 13


class NodeField(IntEnum):
    INPUT = 1
    OUTPUT = 2
    OP_TYPE = 4
    ATTRIBUTE = 5
    DOMAIN = 7
    OVERLOAD = 8


class AttributeField(IntEnum):
    NAME = 1
    FLOAT = 2
    INT = 3
    STRING = 4
    TENSOR = 5
    GRAPH = 6
    FLOATS = 7
    INTS = 8
    STRINGS = 9


class TensorField(IntEnum):
    DIMS = 1
    DATA_TYPE = 2
    FLOAT_DATA = 4
    INT32_DATA = 5
    STRING_DATA = 6
    INT64_DATA = 7
    NAME = 8
    RAW_DATA = 9
    DOUBLE_DATA = 10
    UINT64_DATA = 11
    EXTERNAL_DATA = 13
    DATA_LOCATION = 14


class WireError(Exception):
    """The bytes are not a protobuf message."""


class TruncatedError(WireError):
    """A field runs past the end of its message."""

    def __init__(self, needed: int) -> None:
        self.needed = needed


class Field(NamedTuple):
    number: int
    kind: int
    start: int
    """The offset of the field's tag."""
    value: int
    """A varint's value, or else where the payload starts."""
    end: int


class Message:
    __slots__ = ("_by_number", "data", "fields")

    def __init__(self, data: Buffer, start: int = 0, end: int | None = None) -> None:
        self.data = data
        self.fields = list(_scan(data, start, len(data) if end is None else end))
        self._by_number: dict[tuple[int, int], list[Field]] = {}
        for field in self.fields:
            self._by_number.setdefault((field.number, field.kind), []).append(field)

    def count(self, number: int) -> int:
        return len(self._payloads(number))

    def children(self, number: int) -> Iterator["Message"]:
        return (Message(self.data, field.value, field.end) for field in self._payloads(number))

    def child(self, number: int) -> "Message | None":
        return next(self.children(number), None)

    def texts(self, number: int) -> list[str]:
        return [self.data[f.value : f.end].decode(errors="replace") for f in self._payloads(number)]

    def text(self, number: int) -> str:
        return "".join(self.texts(number)[-1:])

    def integers(self, number: int) -> list[int]:
        values = [field.value for field in self._by_number.get((number, VARINT), ())]
        for packed in self._payloads(number):
            position = packed.value
            while position < packed.end:
                value, position = _varint(self.data, position, packed.end)
                values.append(value)
        return [value - 2**64 if value >= 2**63 else value for value in values]

    def integer(self, number: int) -> int | None:
        values = self.integers(number)
        return values[-1] if values else None

    def raw(self, number: int) -> bytes:
        """Return the bytes of a field, or of all values of a repeated one of fixed width, packed or not."""
        fields = (field for field in self.fields if field.number == number and field.kind != VARINT)
        return b"".join(self.data[field.value : field.end] for field in fields)

    def _payloads(self, number: int) -> list[Field]:
        return self._by_number.get((number, BYTES), [])


def encode(number: int, value: int | bytes) -> bytes:
    """Return the bytes of one field."""
    if isinstance(value, int):
        return _encode_varint(number << 3 | VARINT) + _encode_varint(value)
    return _encode_varint(number << 3 | BYTES) + _encode_varint(len(value)) + value


def _scan(data: Buffer, position: int, end: int) -> Iterator[Field]:
    while position < end:
        start = position
        tag, position = _varint(data, position, end)
        number, kind = tag >> 3, tag & 7
        if number == 0 or kind not in (VARINT, FIXED64, BYTES, FIXED32):
            raise WireError
        if kind == VARINT:
            value, position = _varint(data, position, end)
        elif kind == BYTES:
            length, value = _varint(data, position, end)
            position = value + length
        else:
            value, position = position, position + (8 if kind == FIXED64 else 4)
        if position > end:
            raise TruncatedError(position)
        yield Field(number, kind, start, value, position)


def _varint(data: Buffer, position: int, end: int) -> tuple[int, int]:
    value = shift = 0
    while position < end:
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
        shift += 7
        if shift > 63:
            raise WireError
    raise TruncatedError(position + 1)


def _encode_varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
