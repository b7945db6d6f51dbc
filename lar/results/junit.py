"""A report as JUnit XML: a test case for the run itself, and one for each check."""

from collections.abc import Iterable
from dataclasses import replace
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from lar import text
from lar.results import terminal
from lar.results.document import Document
from lar.results.findings import first_error
from lar.results.result import Result, Verdict

SIGN = '<testsuites name="lar"'
RUN = "run"
"""The name of the test case that has an error if the run did not finish."""


def render(document: Document) -> str:
    suites = Element("testsuites", name="lar")
    suite = SubElement(suites, "testsuite", name=text.printable(document.name))
    _add_run(suite, document)
    for check in document.results:
        if check.verdict:
            _add_check(suite, check)
    counts = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    for element in (suites, suite):
        element.attrib |= {name: str(len(suite.findall(path))) for name, path in counts.items()}
    indent(suites)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(suites, "unicode")}\n'


def _add_run(suite: Element, document: Document) -> None:
    case = _add_case(suite, RUN)
    if document.is_interrupted or document.error:
        _add(case, "error", document.error, message=document.outcome.reason)
    judged = {check.name for check in document.checks}
    warnings = [
        line for finding in document.findings if finding.check not in judged for line in finding.lines()
    ]
    measured = [line for result in document.results if not result.verdict for line in _lines(result)]
    _add(case, "system-out", [*warnings, *measured])


def _add_check(suite: Element, check: Result) -> None:
    case, findings = _add_case(suite, check.name), [line for one in check.findings for line in one.lines()]
    if check.verdict is Verdict.FAILED:
        error = first_error(check.findings, check.name)
        _add(case, "failure", findings, message=error.message if error else check.headline)
        findings = []
    elif check.verdict not in (Verdict.PASSED, Verdict.PARTIAL):
        _add(case, "skipped", [], message=check.headline)
    _add(case, "system-out", [*findings, *_lines(check)])


def _lines(result: Result) -> list[str]:
    lines = terminal.render(replace(result, blocks=[*result.blocks, *result.details]))
    return [*([] if result.headline else [result.title]), *lines, ""] if lines else []


def _add_case(suite: Element, name: str) -> Element:
    # The name of the class tells the models of a project apart.
    return SubElement(suite, "testcase", classname=f"lar.{suite.get('name')}", name=text.printable(name))


def _add(case: Element, tag: str, lines: Iterable[str], message: str | None = None) -> None:
    """Add an element, with control characters spelt out, as XML cannot hold them."""
    element = SubElement(case, tag, {} if message is None else {"message": text.printable(message)})
    element.text = "\n".join(map(text.printable, lines))
