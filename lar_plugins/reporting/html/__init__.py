"""--html: the report as one page that needs nothing else."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pluggy

from lar import Console, Fault, Flags, Run, UsageError, hookimpl, read_report, text
from lar.files import open_whole
from lar.flags import Trait

MISREADINGS = (AttributeError, LookupError, TypeError, ValueError)
"""What a key that is missing, or a value of the wrong type, leads to."""


def lar_add_flags(flags: Flags) -> None:
    flags.add_output(
        "html", "Write all results as one page, with charts.", common=True, traits=Trait.DRIVER | Trait.REPORT
    )


def lar_answer(path: Path | None, flags: Flags, console: Console, hook: pluggy.HookRelay) -> bool | None:
    if path is None or path.suffix.lower() != ".json" or path.is_dir():
        return None
    report = read_report(path)
    if not flags["html"]:
        raise UsageError(f"{path} is a report, not a model", "Add --html FILE to see it as a page.")
    if idle := flags.as_given().keys() - {"html", "quiet", "verbose", "plugin", "no_plugin"}:
        raise UsageError(f"--{min(idle)} needs a run, but {path} is a report", "Give lar the model instead.")
    try:
        _write(report, flags["html"], console, hook)
    except Exception as error:
        if not isinstance(error.__cause__ if isinstance(error, Fault) else error, MISREADINGS):
            raise
        raise UsageError(f"{path} seems to be damaged or edited", str(error).splitlines()[0]) from error
    return True


def lar_withdraw_verdict(old_file: Callable[[str], Path | None], reason: str) -> None:
    if path := old_file("html"):
        from lar_plugins.reporting.html.placeholder import replace_old_page

        replace_old_page(path, reason)


# Last, so that the page tells of a plugin that has failed in this hook.
@hookimpl(trylast=True)
def lar_after_report(run: Run, report: Mapping[str, Any]) -> None:
    if run.flags["html"]:
        _write(report, run.flags["html"], run.console, run.hook)


def _write(report: Mapping[str, Any], path: Path, console: Console, hook: pluggy.HookRelay) -> None:
    from lar import Finding
    from lar.files.write import strict_json
    from lar.page import Section
    from lar.results.page_parts import VerdictLine
    from lar.results.stored import restore, store
    from lar_plugins.reporting.html.document import render

    sections = [section for given in hook.lar_page_sections(report=report) for section in given]
    for stray in (section for section in sections if not isinstance(section, Section)):
        raise Fault(f"a plugin's lar_page_sections gave a {type(stray).__name__}, not a lar.page.Section")
    if "results" not in report:
        described = [result for given in hook.lar_describe_report(report=report) for result in given]
        findings = list(map(Finding.from_json, report["findings"]))
        report = {**report, "results": strict_json(store(described, findings))}
    for result in restore(report):
        lead = (
            [VerdictLine(result.headline) if result.verdict else result.headline] if result.headline else []
        )
        blocks = [*lead, *result.blocks, *result.details]
        sections.append(Section(result.name, result.title, blocks, rank=result.rank))
    content = render(report, sections, hook.lar_page_overview(report=report)).encode()
    with open_whole(path) as file:
        file.write(content)
    console.show(f"html: wrote {path}, {text.size(len(content))}")
