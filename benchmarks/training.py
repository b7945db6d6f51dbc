"""A training step against the unoptimised forward run."""

import statistics
from functools import partial
from pathlib import Path

import lar

from measure import row, seconds_of
from models import provide

ROUNDS = 7
# The rate is low so that the weights stay healthy. A NaN or a denormal would change the times.
STEPS = {"minilm": ({"loss": "mse"}, 4), "resnet50": ({"loss": "nll"}, 6)}
SETTINGS = {"loss_reduction": "mean", "learning_rate": 1e-4}


class Forward:
    """Runs the model as written after each training step, so that both meet the same machine."""

    def __init__(self) -> None:
        self.steps: list[float] = []
        self.forwards: list[float] = []

    @lar.hookimpl
    def lar_after_outspec(self, run: lar.Run) -> None:
        model = lar.GraphModel(run.model.path)
        model.load(lar.Engine(threads=1, optimization="none"), run.timeline)
        inputs = {port.name: run.inputs.sets[0][port.name] for port in model.signature.inputs}
        self._forward = partial(model.inference(), inputs)
        self._forward()
        self._forward()

    @lar.hookimpl
    def lar_after_iteration(self, iteration: lar.Iteration) -> None:
        self.steps.append(iteration.latency_ns / 1e9)
        self.forwards.append(seconds_of(self._forward))


def training(folder: Path) -> None:
    for name, (loss, target) in STEPS.items():
        model, times = provide(folder, name), Forward()
        pace = {"iter": ROUNDS, "warmup_iter": 2, "multithread": 1, "quiet": True}
        lar.run(
            model, plugins=[times], input=model.with_suffix(".npz"), train=True, **loss, **SETTINGS, **pace
        )
        ratio = statistics.median(
            step / forward for step, forward in zip(times.steps, times.forwards, strict=True)
        )
        step, forward = (f"{statistics.median(each) * 1e3:.0f} ms" for each in (times.steps, times.forwards))
        row(
            f"{name}: training step",
            step,
            f"unoptimised forward {forward}",
            ratio,
            f"≤ {target}",
            ratio <= target,
        )
