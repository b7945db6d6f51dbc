"""From a report and the plugins' sections to the page."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

import jinja2

from lar import text
from lar.page import Chart, Facts, Picture, Section, Table
from lar.results import Verbatim
from lar.results.charts import layout, svg
from lar.results.overview import Overview
from lar.results.page_parts import VerdictLine
from lar.timing.operator_page import OperatorSection
from lar_plugins.reporting.html import listing, overview, tables, verdicts

_KINDS = (VerdictLine, str, Facts, Table, Chart, Picture, Verbatim)


def render(report: Mapping[str, Any], given: Sequence[Section], parts: Sequence[Overview]) -> str:
    sections = [*overview.sections(report, parts), *given]
    shown = {*overview.OWN_KEYS, *(key for part in parts for key in part.keys), *(s.key for s in sections)}
    sections += [listing.section(key, results) for key, results in report.items() if key not in shown]
    sections = sorted(_worth_showing(sections), key=lambda one: one.rank)
    checks, groups = verdicts.of_checks(report, sections), list(verdicts.fold(report["findings"]))
    return _template().render(
        name=PureWindowsPath(report["model"]["path"]).name,  # It splits at either kind of slash.
        date=overview.date(report),
        verdict=verdicts.of_run(report, checks),
        checks=checks,
        tones={check.key: check.tone for check in checks},
        anchors={section.key: f"section-{number}" for number, section in enumerate(sections, 1)},
        tally=verdicts.tally(report["findings"]),
        headlines=list(overview.headlines(report, parts)),
        command=list(map(shlex.quote, report["command"])),
        error=report.get("error", "").splitlines(),
        groups=groups[: verdicts.MAX_FINDINGS],
        more_findings=sum(group.size for group in groups[verdicts.MAX_FINDINGS :]),
        sections=sections,
        chart_style=svg.STYLE,
    )


def _worth_showing(sections: Sequence[Section]) -> Iterator[Section]:
    repeats = [section for section in sections if isinstance(section, OperatorSection)][1:]
    return (section for section in sections if section.blocks and section not in repeats)


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: text.printable(value) if type(value) in (str, VerdictLine) else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= {
        "kind": lambda block: next((kind.__name__ for kind in _KINDS if isinstance(block, kind)), ""),
        "lay_out": tables.lay_out,
        "place_points": layout.lay_out,
        "plot": svg.plot,
        "spell": tables.spell,
    }
    return environment.get_template("page.html")
