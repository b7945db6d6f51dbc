"""What is shown of the training, as it goes and at its end."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from lar import Result, Run, Verdict, text
from lar.results import Chart, Facts, Figure, Series

MAX_POINTS = 1000
LINES = 10
MAX_SILENCE_S = 10


@dataclass
class Curve:
    """The loss over a run of any length, in bounded memory."""

    points: list[tuple[int, float]] = field(default_factory=list)
    """The iterations whose index is a multiple of the stride, each with its loss."""
    stride: int = 1
    last: tuple[int, float] | None = None

    def add(self, iteration: int, loss: float) -> None:
        self.last = iteration, loss
        if iteration % self.stride == 0:
            self.points.append(self.last)
            if len(self.points) >= MAX_POINTS:
                self.stride *= 2
                self.points = [point for point in self.points if point[0] % self.stride == 0]

    @property
    def series(self) -> list[tuple[int, float]]:
        """The points from the first iteration to the last."""
        return [*self.points, self.last] if self.last and self.last[0] % self.stride else self.points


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
            line = f"iteration {index}: loss {text.number(loss)}"
            if self._count > 1:
                line += f", mean of the last {self._count:,}: {text.number(self._total / self._count)}"
            run.console.log(line)
            self._count, self._total, self._shown_at = 0, 0.0, now


def describe(data: Mapping[str, Any]) -> Result:
    """Return the Result of the training's data in the report."""
    if not data["steps"]:
        return Result("train", "Training", "no step was taken before the run stopped", data=data, rank=15)
    first, last = (Figure(data[key], text.number(float(data[key]))) for key in ("first_loss", "last_loss"))
    course = f"from {first.words} to {last.words}" if data["steps"] > 1 else first.words
    summary = f"loss {course} in {text.count(data['steps'], 'step')}"
    iterations, losses = zip(*data["losses"], strict=True)
    curve = Chart(
        "Loss", [Series("loss", iterations, losses, style="line")], x_title="iteration", y_title="loss"
    )
    return Result(
        "train",
        "Training",
        f"it diverged with the {summary}" if data["diverged"] else summary,
        [Facts(_settings(data))],
        details=[curve] if len(losses) > 1 else [],
        verdict=Verdict.FAILED if data["diverged"] else None,
        data=data,
        highlights={"first loss": first, "last loss": last},
        rank=15,
    )


def _settings(data: Mapping[str, Any]) -> dict[str, str]:
    weights = text.count(len(data["weights"]), "weight")
    facts = {
        "loss": f"{data['loss']} of {text.listing(data['outputs'], 3)}, {data['loss_reduction']}",
        "trained": f"{weights} with {text.count(data['parameters'], 'parameter')}",
        "updates": f"{data['updates']:,} by SGD at rate {data['learning_rate']:g}",
    }
    if data["loss_scale"] != 1:
        facts["loss"] += f", times {data['loss_scale']:g}"
    if data["frozen"]:
        facts["trained"] += f"; {len(data['frozen']):,} frozen"
    if data["accumulate"] > 1:
        facts["updates"] += f", one for each {data['accumulate']:,} steps"
    if pending := data["pending_steps"]:
        fate = "in the saved model" if data["saved_model"] else "not applied"
        facts["updates"] += f"\na last group of only {text.count(pending, 'step')} is {fate}"
    if saved := data["saved_model"]:
        facts["saved"] = (
            f"{' and '.join([str(saved['path']), *saved['files'][1:]])}, {text.size(saved['bytes'])}"
        )
    return facts
