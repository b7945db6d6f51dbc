"""Every iteration's outputs, as .npz files that each hold a stretch of iterations."""

import os
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from lar.errors import UsageError
from lar.files.write import open_whole
from lar.tensors import Value
from lar.tensors.archive import Archive, unpack

SCHEMA = 1
_INDEX = "_index"
_FILE = re.compile(r"(\d+)-(\d+)\.npz")


class OutputStore:
    """The `outputs` folder within an --output_folder."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "outputs"

    def files(self) -> dict[Path, range]:
        """Return the files in order, each with its iterations."""
        matches = [_FILE.fullmatch(name) for name in os.listdir(self.path)] if self.path.is_dir() else []
        spans = {self.path / match[0]: range(int(match[1]), int(match[2]) + 1) for match in matches if match}
        return dict(sorted(spans.items(), key=lambda item: item[1].start))

    def write(self, first: int, iterations: Sequence[Mapping[str, Value]]) -> None:
        """Write a stretch of iterations. An output that keeps its shape is stacked on a new first axis."""
        archive, trees = Archive(), {}
        for name in iterations[0]:
            values: list[Any] = [outputs[name] for outputs in iterations]
            is_even = all(isinstance(v, np.ndarray) and v.shape == values[0].shape for v in values)
            if is_even:
                trees[name] = archive.add(np.stack(values), name)
            else:
                trees[name] = [archive.add(value, f"{name}/{first + n}") for n, value in enumerate(values)]
        archive.arrays[_INDEX] = np.array(orjson.dumps({"schema": SCHEMA, "outputs": trees}))
        last = first + len(iterations) - 1
        with open_whole(self.path / f"{first:09}-{last:09}.npz", is_durable=True) as file:
            archive.write(file)

    def read(self, file: Path) -> list[dict[str, Value]]:
        """Return the outputs of each iteration in one of its `files`."""
        columns = _read_file(file)
        return [
            {name: c[row, ...] if isinstance(c, np.ndarray) else c[row] for name, c in columns.items()}
            for row in range(min(map(len, columns.values()), default=0))
        ]

    def check(self, wanted: range) -> None:
        """Raise unless whole files hold these iterations, and end with the last of them."""
        following = wanted.start
        for path, span in self.files().items():
            if span.start == following < wanted.stop:
                if not zipfile.is_zipfile(path):
                    raise UsageError(f"{path} is damaged")
                following = span.stop
        if following != wanted.stop:
            raise UsageError(f"{self.path} lacks the outputs of iteration {min(following, wanted.stop - 1)}")


def read_outputs(folder: str | os.PathLike[str]) -> Iterator[dict[str, Value]]:
    """Yield each iteration's outputs from an --output_folder, in order. A gap or a bad file is a LarError."""
    store = OutputStore(Path(folder))
    if not store.path.is_dir():
        raise UsageError(f"{folder} is no --output_folder of lar's")
    return _read_all(store)


def _read_all(store: OutputStore) -> Iterator[dict[str, Value]]:
    following = None
    for path, span in store.files().items():
        if following not in (None, span.start):
            raise UsageError(f"{store.path} lacks the outputs of iteration {following}")
        following = span.stop
        yield from store.read(path)


def _read_file(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            index = orjson.loads(arrays[_INDEX].item())
            if index["schema"] > SCHEMA:
                raise UsageError(f"{path} is of version {index['schema']}, which needs a newer lar")
            return {name: unpack(tree, arrays) for name, tree in index["outputs"].items()}
    except (OSError, EOFError, LookupError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise UsageError(f"{path} is damaged") from error
