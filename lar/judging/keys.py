"""What the checks that compare values share, in `run.stash`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from lar.stash import Key

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from lar.graph import Tensor


class TensorRemark(NamedTuple):
    """What a check has found of one tensor."""

    is_healthy: bool
    values: str = ""
    """A few words on its values, such as its range."""


REFERENCE: Key[Any] = Key(lambda: None)
"""The `ReferenceModel` that the model's values are compared with. It is set before loading."""
TENSOR_REMARKS: Key[list[Callable[[], Mapping[Tensor, TensorRemark]]]] = Key(list)
"""For each check, a function that returns what the check has found of each tensor."""
