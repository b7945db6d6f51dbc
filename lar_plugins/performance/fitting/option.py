"""Running the search, and telling its result."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from lar import Finding, Need, Option, Run, text
from lar.files import open_whole
from lar.flags import Trait, format_flagfile
from lar.shared import keys
from lar.shared.settings import TuningChoice
from lar_plugins.performance.fitting.duel import Outcome
from lar_plugins.performance.fitting.search import SettingsSearch


class Fitting(Option):
    flavours = ("mdl", "lite")
    executor_needs = (Need.ONE_PROCESS, Need.ONE_SESSION)

    def lar_after_run(self, run: Run) -> None:
        if run.stopped:
            return
        run.model.release()
        run.pace.pause()
        search = SettingsSearch(run)
        offered = sorted(chain(*run.hook.lar_tuning_choices(run=run)), key=lambda choice: choice.rank)
        best, final = search.run([choice for choice in offered if choice.fields])
        chosen = best if final and final.is_win else []
        run.report["fitting"] = section = {
            "improved": bool(final and final.is_win),
            "flags": [choice.words for choice in chosen],
            "ratio": final and final.ratio.value,
            "ratio_interval": final and final.ratio.interval,
            "trials": search.trials,
        }
        run.console.show(*_render(section, final, "time a token" if run.stash[keys.GENERATION] else "time"))
        if untried := sum(trial["result"] == "untried" for trial in search.trials):
            message = f"--max_time left {untried} of {text.count(len(search.trials), 'setting')} untried"
            run.add_finding(Finding("fitting", "warning", message))
        if path := run.flags["fitting_output"]:
            with open_whole(path) as file:
                file.write(_flagfile(run, section, chosen, offered).encode())
            run.console.show(f"wrote {path}; use it with --flagfile")


def _flagfile(
    run: Run, section: Mapping[str, Any], chosen: Sequence[TuningChoice], offered: Sequence[TuningChoice]
) -> str:
    """The winner was found beside the user's settings and this machine's defaults, so those are in it too."""
    flags = [flag for choice in chosen for flag in choice.flags]
    for name, given in run.flags.given_with(Trait.SPEED).items():
        flags += [(name, value) for value in (given if isinstance(given, list) else [given])]
    changed = {choice.setting for choice in chosen}
    flags += [choice.flag for choice in offered if not choice.fields and choice.setting not in changed]
    found = f"{1 / section['ratio']:.2f} times faster than" if section["improved"] else "nothing beat"
    return format_flagfile(f"Fitted to {run.model.path.name}: {found} the default.", flags)


def _render(section: Mapping[str, Any], final: Outcome | None, measure: str) -> list[str]:
    lines = ["fitting: nothing beats the default"]
    if final:
        times = f"{text.duration(final.challenger_ms)} against {text.duration(final.holder_ms)}"
        if section["improved"]:
            lines = [f"fitting: {1 / final.ratio.value:.2f} times faster with {' '.join(section['flags'])}"]
        label = "confirmed" if section["improved"] else "the best was not confirmed"
        lines.append(f"  {label}: {times}, {final.ratio.as_factor()}")
    rows = [
        (
            f"{trial['ratio']:.2f}×" if "ratio" in trial else "-",
            trial["result"],
            " ".join(trial["flags"]) + (f": {trial['reason']}" if "reason" in trial else ""),
        )
        for trial in section["trials"]
    ]
    return [*lines, *text.table([(measure, "result", "change to the best so far"), *rows], right=[0])]
