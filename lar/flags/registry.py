"""The flags of one run, which absl defines, parses and holds in a `FlagValues` of that run's own."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import Flag, auto
from pathlib import Path
from typing import Any, NamedTuple

from absl import flags as absl

from lar import text
from lar.errors import Fault, UsageError
from lar.files.destinations import MODEL_SUFFIXES, Kind
from lar.flags.values import path


class Trait(Flag):
    """What a flag affects. lar goes by this wherever it passes flags on, or compares those of two runs."""

    NONE = 0
    NUMBERS = auto()
    """The flag changes what a graph computes from given inputs, or how that is judged."""
    SPEED = auto()
    """The flag changes how fast the engine runs a graph."""
    DRIVER = auto()
    """The flag concerns the user's own process alone, so workers and reproductions go without it."""
    DATA = auto()
    """The flag gives values for the model's inputs."""
    REPORT = auto()
    """The flag keeps the report, so results that only a report can show are worth gathering."""
    JUDGES_VALUES = auto()
    """The flag holds the model's values to others, by the tolerance and the gates."""
    JUDGES_SPEED = auto()
    """The flag holds the model's speed to another's, by `--max_regression`."""
    SECOND_MODEL = auto()
    """The values are those of a second model, so a language model is scored on the text that is given."""
    TEXT = auto()
    """The flag gives text files."""
    GENERATES = auto()
    """The flag needs a language model to generate."""
    ALL_CHECKS = auto()
    """The flag adds the checks of `lar_checks`, and has the run go on after one has failed."""
    REMEDIES = auto()
    """The flag writes a model that remedies have made faster."""
    SEARCHES_SETTINGS = auto()
    """The flag searches for the best settings, so `--max_p99` is its goal and no gate on the given ones."""


class Declaration(NamedTuple):
    """What a plugin has said about one of its flags."""

    name: str
    help: str
    owner: str
    metavar: str
    """Empty for a switch."""
    aliases: Sequence[str]
    common: bool
    setup: bool
    traits: Trait
    parse: Callable[[str], Any] = str
    repeat: bool = False
    default: Any = None


class _Parser(absl.ArgumentParser[Any]):
    """Parses text with a plugin's function. A mapping of pairs needs no parsing."""

    def __init__(self, *, function: Callable[[str], Any]) -> None:
        self._function = function

    def parse(self, argument: Any) -> Any:
        return self._function(argument) if isinstance(argument, str) else argument


def _define(flag: Declaration) -> "absl.Flag[Any]":
    """Return absl's flag for a declaration."""
    if not flag.metavar:
        return absl.BooleanFlag(flag.name, False, flag.help, allow_using_method_names=True)
    kind: type[absl.Flag[Any]] = absl.MultiFlag if flag.repeat else absl.Flag
    defined = kind(
        _Parser(function=flag.parse), None, flag.name, None, flag.help, allow_using_method_names=True
    )
    defined.default = defined.value = [] if flag.repeat else flag.default  # lar's need no parsing.
    return defined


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
    passes these on to its runs, and those with the trait `NUMBERS` or `SPEED`.
    """

    def __init__(self) -> None:
        self._values = absl.FlagValues()
        self._spellings: dict[str, Declaration] = {}
        self._owner = ""
        self._outputs: dict[str, Kind] = {}
        self._as_given: dict[str, Any] = {}

    def add_switch(
        self,
        name: str,
        help: str,
        *,
        aliases: Sequence[str] = (),
        common: bool = False,
        setup: bool = False,
        traits: Trait = Trait.NONE,
    ) -> None:
        """Declare a flag that takes no value."""
        self._declare(Declaration(name, help, self._owner, "", aliases, common, setup, traits))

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
        traits: Trait = Trait.NONE,
    ) -> None:
        """Declare a flag that takes a value. The last one given wins, or with `repeat` all form a list."""
        self._declare(
            Declaration(
                name, help, self._owner, metavar, aliases, common, setup, traits, parse, repeat, default
            )
        )

    def add_output(
        self, name: str, help: str, *, kind: Kind = "file", common: bool = False, traits: Trait = Trait.NONE
    ) -> None:
        """Declare a flag that names a file, a model or a folder to write. It is checked before any work.

        The kind `results` is for a `lar.files.OutputFolder`, and `export` for a model or a folder of them.
        """
        parse = {"file": _file_path, "model": _model_path}.get(kind, path)
        metavar = "PATH" if kind == "export" else "DIR" if parse is path else "FILE"
        self.add_value(name, help, metavar=metavar, parse=parse, common=common, traits=traits)
        self._outputs[name] = kind

    def __getitem__(self, name: str) -> Any:
        return self._values[name].value

    def get(self, name: str) -> Any:
        """Return the value of another plugin's flag, or None if that plugin is not there."""
        return self[name] if name in self._spellings else None

    def given(self, name: str) -> bool:
        """Return whether the flag was given, even if with its default."""
        return name in self._as_given

    def as_given(self, *names: str) -> dict[str, Any]:
        """Return those of these flags, or of all, that were given: unparsed, as keywords for `lar.run`."""
        return {name: self._as_given[name] for name in names or self._as_given if name in self._as_given}

    def setup_as_given(self) -> dict[str, Any]:
        """Return what `as_given` does, for the flags that decide what is run, or how."""
        return {name: value for name, value in self._as_given.items() if self._spellings[name].setup}

    def given_with(self, traits: Trait) -> dict[str, Any]:
        """Return what `as_given` does, for the flags that have any of these traits."""
        return {flag.name: self._as_given[flag.name] for flag in self._given() if flag.traits & traits}

    def has(self, trait: Trait) -> bool:
        """Return whether a flag with this trait is set."""
        return any(self[name] for name in self.given_with(trait))

    def given_for(self, plugins: Collection[str]) -> dict[str, Any]:
        """Return what `as_given` does, for these plugins' flags that another run can take too.

        Left out are those that name a file to write, and those with the trait `DRIVER`.
        """
        own = (flag for flag in self._given() if flag.owner in plugins and Trait.DRIVER not in flag.traits)
        return {flag.name: self._as_given[flag.name] for flag in own if flag.name not in self._outputs}

    def assign(self, name: str, value: str | Mapping[Any, Any]) -> None:
        """Set a flag as if the user had. Plugins do so only in `lar_locate_model`.

        A flag of `name:value` pairs also takes them as a mapping, where None stands for no name.
        """
        flag = self._spellings[name]
        if value == "":
            raise UsageError(f"--{flag.name} '': expected a value")
        try:
            if isinstance(value, str):
                self._values(["lar", f"--{name}={value}"])
            else:
                self._values[name].parse([value] if flag.repeat else value)
        except absl.IllegalFlagValueError as error:
            if not isinstance(cause := error.__context__ or error, ValueError):
                raise cause from None  # It is a fault in the plugin's parser.
            reason = cause if flag.metavar else "expected true or false"
            raise UsageError(f"--{flag.name} {value!r}: {reason}") from cause
        self._as_given[flag.name] = [*self._as_given.get(flag.name, ()), value] if flag.repeat else value

    def _withdraw(self, name: str) -> None:
        """Unset a flag, so that no run that this one starts is given it."""
        self._values[name].unparse()
        self._as_given.pop(name, None)

    def _given(self) -> list[Declaration]:
        """Return the given flags as they were declared, so that a command made of them always repeats."""
        return [flag for name, flag in self._spellings.items() if name in self._as_given]

    def _declare(self, flag: Declaration) -> None:
        defined = _define(flag)
        for spelling in (flag.name, *flag.aliases):
            if not (spelling.isascii() and spelling.isidentifier()):
                raise ValueError(
                    f"declare {spelling!r} with letters, digits and underscores; users may type dashes"
                )
            if (other := self._spellings.setdefault(spelling, flag)) is not flag:
                raise Fault(
                    f"plugins {other.owner} and {flag.owner} both declare --{spelling}",
                    f"Switch one off: {text.flag('no_plugin', flag.owner)}",
                )
            self._values[spelling] = defined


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
        advice = text.suggestion(spelling.replace("-", "_").lower(), self._values, prefix="--")
        names = self.get("no_plugin")
        off = [f"--no_plugin has switched off {text.listing(names)}."] if names else []
        raise UsageError(f"unknown flag --{spelling}", *off, *advice or ["lar --helpfull lists every flag."])

    def turned_on(self) -> list[Declaration]:
        """Return the flags that were given, but for the switches that were turned off."""
        return [flag for flag in self._given() if self[flag.name] is not False]

    def outputs(self) -> dict[str, tuple[Path, Kind]]:
        return {name: (self[name], kind) for name, kind in self._outputs.items() if self[name]}

    def withhold_outputs(self, names: set[str] | None = None) -> None:
        """Unset these output flags, or all of them, as it is not known that their files may be written."""
        for name in self._outputs if names is None else self._outputs.keys() & names:
            self._withdraw(name)
