"""The two probes of the range check: one over all tensors, and a close-up of an offender."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from lar.engine.providers import facts_of
from lar.graph import Builder, Merge, Node, Probe, Readings, Ref, Tensor
from lar.onnxfile.wiring import REARRANGING
from lar.tensors import Value
from lar_plugins.checks.range.extent import Extent, as_stored, float_arrays_in, unrounded_limit

SAME_ELEMENTS = REARRANGING | {"DepthToSpace", "SpaceToDepth"}
MAX_RANK = 32
MAX_INPUTS = 8
HUGE = 1e25
"""No tensor that fits in memory has a sum that overflows float32 with all its values below this."""

EXTENT_READINGS = {"min": Merge.MIN, "max": Merge.MAX, "mass": Merge.SUM}


def measure_extent(ops: Builder, tensor: Tensor) -> dict[str, Ref]:
    device, values = tensor.scope.graph.engine.device, ops.flat(tensor)
    if not (device.is_cpu or facts_of(device.provider).compiles):
        return _measure_extent_on_device(ops, values)
    # ReduceMin and ReduceMax drop NaN. A sum keeps it, and a sum of magnitudes is NaN for no other
    # reason: it may overflow, but never to both infinities.
    return {"min": ops("ReduceMin", values), "max": ops("ReduceMax", values), "mass": ops("ReduceL1", values)}


def _measure_extent_on_device(ops: Builder, values: Ref) -> dict[str, Ref]:
    """Measure a tensor's extent with nodes that devices accept.

    No reduction of a device is sure to keep NaN. Comparisons find it, and a mass of -1 says so.
    """
    # WebGPU refuses to reduce an empty tensor.
    lows, highs = (
        ops("Concat", values, ops.constant([end], values.dtype), axis=0) for end in (math.inf, -math.inf)
    )
    zero, one = (ops.constant([number], values.dtype) for number in (0, 1))
    is_number = ops.cast(ops("Or", ops("Less", lows, one), ops("Greater", lows, zero)), values.dtype)
    mass = ops("Sub", ops("ReduceMin", is_number), one)
    return {"min": ops("ReduceMin", lows), "max": ops("ReduceMax", highs), "mass": mass}


def measure_rows(ops: Builder, tensor: Tensor) -> dict[str, Ref]:
    """Measure each row of a tensor, which is a channel of an item. The engine spreads rows over its threads.

    Only a plain sum is quick by rows, and that can also be NaN by overflowing both ways.
    """
    rows = ops("Flatten", ops.widened(tensor), axis=2)
    reductions = {"min": "ReduceMin", "max": "ReduceMax", "mass": "ReduceSum"}
    return {name: ops.reduce(op_type, rows, 1) for name, op_type in reductions.items()}


def normalize_rows(ops: Builder, node: Node, rows: Mapping[str, Ref]) -> dict[str, Ref]:
    """Return stand-ins for the rows of a BatchNormalization's result, given those of its input.

    It keeps or reverses the order within a channel, so the ends of its result are those of its input,
    normalised. That spares reading the whole tensor three times.
    """
    scale, *others = (ops.ref(tensor) for tensor in node.inputs[1:] if tensor)
    by_channel = ops(
        "Concat", ops.constant([-1], "int64"), ops("Shape", scale), ops.constant([1], "int64"), axis=0
    )
    ends = ops("Concat", *(ops("Reshape", rows[end], by_channel) for end in ("min", "max")), axis=0)
    ends = ops.vector(
        ops("BatchNormalization", ends, scale, *others, epsilon=node.attribute("epsilon", 1e-5))
    )
    return {"min": ends, "max": ends, "mass": ops("Concat", rows["mass"], ends, axis=0)}


def _is_plain_normalization(node: Node) -> bool:
    """Return whether it is a BatchNormalization in float32 that goes by given figures for each channel.

    In a loop, a trip with empty rows would not show in the readings.
    """
    if node.op_type != "BatchNormalization" or node.proto.domain or node.scope.owner:
        return False
    is_inferring = len(node.proto.output) == 1 and not node.attribute("training_mode")
    is_float32 = all(tensor and tensor.dtype and tensor.dtype.name == "float32" for tensor in node.inputs)
    return is_inferring and is_float32 and bool(node.attribute("spatial", 1))


def read_extent(tensor: Tensor, low: float, high: float, mass: float) -> Extent:
    if math.isnan(mass) or mass < 0:
        return Extent(math.nan, math.nan)
    return Extent(as_stored(tensor, low), as_stored(tensor, high))


class RangeProbe(Probe):
    readings = EXTENT_READINGS

    def __init__(self, limit: float, *, by_rows: bool, end: float = math.inf) -> None:
        """Set up the probe. `end` is the position in the main graph of the first node to leave out."""
        self._limit, self._by_rows, self._end = limit, by_rows, end
        self._measured = WeakKeyDictionary[Builder, dict[Tensor | None, Mapping[str, Ref]]]()
        self._rows = WeakKeyDictionary[Builder, dict[Tensor | None, Mapping[str, Ref]]]()
        self._normalized: set[Tensor | None] = set()
        """The inputs of the BatchNormalizations whose results are not read."""

    def wants(self, tensor: Tensor) -> bool:
        return super().wants(tensor) and tensor.main_position < self._end

    def measure(self, ops: Builder, tensor: Tensor) -> Mapping[str, Ref]:
        if not tensor.scope.graph.engine.device.is_cpu:  # The shortcuts go by what the CPU's kernels do.
            return measure_extent(ops, tensor)
        # Another builder's readings may lie in another piece of the graph.
        node, measured = tensor.producer, self._measured.setdefault(ops, {})
        known = measured.get(node.inputs[0]) if node and node.inputs and not node.proto.domain else None
        if node and known and node.op_type in SAME_ELEMENTS:
            measured[tensor] = known
        elif node and known and node.op_type == "Relu":
            # It keeps order and NaN, so it can be applied to the ends instead of reading the tensor again.
            measured[tensor] = {name: ops("Relu", reading) for name, reading in known.items()}
        elif self._by_rows and tensor.least_rank >= 3:
            measured[tensor] = self._measure_by_rows(ops, tensor)
        else:
            measured[tensor] = measure_extent(ops, tensor)
        return measured[tensor]

    def _measure_by_rows(self, ops: Builder, tensor: Tensor) -> Mapping[str, Ref]:
        node, known = tensor.producer, self._rows.setdefault(ops, {})
        if node and _is_plain_normalization(node) and node.inputs[0] in known:
            self._normalized.add(node.inputs[0])
            rows: Mapping[str, Ref] = normalize_rows(ops, node, known[node.inputs[0]])
        else:
            rows = known[tensor] = measure_rows(ops, tensor)
        reductions = {"min": "ReduceMin", "max": "ReduceMax", "mass": "ReduceL1"}
        return {name: ops(op_type, rows[name]) for name, op_type in reductions.items()}

    def alarm(self, ops: Builder, tensors: Sequence[Tensor], readings: Mapping[str, Ref]) -> Ref:
        limits = ops.constant([unrounded_limit(tensor, self._limit) for tensor in tensors])
        below = ops("Less", readings["max"], limits)
        above = ops("Less", ops("Neg", readings["min"]), limits)
        is_number = ops("Less", ops.constant([-1]), readings["mass"])
        return ops("Not", ops("And", ops("And", below, above), is_number))

    def is_doubtful(self, readings: Readings) -> bool:
        """Return whether the probes by rows may have misread a tensor.

        A NaN may have come from summing huge values of both signs, and empty rows have no ends to normalise.
        """
        low, high, mass = (readings.values[name] for name in EXTENT_READINGS)
        if any(readings.tensors[row] in self._normalized for row in np.flatnonzero(low > high).tolist()):
            return True
        return self._by_rows and bool((np.isnan(mass) & (low < -HUGE) & (high > HUGE)).any())

    @staticmethod
    def extents(readings: Readings) -> dict[Tensor, Extent]:
        columns = (readings.values[name].tolist() for name in EXTENT_READINGS)
        rows = zip(readings.tensors, readings.ran.tolist(), *columns, strict=True)
        return {tensor: read_extent(tensor, *values) for tensor, ran, *values in rows if ran}


@dataclass(frozen=True)
class Offence:
    """A tensor at the moment when it first offends."""

    value: float
    index: tuple[int, ...]
    shape: tuple[int, ...]
    count: int
    inputs: Mapping[Tensor, Extent]


def find_offence(value: Value, limit: float) -> Offence:
    """Return the first offence in a value that is at hand, and is known to be out of range."""
    array = next(array for array in float_arrays_in(value) if not Extent.of([array]).within(limit))
    offends = ~(np.abs(array.astype(np.float64)) < limit)
    index = tuple(map(int, np.unravel_index(offends.argmax(), array.shape)))
    return Offence(float(array[index]), index, array.shape, int(offends.sum()), {})


class CloseUp(Probe):
    """Finds the first offending element inside the graph, where it works in any trip of any loop."""

    def __init__(self, tensor: Tensor, limit: float) -> None:
        assert tensor.producer
        self._tensor, self._limit = tensor, limit
        inputs = dict.fromkeys(filter(None, tensor.producer.inputs))
        self._inputs = [source for source in inputs if _is_numeric(source)][:MAX_INPUTS]
        names = ["count", "offset", "value", *(f"dim{axis}" for axis in range(MAX_RANK))]
        names += [f"{name}{number}" for number in range(len(self._inputs)) for name in EXTENT_READINGS]
        self.readings = dict.fromkeys(names, Merge.AT_ALARM)

    def wants(self, tensor: Tensor) -> bool:
        return tensor is self._tensor

    def measure(self, ops: Builder, tensor: Tensor) -> Mapping[str, Ref]:
        # A last healthy element keeps ArgMax working in a trip where the tensor is empty.
        values = ops.concat([ops.flat(tensor), ops.constant([0])])
        is_within = ops("Less", ops("Abs", values), ops.constant([unrounded_limit(tensor, self._limit)]))
        offends = ops("Not", is_within)
        offset = ops("ArgMax", ops.cast(offends, "float32"))
        shape = ops("Shape", ops.widened(tensor))
        dims = ops.concat([shape, ops.constant([-1] * MAX_RANK)])
        readings = {
            "count": ops("ReduceSum", ops.cast(offends, "float64")),
            "offset": offset,
            "value": ops("Gather", values, offset),
            **{f"dim{axis}": ops("Gather", dims, ops.constant([axis], "int64")) for axis in range(MAX_RANK)},
        }
        for number, source in enumerate(self._inputs):
            readings |= {f"{name}{number}": ref for name, ref in measure_extent(ops, source).items()}
        return readings

    def alarm(self, ops: Builder, tensors: Sequence[Tensor], readings: Mapping[str, Ref]) -> Ref:
        return ops("Less", ops.constant([0]), readings["count"])

    def offence(self, readings: Readings) -> Offence | None:
        """Return the offence that the readings show, or None if the tensor did not offend this time."""
        if not readings.alarms:
            return None
        seen = {name: float(column[0]) for name, column in readings.values.items()}
        shape = tuple(int(size) for axis in range(MAX_RANK) if (size := seen[f"dim{axis}"]) >= 0)
        return Offence(
            as_stored(self._tensor, seen["value"]),
            tuple(map(int, np.unravel_index(int(seen["offset"]), shape))),
            shape,
            int(seen["count"]),
            {
                source: read_extent(source, *(seen[f"{name}{number}"] for name in EXTENT_READINGS))
                for number, source in enumerate(self._inputs)
            },
        )


def _is_numeric(tensor: Tensor) -> bool:
    dtype = tensor.dtype
    return dtype is not None and dtype.kind in ("float", "integer", "bool") and dtype.bits >= 8
