"""onnx's reference evaluator, which reads many files that the engine refuses."""

import sys
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from lar.experiment.drafts import bytes_of
from lar.graph.normalize import model_tensors
from lar.graph.protos import all_nodes, opset_of
from lar.graph.weights import embed
from lar.remedies import WorkingCopy
from lar.remedies.opsets import converted
from lar.tensors import Value

MAX_WEIGHT_BYTES = 10**9
"""It holds all weights twice, and every tensor of a run."""
WITH_QUANTISATION = 19
"""The evaluator has no DequantizeLinear of an earlier opset."""


class _TimeIsUp(BaseException):
    """The evaluator catches any Exception."""


class Evaluator:
    """Runs models in numpy, for so many seconds in all."""

    def __init__(self, seconds: float) -> None:
        self._seconds_left = seconds
        self.has_hit_a_limit = False

    def outputs(
        self, model: WorkingCopy, input_sets: Sequence[Mapping[str, Value]]
    ) -> list[dict[str, Value]]:
        """Return the outputs for as many of the first sets as it can compute."""
        from onnx.reference import ReferenceEvaluator

        found: list[dict[str, Value]] = []
        if self._seconds_left <= 0 or bytes_of(model_tensors(model.proto)) > MAX_WEIGHT_BYTES:
            self.has_hit_a_limit = True
            return found
        proto = model.copy().proto
        try:
            if 0 < opset_of(proto.opset_import) < WITH_QUANTISATION and _is_quantised(proto):
                proto = converted(proto, WITH_QUANTISATION)
            for stored in model_tensors(proto):
                embed(stored, Path)
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                evaluator = ReferenceEvaluator(proto, new_ops=_quick_products())
                for inputs in input_sets:
                    with self._timed():
                        values: Any = evaluator.run(None, dict(inputs))
                    found.append(dict(zip(evaluator.output_names, map(_as_value, values), strict=True)))
        except _TimeIsUp:
            self.has_hit_a_limit = True
        except Exception:  # It refuses a model with errors of every kind.
            pass
        return found

    @contextmanager
    def _timed(self) -> Iterator[None]:
        """End the block at its next call once the time is up. One operator may loop for minutes."""
        deadline, earlier = time.thread_time() + self._seconds_left, sys.getprofile()
        calls = 0

        def watch(*_: Any) -> None:
            nonlocal calls
            calls += 1
            if not calls % 64 and time.thread_time() > deadline:
                raise _TimeIsUp

        sys.setprofile(watch)
        try:
            yield
        finally:
            sys.setprofile(earlier)
            self._seconds_left = deadline - time.thread_time()


def _quick_products() -> list[Any]:
    """Return products that sum float16 in float32. In float16, one of numpy's can take minutes."""
    from onnx.reference.ops.op_conv import Conv
    from onnx.reference.ops.op_matmul import MatMul

    def widened(operator: Any) -> type:
        def run(self: Any, first: Any, *others: Any, **attributes: Any) -> Any:
            if any(each is not None and each.dtype != np.float16 for each in (first, *others)):
                return operator._run(self, first, *others, **attributes)
            wide = (None if each is None else each.astype(np.float32) for each in (first, *others))
            return tuple(each.astype(np.float16) for each in operator._run(self, *wide, **attributes))

        return type(operator.__name__, (operator,), {"op_domain": "", "_run": run})

    return [widened(Conv), widened(MatMul)]


def _is_quantised(proto: onnx.ModelProto) -> bool:
    return any(node.op_type == "DequantizeLinear" for node in all_nodes(proto))


def _as_value(value: Any) -> Any:
    """Return a value in the form in which the engine gives it."""
    if isinstance(value, list):
        return list(map(_as_value, value))
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value, object if value.dtype.kind in "US" else None)
    return value
