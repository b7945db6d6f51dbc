"""The bounds within which a model may differ from what it is held to."""

import re
from collections.abc import Sequence
from typing import NamedTuple


class Gates(NamedTuple):
    """What the user has asked of the checks that compare values. None leaves a figure unbounded."""

    min_snr: float | None = None
    min_agreement: float | None = None
    """The least agreement by the model's task, in percent."""
    max_kl: float | None = None
    outputs_only: bool = False
    ignore: Sequence[re.Pattern[str]] = ()
    task: str | None = None
    """The name of the task, if lar is not to recognise it."""

    @property
    def bounds(self) -> dict[str, float]:
        """The bounds that were given, by their flags' names."""
        given = {"min_snr": self.min_snr, "min_agreement": self.min_agreement, "max_kl": self.max_kl}
        return {flag: bound for flag, bound in given.items() if bound is not None}

    @property
    def scope(self) -> str:
        """The flags that say what is judged, without their bounds, which apply only at the end."""
        words = [*self.bounds, "outputs_only"] if self.outputs_only else [*self.bounds]
        words += (f"compare_ignore {pattern.pattern}" for pattern in self.ignore)
        words += [f"task {self.task}"] if self.task else []
        return "".join(f" --{word}" for word in words)

    @property
    def ignore_flags(self) -> dict[str, list[str]]:
        """The keywords with which another run of lar passes over the same tensors."""
        return {"compare_ignore": [pattern.pattern for pattern in self.ignore]} if self.ignore else {}

    def ignores(self, *names: str) -> bool:
        return any(pattern.search(name) for pattern in self.ignore for name in names)
