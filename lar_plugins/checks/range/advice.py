"""How to pass over the offenders that an experiment has found harmless, such as masks."""

import re
from collections.abc import Mapping, Sequence

from lar import text
from lar.graph import Tensor
from lar_plugins.checks.range.harm import Effect
from lar_plugins.checks.range.origins import Spread

MAX_NAMES = 6
MAX_PATTERNS = 24


def advise(spread: Spread, effects: Mapping[Tensor, Effect]) -> list[str]:
    """Return a line of advice, or none if no origin is harmless."""
    cleared = [t for t, causes in spread.causes.items() if all(effects[origin].harmless for origin in causes)]
    if not cleared:
        return []
    line = "To pass over what is harmless, as a mask is, add --range_harmful"
    pattern = _ignore_pattern(cleared)
    # Names can repeat in subgraphs, and a pattern for all layers may cover one that does harm.
    rest = spread.alarms.keys() - cleared
    if pattern and not any(re.search(pattern, name) for tensor in rest for name in tensor.names):
        line += f", or {text.flag('range_ignore', pattern)}"
    return [line]


def _ignore_pattern(tensors: Sequence[Tensor]) -> str | None:
    """A regex for --range_ignore that matches these tensors, if one fits a command line."""
    patterns = list(dict.fromkeys(re.escape(tensor.name) for tensor in tensors))
    if len(patterns) > MAX_NAMES:
        layer_number = re.compile(r"(?<=[./])\d+(?=/|\\\.)")
        patterns = list(dict.fromkeys(layer_number.sub(r"\\d+", pattern) for pattern in patterns))
    if len(patterns) > MAX_PATTERNS:
        return None
    return f"^{patterns[0]}$" if len(patterns) == 1 else f"^({'|'.join(patterns)})$"
