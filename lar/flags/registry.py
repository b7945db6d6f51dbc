"""The flags of one run."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from absl import flags as absl_flags

from lar import text
from lar.errors import Fault, UsageError
from lar.files.destinations import MODEL_SUFFIXES, Kind
from lar.flags.values import path


@dataclass(frozen=True)
class Declaration:
    name: str
    help: str
    owner: str
    metavar: str
    """Empty for a switch."""
    aliases: Sequence[str]
    common: bool
    setup: bool
    parse: Callable[[str], Any] = str
    repeat: bool = False
    default: Any = None


class _Parsed(absl_flags.ArgumentParser[Any]):
    """Hands absl a value as it is. Errors in lar's own words need the parsing to happen before."""

    def parse(self, argument: Any) -> Any:
        return argument


def _file_path(value: str) -> Path:
    if value.endswith(("/", os.sep)):
        raise ValueError("expected a file, not a folder")
    return path(value)


def _model_path(value: str) -> Path:
    if not value.lower().endswith(MODEL_SUFFIXES):
        raise ValueError(f"expected a file that ends in {' or '.join(MODEL_SUFFIXES)}")
    return path(value)


class Flags:
    """Plugins declare flags here, and read them back as `flags["name"]`.

    Names are written with underscores; users may type dashes. `common` puts a flag into `--help`.
    `setup` marks one that decides what is run, or how, as a device or an input's shape does. `--sweep`
    passes these on to its runs.
    """

    def __init__(self) -> None:
        self._values = absl_flags.FlagValues()
        self._spellings: dict[str, Declaration] = {}
        self._owner = ""
        self._outputs: dict[str, Kind] = {}
        self._as_given: dict[str, Any] = {}

    def add_switch(
        self, name: str, help: str, *, aliases: Sequence[str] = (), common: bool = False, setup: bool = False
    ) -> None:
        self._declare(Declaration(name, help, self._owner, "", aliases, common, setup))
        absl_flags.DEFINE_boolean(name, False, help, self._values, self._owner)

    def add_value(
        self,
        name: str,
        help: str,
        *,
        metavar: str = "VALUE",
        parse: Callable[[str], Any] = str,
        default: Any = None,
        repeat: bool = False,
        aliases: Sequence[str] = (),
        common: bool = False,
        setup: bool = False,
    ) -> None:
        """A flag that takes a value. The last one given wins, or with `repeat` all form a list."""
        self._declare(
            Declaration(name, help, self._owner, metavar, aliases, common, setup, parse, repeat, default)
        )
        where: dict[str, Any] = {"flag_values": self._values, "module_name": self._owner}
        if repeat:
            absl_flags.DEFINE_multi(_Parsed(), absl_flags.ArgumentSerializer(), name, [], help, **where)
        else:
            absl_flags.DEFINE(_Parsed(), name, default, help, **where)

    def add_output(self, name: str, help: str, *, kind: Kind = "file", common: bool = False) -> None:
        """A flag that names a file, a model or a folder to write. It is checked before any work.

        The kind `results` is for a `lar.files.OutputFolder`.
        """
        parse = {"file": _file_path, "model": _model_path}.get(kind, path)
        self.add_value(name, help, metavar="DIR" if parse is path else "FILE", parse=parse, common=common)
        self._outputs[name] = kind

    def __getitem__(self, name: str) -> Any:
        return self._values[name].value

    def get(self, name: str) -> Any:
        """For another plugin's flag: None if that plugin is not there."""
        return self[name] if name in self._spellings else None

    def given(self, name: str) -> bool:
        return name in self._as_given

    def as_given(self, *names: str) -> dict[str, Any]:
        """Those of them that were given, unparsed, as keywords for `lar.run`. No names: all."""
        return {name: self._as_given[name] for name in names or self._as_given if name in self._as_given}

    def setup_as_given(self) -> dict[str, Any]:
        """Like `as_given`, for the flags that any plugin declared with `setup`."""
        return {name: value for name, value in self._as_given.items() if self._spellings[name].setup}

    def assign(self, name: str, value: str | Mapping[Any, Any]) -> None:
        """Set a flag as if the user had. Plugins do so only in `lar_locate_model`.

        A flag of `name:value` pairs also takes them as a mapping, where None stands for no name.
        """
        flag = self._spellings[name]
        try:
            if value == "":
                raise ValueError("expected a value")
            parsed = flag.parse(value) if isinstance(value, str) else value
            self._values[flag.name].parse([parsed] if flag.repeat else parsed)
        except ValueError as error:
            raise UsageError(f"--{flag.name} {value!r}: {error}") from error
        except absl_flags.IllegalFlagValueError as error:
            raise UsageError(f"--{flag.name} {value!r}: expected true or false") from error
        self._as_given[flag.name] = [*self._as_given.get(flag.name, ()), value] if flag.repeat else value

    def _declare(self, flag: Declaration) -> None:
        for spelling in (flag.name, *flag.aliases):
            if not (spelling.isascii() and spelling.isidentifier()):
                raise ValueError(
                    f"declare {spelling!r} with letters, digits and underscores; users may type dashes"
                )
            if (other := self._spellings.setdefault(spelling, flag)) is not flag:
                raise Fault(
                    f"plugins {other.owner} and {flag.owner} both declare --{spelling}",
                    f"Switch one off: --no_plugin {flag.owner}",
                )


class FlagRegistry(Flags):
    """The framework's side of the flags: who owns them, and setting them."""

    @property
    def declarations(self) -> list[Declaration]:
        return [flag for spelling, flag in self._spellings.items() if spelling == flag.name]

    @contextmanager
    def owned_by(self, plugin: str) -> Iterator[None]:
        self._owner = plugin
        yield
        self._owner = ""

    def find(self, spelling: str) -> Declaration | None:
        return self._spellings.get(spelling.replace("-", "_"))

    def require(self, spelling: str) -> Declaration:
        if declaration := self.find(spelling):
            return declaration
        advice = text.suggestion(spelling.replace("-", "_").lower(), self._spellings, prefix="--")
        off = [f"--no_plugin has switched off {text.listing(self['no_plugin'])}."] * bool(
            self.get("no_plugin")
        )
        raise UsageError(f"unknown flag --{spelling}", *off, *advice or ["lar --helpfull lists every flag."])

    def given_of(self, plugin: str) -> list[str]:
        """Without the switches that were turned off."""
        own = (flag.name for flag in self.declarations if flag.owner == plugin)
        return [name for name in own if self.given(name) and self[name] is not False]

    def outputs(self) -> dict[str, tuple[Path, Kind]]:
        return {name: (self[name], kind) for name, kind in self._outputs.items() if self[name]}
