"""Finding and importing plugins: the installed ones, those that flags name, and objects."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

from lar import text
from lar.context.option import CORE
from lar.errors import UsageError
from lar.version import VERSION

OBJECT = "an object"
"""The origin of a plugin that was given as one."""


class Candidate:
    """A plugin that has been found, and may be switched off or fail to import."""

    def __init__(
        self, name: str, load: Callable[[], object], origin: str, file: Path | None = None, version: str = ""
    ) -> None:
        self.name, self.load, self.file, self._version = name, load, file, version
        self.origin = origin
        """The plugin's package, or else the place that it is from."""
        self.plugin: object = None
        """The plugin, or None if it is switched off or has failed."""
        self.is_named = False
        """Whether the user asked for it in this run, so that the run must not go on without it."""
        self.error: BaseException | None = None

    @property
    def failure(self) -> str:
        """What went wrong when it was imported, if anything did."""
        return f"{type(self.error).__name__}: {self.error}" if self.error else ""

    @property
    def is_built_in(self) -> bool:
        return self.origin == CORE

    @property
    def package(self) -> tuple[str, str]:
        """The plugin's origin and its version."""
        return self.origin, self._version or str(getattr(self.plugin, "__version__", ""))


def discover(named: Iterable[str], objects: Iterable[object], off: Collection[str]) -> list[Candidate]:
    """Return the plugins in the order in which they are called. One that is switched off is not imported."""
    # A file may be named twice, and in two ways.
    own = list({one.file or one.origin: one for one in map(_named, named)}.values())
    # A working copy takes the place of the same module as installed.
    found = sorted([*_built_in(), *_installed({one.name for one in own})], key=lambda one: one.name)
    for candidate in own:
        if candidate.name in (CORE, *(other.name for other in found)):
            candidate.name = str(candidate.origin)  # Or --no_plugin could not tell them apart.
        found.append(candidate)
    given = list(map(_given, objects))
    found += given
    for candidate in (*own, *given):
        candidate.is_named = True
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
            candidate.error = error
    return found


def require_named(candidates: Iterable[Candidate]) -> None:
    """Raise a UsageError if a plugin that the user named has failed to import."""
    for one in (one for one in candidates if one.is_named and one.error):
        raise UsageError(
            f"the plugin {one.origin} fails to import: {one.failure}", "Run with --verbose for the traceback."
        ) from one.error


def _built_in() -> Iterator[Candidate]:
    for name, module in importlib.import_module("lar_plugins").BUILT_INS.items():
        yield Candidate(name, partial(importlib.import_module, module), CORE, version=VERSION)


def _installed(but: Collection[str]) -> Iterator[Candidate]:
    if _may_have_entry_points():
        from importlib.metadata import entry_points

        for point in entry_points(group="lar"):
            package, version = (point.dist.name, point.dist.version) if point.dist else (point.module, "")
            if point.value not in but and package != CORE:
                yield Candidate(point.name, point.load, package, version=version)


def _may_have_entry_points() -> bool:
    """Return False only if no package declares a plugin. importlib.metadata takes 15% of a plain run."""
    if any(hasattr(finder, "find_distributions") for finder in sys.meta_path if finder is not PathFinder):
        return True
    for folder in filter(os.path.exists, (entry or "." for entry in sys.path)):
        try:
            names = os.listdir(folder)
        except OSError:  # Such as a zip file.
            return True
        for name in (name for name in names if name.lower().endswith(("dist-info", "egg-info"))):
            with suppress(OSError), open(os.path.join(folder, name, "entry_points.txt"), "rb") as file:
                if b"[lar]" in file.read():
                    return True
    return False


def _given(plugin: object) -> Candidate:
    if isinstance(plugin, str | os.PathLike):
        return _named(os.fspath(plugin))
    if isinstance(plugin, type):
        raise UsageError(f"the plugin {plugin.__name__} is a class", f"Give an object: {plugin.__name__}()")
    name = getattr(plugin, "__name__", type(plugin).__name__)
    return Candidate(name.rpartition(".")[2], lambda: plugin, OBJECT)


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
    """Return whether a module can be found.

    Only the top package is looked for, since looking into it would run its code.
    """
    top = module.partition(".")[0]
    return top in sys.modules or importlib.util.find_spec(top) is not None


def _import_file(path: Path) -> ModuleType:
    """Import a file anew for each run, under a name that hides no other module."""
    spec = importlib.util.spec_from_file_location(f"lar_plugin_{path.stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
