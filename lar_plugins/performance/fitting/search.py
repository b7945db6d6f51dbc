"""Each change challenges the best settings so far, and the last holder must then beat the default afresh."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from lar import DeviceError, Engine, EngineError, Model, ReferenceModel, Run
from lar.context.settings import Alternative
from lar.experiment.shortcuts import shortcut_in_use
from lar.tensors import Discrepancy, Value
from lar.timing.race import MIN_GAIN, Contender, Race, Standing

MAX_TURNS = 40
FINAL_SHARE = 0.3
"""The share of the time that is kept for the final, once a change has won a heat."""
SPINNING = {"session.force_spinning_stop": "0"}
"""Each session is timed as it would run alone, with the spinning that a reference usually lacks."""


class Entrant(NamedTuple):
    flags: Mapping[str, Alternative]
    """The values that it is made of, by their settings."""
    model: Model


class SettingsSearch:
    def __init__(self, run: Run) -> None:
        self._run, self._seconds = run, run.pace.thorough().limits.seconds
        self._deadline = self._run.pace.clock.now() + self._seconds
        self._default = self._best = Entrant(
            {}, self._open(replace(run.engine, config=SPINNING | run.engine.config))
        )
        self._truth = self._outputs(self._default.model)
        self.trials: list[dict[str, Any]] = []

    def run(
        self, pending: Sequence[tuple[str, Alternative]]
    ) -> tuple[Mapping[str, Alternative], Standing | None]:
        """Try values of settings. Return those of the last holder, and how it did against the default."""
        with self._run.console.progress("fitting", len(pending)) as advance:
            for number, (setting, change) in enumerate(pending):
                reserve = FINAL_SHARE * self._seconds if self._best.flags else 0
                left = self._deadline - self._run.pace.clock.now() - reserve
                # Most lose early, so a heat may take twice its share.
                seconds = min(left, 2 * left / (len(pending) - number))
                trial = self._try(setting, change, seconds) if left > 0 else {}
                self.trials.append({"flags": [change.words], "result": "untried", **trial})
                advance()
        flags, final = self._best.flags, None
        if flags:
            sides = (self._best.model, self._default.model)
            for model in sides:  # Fresh sessions, so that the luck of a heat does not count twice.
                model.release()
                self._outputs(model)
            seconds = max(FINAL_SHARE * self._seconds, self._deadline - self._run.pace.clock.now())
            final = self._race(*sides, seconds, is_heat=False)
        self._best.model.release()
        self._default.model.release()
        return flags, final

    def _try(self, setting: str, change: Alternative, seconds: float) -> dict[str, Any]:
        holder = self._best.model
        model = self._open(change.apply(holder.engine))
        try:
            if fault := self._fault(model):
                return {"result": "rejected", "reason": fault}
            heat = self._race(model, holder, seconds, is_heat=True)
            # The final is the judge, so a heat that ran out of time may go by its estimate.
            is_better = heat.is_win or (heat.verdict is None and heat.ratio.value < 1 - 2 * MIN_GAIN)
            if is_better:
                self._best, model = Entrant({**self._best.flags, setting: change}, model), holder
            result = "kept" if is_better else "dropped"
            return {"result": result, "ratio": heat.ratio.value, "median_ms": heat.medians_ms[0]}
        except (DeviceError, EngineError) as error:
            return {"result": "rejected", "reason": error.message}
        finally:
            model.release()

    def _race(self, challenger: Model, holder: Model, seconds: float, *, is_heat: bool) -> Standing:
        race, sets = (
            Race(self._run.pace, MAX_TURNS, seconds, is_heat=is_heat, in_bursts=True),
            self._run.inputs.sets,
        )
        return race.run(Contender(challenger, sets), Contender(holder, sets))

    def _fault(self, model: Model) -> str | None:
        """Return the reason why a model cannot stand for the default, if there is one."""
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
        reference = ReferenceModel(self._run, engine=engine)
        reference.load()
        return reference.model
