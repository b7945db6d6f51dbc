"""The conditions of a run that affect its numbers or its speed, and how those of two runs differ."""

from collections.abc import Mapping
from typing import Any

from lar import text
from lar.flags import Trait

_BOTH = Trait.NUMBERS | Trait.SPEED
EFFECTS = {
    "processor": _BOTH,
    "logical_cores": Trait.SPEED,
    "machine": Trait.SPEED,
    "system": Trait.SPEED,
    "onnxruntime": _BOTH,
    "device": _BOTH,
    "threads": _BOTH,
    "core_ids": Trait.SPEED,
    "opt_level": _BOTH,
    "provider_options": _BOTH,
    "session_options": _BOTH,
    "device_io": Trait.SPEED,
    "graph_capture": Trait.SPEED,
    "rate": Trait.SPEED,
    "plugin_flags": Trait.SPEED,  # A resumed run is refused for those of them that change the numbers.
}
"""What each key of a report's `environment` affects."""


def affecting(effect: Trait, environment: Mapping[str, Any]) -> dict[str, Any]:
    return {key: environment.get(key) for key, effects in EFFECTS.items() if effect in effects}


def differences(then: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    return {key: (was, now[key]) for key, was in then.items() if was != now[key]}


def describe(changes: Mapping[str, tuple[Any, Any]]) -> list[str]:
    return text.table([(key, f"{was}, now {now}") for key, (was, now) in changes.items()], indent=0)
