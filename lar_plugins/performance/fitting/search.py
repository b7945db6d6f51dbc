"""Each change challenges the best settings so far, and the last holder must then beat the default afresh."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from lar import DeviceError, Engine, EngineError, Model, Run
from lar.context.settings import TuningChoice
from lar.experiment.shortcuts import shortcut_in_use
from lar.tensors import Discrepancy, Value
from lar_plugins.performance.fitting.duel import MIN_GAIN, Outcome, duel

FINAL_SHARE = 0.3
"""The share of the time that is kept for the final, once a change has won a duel."""


class Entrant(NamedTuple):
    flags: Mapping[str, TuningChoice]
    """The choices that it is made of, by what each sets."""
    model: Model


class SettingsSearch:
    def __init__(self, run: Run) -> None:
        self._run, self._seconds = run, run.pace.thorough().limits.seconds
        self._deadline = self._run.pace.clock.now() + self._seconds
        self._default = self._best = Entrant({}, self._open(run.engine))
        self._truth = self._outputs(self._default.model)
        self.trials: list[dict[str, Any]] = []

    def run(self, pending: Sequence[TuningChoice]) -> tuple[list[TuningChoice], Outcome | None]:
        """Return the choices of the last holder, and how it did against the default."""
        with self._run.console.progress("fitting", len(pending)) as advance:
            for number, change in enumerate(pending):
                reserve = FINAL_SHARE * self._seconds if self._best.flags else 0
                left = self._deadline - self._run.pace.clock.now() - reserve
                # Most lose early, so a heat may take twice its share.
                trial = self._try(change, min(left, 2 * left / (len(pending) - number))) if left > 0 else {}
                self.trials.append({"flags": [change.words], "result": "untried", **trial})
                advance()
        flags, final = list(self._best.flags.values()), None
        if flags:
            sides = (self._best.model, self._default.model)
            for model in sides:  # Fresh sessions, so that the luck of a heat does not count twice.
                model.release()
                self._outputs(model)
            seconds = max(FINAL_SHARE * self._seconds, self._deadline - self._run.pace.clock.now())
            final = duel(self._run.pace, *sides, self._run.inputs.sets, seconds, is_final=True)
        self._best.model.release()
        self._default.model.release()
        return flags, final

    def _try(self, change: TuningChoice, seconds: float) -> dict[str, Any]:
        holder = self._best.model
        model = self._open(change.apply(holder.engine))
        try:
            if fault := self._fault(model):
                return {"result": "rejected", "reason": fault}
            outcome = duel(self._run.pace, model, holder, self._run.inputs.sets, seconds, is_final=False)
            # The final is the judge, so a heat that ran out of time may go by its estimate.
            is_better = outcome.is_win or (
                not outcome.ratio.interval and outcome.ratio.value < 1 - 2 * MIN_GAIN
            )
            if is_better:
                self._best, model = Entrant({**self._best.flags, change.setting: change}, model), holder
            return {
                "result": "kept" if is_better else "dropped",
                "ratio": outcome.ratio.value,
                "median_ms": outcome.challenger_ms,
            }
        except (DeviceError, EngineError) as error:
            return {"result": "rejected", "reason": error.message}
        finally:
            model.release()

    def _fault(self, model: Model) -> str | None:
        for expected, actual in zip(self._truth, self._outputs(model), strict=True):
            for name, value in expected.items():
                if not (found := Discrepancy(self._run.tolerance).add(value, actual[name])).passed:
                    cause = (
                        f", with {shortcut.name} on" if (shortcut := shortcut_in_use(model.engine)) else ""
                    )
                    return f"{name} differs" + ("" if found.mismatch else f" by {found.max_rel:.3g}{cause}")
        return "it takes no node" if model.ignores_device else None

    def _outputs(self, model: Model) -> list[dict[str, Value]]:
        """Return a model's outputs on the first two input sets.

        These runs also warm it up. Random operators repeat their draws in a fresh session.
        """
        return [model.outputs_for(inputs) for inputs in (self._run.inputs.sets * 2)[:2]]

    def _open(self, engine: Engine) -> Model:
        model = self._run.open_model(self._run.model.path)
        model.load(engine, self._run.timeline)
        return model
