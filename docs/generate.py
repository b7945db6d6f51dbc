"""Write the reference pages from the code: `python docs/generate.py`."""

import importlib
import inspect
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import groupby
from pathlib import Path
from types import FunctionType

from lar import hookspecs
from lar.flags.arguments import Arguments
from lar.flags.help import describe
from lar.runner import Runner

NOTICE = "<!-- docs/generate.py writes this page from the code. -->"
MODULES = (
    "devices",
    "extras",
    "files",
    "flags",
    "graph",
    "page",
    "profiles",
    "stats",
    "tensors",
    "testing",
    "text",
)


def flags() -> Iterator[str]:
    yield from ("# Flags", "", "Each plugin's flags, as `lar --helpfull` shows them.")
    runner = Runner(Arguments())
    foreign = {one.name for one in runner.plugins.candidates if one.package[0] != "lar"}
    for owner, own in groupby(runner.flags.declarations, key=lambda flag: flag.owner):
        if owner not in foreign:
            yield from ("", f"## {owner}", "", "| Flag | Effect |", "|---|---|")
            for flag in own:
                yield f"| `{f'--{flag.name} {flag.metavar}'.strip()}` | {cell(describe(flag))} |"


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
        "These names keep working in later releases. Their source has the types and the fields.",
    )
    for name in ("lar", *(f"lar.{module}" for module in MODULES)):
        module = importlib.import_module(name)
        yield from ("", f"## `{name}`", "")
        for member in module.__all__:
            yield from entry(member, inspect.unwrap(getattr(module, member)), "")


def entry(name: str, value: object, indent: str) -> Iterator[str]:
    """A class is followed by its own methods and properties."""
    is_ours = hasattr(value, "__qualname__") and value.__module__.startswith("lar.")
    if inspect.isfunction(value):
        name += f"({', '.join(each for each in inspect.signature(value).parameters if each != 'self')})"
    summary = (value.__doc__ or "").strip().partition("\n")[0] if is_ours or indent else ""
    yield f"{indent}- `{name}` {'' if summary.startswith(f'{name}(') else cell(summary)}".rstrip()
    for member, inner in vars(value).items() if is_ours and inspect.isclass(value) else ():
        if not member.startswith("_") and isinstance(inner, (FunctionType, property, cached_property)):
            yield from entry(member, inner, "  ")


def cell(words: str) -> str:
    return re.sub(r"([|*<])", r"\\\1", words)


def pages() -> dict[Path, str]:
    makers: tuple[Callable[[], Iterator[str]], ...] = (flags, hooks, api)
    folder = Path(__file__).with_name("reference")
    return {folder / f"{make.__name__}.md": "\n".join([NOTICE, "", *make(), ""]) for make in makers}


if __name__ == "__main__":
    for path, content in pages().items():
        path.write_text(content, "utf-8")
