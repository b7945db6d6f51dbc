"""What the timed generations made, and how long their phases took."""

from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lar import stats
from lar.iteration import Phases

_TIMES = ("encode_ns", "prefill_ns", "decode_ns", "levels_ns")


@dataclass
class GenerationTally:
    tokens: list[list[int]] = field(default_factory=list)
    texts: list[str | None] = field(default_factory=list)
    prompt_lengths: list[int] = field(default_factory=list)
    encode_ns: "array[int]" = field(default_factory=lambda: array("q"))
    prefill_ns: "array[int]" = field(default_factory=lambda: array("q"))
    decode_ns: "array[int]" = field(default_factory=lambda: array("q"))
    levels_ns: "array[int]" = field(default_factory=lambda: array("q"))
    """The median step of each generation."""
    decoded: int = 0
    """The tokens that the decoding steps made, in all rows."""
    cache_bytes: int = 0

    def add_times(self, phases: Phases, decoded: int) -> None:
        self.encode_ns.append(phases.encode_ns)
        self.prefill_ns.append(phases.prefill_ns)
        self.decode_ns.extend(phases.decode_ns)
        if phases.decode_ns:
            self.levels_ns.append(round(stats.quantile(phases.decode_ns, 0.5)))
        self.decoded += decoded
        self.cache_bytes = max(self.cache_bytes, phases.cache_bytes)

    def state(self) -> dict[str, Any]:
        lists = {name: list(getattr(self, name)) for name in ("tokens", "texts", "prompt_lengths")}
        return vars(self) | lists | {name: np.array(getattr(self, name), np.int64) for name in _TIMES}

    def merge(self, state: Mapping[str, Any]) -> None:
        for name in ("tokens", "texts", "prompt_lengths", *_TIMES):
            getattr(self, name).extend(state[name])
        self.decoded += state["decoded"]
        self.cache_bytes = max(self.cache_bytes, state["cache_bytes"])

    def as_json(self, *, has_encoder: bool) -> dict[str, Any]:
        first_ns = np.add(self.encode_ns, self.prefill_ns).tolist()
        steps = stats.summarize(self.decode_ns)
        return {
            "tokens": self.tokens,
            "text": self.texts,
            "prompt_tokens": self.prompt_lengths,
            "first_token_ms": _median_ms(first_ns),
            "encode_ms": _median_ms(self.encode_ns) if has_encoder else None,
            "prefill_ms": _median_ms(self.prefill_ns),
            "per_token_ms": steps["median_ms"],
            "tokens_per_second": self.decoded / sum(self.decode_ns) * 1e9 if self.decode_ns else None,
            "cache_bytes": self.cache_bytes,
            "first_token": stats.summarize(first_ns) | {"best_ms": _best_ms(first_ns)},
            "per_token": steps | {"best_ms": _best_ms(self.levels_ns)},
        }


def _median_ms(times_ns: Sequence[int]) -> float:
    return stats.quantile(times_ns, 0.5) / 1e6


def _best_ms(levels_ns: Sequence[int]) -> list[float]:
    """Return the three least times. Noise only adds time, so a later run can be held to those."""
    return [level / 1e6 for level in sorted(levels_ns)[:3]]
