"""Running the search, and telling its result."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from lar import Finding, Need, Option, Run, text
from lar.context.settings import TuningChoice
from lar.files import open_whole
from lar.flags import Trait, format_flagfile
from lar_plugins.performance.fitting.result import describe
from lar_plugins.performance.fitting.search import SettingsSearch


class Fitting(Option):
    flavours = ("mdl", "lite")
    executor_needs = (Need.ONE_PROCESS, Need.ONE_SESSION)

    def lar_run_job(self, run: Run) -> None:
        if run.stopped:
            return
        run.model.release()
        run.pace.pause()
        search = SettingsSearch(run)
        offered = sorted(chain(*run.hook.lar_tuning_choices(run=run)), key=lambda choice: choice.rank)
        best, final = search.run([choice for choice in offered if choice.fields])
        chosen = best if final and final.is_win else []
        median_ms, default_ms = final.medians_ms if final else (None, None)
        data = {
            "improved": bool(final and final.is_win),
            "flags": [choice.words for choice in chosen],
            "ratio": final and final.ratio.value,
            "ratio_interval": final and final.ratio.interval,
            "median_ms": median_ms,
            "default_ms": default_ms,
            "trials": search.trials,
        }
        run.add_result(describe(data, is_generation=run.model.is_stepped))
        if untried := sum(trial["result"] == "untried" for trial in search.trials):
            message = f"--max_time left {untried} of {text.count(len(search.trials), 'setting')} untried"
            run.add_finding(Finding("fitting", "warning", message))
        if path := run.flags["fitting_output"]:
            with open_whole(path) as file:
                file.write(_flagfile(run, data, chosen, offered).encode())
            run.console.show(f"wrote {path}; use it with --flagfile")


def _flagfile(
    run: Run, data: Mapping[str, Any], chosen: Sequence[TuningChoice], offered: Sequence[TuningChoice]
) -> str:
    """Return the flag file of the fastest settings.

    The winner was found beside the user's settings and this machine's defaults, so those are in it too.
    """
    flags = [flag for choice in chosen for flag in choice.flags]
    for name, given in run.flags.given_with(Trait.SPEED).items():
        flags += [(name, value) for value in (given if isinstance(given, list) else [given])]
    changed = {choice.setting for choice in chosen}
    flags += [choice.flag for choice in offered if not choice.fields and choice.setting not in changed]
    found = f"{1 / data['ratio']:.2f} times faster than" if data["improved"] else "nothing beat"
    return format_flagfile(f"Fitted to {run.model.path.name}: {found} the default.", flags)
