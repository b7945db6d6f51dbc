"""Running the search, and telling its result."""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

from lar import Finding, Need, Option, Run, text
from lar.context.settings import Alternative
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
        tunables = chain(*run.hook.lar_tunables(flags=run.flags, inputs=run.model.signature.inputs))
        offered = [(one.names[0], value) for one in tunables for value in one.alternatives(run)]
        offered.sort(key=lambda pair: pair[1].rank)
        best, final = search.run([(setting, value) for setting, value in offered if value.fields])
        chosen = best if final and final.is_win else {}
        median_ms, default_ms = final.medians_ms if final else (None, None)
        data = {
            "improved": bool(chosen),
            "flags": [value.words for value in chosen.values()],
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
            defaults = {setting: value for setting, value in offered if not value.fields}
            with open_whole(path) as file:
                file.write(_flagfile(run, data, {**defaults, **chosen}.values()).encode())
            run.console.show(f"wrote {path}; use it with --flagfile")


def _flagfile(run: Run, data: Mapping[str, Any], values: Iterable[Alternative]) -> str:
    """Return the flag file of the fastest settings.

    The winner was found beside the user's settings and this machine's defaults, so those are in it too.
    """
    flags = [flag for value in values for flag in value.flags]
    for name, given in run.flags.given_with(Trait.SPEED).items():
        flags += [(name, value) for value in (given if isinstance(given, list) else [given])]
    found = f"{1 / data['ratio']:.2f} times faster than" if data["improved"] else "nothing beat"
    return format_flagfile(f"Fitted to {run.model.path.name}: {found} the default.", flags)
