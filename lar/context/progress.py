"""How far a run has come."""

import math
from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from lar.context.clock import Stopwatch
from lar.models.stepped import Call


class Progress:
    """The iterations that have ended, and their latencies."""

    def __init__(self, stopwatch: Stopwatch) -> None:
        self.first_iteration = 0
        """The index that the run starts from, which is above 0 if it is resumed."""
        self.stopwatch = stopwatch
        self.warmup_latencies_ns = array("q")
        self.latencies_ns = array("q")
        self.milestone = math.inf
        """`at_milestone` follows the warm-up, and so many iterations. That is far cheaper than a hook."""
        self.at_milestone: Callable[[], None] = lambda: None
        self.is_inner = False
        """Whether this run is a part of another's work, which reads only what it has asked for."""
        self.checkpoint_interval = 0
        """Plugins' states are saved after each iteration whose index is a multiple of this, if not 0."""
        self.identity: dict[str, Any] = {}
        """The settings that a resumed run must have too, as plain data by flag."""
        self.stops_gently = False
        """Whether the first Ctrl-C, SIGTERM or SIGHUP lets the current iteration end."""
        self.is_on_worker = False
        """Whether the iterations are recorded in another process, which is the user's."""
        self.call: Call | None = None
        """The call that is being checked, if the model is a stepped one."""
        self.failed_call: Call | None = None
        """The call in which a check first failed."""

    @property
    def next_iteration(self) -> int:
        """The index of the first iteration that has not ended."""
        return self.first_iteration + len(self.latencies_ns)

    @contextmanager
    def in_call(self, call: Call) -> Iterator[None]:
        """Have the findings of the block say that they are of this call."""
        self.call = call
        try:
            yield
        finally:
            self.call = None
