"""Reverse-mode differentiation: from the loss back to the weights, a rule for each node."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from lar import Fault, LarError, UsageError, text
from lar.graph import GradientRule, Graph, Node, Ref, Tensor
from lar.tensors import Value
from lar_plugins.transform.train.context import NodeContext
from lar_plugins.transform.train.shapes import Dims, infer_dims, measure_shapes
from lar_plugins.transform.train.tape import Tape, declare


def operator(node: Node) -> str:
    return f"{node.proto.domain}.{node.op_type}" if node.proto.domain else node.op_type


def first_reader(weight: Tensor) -> Node | None:
    return next((node for node in weight.consumers if node.scope is weight.scope), None)


def _varying(graph: Graph, weights: Iterable[Tensor]) -> set[Tensor]:
    """Return the tensors that change smoothly with the weights."""
    varying = set(weights)
    for node in graph.main.nodes:
        if not varying.isdisjoint(node.needs):
            varying.update(
                t for t in node.outputs if not (t.type and t.type.dtype) or t.type.dtype.kind == "float"
            )
    return varying


def _path(graph: Graph, loss: Tensor, varying: set[Tensor]) -> list[Node]:
    """Return the nodes between the weights and the loss, last first."""
    reached, path = {loss} & varying, []
    for node in reversed(graph.main.nodes):
        if not reached.isdisjoint(node.outputs):
            path.append(node)
            reached.update(varying.intersection(node.needs))
    return path


def _dims(tape: Tape, graph: Graph, path: Sequence[Node], inputs: Mapping[str, Value]) -> dict[str, Dims]:
    dims = infer_dims(graph)
    touched = dict.fromkeys(tensor for node in path for tensor in (*node.inputs, *node.outputs) if tensor)
    unranked = [tensor for tensor in touched if tensor.key not in dims and tensor.dtype]
    for key, shape in measure_shapes(graph, unranked, inputs).items():
        dims[key], dtype = (None,) * len(shape), graph.tensors[key].dtype
        assert dtype
        tape.ranks.append(declare(key, dtype.name, dims[key]))
    return dims


class BackwardPass:
    def __init__(self, tape: Tape, weights: Sequence[Tensor], rules: Mapping[str, GradientRule]) -> None:
        self._tape, self._rules = tape, rules
        self._weights = {weight.key: weight for weight in weights}
        self._shares: dict[Tensor, list[tuple[Node, Ref]]] = defaultdict(list)
        """The shares of each tensor's gradient, one from each node that reads it."""
        self._refused: dict[str, list[str]] = defaultdict(list)

    def run(self, loss: Tensor, inputs: Mapping[str, Value]) -> dict[Tensor, Ref]:
        """Return the gradient of each weight that has one. `inputs` show ranks that cannot be inferred."""
        tape, graph, blocked = self._tape, loss.scope.graph, set[Tensor]()
        self._varying = _varying(graph, self._weights.values())
        path = _path(graph, loss, self._varying)
        self._dims = _dims(tape, graph, path, inputs)
        assert loss.dtype and loss.producer
        tape.begin(f"{loss.producer.key}/grad", "backward", loss.producer)
        self._shares[loss].append((loss.producer, tape.own(tape.constant(1, loss.dtype.name))))
        readers = {weight: first_reader(weight) for weight in self._weights.values()}
        gradients = {}
        for node in path:
            if any(tensor in self._shares or tensor in blocked for tensor in node.outputs):
                tape.begin(f"{node.key}/grad", "backward", node)
                if reason := self._step(node):
                    # The walk goes on, to list every obstacle at once.
                    self._refused[f"{operator(node)}: {reason}"].append(node.name)
                    blocked.update(node.needs)
            for weight in dict.fromkeys(node.inputs):
                if weight in self._shares and weight and readers.get(weight) is node:
                    tape.begin(f"{node.key}/grad", "backward", node)
                    gradients[weight] = self._total(weight)
        if self._refused:
            raise _refusal(self._refused)
        for weight, reader in readers.items():
            if reader and weight in self._shares:
                tape.begin(f"{reader.key}/grad", "backward", reader)
                gradients[weight] = self._total(weight)
        return {weight: gradients[weight] for weight in self._weights.values() if weight in gradients}

    def _step(self, node: Node) -> str | None:
        """Apply the node's rule, or say why not."""
        if (rule := self._rules.get(operator(node))) is None:
            return "no rule"
        if captured := [t.name for t in node.needs if t in self._varying and t not in node.inputs]:
            return f"its subgraph reads {captured[0]}, which no rule can give a gradient"
        if untyped := [t.name for t in (*node.inputs, *node.outputs) if t and not t.dtype]:
            return f"{untyped[0]} is not known to be a tensor of a certain type"
        grads = {tensor.key: self._total(tensor) for tensor in node.outputs if tensor in self._shares}
        start = self._tape.mark()
        try:
            results = rule(NodeContext(self._tape, node, grads, self._dims, self._weights))
            shares = [(t, grad) for t, grad in zip(node.inputs, results, strict=False) if t and grad]
            sources = self._tape.sources((grad for _, grad in shares), start)
        except NotImplementedError as error:
            return str(error) or "its rule does not cover this node"
        except LarError:
            raise
        except Exception as error:
            raise Fault(
                f"a fault in the gradient rule for {operator(node)}, from {rule.__module__}, at {node.name}: "
                f"{type(error).__name__}: {error}",
                "Run with --verbose for the traceback.",
            ) from error
        ignored = [key for key, grad in grads.items() if grad.name not in sources]
        if shares and ignored:
            return f"its rule does not cover output {list(node.proto.output).index(ignored[0])}"
        for tensor, grad in shares:
            if tensor in self._varying:
                self._shares[tensor].append((node, self._tape.own(grad)))
        return None

    def _total(self, tensor: Tensor) -> Ref:
        tape, shares = self._tape, self._shares.pop(tensor)
        total = shares[0][1]
        if len(shares) > 1:
            for reader, share in shares:
                tape.name(share, f"{tensor.key}.grad.from.{reader.key}")
            total = tape.own(tape("Sum", *(share for _, share in shares)))
        tape.name(total, f"{tensor.key}.grad")
        return total


def _refusal(refused: Mapping[str, list[str]]) -> UsageError:
    operators = sorted({reason.partition(":")[0] for reason in refused})
    return UsageError(
        f"--train has no gradient for {', '.join(operators)}",
        *(f"{reason} ({text.listing(nodes[::-1], 3)})" for reason, nodes in sorted(refused.items())),
        "Use --freeze for the weights that go into them or come before them, or add rules with a plugin.",
    )
