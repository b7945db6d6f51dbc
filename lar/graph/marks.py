"""The keys in `node.meta` by which training and pipelines mark their nodes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, TypeAlias

from lar.stash import Key

if TYPE_CHECKING:
    from lar.graph.structure import Node

Phase: TypeAlias = Literal["forward", "loss", "backward", "update"]

PHASE: Key[Phase] = Key(lambda: "forward")
"""The node's part in a training step."""
SERVES: Key[Node | None] = Key(lambda: None)
"""The node whose gradient it helps to compute or, for an update, the first that reads the weight."""
STAGE: Key[int | None] = Key(lambda: None)
"""In a pipeline, the number of the node's device."""
