"""Arrays whose shape and type are known before their values are read."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lar import text
from lar.errors import UsageError
from lar.files.digest import stamp
from lar.tensors.types import Array

REMAP_BYTES = 2**22
"""The pages of a map count as this process's memory, so it is made anew after this many."""
SURELY_FITS = 2**26


@contextmanager
def reading(label: object, errors: type[Exception] = OSError) -> Iterator[None]:
    """Turn these errors into a UsageError that says what could not be read."""
    try:
        yield
    except UsageError:
        raise
    except errors as error:
        raise UsageError(f"cannot read {label}: {getattr(error, 'strerror', None) or error}") from error


class StoredArray(ABC):
    """An array that can be read whole, or by its items along the first axis in constant memory."""

    label: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    advice: Sequence[str] = ()
    """What to try if its items have the wrong shape."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @abstractmethod
    def take(self, items: Sequence[int]) -> Array: ...

    @abstractmethod
    def _read_whole(self) -> Array: ...

    def load(self) -> Array:
        if self.nbytes > SURELY_FITS:
            import psutil

            if self.nbytes > (free := psutil.virtual_memory().available):
                held = f"{self.dtype.name} {text.shape(self.shape)}"
                raise UsageError(
                    f"{self.label} holds {held}, which is {text.size(self.nbytes)}, "
                    f"and only {text.size(free)} of memory is free",
                    "--feed reads a few items at a time.",
                )
        return self._read_whole()

    def place(self, items: Sequence[int]) -> str:
        """Return words that lead the user to these items."""
        return self.label

    def count_items(self) -> int:
        if not self.shape:
            raise UsageError(f"{self.label} holds a scalar, which has no items")
        return self.shape[0]

    def content(self) -> Iterator[bytes]:
        """Yield, in pieces, bytes that change whenever its values do."""
        count = self.count_items()
        step = max(1, min(2**16, REMAP_BYTES * count // max(self.nbytes, 1)))
        for start in range(0, count if self.size else 0, step):
            yield self.take(range(start, min(start + step, count))).tobytes()

    def fingerprint(self) -> str:
        return self.digest(f"{self.dtype} {self.shape}")

    def digest(self, prefix: str = "") -> str:
        import hashlib

        digest = hashlib.sha256(prefix.encode())
        for piece in self.content():
            digest.update(piece)
        return digest.hexdigest()


class HeldArray(StoredArray):
    """An array that is in memory already."""

    def __init__(self, array: Array, label: str) -> None:
        self._array, self.label, self.shape, self.dtype = array, label, array.shape, array.dtype

    def take(self, items: Sequence[int]) -> Array:
        return self._array.take(items, 0)

    def _read_whole(self) -> Array:
        return self._array

    def content(self) -> Iterator[bytes]:
        return self._as_text().content() if self.dtype == object else super().content()

    def fingerprint(self) -> str:
        return self._as_text().fingerprint() if self.dtype == object else super().fingerprint()

    def _as_text(self) -> "HeldArray":
        return HeldArray(self._array.astype(str), self.label)


class ArrayHeader(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: int = 0
    is_fortran: bool = False


class MappedArray(StoredArray):
    """Bare elements at an offset in a file."""

    def __init__(self, path: Path, label: str, header: ArrayHeader) -> None:
        self._path, self.label = path.absolute(), label
        self.shape, self.dtype, self._offset, self._is_fortran = header
        self._stamp = stamp(path)
        self._map: Array | None = None
        self._touched = 0

    def take(self, items: Sequence[int]) -> Array:
        self._check_unchanged()  # Touching a map past the end of its file would kill the process.
        if not self.nbytes:
            return np.zeros((len(items), *self.shape[1:]), self.dtype)
        mapped = self._map
        if mapped is None or self._touched > REMAP_BYTES:
            with reading(self.label):
                mapped = self._map = self._open_map()
            self._touched = 0
        # Not `take`, which first copies all of an array that is in Fortran's order or unaligned.
        batch = mapped[list(items)]
        self._touched += batch.nbytes
        return batch

    def _open_map(self) -> Array:
        return self._map_of(self._path, self._offset)

    def _map_of(self, file: Any, offset: int) -> Array:
        return self._shaped(np.asarray(np.memmap(file, np.uint8, "r", offset, self.nbytes)))

    def _read_whole(self) -> Array:
        self._check_unchanged()
        with reading(self.label):
            return self._shaped(self._read_bytes())

    def _read_bytes(self) -> Array:
        return np.fromfile(self._path, np.uint8, self.nbytes, offset=self._offset)

    def _shaped(self, content: Array) -> Array:
        return np.ndarray(self.shape, self.dtype, content, order="F" if self._is_fortran else "C")

    def _check_unchanged(self) -> None:
        if stamp(self._path) != self._stamp:
            raise UsageError(f"{self.label} has changed during the run")
