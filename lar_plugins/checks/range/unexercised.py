"""The branches and masks that the inputs gave nothing to do, so that a fault behind them went unseen."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lar import text
from lar.inputs.caches import MASK
from lar.tensors import Value

NAMES_SHOWN = 3


def masks_with_padding(inputs: Mapping[str, Value]) -> dict[str, bool]:
    """Return, for each input that is named like a mask, whether it holds anything but ones."""
    masks = {name: value for name, value in inputs.items() if MASK.search(name)}
    return {
        n: bool((v != 1).any()) for n, v in masks.items() if isinstance(v, np.ndarray) and v.dtype != object
    }


def describe_unexercised(section: Mapping[str, Any]) -> Iterator[str]:
    ran = {tuple(tensor["scope"]) for tensor in section["tensors"]}
    idle = dict.fromkeys(_outermost(tensor["scope"], ran) for tensor in section["not_run"] if tensor["scope"])
    if places := list(filter(None, idle)):
        yield f"not exercised: {text.listing(places, NAMES_SHOWN)}"
    if masks := section.get("masks_without_padding"):
        yield f"not exercised: padding, as {text.listing(masks, NAMES_SHOWN)} held only ones"


def _outermost(scope: Sequence[str], ran: set[tuple[str, ...]]) -> str:
    """Return the first of a tensor's nested subgraphs in which nothing ran."""
    depths = range(1, len(scope) + 1)
    return next((scope[n - 1] for n in depths if not any(seen[:n] == tuple(scope[:n]) for seen in ran)), "")
