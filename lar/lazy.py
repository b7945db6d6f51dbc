"""Importing a package's public names on first use."""

import importlib
from collections.abc import Callable, Container, Sequence


def on_first_use(package: str, names: Container[str], modules: Sequence[str]) -> Callable[[str], object]:
    """Return a package's `__getattr__`, which imports its modules in turn until one has the name."""

    def find(name: str) -> object:
        if name not in names:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        each = (vars(importlib.import_module(f"{package}.{module}")) for module in modules)
        return next(members[name] for members in each if name in members)

    return find
