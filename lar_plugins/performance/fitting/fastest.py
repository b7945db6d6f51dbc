"""Each change challenges the best settings so far, and the last holder must then beat the default afresh."""

from collections.abc import Sequence
from typing import Any

from lar import Alternative, DeviceError, EngineError, Model, Run
from lar.timing.race import MIN_GAIN, Contender, Race, Standing
from lar.timing.starvation import watch_cpu
from lar_plugins.performance.fitting.candidates import Candidates, Offer, Winner
from lar_plugins.performance.fitting.result import describe

MAX_TURNS = 40
FINAL_SHARE = 0.3
"""The share of the time that is kept for the final, once a change has won a heat."""


class FastestSearch:
    """The search for the settings with which one run takes the least time."""

    def __init__(self, run: Run, offers: Sequence[Offer]) -> None:
        self._run, self._candidates = run, Candidates(run)
        self._offers = [(setting, value) for setting, value in offers if value.callers is None]
        self._kept: dict[str, Alternative] = {}

    def find(self) -> Winner:
        """Search, and add the Result. The winner has this machine's defaults, beside which it was found."""
        run = self._run
        with watch_cpu(run, "fitting"):
            trials, final = self._search(
                [(setting, value) for setting, value in self._offers if value.fields]
            )
        chosen = self._kept if final and final.is_win else {}
        results = {trial["result"] for trial in trials}
        data = {
            "improved": bool(chosen),
            "undecided": not chosen and (_is_open(final) or bool(results & {"undecided", "untried"})),
            "flags": [value.words for value in chosen.values()],
            "ratio": final and final.ratio.value,
            "ratio_interval": final and final.ratio.interval,
            "median_ms": final and final.medians_ms[0],
            "default_ms": final and final.medians_ms[1],
            "trials": trials,
        }
        run.add_result(describe(data, is_generation=run.model.is_stepped))
        settings = {setting: value for setting, value in self._offers if not value.fields} | chosen
        found = "nothing was shown to beat"
        if final and chosen:
            found = f"{1 / final.ratio.value:.2f} times faster than"
        return Winner([flag for value in settings.values() for flag in value.flags], f"{found} the default")

    def _search(self, pending: Sequence[tuple[str, Alternative]]) -> tuple[list[Any], Standing | None]:
        """Try values of settings. Return the trials, and how the last holder did against the default."""
        run, now, seconds = self._run, self._run.pace.clock.now, self._run.pace.thorough().limits.seconds
        deadline, trials, final = now() + seconds, [], None
        default = self._holder = self._candidates.open_default()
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
                self._candidates.outputs(model)
            left = max(FINAL_SHARE * seconds, deadline - now())
            final = self._race(self._holder, default, left, is_heat=False)
        self._holder.release()
        default.release()
        return trials, final

    def _try(self, setting: str, change: Alternative, seconds: float) -> dict[str, Any]:
        """Race a change against the holder, whose place it takes if it wins. Return the trial's outcome."""
        model = self._candidates.open(change.apply(self._holder.engine))
        try:
            if fault := self._candidates.fault(model):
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


def _is_open(standing: Standing | None) -> bool:
    """Return whether noise leaves room for a gain that would be worth a change."""
    return standing is not None and standing.verdict is None and not standing.is_lost
