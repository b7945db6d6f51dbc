"""Write the reference pages from the code: `python docs/generate.py`."""

import ast
import importlib
import inspect
import re
import runpy
import textwrap
from collections.abc import Callable, Iterator
from enum import Enum
from functools import cached_property
from pathlib import Path
from types import FunctionType

from lar import hookspecs
from lar.context.inputs import RunInputs
from lar.context.progress import Progress
from lar.flags.arguments import Arguments
from lar.judging.clues import Background
from lar.remedies import catalogue
from lar.runner.help import OTHER_PLUGINS, by_job, describe
from lar.runner.runner import Runner
from lar.stash import Stash

NOTICE = "<!-- docs/generate.py writes this page from the code. -->"
MODULES = (
    "devices",
    "extras",
    "files",
    "flags",
    "graph",
    "judging",
    "page",
    "profiles",
    "remedies",
    "results",
    "stats",
    "tensors",
    "testing",
    "text",
)
ESSENTIALS = {
    "lar.Flags": "Declaring flags, and reading them",
    "lar.Option": "The state of a plugin in one run",
    "lar.Check": "An option that looks at the model, and returns a Result",
    "lar.Result": "What a check or a measurement has found, for every format",
    "lar.Run": "What each hook is given: the model, the inputs, the console and the report",
    "lar.Iteration": "One run of the model, with its inputs and outputs",
    "lar.Finding": "Failing the run, or warning",
    "lar.UsageError": "Refusing bad input",
    "lar.NotApplicable": "Saying that a check does not apply",
    "lar.judging.Task": "Judging a model by what it is for",
    "lar.Feed": "Supplying a data set",
    "lar.graph.Pass": "Rewriting the graph",
    "lar.remedies.PatternRemedy": "Teaching `--speed_up` a rewrite",
    "lar.graph.Probe": "Measuring each tensor inside the graph",
    "lar.testing.Tester": "Testing a plugin, through the fixture `lar_tester`",
}
PARTS = {"run.inputs": RunInputs, "run.progress": Progress, "run.stash": Stash, "clues.about": Background}
INTERNAL = {
    *(
        "Run.plugins",
        "Run.open_feed",
        "Run.refuse_second_executor",
        "Run.start_timing",
        "Run.results_as_json",
    ),
    *("RunInputs.reader", "RunInputs.set_feed", "RunInputs.open_feed", "GraphModel.running_plugin"),
    *("RunInputs.carry", "RunInputs.kept_if_empty", "Walk.release"),
    *("Flags.given_for", "Iteration.phases", "Pace.is_generation", "Progress.is_on_worker"),
    *("Progress.call", "Progress.failed_call", "Progress.in_call", "Graph.joins_files"),
    *("Run.held_findings", "Run.show_finding", "Rounds.is_single", "Graph.never_stored"),
    *("RunInputs.guessed", "RunInputs.are_shown", "GraphModel.checked_session", "Evidence.spreads"),
    *("Discrepancy.is_slight", "Discrepancy.excused", "Tolerance.rounding", "Tolerance.fine_outputs"),
    *("WorkingCopy.shared", "WorkingCopy.spared", "WorkingCopy.name_nodes", "WorkingCopy.graph_proto"),
    *("WorkingCopy.of", "WorkingCopy.of_graph", "Repair.job"),
    *("Judge.emptied", "Judge.with_defaults", "InputVariant.is_in_use"),
}
"""The members that lar's own packages share, and that are not promised."""


def flags() -> Iterator[str]:
    yield from ("# Flags", "", "The flags by job, as `lar --helpfull` shows them.")
    runner = Runner(Arguments())
    runner.load_plugins()
    for job, plugins in by_job(runner.flags).items():
        if job != OTHER_PLUGINS:
            yield from ("", f"## {job}", "", "| Flag | Effect | Plugin |", "|---|---|---|")
            for flag in (flag for own in plugins.values() for flag in own):
                usage = f"--{flag.name} {flag.metavar}".strip()
                yield f"| `{usage}` | {cell(describe(flag))} | {flag.owner} |"


def combinations() -> Iterator[str]:
    yield from runpy.run_path(str(Path(__file__).with_name("combinations.py")))["page"]()


def hooks() -> Iterator[str]:
    yield from ("# Hooks", "", inspect.getdoc(hookspecs) or "")
    for name, spec in vars(hookspecs).items():
        if name.startswith("lar_"):
            signature = str(inspect.signature(spec)).replace("'", "")
            yield from ("", f"## `{name}`", "", f"`{signature}`", "", inspect.getdoc(spec) or "")
            if spec.lar_spec["firstresult"]:
                yield from ("", "The first result that is not None wins.")


def api() -> Iterator[str]:
    yield from (
        "# The public API",
        "",
        "These names keep working in later releases. All else is lar's own.",
        "",
    )
    yield from ("## What most plugins need", "", "| Name | For |", "|---|---|")
    yield from (f"| [`{name}`](#{anchor(name)}) | {purpose} |" for name, purpose in ESSENTIALS.items())
    for name in ("lar", *(f"lar.{module}" for module in MODULES)):
        module = importlib.import_module(name)
        yield from ("", f"## `{name}`")
        for member in module.__all__:
            yield from describe_export(f"{name}.{member}", getattr(module, member))
    yield from ("", "## The parts of a run", "", "These classes are handed to you, and not imported.")
    for name, part in PARTS.items():
        yield from ("", f"### `{name}`", "", summary(part), "", *members(part))


def remedies() -> Iterator[str]:
    yield from ("# Remedies", "", "The rewrites that lar knows, in the order in which it applies them.")
    yield "A plugin [can add its own](../plugins.md#a-remedy). The *blocked layout* is the order of channels"
    yield "that the CPU's fast convolutions need. Each node that lacks it costs two copies of its tensor."
    for goal in catalogue.FOLDERS:
        yield from ("", f"## `--{goal}`", "", "| Remedy | Cause | Cure |", "|---|---|---|")
        for kind in sorted(catalogue.built_in(goal), key=lambda kind: (kind.order, kind.name)):
            yield f"| `{kind.name}` | {cell(kind.cause)} | {cell(kind.cure)} |"


def anchor(name: str) -> str:
    return name.lower().replace(".", "")


def describe_export(path: str, value: object) -> Iterator[str]:
    value, name = inspect.unwrap(value), path.rpartition(".")[2]
    yield from ("", f"### `{path}`")
    if not (hasattr(value, "__qualname__") and value.__module__.startswith("lar.")):
        return
    if constructor := signature(value):
        yield from ("", f"`{name}{constructor}`")
    if words := summary(value):
        yield from ("", words)
    if inspect.isclass(value) and (lines := list(members(value))):
        yield from ("", *lines)


def members(cls: type) -> Iterator[str]:
    """Yield a line for each field, property and method of the class itself."""
    (source,) = ast.parse(textwrap.dedent(inspect.getsource(cls))).body
    init = [line for f in source.body if getattr(f, "name", "") == "__init__" for line in f.body]
    seen = {"_"}
    for lines in (source.body, init):
        for line, following in zip(lines, [*lines[1:], None], strict=False):
            words = following.value.value if is_docstring(following) else ""
            for name, annotation in assigned(line, in_class=lines is source.body):
                if name[0] != "_" and name not in seen and f"{cls.__name__}.{name}" not in INTERNAL:
                    seen.add(name)
                    yield f"- `{name}{annotation}` {cell(words.partition(chr(10))[0])}".rstrip()
    for name, member in vars(cls).items():
        if name[0] == "_" or f"{cls.__name__}.{name}" in INTERNAL:
            continue
        if isinstance(member, property | cached_property):
            yield f"- `{name}` {summary(member)}".rstrip()
        elif isinstance(member, FunctionType | staticmethod | classmethod):
            kind = "" if isinstance(member, FunctionType) else f"{type(member).__name__} "
            function = getattr(cls, name)
            yield f"- {kind}`{name}{signature(function)}` {summary(function)}".rstrip()


def is_docstring(line: ast.stmt | None) -> bool:
    return isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant)


def assigned(line: ast.stmt, *, in_class: bool) -> Iterator[tuple[str, str]]:
    """Yield the name and the annotation of each field that the line sets."""
    targets = [line.target] if isinstance(line, ast.AnnAssign) else getattr(line, "targets", [])
    annotation = f": {ast.unparse(line.annotation)}" if isinstance(line, ast.AnnAssign) else ""
    for node in (node for target in targets for node in getattr(target, "elts", [target])):
        if in_class or getattr(getattr(node, "value", None), "id", "") == "self":
            yield getattr(node, "attr", None) or node.id, annotation


def signature(value: object) -> str:
    """Spell the parameters with their plain defaults, if the class has a constructor of its own."""
    if inspect.isclass(value) and issubclass(value, Enum | dict):
        return ""
    if inspect.isclass(value) and value.__init__ is object.__init__ and not hasattr(value, "_fields"):
        return ""
    words = []
    for name, parameter in inspect.signature(value).parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        if name != "self":
            default = parameter.default
            is_plain = isinstance(default, int | float | str | tuple | None)
            stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
            words.append(
                stars + name + ("" if default is parameter.empty else f"={default!r}" if is_plain else "=...")
            )
    return f"({', '.join(words)})"


def summary(value: object) -> str:
    words = " ".join((value.__doc__ or "").strip().partition("\n\n")[0].split())
    return "" if words.startswith(f"{getattr(value, '__name__', '')}(") else cell(words)


def cell(words: str) -> str:
    return re.sub(r"([|*<])", r"\\\1", words)


MAKERS: dict[str, Callable[[], Iterator[str]]] = {
    make.__name__: make for make in (flags, combinations, hooks, api, remedies)
}


def page(name: str) -> tuple[Path, str]:
    return Path(__file__).with_name("reference") / f"{name}.md", "\n".join([NOTICE, "", *MAKERS[name](), ""])


if __name__ == "__main__":
    for path, content in map(page, MAKERS):
        path.write_text(content, "utf-8")
