"""What a search has settled about a run's generated inputs."""

from typing import Any

from lar.stash import Key

CHOICE: Key[dict[str, Any] | None] = Key(lambda: None)
"""The sizes and the kinds of values that the model was found to respond to, as plain data.

A choice that is set before loading is taken without a search, and an empty one keeps the plain inputs.
"""
