"""What the checks that compare values share, in `run.stash`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from lar.judging.gates import Gates
from lar.stash import Key

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from lar.graph import Tensor


class TensorRemark(NamedTuple):
    """What a check has found of one tensor."""

    is_healthy: bool
    values: str = ""
    """A few words on its values, such as its range."""


COMPARES_VALUES: Key[bool] = Key(lambda: False)
"""Whether a plugin judges the model's values against others. It is set in `lar_configure`."""
GATES: Key[Gates] = Key(Gates)
"""The bounds on how far outputs may differ, which are none unless the user gave some."""
REFERENCE: Key[Any] = Key(lambda: None)
"""The `ReferenceModel` that the model's values are compared with. It is set before loading."""
TENSOR_REMARKS: Key[list[Callable[[], Mapping[Tensor, TensorRemark]]]] = Key(list)
"""For each check, a function that returns what the check has found of each tensor."""
