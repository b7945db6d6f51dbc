"""Training, stage by stage."""

import math
from collections.abc import Generator, Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from lar import Finding, GraphModel, Iteration, Need, Option, Run, hookimpl, text
from lar.context.updates import LAST_UPDATE, UPDATE_INTERVAL
from lar.tensors import Array, Value
from lar_plugins.transform.train.loss import find_targets
from lar_plugins.transform.train.result import Curve, Ticker, describe
from lar_plugins.transform.train.saving import ModelFile, final_weights
from lar_plugins.transform.train.settings import MODE_FLAG, Settings
from lar_plugins.transform.train.step import DUE, NOT_DUE, TrainingStep, build_step

CHECK = "train"
MAX_GROWTH = 1000
"""Training has diverged if it has raised a batch's loss by this factor, and above this value."""


class Training(Option):
    flavours = ("mdl",)
    executor_needs = (Need.ONE_PROCESS, Need.WEIGHT_UPDATES)

    def __init__(self, settings: Settings) -> None:
        self._settings, self._curve = settings, Curve()
        self._step: TrainingStep | None = None
        self._sizes: set[int] = set()
        """The sizes that the first output has had over the iterations."""
        self._last_batch: Mapping[str, Value] = {}

    def lar_configure(self, run: Run) -> None:
        run.model.mode_flag, run.stash[UPDATE_INTERVAL] = MODE_FLAG, run.flags["accumulate"]
        run.progress.identity["--train"] = True
        run.progress.identity |= {f"--{name}": value for name, value in self._settings.as_json().items()}

    # Around the others, so that the labels are inputs by the time that feeds and flags name them.
    @hookimpl(wrapper=True)
    def lar_after_load(self, run: Run) -> Generator[None, Any, Any]:
        # The run's own graph is read only once other options have put in their weights.
        forward, signature = GraphModel(run.model.path), run.model.signature
        forward.supplements = run.model.supplements
        forward.load(run.engine, run.timeline)
        self._targets = find_targets(forward.graph, signature.inputs, signature.outputs, self._settings.loss)
        labels = [target.label for target in self._targets]
        if self._settings.loss == "l1":
            run.model.signature = replace(signature, defaults=[*signature.defaults, *labels])
        else:
            run.model.signature = replace(signature, inputs=[*signature.inputs, *labels])
            run.inputs.guides |= {target.label_name: target.guide for target in self._targets}
        return (yield)

    # First, as it rewrites the graph, and after `lar_rewrite`, so that gradients go through those passes.
    @hookimpl(tryfirst=True)
    def lar_before_outspec(self, run: Run) -> None:
        self._file = ModelFile(run) if run.flags["save_model"] else None
        self._check_labels(Iteration(0, run.inputs.sets[0]))
        with run.timeline.span("model", "derive the training step"):
            self._step = step = build_step(run, self._targets, self._settings)
        if step.scores:
            name, axis = self._targets[0].output.name, self._targets[0].class_axis
            run.note(f"{name} is taken for {step.scores}, with the classes on axis {axis}")
        self._ticker = Ticker(run)
        run.stash[LAST_UPDATE] = lambda: self._last_update(run, step)

    def lar_before_iteration(self, iteration: Iteration) -> None:
        assert self._step
        self._check_labels(iteration)
        if switch := self._step.update.switch:
            iteration.inputs[switch] = NOT_DUE if (iteration.index + 1) % self._settings.accumulate else DUE

    def lar_after_iteration(self, run: Run, iteration: Iteration) -> None:
        assert self._step
        self._check_labels(iteration)
        loss, last = float(np.asarray(iteration.outputs[self._step.loss])), self._curve.last
        self._curve.add(iteration.index, loss)
        self._sizes.add(np.asarray(iteration.outputs[self._targets[0].output.key]).size)
        self._ticker.add(iteration.index, loss)
        self._last_batch = {k: value for k, value in iteration.inputs.items() if k not in run.model.internal}
        if last is None and self._step.scores == "logits":
            self._doubt_logits(run, iteration)
        if not math.isfinite(loss) and (last is None or math.isfinite(last[1])):
            _fail(run, f"the loss is {text.number(loss)} in iteration {iteration.index}", iteration.index)

    def lar_save_state(self) -> Mapping[str, Any]:
        curve = self._curve
        return {"--train": asdict(replace(curve, points=[])) | {"points": np.array(curve.points, np.float64)}}

    def lar_restore_state(self, states: Mapping[str, Any]) -> None:
        state = states["--train"]
        points = [(int(index), loss) for index, loss in state["points"].tolist()]
        self._curve = Curve(points, state["stride"], state["last"] and tuple(state["last"]))

    # The model is saved only once every check has given its verdict.
    def lar_after_run(self, run: Run) -> None:
        if (step := self._step) is None:
            return
        losses = self._curve.series
        steps = losses[-1][0] + 1 if losses else 0
        updates, pending = divmod(steps, self._settings.accumulate)
        data = {
            **self._settings.as_json(),
            "outputs": [target.output.name for target in self._targets],
            "scores": step.scores,
            "weights": step.weights,
            "frozen": step.frozen,
            "parameters": step.parameters,
            "steps": steps,
            "updates": updates,
            "pending_steps": pending,
            "first_loss": losses[0][1] if losses else None,
            "last_loss": losses[-1][1] if losses else None,
            "losses": losses,
        }
        self._doubt_updates(run, step, updates)
        weights = final_weights(run, step, self._settings, pending) if losses else {}
        if losses and not _has_diverged(run):
            self._judge_result(run, step, weights, steps - 1)
        data["diverged"] = _has_diverged(run)
        data["saved_model"] = self._save(run, weights)
        run.add_result(describe(data))

    def _last_update(self, run: Run, step: TrainingStep) -> dict[str, Array]:
        last = self._curve.last
        pending = (last[0] + 1) % self._settings.accumulate if last else 0
        if not (pending and self._file):
            return {}
        weights = final_weights(run, step, self._settings, pending)
        return {step.update.carried[name]: weights[name] for name in step.weights}

    def _check_labels(self, iteration: Iteration) -> None:
        for target in self._targets:
            output = iteration.outputs.get(target.output.key)
            dims = output.shape if isinstance(output, np.ndarray) else target.expected_dims(iteration.inputs)
            target.check(iteration.inputs.get(target.label_name), dims, iteration.index)

    def _doubt_logits(self, run: Run, iteration: Iteration) -> None:
        target = self._targets[0]
        scores = np.asarray(iteration.outputs[target.output.key], np.float64)
        if scores.size and scores.min() >= 0 and np.allclose(scores.sum(target.class_axis), 1, 0, 1e-3):
            message = f"{target.output.name} is taken for logits, but its values look like probabilities"
            advice = "Only a last Softmax marks probabilities. End the model in one, or in the logits."
            run.add_finding(Finding(CHECK, "warning", message, target.output.name, details=[advice]))

    def _doubt_updates(self, run: Run, step: TrainingStep, updates: int) -> None:
        settings, first, now = self._settings, run.inputs.sets[0], run.inputs.carried_values
        is_moving = updates and settings.learning_rate and settings.loss_scale
        if is_moving and all(np.array_equal(np.asarray(first[w]), np.asarray(now[w])) for w in step.weights):
            advice = "The gradients are 0, or the steps are too small for the weights' precision."
            run.add_finding(Finding(CHECK, "warning", "no weight has changed", details=[advice]))
        if len(self._sizes) > 1 and settings.accumulate > 1 and settings.loss_reduction == "mean":
            message = "the batches differ in size, and --accumulate takes the mean of their means"
            advice = "So an item of a small batch weighs more. With --loss_reduction sum, all weigh the same."
            run.add_finding(Finding(CHECK, "warning", message, details=[advice]))

    def _judge_result(self, run: Run, step: TrainingStep, weights: Mapping[str, Array], index: int) -> None:
        """Fail the run for a divergence that has not shown as a loss of NaN or infinity.

        The curve cannot tell: it lacks the last update, and a later batch may only be a harder one.
        """

        def loss_on(inputs: Mapping[str, Value]) -> float:
            return float(np.asarray(run.model.outputs_for(inputs)[step.loss]))

        first = run.inputs.sets[0]
        if broken := [name for name in weights if _is_finite(first[name]) and not _is_finite(weights[name])]:
            _fail(run, f"training has left NaN or infinities in {text.listing(broken, 3)}", index)
            return
        batches = [first, *([{**first, **self._last_batch}] if run.feed or run.inputs.sets[1:] else ())]
        for batch in () if run.engine.is_cancelled else batches:
            if abs(after := loss_on({**batch, **weights})) <= MAX_GROWTH:
                continue
            if not abs(after) <= MAX_GROWTH * abs(before := loss_on(batch)):
                _fail(run, f"the loss has grown from {text.number(before)} to {text.number(after)}", index)
                return

    def _save(self, run: Run, weights: Mapping[str, Array]) -> dict[str, Any] | None:
        if self._file is None:
            return None
        if self._curve.last is None:
            reason = "no step was taken"
        elif _has_diverged(run):
            reason = "the training has diverged"
        elif run.has_failed:
            reason = "a check failed"
        else:
            return self._file.write(run, weights)
        run.add_finding(Finding(CHECK, "warning", f"--save_model wrote nothing: {reason}"))
        return None


def _fail(run: Run, message: str, iteration: int) -> None:
    advice = "Lower --learning_rate or use --loss_reduction mean. --range inf finds where a NaN starts."
    run.add_finding(Finding(CHECK, "error", message, iteration=iteration, details=[advice]))


def _has_diverged(run: Run) -> bool:
    return any(finding.check == CHECK and finding.severity == "error" for finding in run.findings)


def _is_finite(value: Any) -> bool:
    return bool(np.isfinite(value).all())
