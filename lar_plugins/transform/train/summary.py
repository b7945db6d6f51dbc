"""What is shown of the training, as it goes and at its end."""

import time
from collections.abc import Mapping
from typing import Any

from lar import Run, text

LINES = 10
MAX_SILENCE_S = 10


class Ticker:
    """Logs the loss at each tenth of the run, and more often if that takes long."""

    def __init__(self, run: Run) -> None:
        self._run, self._shown_at = run, time.monotonic()
        self._count, self._total = 0, 0.0

    def add(self, index: int, loss: float) -> None:
        run, now = self._run, time.monotonic()
        self._count, self._total = self._count + 1, self._total + loss
        is_end = index in (run.progress.first_iteration, run.iterations - 1)
        if is_end or (index + 1) % -(-run.iterations // LINES) == 0 or now - self._shown_at > MAX_SILENCE_S:
            mean = f", mean of the last {self._count:,}: {text.number(self._total / self._count)}"
            run.console.log(f"iteration {index}: loss {text.number(loss)}{mean * (self._count > 1)}")
            self._count, self._total, self._shown_at = 0, 0.0, now


def render(section: Mapping[str, Any]) -> list[str]:
    return [headline(section), *text.table(settings(section) if section["steps"] else ())]


def headline(section: Mapping[str, Any]) -> str:
    if not section["steps"]:
        return "train: no step was taken before the run stopped"
    first, last = (text.number(float(section[key])) for key in ("first_loss", "last_loss"))
    lead = "train: FAILED, it diverged with the loss" if section.get("diverged") else "train: loss"
    if section["steps"] == 1:
        return f"{lead} {first} in 1 step"
    return f"{lead} from {first} to {last} in {section['steps']:,} steps"


def settings(section: Mapping[str, Any]) -> list[tuple[str, str]]:
    scale = f", times {section['loss_scale']:g}" * (section["loss_scale"] != 1)
    frozen = f"; {len(section['frozen']):,} frozen" * bool(section["frozen"])
    group = f", one for each {section['accumulate']:,} steps" * (section["accumulate"] > 1)
    weights = text.count(len(section["weights"]), "weight")
    rows = [
        (
            "loss",
            f"{section['loss']} of {text.listing(section['outputs'], 3)}, {section['loss_reduction']}{scale}",
        ),
        ("trained", f"{weights} with {text.count(section['parameters'], 'parameter')}{frozen}"),
        ("updates", f"{section['updates']:,} by SGD at rate {section['learning_rate']:g}{group}"),
    ]
    if pending := section["pending_steps"]:
        fate = "in the saved model" if section["saved_model"] else "not applied"
        rows.append(("", f"a last group of only {text.count(pending, 'step')} is {fate}"))
    if saved := section["saved_model"]:
        apart = "".join(f" and {name}" for name in saved["files"][1:])
        rows.append(("saved", f"{saved['path']}{apart}, {text.size(saved['bytes'])}"))
    return rows
