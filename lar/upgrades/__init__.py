"""Bringing a report of an earlier release up to date as it is read, so that no other code knows of them."""

from typing import Any


def upgrade(report: dict[str, Any]) -> None:
    """Add each key that today's reports have and that can be worked out from the rest."""
    import importlib
    import pkgutil

    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}").upgrade(report)
