"""Finding the remedies. A built-in one needs no entry in a list: its file is enough."""

import importlib
import inspect
import pkgutil
from collections.abc import Iterator

import pluggy

from lar.remedies.remedy import Remedy
from lar.remedies.repairing import Repair

FOLDERS = {"speed_up": "lar.remedies.speed", "repair": "lar.remedies.repair"}


def built_in(goal: str) -> Iterator[type[Remedy]]:
    package = importlib.import_module(FOLDERS[goal])
    for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        for _, kind in inspect.getmembers(importlib.import_module(found.name), inspect.isclass):
            if issubclass(kind, Remedy) and kind.__module__ == found.name and "name" in vars(kind):
                yield kind


def remedies_for(goal: str, hook: pluggy.HookRelay) -> list[Remedy]:
    """Return the remedies of a flag in their order. A plugin's takes the place of a built-in namesake."""
    offered = (kind for kinds in hook.lar_remedies() for kind in kinds if _goal_of(kind) == goal)
    by_name = {kind.name: kind for kind in (*built_in(goal), *offered)}
    return [kind() for kind in sorted(by_name.values(), key=lambda kind: (kind.order, kind.name))]


def _goal_of(kind: type[Remedy]) -> str:
    return "repair" if issubclass(kind, Repair) else "speed_up"
