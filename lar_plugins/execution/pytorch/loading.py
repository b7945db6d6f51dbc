"""Importing the user's file, and calling the function that builds the module."""

import importlib.util
import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from lar import LarError, UsageError, text


def import_torch() -> Any:
    try:
        return importlib.import_module("torch")
    except ImportError as error:
        raise UsageError(
            f"cannot import torch: {error}",
            f"Install lar where your model runs, or torch for {sys.executable}.",
            "Without torch, --expect takes an .npz file of the modules' outputs.",
        ) from error


def build_module(file: Path, function: str, cleanup: ExitStack) -> Any:
    """Return what the function builds. The file finds its neighbours, but its `__main__` part is not run."""
    spec = importlib.util.spec_from_file_location(f"lar_reference_{file.stem}", file)
    if not file.is_file() or spec is None or spec.loader is None:
        raise UsageError(f"{file} is no Python file" if file.exists() else f"no such file: {file}")
    torch, folder = import_torch(), str(file.resolve().parent)
    sys.path.insert(0, folder)
    cleanup.callback(sys.path.remove, folder)
    sys.modules[spec.name] = script = importlib.util.module_from_spec(spec)
    cleanup.callback(sys.modules.pop, spec.name, None)
    with users_code(f"importing {file}", UsageError):
        spec.loader.exec_module(script)
    if not callable(build := getattr(script, function, None)):
        own = [name for name, value in vars(script).items() if getattr(value, "__module__", "") == spec.name]
        known = text.suggestion(function, own) or [f"It defines: {text.listing(own, 8) or 'nothing'}"]
        raise UsageError(f"{file} has no function {function}", *known)
    with users_code(f"{function}()", UsageError):
        module = build if isinstance(build, torch.nn.Module) else build()
    if not isinstance(module, torch.nn.Module):
        raise UsageError(f"{function}() returns a {type(module).__name__}, and not a torch.nn.Module")
    return module


@contextmanager
def users_code(what: str, kind: type[LarError]) -> Iterator[None]:
    """Turn whatever the block raises into an error with the innermost line outside torch."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, LarError | MemoryError):
            raise
        inner = Path(sys.modules["torch"].__file__ or "").parent, Path(__file__).parent
        frames = [
            f"It was raised at {frame.filename}:{frame.lineno}."
            for frame in traceback.extract_tb(error.__traceback__)
            if Path(frame.filename).is_file() and not any(map(Path(frame.filename).is_relative_to, inner))
            if Path(frame.filename).name != "contextlib.py"
        ]
        said = f"{type(error).__name__}: {error}".splitlines()[:4]
        raise kind(f"{what} failed", *said, *frames[-1:]) from error
