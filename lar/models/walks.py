"""A walk whose failures are put down to the model, if it fails on the same inputs."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any

from lar.graph.walk import Step, Walk
from lar.iteration import Iteration
from lar.tensors import Value


class BlamingWalk(Walk):
    blaming: Callable[[Mapping[str, Value]], AbstractContextManager[None]]

    def steps(self, iteration: Iteration, **options: Any) -> Iterator[Step]:
        with self.blaming(iteration.inputs):
            yield from super().steps(iteration, **options)
