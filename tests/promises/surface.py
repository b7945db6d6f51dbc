"""A script: print all that the installed lar offers to programs and plugins, as JSON.

Usage: python surface.py MODEL [OFFERED.json]. Given what a release offered, it looks up those names. A name that
has moved is found by looking it up, and not by listing.
"""

import ast
import contextlib
import importlib
import inspect
import io
import json
import re
import sys
import textwrap
from pathlib import Path

import lar
import lar.cli
import lar.hookspecs

MODULES = ["devices", "extras", "files", "flags", "graph", "page", "profiles", "stats", "tensors", "testing", "text"]  # fmt: skip
MISSING = object()


def is_ours(kind):
    return str(getattr(kind, "__module__", "")).partition(".")[0] == "lar"


def instance_attributes(cls):
    """Those that the class declares, or that its methods assign."""
    found = set()
    for base in filter(is_ours, cls.__mro__):
        found.update(vars(base).get("__annotations__", ()))
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(base)))):
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                found.update([node.attr] if getattr(node.value, "id", None) == "self" else [])
    return found


def describe(value):
    """The parameters of what can be called, each as its name, its kind and its default."""
    if not (inspect.isroutine(value) or inspect.isclass(value)) or not is_ours(value):
        return None
    try:
        parameters = inspect.signature(value).parameters.values()
    except ValueError:
        return None
    return [[p.name, p.kind.name, spell_default(p)] for p in parameters]


def spell_default(parameter):
    if parameter.default is parameter.empty:
        return None
    return repr(parameter.default) if isinstance(parameter.default, int | float | str | None) else "an object"


def list_names():
    for module in ["lar", *(f"lar.{name}" for name in MODULES)]:
        for name in importlib.import_module(module).__all__:
            yield f"{module}:{name}"
            if inspect.isclass(cls := getattr(sys.modules[module], name)) and is_ours(cls):
                own = {member for base in filter(is_ours, cls.__mro__) for member in vars(base)}
                yield from (f"{module}:{name}.{m}" for m in own | instance_attributes(cls) if m[0] != "_")
    yield from (f"lar.hookspecs:{name}" for name in vars(lar.hookspecs) if name.startswith("lar_"))


def look_up(path):
    module, _, dotted = path.partition(":")
    name, _, member = dotted.partition(".")
    starred = {}
    exec(f"from {module} import *", starred)
    value = starred.get(name, MISSING)
    if member and value is not MISSING:
        return getattr(value, member, None if member in instance_attributes(value) else MISSING)
    return value


def list_attributes(value, path, depth):
    """What a hook reaches from `run`, also in objects whose class is not exported."""
    for name in (name for name in dir(value) if name[0] != "_"):
        yield f"{path}.{name}"
        if depth and is_ours(type(inner := getattr(value, name, None))):
            yield from list_attributes(inner, f"{path}.{name}", depth - 1)


class Visitor:
    def __init__(self, paths):
        self.paths = paths

    def lar_after_run(self, run):
        self.found = {}
        for path in self.paths or list_attributes(run, "run", 2):
            value = run
            for name in path.split(".")[1:]:
                value = getattr(value, name, MISSING)
            if value is not MISSING:
                self.found[path] = describe(value)


def shown(flag):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        lar.cli.main([flag])
    return printed.getvalue()


def flags():
    """Each flag's plugin, whether it takes a value, its default and its other spellings."""
    for plugin, entries in re.findall(r"^(\w+):\n(.*?)\n\n", shown("--helpfull"), re.MULTILINE | re.DOTALL):
        for entry in re.split(r"^  (?=--)", entries, flags=re.MULTILINE)[1:]:
            name, metavar = re.match(r"(--\w+)( \S)?", entry).groups()
            words = " ".join(entry.split())
            aliases = re.findall(
                r"-[\w-]+", words.partition(" Also -")[2] and "-" + words.partition(" Also -")[2]
            )
            default = re.search(r"Default: ([\w.-]+)\.( Also|$)", words)
            for spelling in (name, *aliases):
                yield spelling, [plugin, bool(metavar), default and default[1]]


offered = json.loads(Path(sys.argv[2]).read_text("utf-8")) if sys.argv[2:] else {}
values = {path: look_up(path) for path in offered.get("names") or list_names()}
lar.run(sys.argv[1], plugins=[visitor := Visitor(offered.get("run"))], quiet=True)
surface = {
    "names": {path: describe(value) for path, value in values.items() if value is not MISSING},
    "run": visitor.found,
    "flags": dict(flags()),
    "plugins": re.findall(r"^(\w+) +lar ", shown("--list_plugins"), re.MULTILINE),
}
print(json.dumps(surface))
