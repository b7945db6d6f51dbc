"""Running the search, and telling its result."""

from collections.abc import Mapping
from typing import Any

from lar import Finding, Option, Run, hookimpl, text
from lar.files import open_whole
from lar.flags import format_flagfile
from lar_plugins.fitting.duel import Outcome
from lar_plugins.fitting.search import Search

FIXED = ("device", "provider_option", "multithread", "multi_thread_core_ids", "opt_level", "session_option")


class Fitting(Option):
    flavours = ("mdl", "lite")
    is_local = True

    @hookimpl(trylast=True)
    def lar_after_run(self, run: Run) -> None:
        if run.stopped:
            return
        run.model.release()
        run.pace.pause()
        search = Search(run)
        flags, final = search.run()
        run.report["fitting"] = section = {
            "improved": bool(final and final.is_win),
            "flags": flags if final and final.is_win else [],
            "ratio": final and final.ratio.value,
            "ratio_interval": final and final.ratio.interval,
            "trials": search.trials,
        }
        run.console.show(*_render(section, final))
        if untried := sum(trial["result"] == "untried" for trial in search.trials):
            message = f"--max_time left {untried} of {text.count(len(search.trials), 'setting')} untried"
            run.add_finding(Finding("fitting", "warning", message))
        if path := run.flags["fitting_output"]:
            with open_whole(path) as file:
                file.write(_flagfile(run, section).encode())
            run.console.show(f"wrote {path}; use it with --flagfile")


def _flagfile(run: Run, section: Mapping[str, Any]) -> str:
    """With the settings that the user fixed, as the winner was found beside those."""
    chosen = [tuple(flag.removeprefix("--").split(" ", 1)) for flag in section["flags"]]
    for name, given in run.flags.as_given(*FIXED).items():
        chosen += [(name, value) for value in (given if isinstance(given, list) else [given])]
    if all(name != "multithread" for name, _ in chosen) and run.engine.threads:
        chosen.append(("multithread", str(run.engine.threads)))
    found = f"{1 / section['ratio']:.2f} times faster than" if section["improved"] else "nothing beat"
    return format_flagfile(f"Fitted to {run.model.path.name}: {found} the default.", chosen)


def _render(section: Mapping[str, Any], final: Outcome | None) -> list[str]:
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
    return [*lines, *text.table([("time", "result", "change to the best so far"), *rows], right=[0])]
