"""The value of a flag that gives a quantity several sizes."""

import re

from lar.flags import integer, setting

MAX_POINTS = 100


def named_sizes(words: str) -> tuple[str, list[int]]:
    if "=" not in words:
        raise ValueError("expected a name and sizes, like batch=1,8,32")
    name, sizes = setting(words)
    points = list(dict.fromkeys(map(integer(1), re.split(r"\s*,\s*", sizes.strip("{}[], ")))))
    if len(points) > MAX_POINTS:
        raise ValueError(f"expected at most {MAX_POINTS} sizes")
    return name, points
