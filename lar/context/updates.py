"""What training makes of the weights outside the graph, for the checks to see before it is saved."""

from collections.abc import Callable, Mapping

from lar.stash import Key
from lar.tensors import Array

LAST_UPDATE: Key[Callable[[], Mapping[str, Array]]] = Key(lambda: dict)
"""In `run.stash`: a function that returns the weights after a last, incomplete group of steps.

They are under the names of the outputs that a complete group gives them in. There are none unless such
an update is going to be saved.
"""
UPDATE_INTERVAL: Key[int | None] = Key(lambda: None)
"""In training, the iterations whose gradients make one update, if the user gave that number."""
