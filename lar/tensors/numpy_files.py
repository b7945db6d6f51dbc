"""numpy's .npy and .npz files. Each header is checked against its file before any values are read."""

import io
import math
import shutil
import struct
import tempfile
import weakref
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from lar import text
from lar.errors import UsageError
from lar.files import fingerprint
from lar.tensors.formats import SAVE_AS_NPZ
from lar.tensors.stored import REMAP_BYTES, ArrayHeader, HeldArray, MappedArray, StoredArray, reading
from lar.tensors.types import Array

MAGIC = np.lib.format.MAGIC_PREFIX
MAX_HEADER = 2**14
MAX_RANK = 32
_PICKLE = b"\x80"
_blamed = partial(reading, errors=Exception)  # A damaged file can fail in numpy, zipfile, zlib or tokenize.


def open_numpy(path: Path) -> StoredArray | dict[str, StoredArray]:
    """Return the array of a .npy file, or those of a .npz by their names. The content says which it is."""
    with _blamed(str(path)), path.open("rb") as file:
        start = file.read(MAX_HEADER)
        if not start.startswith(b"PK"):
            return NpyArray(path, str(path), _read_header(start, path.stat().st_size, str(path)))
        arrays: dict[str, StoredArray] = {}
        with zipfile.ZipFile(file) as archive:
            for member in archive.infolist():
                if member.filename.endswith("data.pkl"):
                    raise _pickled(str(path), SAVE_AS_NPZ)
                with archive.open(member) as content:
                    start = content.read(MAX_HEADER)
                name = member.filename.removesuffix(".npy")
                if name in arrays:
                    raise UsageError(f"{path} has two arrays named {name}")
                if name != member.filename or start.startswith(MAGIC):
                    label = f"{name} in {path}"
                    arrays[name] = NpzArray(path, label, _read_header(start, member.file_size, label), member)
        return arrays


def parse_npy(content: bytes, label: str) -> StoredArray:
    """Return the array whose .npy file has this content."""
    with _blamed(label):
        shape, dtype, length, is_fortran = _read_header(content[:MAX_HEADER], len(content), label)
        return HeldArray(np.ndarray(shape, dtype, content[length:], order="F" if is_fortran else "C"), label)


class NpyArray(MappedArray):
    def fingerprint(self) -> str:
        return fingerprint([self._path])


class NpzArray(MappedArray):
    """An array in an .npz file.

    To be read by items, a compressed array is first inflated into a temporary file.
    """

    def __init__(self, path: Path, label: str, header: ArrayHeader, member: zipfile.ZipInfo) -> None:
        super().__init__(path, label, header)
        self._member = member
        self._place: tuple[Path | IO[bytes], int] | None = None

    def _read_bytes(self) -> Array:
        content, filled = np.empty(self.nbytes, np.uint8), 0
        for piece in self._pieces():
            content[filled : filled + len(piece)] = np.frombuffer(piece, np.uint8)
            filled += len(piece)
        return content

    def _open_map(self) -> Array:
        if self._place is None:
            is_stored = self._member.compress_type == zipfile.ZIP_STORED
            self._place = self._locate() if is_stored else self._inflate()
        return self._map_of(*self._place)

    def _locate(self) -> tuple[Path, int]:
        for _ in self._pieces():  # A map would not notice that the checksum is wrong.
            pass
        with self._path.open("rb") as file:
            # A member's own header has 30 bytes, and ends with the lengths of two fields that follow it.
            file.seek(self._member.header_offset)
            fields = struct.unpack("<26xHH", file.read(30))
            return self._path, file.tell() + sum(fields) + self._offset

    def _inflate(self) -> tuple[IO[bytes], int]:
        if self.nbytes > (free := shutil.disk_usage(folder := tempfile.gettempdir()).free):
            raise UsageError(
                f"{self.label} inflates to {text.size(self.nbytes)}, and {folder} has {text.size(free)} free",
                "Save it without compression, or set TMPDIR.",
            )
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        file.writelines(self._pieces())
        file.flush()
        return file, 0

    def _pieces(self) -> Iterator[bytes]:
        with _blamed(self.label), zipfile.ZipFile(self._path) as archive, archive.open(self._member) as file:
            file.read(self._offset)
            left = self.nbytes
            while left:
                if not (piece := file.read(min(left, REMAP_BYTES))):
                    raise UsageError(f"{self.label} is cut short")
                left -= len(piece)
                yield piece


def _read_header(start: bytes, file_size: int, label: str) -> ArrayHeader:
    if start.startswith(_PICKLE):
        raise _pickled(label, SAVE_AS_NPZ)
    if not start.startswith(MAGIC):
        raise UsageError(f"cannot read {label}: it is not a numpy file")
    # numpy saves float8_e5m2 under a type that it cannot read back.
    file = io.BytesIO(start.replace(b"'descr': '<f1'", b"'descr': '|V1'", 1))
    formats: Any = np.lib.format
    version, _ = formats.read_magic(file)
    read = formats.read_array_header_1_0 if version == 1 else formats.read_array_header_2_0
    shape, is_fortran, dtype = read(file)
    if dtype.hasobject:
        advice = "Save strings with dtype=str, and arrays of unequal shapes in a file each."
        # np.save wraps a dict in an array of no dimensions.
        raise _pickled(label, advice if shape else SAVE_AS_NPZ)
    held = f"{dtype.name} {text.shape(shape[:MAX_RANK])}"
    if not (dtype.itemsize and len(shape) <= MAX_RANK and all(0 <= size < 2**48 for size in shape)):
        raise UsageError(f"cannot read {label}: its header is damaged, and says {held}")
    if (needed := math.prod(shape) * dtype.itemsize) > (found := file_size - file.tell()):
        raise UsageError(
            f"{label} is cut short: its header says {held}, which is {needed:,} bytes, "
            f"but only {found:,} follow"
        )
    return ArrayHeader(shape, dtype, file.tell(), is_fortran)


def _pickled(label: str, advice: str) -> UsageError:
    return UsageError(f"{label} holds Python objects, and lar unpickles nothing", advice)
