"""lar as a function."""

import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lar.flags.arguments import Arguments
from lar.runner.runner import Runner


class _Function(Runner):
    def warn(self, message: str) -> None:
        warnings.warn(message, stacklevel=5)


def run(
    model: str | os.PathLike[str] | None = None, *, plugins: Iterable[object] = (), **flags: Any
) -> dict[str, Any]:
    """Do what `lar MODEL --flag value` does, and return the report.

    A switch takes a bool, and a flag that may be repeated takes a list, as does one of
    values with commas between them. A flag of `name:value`
    pairs also takes a dict, such as `input={"x": array}`. `plugins` are added to the installed ones.

    A failed check is in the report's `findings` and `exit_code`. What would exit with 2 or 3 raises
    a `LarError`.
    """
    plugins = [plugins] if isinstance(plugins, str) else plugins
    return _Function(Arguments(keywords=flags), plugins, None if model is None else Path(model)).run()
