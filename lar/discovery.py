"""Finding and importing plugins: the installed ones, those that flags name, and objects."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import Distribution, entry_points
from pathlib import Path
from types import ModuleType

from lar import text
from lar.errors import Fault, UsageError

CORE = "lar"


@dataclass
class Candidate:
    name: str
    load: Callable[[], object]
    origin: Distribution | str
    """Its package, or else where it is from."""
    file: Path | None = None
    plugin: object = None
    """None if it is switched off, or has failed."""
    failure: str = ""

    @property
    def package(self) -> tuple[str, str]:
        """A name and a version."""
        if isinstance(self.origin, str):
            return self.origin, str(getattr(self.plugin, "__version__", ""))
        return self.origin.name, self.origin.version


def discover(named: Iterable[str], objects: Iterable[object], off: Collection[str]) -> list[Candidate]:
    """In the order in which they are called. One that is switched off is not even imported."""
    points = sorted(entry_points(group="lar"), key=lambda point: point.name)
    if not points:
        raise Fault("no plugin was found, not even the built-in ones", "Install lar: pip install .")
    # A file may be named twice, and in two ways.
    own = list({one.file or one.origin: one for one in map(_named, named)}.values())
    # A working copy takes the place of the same module as installed.
    copies = {candidate.name for candidate in own}
    found = [Candidate(p.name, p.load, p.dist or p.module) for p in points if p.value not in copies]
    for candidate in own:
        if candidate.name in (CORE, *(other.name for other in found)):
            candidate.name = str(candidate.origin)  # Or --no_plugin could not tell them apart.
        found.append(candidate)
    found += map(_given, objects)
    names = [candidate.name for candidate in found]
    for name in off:
        if name == CORE:
            raise UsageError("--no_plugin: lar itself cannot be switched off")
        if name not in names:
            advice = text.suggestion(name, names) or ["--list_plugins shows them."]
            raise UsageError(f"--no_plugin: there is no plugin {name!r}", *advice)
    for candidate in (candidate for candidate in found if candidate.name not in off):
        try:
            candidate.plugin = candidate.load()
        except (Exception, SystemExit) as error:
            candidate.failure = f"{type(error).__name__}: {error}"
    return found


def _given(plugin: object) -> Candidate:
    if isinstance(plugin, str | os.PathLike):
        return _named(os.fspath(plugin))
    if isinstance(plugin, type):
        raise UsageError(f"the plugin {plugin.__name__} is a class", f"Give an object: {plugin.__name__}()")
    name = getattr(plugin, "__name__", type(plugin).__name__)
    return Candidate(name.rpartition(".")[2], lambda: plugin, "an object")


def _named(spec: str) -> Candidate:
    if spec.endswith(".py") or not all(part.isidentifier() for part in spec.split(".")):
        path = Path(os.path.expanduser(spec))
        if not (path.suffix == ".py" and path.is_file()):
            raise UsageError(f"--plugin: {spec} is no Python file", "Give FILE.py, or the name of a module.")
        return Candidate(path.stem, partial(_import_file, path), spec, path.resolve())
    if not _is_importable(spec):
        advice = f"Write {spec}.py for the file." if Path(f"{spec}.py").exists() else "Install it first."
        raise UsageError(f"--plugin: there is no module {spec}", advice)
    return Candidate(spec.rpartition(".")[2], partial(importlib.import_module, spec), spec)


def _is_importable(module: str) -> bool:
    """Only the top package is looked for, since looking into it would run its code."""
    top = module.partition(".")[0]
    return top in sys.modules or importlib.util.find_spec(top) is not None


def _import_file(path: Path) -> ModuleType:
    """Anew for each run, under a name that hides no other module."""
    spec = importlib.util.spec_from_file_location(f"lar_plugin_{path.stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
