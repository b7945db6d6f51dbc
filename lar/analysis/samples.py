"""The files of a data set: an array with the items along its first axis, or a folder with a file for each."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import numpy as np

from lar import text
from lar.errors import UsageError
from lar.tensors import SUFFIXES, Array, slots


def list_samples(folder: Path, role: Literal["input", "output"], note: Callable[[str], None]) -> list[str]:
    """Return the names of its items in order. A folder in it is one if it has tensors of this role."""
    entries = [path for path in folder.iterdir() if not path.name.startswith(".")]
    is_sample = {
        path.name: path.suffix.lower() in SUFFIXES or (path.is_dir() and bool(slots(path, role)))
        for path in entries
    }
    if others := sorted(name for name, is_so in is_sample.items() if not is_so):
        note(f"{folder}: passing over {text.listing(others, 3)}, of no format that lar reads")
    return sorted(filter(is_sample.__getitem__, is_sample), key=_natural)


def map_array(path: Path) -> Array:
    try:
        array: Array = np.lib.format.open_memmap(path, "r")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except Exception as error:  # A damaged header can fail in numpy or in tokenize.
        if "Python objects" in str(error):
            raise UsageError(f"{path} holds Python objects, and lar unpickles nothing") from error
        raise UsageError(f"{path} is not a .npy file, or it is cut short", str(error)) from error
    return array


def _natural(name: str) -> tuple[list[int | str], str]:
    """a2 before a10."""
    return [
        int(part) if n % 2 else part.casefold() for n, part in enumerate(re.split(r"([0-9]+)", name))
    ], name
