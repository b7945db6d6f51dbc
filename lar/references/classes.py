"""The classes of a classifier whose probabilities come as maps."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lar.graph import Tensor


def class_labels(output: Tensor) -> list[Any]:
    """Return the classes of the ZipMap that makes an output, if one does. The engine's maps are sorted."""
    node = output.producer
    while node and node.op_type == "Identity" and node.inputs[0]:
        node = node.inputs[0].producer
    if not (node and node.op_type == "ZipMap"):
        return []
    words = [word.decode(errors="replace") for word in node.attribute("classlabels_strings", ())]
    return words or list(node.attribute("classlabels_int64s", ()))
