"""From a report and the plugins' sections to the page."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

import jinja2

from lar import text
from lar.analysis.operator_page import OperatorSection
from lar.page import Chart, Section
from lar.shared.results import Overview
from lar_plugins.reporting.html import charts, listing, overview, tables

MAX_FINDINGS = 200


def render(report: Mapping[str, Any], given: Sequence[Section], parts: Sequence[Overview]) -> str:
    sections = [*overview.sections(report, parts), *given]
    shown = {*overview.OWN_KEYS, *(key for part in parts for key in part.keys), *(s.key for s in sections)}
    sections += [listing.section(key, results) for key, results in report.items() if key not in shown]
    has_charts = any(isinstance(block, Chart) for section in sections for block in section.blocks)
    findings = sorted(report["findings"], key=lambda finding: finding["severity"] != "error")
    return _template().render(
        name=PureWindowsPath(report["model"]["path"]).name,  # It splits at either kind of slash.
        verdict=overview.verdict(report),
        headlines=list(overview.headlines(report, parts)),
        command=list(map(shlex.quote, report["command"])),
        error=report.get("error", "").splitlines(),
        findings=findings[:MAX_FINDINGS],
        more_findings=len(findings[MAX_FINDINGS:]),
        sections=sorted(_worth_showing(sections), key=lambda one: one.rank),
        chart_script=charts.script() if has_charts else "",
    )


def _worth_showing(sections: Sequence[Section]) -> Iterator[Section]:
    repeats = [section for section in sections if isinstance(section, OperatorSection)][1:]
    return (section for section in sections if section.blocks and section not in repeats)


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: text.printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= {
        "kind": lambda block: "str" if isinstance(block, str) else type(block).__name__,
        "lay_out": tables.lay_out,
        "plot": charts.plot,
        "spell": tables.spell,
    }
    return environment.get_template("page.html")
