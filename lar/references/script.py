"""A reference that a function in the user's Python file builds."""

import importlib.util
import inspect
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

from lar import text
from lar.errors import LarError, UsageError
from lar.models.base import Model
from lar.tensors import Value

_PACKAGES = Path(__file__).parents[2]
_LIBRARIES = (_PACKAGES / "lar", _PACKAGES / "lar_plugins", Path(sysconfig.get_path("stdlib")))


class ScriptModel(Model):
    """A model named as `FLAVOUR:FILE.py:FUNCTION`. It takes the ports of the one that it is compared with."""

    builds: str
    """What the function returns, in words."""

    def __init__(self, path: Path, function: str) -> None:
        super().__init__(path)
        self.function, self._cleanup = function, ExitStack()

    @classmethod
    def of_spec(cls, spec: str) -> Self:
        file, colon, function = spec.partition(":")[2].rpartition(":")
        if not (colon and file and function.isidentifier()):
            raise UsageError(
                f"{spec} does not name a file and a function",
                f"Write {cls.flavour}:FILE.py:FUNCTION, where FUNCTION() returns {cls.builds}.",
            )
        return cls(Path(file).expanduser(), function)

    def find_function(self, prepare: Callable[[], object] = lambda: None) -> Any:
        """Import the file, after `prepare`. It finds its neighbours, but its `__main__` part is not run."""
        file, function = self.path, self.function
        spec = importlib.util.spec_from_file_location(f"lar_reference_{file.stem}", file)
        if not file.is_file() or spec is None or spec.loader is None:
            raise UsageError(f"{file} is no Python file" if file.exists() else f"no such file: {file}")
        prepare()
        sys.path.insert(0, folder := str(file.resolve().parent))
        self._cleanup.callback(sys.path.remove, folder)
        sys.modules[spec.name] = script = importlib.util.module_from_spec(spec)
        self._cleanup.callback(sys.modules.pop, spec.name, None)
        with users_code(f"importing {file}", UsageError):
            spec.loader.exec_module(script)
        if not callable(found := getattr(script, function, None)):
            own = [
                name for name, value in vars(script).items() if getattr(value, "__module__", "") == spec.name
            ]
            known = text.suggestion(function, own) or [f"It defines: {text.listing(own, 8) or 'nothing'}"]
            raise UsageError(f"{file} has no function {function}", *known)
        return found

    def like(self, name: str, value: Value, actual: Value, classes: list[Any]) -> Value:
        """Return its value of an output in the form of the ONNX model's. `classes` are a ZipMap's."""
        return value

    def note(self, line: str) -> None:
        if line not in self.notes:
            self.notes.append(line)

    def close(self) -> None:
        self._cleanup.close()


def bind(
    function: Callable[..., Any], label: str, inputs: Mapping[str, Any], note: Callable[[str], None]
) -> tuple[list[Any], dict[str, Any]]:
    """Return the arguments for a function: the inputs by name, and the others by their order."""
    parameters = list(inspect.signature(function).parameters.values())
    plain = {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    named = {name: value for name, value in inputs.items() if name in plain}
    rest = [name for name in inputs if name not in plain]
    free = [p for p in plain.values() if p.name not in named]
    takes = {parameter.kind for parameter in parameters}
    is_content = named and all(p.default is not p.empty for p in free)
    if inspect.Parameter.VAR_KEYWORD in takes and (is_content or takes == {inspect.Parameter.VAR_KEYWORD}):
        return [], dict(inputs)
    for name, parameter in zip(rest, free, strict=False):
        named[parameter.name] = inputs[name]
        if len(inputs) > 1:
            note(f"the input {name} is given to {label}() as {parameter.name}")
    extra = [inputs[name] for name in rest[len(free) :]]
    lacking = [p.name for p in plain.values() if p.name not in named and p.default is p.empty]
    if lacking or (extra and inspect.Parameter.VAR_POSITIONAL not in takes):
        raise UsageError(
            f"{label}({text.listing(list(plain), 8)}) does not fit the inputs {text.listing([*inputs])}",
            "Return a wrapper that takes the inputs that the export has.",
        )
    by_place = [
        p.name
        for p in plain.values()
        if p.kind is p.POSITIONAL_ONLY or (extra and p.kind is not p.KEYWORD_ONLY)
    ]
    return [*(named.pop(name) for name in by_place if name in named), *extra], named


@contextmanager
def users_code(what: str, kind: type[LarError]) -> Iterator[None]:
    """Turn whatever the block raises into an error that names the innermost line of the user's."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, LarError | MemoryError):
            raise
        frames = [f for f in traceback.extract_tb(error.__traceback__) if Path(f.filename).is_file()]
        installed = [f for f in frames if {"site-packages", "torch"} & set(Path(f.filename).parts)]
        own = [
            f
            for f in frames
            if f not in installed and not any(map(Path(f.filename).is_relative_to, _LIBRARIES))
        ]
        places = [f"It was raised at {frame.filename}:{frame.lineno}." for frame in own[-1:]]
        said = f"{type(error).__name__}: {error}".splitlines()[:4]
        raise kind(f"{what} failed", *said, *places) from error
