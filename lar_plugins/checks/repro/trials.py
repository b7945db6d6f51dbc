"""The ways to run lar on a case: with the user's plugins, or without those that the case cannot bear."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lar import Finding, Iteration, Run, UsageError
from lar.experiment.reruns import run_again
from lar.flags import Trait
from lar.flags.flagfile import needs_equals
from lar.tensors import Discrepancy, Tolerance, Value


class Trial(NamedTuple):
    flags: Mapping[str, Any]
    """The flags to give beside the check's own."""
    objects: Sequence[object] = ()

    def run(
        self, folder: Path, check: Mapping[str, Any], inputs: Mapping[str, Value], is_random: bool
    ) -> list[Finding]:
        def run_once(run: Run) -> None:
            run.pace.iterations = None if is_random else 1

        plugins = [*self.objects, _InputGuard(inputs)]
        return run_again(folder, {**self.flags, **check}, plugins, run_once).findings

    def words(self, check: Mapping[str, Any]) -> Iterator[str]:
        """Yield the flags as the words of a command, the check's first."""
        for name, given in {**check, **self.flags, **check}.items():
            for value in given if isinstance(given, list | tuple) else [given]:
                word = str(value).lower() if isinstance(value, bool) else str(value)
                yield from [f"--{name}={word}"] if needs_equals(word.lower()) else [f"--{name}", word]


def trials_for(run: Run) -> list[Trial]:
    """Return the ways to run a case, in the order in which to try them.

    The user's plugins stay in the command, unless they cannot run on a part of the model. Those that were
    given as objects join only if the finding needs them, as no command can name them.
    """
    flags, plugins = run.flags, run.plugins
    theirs = flags.given_for(plugins.outside)
    bare = {name: value for name, value in flags.given_with(Trait.NUMBERS).items() if name not in theirs}
    files = [os.fspath(plugin) for plugin in plugins.given if isinstance(plugin, str | os.PathLike)]
    objects = [plugin for plugin in plugins.given if not isinstance(plugin, str | os.PathLike)]
    loaded = bare | flags.as_given("no_plugin")
    if names := [*flags["plugin"], *files]:
        loaded["plugin"] = names

    trials = [Trial(loaded | flags.given_for(set(plugins.outside).difference(plugins.objects)))]
    if trials[0].flags != bare:
        trials.append(Trial(bare))
    if objects:
        trials.append(Trial(loaded | theirs, objects))
    return trials


class _InputGuard:
    """Refuses a plugin that changes the inputs, as a case holds them as the node met them."""

    def __init__(self, inputs: Mapping[str, Value]) -> None:
        self._inputs = inputs

    def lar_after_iteration(self, iteration: Iteration) -> None:
        exact = Tolerance(atol=0)
        for name, value in self._inputs.items():
            if not Discrepancy(exact).add(value, iteration.inputs.get(name)).passed:
                raise UsageError(f"a plugin has changed the case's input {name}")


def as_argument(path: Path) -> str:
    """Spell a path so that a command does not take it for a flag."""
    return f"./{path}" if str(path).startswith("-") else str(path)
