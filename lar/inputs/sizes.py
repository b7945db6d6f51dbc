"""The value of a flag that gives a quantity several sizes."""

import re
from collections.abc import Callable
from typing import Any

from lar.flags import integer, setting

MAX_POINTS = 100


def named_sizes(words: str, parse: Callable[[str], Any] | None = None) -> tuple[str, list[Any]]:
    """Return the name and its sizes, which are whole numbers unless `parse` takes others."""
    if "=" not in words:
        raise ValueError("expected a name and sizes, like batch=1,8,32")
    name, sizes = setting(words)
    points = list(dict.fromkeys(map(parse or integer(1), re.split(r"\s*,\s*", sizes.strip("{}[], ")))))
    if len(points) > MAX_POINTS:
        raise ValueError(f"expected at most {MAX_POINTS} sizes")
    return name, points
