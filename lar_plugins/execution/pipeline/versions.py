"""The host's record of the weights that micro-batches to come will meet, from which a run can go on."""

from collections import deque
from collections.abc import Mapping, Sequence

from lar.tensors import Value
from lar_plugins.execution.pipeline.plan import Plan, Stage

Older = Mapping[str, Sequence[Value]]
"""For each weight, its values before the newest, oldest first."""


class Versions:
    def __init__(self, plan: Plan, inputs: Mapping[str, Value], older: Older, *, is_stale: bool) -> None:
        """`inputs` has the newest carried values. Where `older` is too short, its oldest stands in."""
        self.is_stale = is_stale
        self._outputs = {key: output for stage in plan.stages for key, output in stage.carried.items()}
        self._values = {key: deque([inputs[key]], 1) for key in self._outputs}
        for stage in plan.stages if is_stale else ():
            for key in stage.weights:
                known = [*older.get(key, ()), inputs[key]]
                self._values[key] = deque(known[:1] * stage.max_stash + known, stage.max_stash)

    def newest(self, stage: Stage) -> dict[str, Value]:
        return {key: self._values[key][-1] for key in stage.carried}

    def upcoming(self, stage: Stage) -> list[dict[str, Value]]:
        """Return the weights for each of the device's next forward passes."""
        keys = stage.weights if self.is_stale else ()
        return [{key: self._values[key][age] for key in keys} for age in range(stage.max_stash)]

    def next_weights(self) -> dict[str, Value]:
        """Return the weights that the next micro-batch meets, if none is in flight."""
        return {key: values[0] for key, values in self._values.items()}

    def add(self, outputs: Mapping[str, Value]) -> None:
        for key, output in self._outputs.items():
            self._values[key].append(outputs[output])

    def older(self) -> Older:
        return {key: list(values)[:-1] for key, values in self._values.items() if len(values) > 1}
