"""A report as GitHub's Markdown, for a pull request or the summary of a job."""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence

from lar import text
from lar.results import cells, terminal
from lar.results.blocks import Block, Chart, Facts, Gallery, Table
from lar.results.document import Document
from lar.results.findings import Finding
from lar.results.result import Result

SIGN = "<!-- Written by lar. -->"
MAX_ROWS, MAX_FINDINGS = 25, 25
"""A comment on a pull request may have 65,536 characters."""

_SPECIAL = re.compile(r"[\\`*\[\]<>|&~$#@]|:(?=\S)|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.|^[-+](?!\w)")
"""An underscore within a word is plain already. A colon, an at sign and `www.` could start a link."""


def render(document: Document) -> str:
    return "\n\n".join(filter(None, _paragraphs(document))) + "\n"


def _paragraphs(document: Document) -> Iterator[str]:
    outcome = document.outcome
    yield from (SIGN, f"# {_escaped(document.name)}", f"**{outcome.word}.** {_escaped(outcome.reason)}")
    if rows := [(told.word, told.reason) for _, told in document.overview]:
        yield _table(["verdict", "summary"], rows)
    yield _fenced([shlex.join(document.command)] if document.command else [])
    if document.error or document.findings:
        yield from ("## Findings", _fenced(document.error))
        groups = list(document.fold_findings())
        for first, *like in groups[:MAX_FINDINGS]:
            yield from _finding(first, len(like))
        if more := sum(map(len, groups[MAX_FINDINGS:])):
            yield f"The report has {text.count(more, 'more finding')}."
    for result in document.results:
        if result.blocks or result.details:
            yield from _result(result)


def _finding(finding: Finding, like: int) -> Iterator[str]:
    yield f"**{_escaped(finding.check)} {finding.severity}:** {_escaped(finding.message)}"
    yield _fenced(finding.details)
    if like:
        yield f"The report has {like:,} more like it."


def _result(result: Result) -> Iterator[str]:
    yield from (f"## {_escaped(result.title)}", _escaped(result.headline))
    for block in result.blocks:
        yield from _block(block)
    if details := [paragraph for block in result.details for paragraph in _block(block)]:
        yield from ("<details><summary>Details</summary>", *details, "</details>")


def _block(block: Block) -> Iterator[str]:
    if isinstance(block, str):
        yield _escaped(block)
        return
    if block.title:
        yield f"### {_escaped(block.title)}"
    if isinstance(block, Facts):
        if facts := cells.spell_facts(block):
            yield _table(["", "value"], facts.items())
    elif isinstance(block, Table):
        if columns := cells.named_first(cells.spell_columns(block, most := max(MAX_ROWS, block.brief))):
            rows = zip(*([cell.words for cell in one.cells] for one in columns), strict=True)
            yield _table([one.column.title for one in columns], rows, [one.is_numeric for one in columns])
        if more := cells.rows_beyond(block, most):
            yield f"The report has {text.count(more, 'more row')}."
    elif isinstance(block, Chart):
        yield _table(["series", "course", "range"], terminal.sparklines(block))
    elif isinstance(block, Gallery):
        yield "\n".join(f"- {_escaped(picture.caption)}" for picture in block.pictures)
    else:
        yield _fenced(block.text.expandtabs(4).split("\n"))


def _table(head: Sequence[str], rows: Iterable[Sequence[str]], is_numeric: Sequence[bool] = ()) -> str:
    def spell(row: Sequence[str]) -> list[str]:
        return ["<br>".join(map(_escaped, cell.split("\n"))) for cell in row]

    rules = ["---:" if right else "---" for right in is_numeric or [False] * len(head)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (spell(head), rules, *map(spell, rows)))


def _fenced(lines: Sequence[str]) -> str:
    """Return a block of code whose fence is longer than any run of backticks in it."""
    content = "\n".join(map(text.printable, lines))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", content))])
    return f"{fence}\n{content}\n{fence}" if lines else ""


def _escaped(words: str) -> str:
    escaped = _SPECIAL.sub(r"\\\g<0>", text.printable(words).strip())
    return re.sub(r"^(\d+)([.)] )", r"\1\\\2", escaped)  # That would start a list.
