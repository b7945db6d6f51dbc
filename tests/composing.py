"""Random graphs, composed of the motifs that the remedies of `--speed_up` look for, and of near misses."""

import random
from contextlib import suppress

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from support import unoptimized_session

MAX_ELEMENTS = 200_000
_SHAPES = (
    ("n", 8, "h", "w"), ("n", 3, "h", "w"), ("n", 10, 6, 6), (2, 16, 9, 1), ("n", 32, "h", 7), ("n", 6, "w"),
    ("n", "h", 16), ("n", "h", "w", 3), ("n", 12, 12), ("h", 24), ("n", 4, 3, "h", 5), ("n", 4, "h", 8),
)  # fmt: skip
_CASES = (
    ({"n": 2, "h": 8, "w": 8}, 1, 0), ({"n": 3, "h": 13, "w": 5}, 20, 0), ({"n": 1, "h": 1, "w": 1}, 0.01, 0),
    ({"n": 1, "h": 6, "w": 11}, 1, 30),
)  # fmt: skip
"""The free sizes, the scale and the mean of each input."""
if tuple(map(int, onnxruntime.__version__.split(".")[:2])) >= (1, 32):  # Older kernels crash on no elements.
    _CASES += (({"n": 0, "h": 4, "w": 4}, 1, 0),)


class Unfit(Exception):
    """A motif does not suit the tensor that it was given."""


class Composer:
    """Grows a graph node by node, and runs each on all inputs that the graph has taken so far."""

    def __init__(self, seed):
        self.random, self._normal = random.Random(seed), np.random.default_rng(seed).standard_normal
        self.opset = self.pick(9, 10, 11, 12, 13, 13, 14, 17, 17, 18, 21)
        shape = self.pick(*_SHAPES)
        if self.maybe(0.25):
            shape = [_CASES[0][0].get(size, size) for size in shape]
        dtype = self.pick(*[np.float32] * 12, np.float64)
        self._port = helper.make_tensor_value_info("x", _code(np.dtype(dtype)), shape)
        self.nodes, self._weights = [], {}
        self._values = {"x": [
            (self._normal([sizes.get(size, size) for size in shape]) * scale + mean).astype(dtype)
            for sizes, scale, mean in _CASES
        ]}  # fmt: skip

    def pick(self, *choices):
        return self.random.choice(choices)

    def maybe(self, chance=0.5):
        return self.random.random() < chance

    def type_of(self, x):
        return _code(self._values[x][0].dtype)

    def rank(self, x):
        return self._values[x][0].ndim

    def shape(self, x):
        """Return the sizes, with None for those that differ among the inputs."""
        shapes = [value.shape for value in self._values[x] if value is not None]
        return [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True)]

    def size(self, x, axis):
        if not -self.rank(x) <= axis < self.rank(x) or not self.shape(x)[axis]:
            raise Unfit
        return self.shape(x)[axis]

    def axis(self, x):
        return self.random.randrange(-self.rank(x) if self.opset >= 11 else 0, self.rank(x))

    def weight(self, *shape):
        return self._normal(shape) / np.sqrt(np.prod(shape[1:]))

    def op(self, op_type, *inputs, outputs=1, **attributes):
        """Add a node. An input is a name, or a weight: floats take the type of x, and integers are int64."""
        names = [each if isinstance(each, str) else self._stored(each) for each in inputs]
        results = [f"t{len(self._values) + index}" for index in range(outputs)]
        node = helper.make_node(op_type, names, results, name=f"{op_type}_{results[0]}", **attributes)
        self._values |= zip(results, self._run(node), strict=True)
        self.nodes.append(node)
        return results[0] if outputs == 1 else results

    def along(self, op_type, x, axes, **attributes):
        if self.opset < 11:
            axes = [axis % (self.rank(x) + len(axes) * (op_type == "Unsqueeze")) for axis in axes]
        if self.opset < (13 if op_type in ("ReduceSum", "Squeeze", "Unsqueeze") else 18):
            return self.op(op_type, x, axes=axes, **attributes)
        return self.op(op_type, x, axes, **attributes)

    def either_way(self, op_type, first, second):
        return self.op(op_type, *self.pick((first, second), (second, first)))

    def compose(self, motifs, count):
        """Return a model of so many motifs, and the inputs that it takes."""
        results = ["x"]
        favourites = self.random.sample(motifs, 5)  # Few kinds meet each other more often than many.
        for attempt in range(10 * count):
            if len(results) > count:
                break
            kept = len(self.nodes)
            with suppress(Unfit):
                result = self.pick(*favourites if attempt < 2 * count else motifs)(
                    self, results[-1] if self.maybe(0.8) else self.pick(*results)
                )
                if self.rank(result):
                    results.append(result)
                    continue
            del self.nodes[kept:]
        read = {name for node in self.nodes for name in node.input}
        made = [name for node in self.nodes for name in node.output]
        tensors = [name for name in made if not isinstance(self._values[name][0], list)]
        outputs = [name for name in tensors if (name in results and name not in read) or self.maybe(0.04)]
        cases = [
            case for case in range(len(_CASES)) if all(self._values[name][case] is not None for name in made)
        ]
        return self._whole(outputs), [{"x": self._values["x"][case]} for case in cases]

    def _whole(self, outputs):
        ports = [self._info(name, [None] * self.rank(name)) for name in outputs]
        read = {name for node in self.nodes for name in node.input}
        weights = [numpy_helper.from_array(v, name) for name, v in self._weights.items() if name in read]
        if self.maybe(0.85) or self.opset < 11:
            return self._model(helper.make_graph(self.nodes, "g", [self._port], ports, weights))
        inner, outer = self.pick((weights, []), ([], weights))
        steps = [helper.make_tensor_value_info(*each, []) for each in (("i", 7), ("on", 9), ("goes_on", 9))]
        nodes = [*self.nodes, helper.make_node("Identity", ["on"], ["goes_on"])]
        body = helper.make_graph(nodes, "body", steps[:2], [steps[2], *ports], inner)
        loop = helper.make_node("Loop", ["trips", ""], [f"{name}s" for name in outputs], body=body)
        stacks = [self._info(name, [None] * (self.rank(name) + 1), f"{name}s") for name in outputs]
        trips = numpy_helper.from_array(np.array(2, np.int64), "trips")
        return self._model(helper.make_graph([loop], "g", [self._port], stacks, [*outer, trips]))

    def _stored(self, given):
        values, name = np.asarray(given), f"w{len(self._weights)}"
        self._weights[name] = values.astype(self._values["x"][0].dtype) if values.dtype == float else values
        return name

    def _info(self, name, shape=None, alias=None):
        if isinstance(parts := self._values[name][0], list):
            return helper.make_tensor_sequence_value_info(name, _code(parts[0].dtype), None)
        return helper.make_tensor_value_info(alias or name, self.type_of(name), shape)

    def _model(self, graph):
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", self.opset)])

    def _run(self, node):
        """Return each result for each input, with None where the engine refuses that input."""
        fed = {name: self._values[name] for name in node.input if name in self._values}
        weights = [numpy_helper.from_array(self._weights[n], n) for n in node.input if n in self._weights]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output]
        graph = helper.make_graph([node], "g", [self._info(name) for name in fed], outputs, weights)
        runs = [[None] * len(outputs)] * len(_CASES)
        with suppress(Exception):
            session = unoptimized_session(self._model(graph))
            for case in range(len(_CASES)):
                given = [values[case] for values in fed.values()]
                # The engine crashes on a Scan without steps.
                if all(each is not None and (node.op_type != "Scan" or each.size) for each in given):
                    with suppress(Exception):
                        runs[case] = session.run(None, {name: values[case] for name, values in fed.items()})
        for case, run in enumerate(runs):
            # What is left of nothing has no defined shape after a Loop, and no defined mean or maximum.
            may_be_empty = node.op_type != "Loop" and not self._values["x"][case].size
            if run[0] is not None and not may_be_empty and not all(map(_size, run)):
                runs[case] = [None] * len(run)
        if any(run[0] is None or _size(run[0]) > MAX_ELEMENTS for run in runs[:2]):
            raise Unfit
        if isinstance(first := runs[0][0], np.ndarray):  # The engine mistakes the rank of some empty results.
            runs = [run if np.ndim(run[0]) == first.ndim else [None] * len(run) for run in runs]
        return list(zip(*runs, strict=True))


def _size(value):
    return sum(part.size for part in value) if isinstance(value, list) else value.size


def _code(dtype):
    return helper.np_dtype_to_tensor_dtype(dtype)
