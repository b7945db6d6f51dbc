"""The parts of a model that are not where its file says."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from lar.tensors import Array


@dataclass
class Supplements:
    data_path: Path | None = None
    """The one file of its external weights, or their folder."""
    data_files: Mapping[str, Path] = field(default_factory=dict)
    """Files that may hold external weights, by the name that the model would know them by."""
    weights: Mapping[str, Array] = field(default_factory=dict)
    """Values that take the place of initializers of the main graph."""

    def __bool__(self) -> bool:
        return bool(self.data_path or self.data_files or self.weights)
