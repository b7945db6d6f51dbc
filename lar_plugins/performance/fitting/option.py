"""Each change challenges the best settings so far, and the last holder must then beat the default afresh."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from lar import (
    Alternative,
    DeviceError,
    Engine,
    EngineError,
    Finding,
    Model,
    Need,
    Option,
    ReferenceModel,
    Run,
    text,
)
from lar.files import open_whole
from lar.flags import Trait, format_flagfile
from lar.judging.rounding import shortcut_in_use
from lar.tensors import Discrepancy, Value
from lar.timing.race import MIN_GAIN, Contender, Race, Standing
from lar.timing.starvation import watch_cpu
from lar_plugins.performance.fitting.result import describe

MAX_TURNS = 40
FINAL_SHARE = 0.3
"""The share of the time that is kept for the final, once a change has won a heat."""
SPINNING = {"session.force_spinning_stop": "0"}
"""Each session is timed as it would run alone, with the spinning that a reference usually lacks."""


class Fitting(Option):
    flavours = ("mdl", "lite")
    executor_needs = (Need.ONE_PROCESS, Need.ONE_SESSION)

    def lar_run_job(self, run: Run) -> None:
        if run.stopped:
            return
        run.model.release()
        run.pace.pause()
        self._run, self._kept = run, dict[str, Alternative]()
        tunables = chain(*run.hook.lar_tunables(flags=run.flags, inputs=run.model.signature.inputs))
        offered = [(one.names[0], value) for one in tunables for value in one.alternatives(run)]
        offered.sort(key=lambda pair: pair[1].rank)
        with watch_cpu(run, "fitting"):
            trials, final = self._search([(setting, value) for setting, value in offered if value.fields])
        chosen = self._kept if final and final.is_win else {}
        data = {
            "improved": bool(chosen),
            "undecided": not chosen and (_is_open(final) or any(t["result"] == "undecided" for t in trials)),
            "flags": [value.words for value in chosen.values()],
            "ratio": final and final.ratio.value,
            "ratio_interval": final and final.ratio.interval,
            "median_ms": final and final.medians_ms[0],
            "default_ms": final and final.medians_ms[1],
            "trials": trials,
        }
        run.add_result(describe(data, is_generation=run.model.is_stepped))
        if untried := sum(trial["result"] == "untried" for trial in trials):
            message = f"--max_time left {untried} of {text.count(len(trials), 'setting')} untried"
            run.add_finding(Finding("fitting", "warning", message))
        if run.flags["fitting_output"]:
            defaults = {setting: value for setting, value in offered if not value.fields}
            _write_flagfile(run, data, defaults | chosen)

    def _search(self, pending: Sequence[tuple[str, Alternative]]) -> tuple[list[Any], Standing | None]:
        """Try values of settings. Return the trials, and how the last holder did against the default."""
        run, now, seconds = self._run, self._run.pace.clock.now, self._run.pace.thorough().limits.seconds
        deadline, trials, final = now() + seconds, [], None
        default = self._holder = self._open(replace(run.engine, config=SPINNING | run.engine.config))
        self._truth = self._outputs(default)
        with run.console.progress("fitting", len(pending)) as advance:
            for number, (setting, change) in enumerate(pending):
                left = deadline - now() - (FINAL_SHARE * seconds if self._kept else 0)
                share = min(left, 2 * left / (len(pending) - number))  # Most lose early, so each gets double.
                trial = self._try(setting, change, share) if left > 0 else {"result": "untried"}
                trials.append({"flags": [change.words], **trial})
                advance()
        if self._kept:
            for model in (self._holder, default):  # Fresh sessions, or a heat's luck would count twice.
                model.release()
                self._outputs(model)
            left = max(FINAL_SHARE * seconds, deadline - now())
            final = self._race(self._holder, default, left, is_heat=False)
        self._holder.release()
        default.release()
        return trials, final

    def _try(self, setting: str, change: Alternative, seconds: float) -> dict[str, Any]:
        """Race a change against the holder, whose place it takes if it wins. Return the trial's outcome."""
        model = self._open(change.apply(self._holder.engine))
        try:
            if fault := self._fault(model):
                return {"result": "rejected", "reason": fault}
            heat = self._race(model, self._holder, seconds, is_heat=True)
            result = "undecided" if _is_open(heat) else "dropped"
            # The final is the judge, so a heat that ran out of time may go by its estimate.
            if heat.is_win or (heat.verdict is None and heat.ratio.value < 1 - 2 * MIN_GAIN):
                self._kept[setting], result = change, "kept"
                self._holder, model = model, self._holder
            return {"result": result, "ratio": heat.ratio.value, "median_ms": heat.medians_ms[0]}
        except (DeviceError, EngineError) as error:
            return {"result": "rejected", "reason": error.message}
        finally:
            model.release()

    def _race(self, challenger: Model, holder: Model, seconds: float, *, is_heat: bool) -> Standing:
        sets = self._run.inputs.sets
        race = Race(self._run.pace, MAX_TURNS, seconds, is_heat=is_heat, in_bursts=True)
        return race.run(Contender(challenger, sets), Contender(holder, sets))

    def _fault(self, model: Model) -> str | None:
        """Return the reason why a model cannot stand for the default, if there is one."""
        for expected, actual in zip(self._truth, self._outputs(model), strict=True):
            for name, value in expected.items():
                if not (found := Discrepancy(self._run.tolerance).add(value, actual[name])).passed:
                    shortcut = shortcut_in_use(model.engine)
                    cause = f", with {shortcut.name} on" if shortcut else ""
                    return f"{name} differs" + ("" if found.mismatch else f" by {found.max_rel:.3g}{cause}")
        return "it takes no node" if model.ignores_device else None

    def _outputs(self, model: Model) -> list[dict[str, Value]]:
        """Return a model's outputs on the first two input sets.

        These runs also warm it up. Random operators repeat their draws in a fresh session.
        """
        return [model.timed_outputs_for(inputs) for inputs in (self._run.inputs.sets * 2)[:2]]

    def _open(self, engine: Engine) -> Model:
        reference = ReferenceModel(self._run, engine=engine)
        reference.load()
        return reference.model


def _is_open(standing: Standing | None) -> bool:
    """Return whether noise leaves room for a gain that would be worth a change."""
    return standing is not None and standing.verdict is None and not standing.is_lost


def _write_flagfile(run: Run, data: Mapping[str, Any], settings: Mapping[str, Alternative]) -> None:
    """Write the winner with the user's settings and this machine's defaults, beside which it was found."""
    flags = [flag for value in settings.values() for flag in value.flags]
    for name, given in run.flags.given_with(Trait.SPEED).items():
        flags += [(name, value) for value in (given if isinstance(given, list) else [given])]
    found = f"{1 / data['ratio']:.2f} times faster than" if data["improved"] else "nothing was shown to beat"
    with open_whole(path := run.flags["fitting_output"]) as file:
        file.write(format_flagfile(f"Fitted to {run.model.path.name}: {found} the default.", flags).encode())
    run.console.show(f"wrote {path}; use it with --flagfile")
