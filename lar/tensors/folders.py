"""The layout of ONNX's model zoo: a test_data_set_N folder for each set, with a .pb file for each value.

lar adds `tensor_N.pb` for values that are neither inputs nor outputs, and `tensor_N_trip_I_J.pb` for those
in loops. Each file holds its value's name, so no name decides a path.
"""

import re
from pathlib import Path
from typing import Literal, NamedTuple

from lar.tensors.types import Port, Value

Role = Literal["input", "output", "tensor"]

_FILE = re.compile(r"(input|output|tensor)_(\d+)(?:_trip((?:_\d+)+))?\.pb")


class Slot(NamedTuple):
    """A value's place in a set's folder."""

    role: Role
    number: int
    trips: tuple[int, ...] = ()

    def path(self, data_set: int) -> Path:
        trips = "_trip" + "".join(f"_{trip}" for trip in self.trips) if self.trips else ""
        return Path(f"test_data_set_{data_set}", f"{self.role}_{self.number}{trips}.pb")


def data_sets(folder: Path) -> list[Path]:
    """Return a folder's test_data_set_N folders, in order."""
    matches = ((re.fullmatch(r"test_data_set_(\d+)", path.name), path) for path in folder.iterdir())
    return [path for _, path in sorted((int(match[1]), path) for match, path in matches if match)]


def slots(folder: Path, *roles: Role) -> dict[Slot, Path]:
    """Return the files of one set, in order."""
    found = {}
    for path in folder.iterdir():
        match = _FILE.fullmatch(path.name)
        if match and (role := next((role for role in roles if role == match[1]), None)):
            found[Slot(role, int(match[2]), tuple(map(int, (match[3] or "").split("_")[1:])))] = path
    return dict(sorted(found.items()))


def encode_value(value: Value, port: Port) -> bytes:
    """Return the content of a .pb file that holds the value under the port's name."""
    from lar.tensors.protos import to_proto

    return bytes(to_proto(value, port).SerializeToString())
