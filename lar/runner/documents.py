"""Writing a report in the formats that the flags ask for, after a run or from a stored file."""

import importlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import pluggy

from lar import text
from lar.console import Console
from lar.errors import Fault, UsageError
from lar.files.write import open_whole, strict_json
from lar.flags import Flags
from lar.results.document import Document
from lar.results.formats import ReportFormat, offered_formats
from lar.results.section import Section
from lar.results.stored import as_json
from lar.runner.report import read_report, unfinished_report

HEAD_BYTES = 2**16
MISREADINGS = (AttributeError, LookupError, TypeError, ValueError)
"""What a key that is missing, or a value of the wrong type, leads to."""


def write_documents(
    report: Mapping[str, Any], flags: Flags, console: Console, hook: pluggy.HookRelay
) -> None:
    """Write each document that the flags ask for, and say so."""
    for one in offered_formats(hook):
        if path := flags[one.flag]:
            size = write_document(report, one, flags, hook)
            console.show(f"{one.flag}: wrote {path}, {text.size(size)}")


def write_document(
    report: Mapping[str, Any], kind: ReportFormat, flags: Flags, hook: pluggy.HookRelay
) -> int:
    """Write one document, and return its size."""
    return _write(flags[kind.flag], kind.module, Document(report, lambda: _sections(report, hook)))


def convert_stored(path: Path, flags: Flags, console: Console, hook: pluggy.HookRelay) -> None:
    """Write the documents of a stored report, as `lar report.json --html page.html` asks."""
    report, offered = read_report(path), {flag for flag, _ in offered_formats(hook)}
    if not any(flags[flag] for flag in offered):
        raise UsageError(f"{path} is a report, not a model", "Add --html FILE to see it as a page.")
    if idle := flags.as_given().keys() - {*offered, "quiet", "verbose", "plugin", "no_plugin"}:
        raise UsageError(f"--{min(idle)} needs a run, but {path} is a report", "Give lar the model instead.")
    try:
        if "results" not in report:
            described = [result for given in hook.lar_describe_report(report=report) for result in given]
            report["results"] = strict_json(list(map(as_json, described)))
        write_documents(report, flags, console, hook)
    except Exception as error:
        if not isinstance(error.__cause__ if isinstance(error, Fault) else error, MISREADINGS):
            raise
        raise UsageError(f"{path} seems to be damaged or edited", str(error).splitlines()[0]) from error


def withdraw(old_files: Mapping[ReportFormat, Path], model: Path | None, reason: str) -> None:
    """Replace the documents of an earlier run by ones that say why this run has no verdict.

    A file that lar did not write stays, as the flags may be faulty.
    """
    for (_, module), path in old_files.items():
        with suppress(OSError, UsageError):
            with path.open("rb") as file:
                head = file.read(HEAD_BYTES)
            if importlib.import_module(module).SIGN.encode() in head:
                _write(path, module, Document(strict_json(unfinished_report(model, reason))))


def _sections(report: Mapping[str, Any], hook: pluggy.HookRelay) -> list[Section]:
    sections = [section for given in hook.lar_page_sections(report=report) for section in given]
    for stray in (section for section in sections if not isinstance(section, Section)):
        raise Fault(f"a plugin's lar_page_sections gave a {type(stray).__name__}, not a lar.page.Section")
    return sections


def _write(path: Path, module: str, document: Document) -> int:
    render: Callable[[Document], str] = importlib.import_module(module).render
    content = render(document).encode()
    with open_whole(path) as file:
        return file.write(content)
