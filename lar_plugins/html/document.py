"""From a report and the plugins' sections to the page."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

import jinja2

from lar import text
from lar.page import Chart, Section
from lar_plugins.html import charts, listing, operators, overview, tables

MAX_FINDINGS = 200


def render(report: Mapping[str, Any], given: Sequence[Section]) -> str:
    sections = [*overview.sections(report), *operators.sections(report), *given]
    shown = {*overview.OWN_KEYS, *(section.key for section in sections)}
    sections += [listing.section(key, results) for key, results in report.items() if key not in shown]
    has_charts = any(isinstance(block, Chart) for section in sections for block in section.blocks)
    findings = sorted(report["findings"], key=lambda finding: finding["severity"] != "error")
    return _template().render(
        name=PureWindowsPath(report["model"]["path"]).name,  # It splits at either kind of slash.
        verdict=overview.verdict(report),
        headlines=list(overview.headlines(report)),
        command=list(map(shlex.quote, report["command"])),
        error=report.get("error", "").splitlines(),
        findings=findings[:MAX_FINDINGS],
        more_findings=len(findings[MAX_FINDINGS:]),
        sections=sorted((section for section in sections if section.blocks), key=lambda one: one.rank),
        chart_script=charts.script() if has_charts else "",
    )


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
