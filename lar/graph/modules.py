"""The PyTorch module and the source line that a node came from, as far as its file tells.

torch's default exporter leaves them in each node's metadata, as Python's reprs of lists. The older one, and
most other tools, spell the module in the node's name.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

SCOPES, CLASSES, STACK = (
    f"pkg.torch.onnx.{key}" for key in ("name_scopes", "class_hierarchy", "stack_trace")
)
METADATA_KEYS = frozenset((SCOPES, CLASSES, STACK))
MAX_LENGTH = 100_000
"""A longer entry of the metadata is passed over."""
ROOT = "(top level)"
"""What messages call the outermost module, whose name is empty."""

_ITEM = re.compile(r"""'((?:[^'\\]|\\.)*+)'|"((?:[^"\\]|\\.)*+)\"""")
_FRAME = re.compile(r'^ *File "(.*)", line (\d+)', re.MULTILINE)
_OF_TORCH = re.compile(r"-packages[/\\]torch[/\\]|(^|[/\\])torch[/\\](nn|fx|_\w+|onnx)[/\\]|^<eval_with")
_INSTALLED = re.compile(r".*-packages[/\\]")
_REPEAT = re.compile(r"(.+)_([1-9]\d*)")


class ModuleInfo(NamedTuple):
    """Where in the PyTorch model a node came from."""

    name: str
    """The innermost module, as `named_modules()` spells it. That of the model itself is empty."""
    class_name: str | None = None
    source: str | None = None
    """The innermost `file:line` outside torch."""
    callers: tuple[str, ...] = ()
    """The names of the modules that were running round it, outermost first."""
    is_from_path: bool = False
    """Whether it was read from the node's name, which then shows it anyway."""


def from_metadata(entries: Mapping[str, object]) -> ModuleInfo | None:
    """Return what the exporter has noted. Each list ends with the operator, which is no module."""
    scopes, classes, stack = (
        entry if isinstance(entry := entries.get(key), str) and len(entry) <= MAX_LENGTH else ""
        for key in (SCOPES, CLASSES, STACK)
    )
    names, kinds = _items(scopes)[:-1], _items(classes)[:-1]
    if names[:1] != [""]:  # The exporter makes up a scope for the nodes that it adds itself.
        return None
    own = [f"{file}:{line}" for file, line in _FRAME.findall(stack) if not _OF_TORCH.search(file)]
    kind = kinds[-1].rpartition(".")[2] if len(kinds) == len(names) else None
    return ModuleInfo(names[-1], kind, own[-1] if own else None, tuple(names[:-1]))


def from_path(node: str) -> ModuleInfo | None:
    """Return the module `layer1.0.conv` for the node `/layer1/layer1.0/conv/Conv`."""
    if "/" not in node or len(node) > MAX_LENGTH // 100:
        return None
    *callers, name = traced_names(list(filter(None, node.split("/")[:-1])))
    return ModuleInfo(name, callers=tuple(callers), is_from_path=True)


def traced_names(steps: Iterable[str]) -> list[str]:
    """Return the name of each module along a path. An item of a Sequential repeats its container's name."""
    names, before = [""], ""
    for step in steps:
        own = step.removeprefix(f"{before}.") if before and step.startswith(f"{before}.") else step
        names.append(f"{names[-1]}.{own}".removeprefix("."))
        before = step
    return names


def first_call_of(name: str, seen: Collection[str]) -> str | None:
    """Return `relu` for `relu_2`, if that can be how the older exporter numbered its third call."""
    if not (match := _REPEAT.fullmatch(name)):
        return None
    stem, number = match[1], int(match[2][:9])
    return stem if stem in seen and (number == 1 or f"{stem}_{number - 1}" in seen) else None


def as_json(module: ModuleInfo | None) -> dict[str, str | None]:
    """Return the keys that the report has wherever it names a node."""
    name, class_name, source = module[:3] if module else (None, None, None)
    return {"module": name, "module_class": class_name, "source": source}


def short_source(source: str) -> str:
    """Return the file and the line, without the folder that its package is installed in."""
    return _INSTALLED.sub("", source)


def rows(module: ModuleInfo | None) -> list[tuple[str, str]]:
    """Return the rows for a finding's table, unless the node's name says as much."""
    if module is None or module.is_from_path:
        return []
    kind = f" ({module.class_name})" if module.class_name else ""
    source = [("source", short_source(module.source))] if module.source else []
    return [("module", f"{module.name or ROOT}{kind}"), *source]


def remark(node: str | None, module: str | None) -> str:
    """Return ` in MODULE` to follow a node's name, unless that is a path and says as much."""
    return f" in {module}" if module and module[0] != "(" and "/" not in (node or "") else ""


def label(node: str, module: ModuleInfo | None) -> str:
    return node + remark(node, module and module.name)


def placed(entry: Mapping[str, Any], key: str = "node") -> str:
    """Return a name from an entry of the report, with its module. A report of the first release has none."""
    return f"{entry[key]}{remark(entry.get('node'), entry.get('module'))}"


def _items(listed: str) -> Sequence[str]:
    return [single or double for single, double in _ITEM.findall(listed)]
