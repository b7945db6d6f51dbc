"""What the plugins that measure speed share, in `run.stash`."""

from lar.stash import Key

COMPARES_SPEED: Key[bool] = Key(lambda: False)
"""Whether a plugin judges the model's speed against another's. It is set in `lar_configure`."""
MAX_REGRESSION: Key[float | None] = Key(lambda: None)
"""The slowdown to allow, in percent, if the user gave it."""
USER_SETTINGS: Key[dict[str, str]] = Key(dict)
"""For each field of the engine that the user has set, the flag that set it."""
