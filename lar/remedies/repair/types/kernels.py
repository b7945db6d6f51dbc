"""Operators that the engine has no kernel for in the type that they are given."""

import itertools
from collections.abc import Mapping, Sequence

import onnx
from onnx import helper

from lar import text
from lar.engine import Source
from lar.engine.schemas import Formals
from lar.errors import EngineError
from lar.graph.normalize import subgraphs
from lar.graph.strict import COPYING_OPS
from lar.remedies.remedy import Change
from lar.remedies.repair.types import ladder
from lar.remedies.repair.types.ladder import FLOAT32, FLOAT64, INT32, INT64, NUMBERS, holds, is_float
from lar.remedies.repair.types.scope import TypedScope, formal_at
from lar.remedies.repair.types.selection import by_selection
from lar.remedies.repair.types.type_walk import TypeWalk
from lar.remedies.repairing import Repair, Unrepairable
from lar.remedies.working_copy import WorkingCopy
from lar.tensors import DType

NO_KERNEL = ("Could not find an implementation", "Failed to find kernel", "Kernel not found")
_EXACT_IN_FLOATS = COPYING_OPS | frozenset(
    """Abs ArgMax ArgMin Clip Equal Greater GreaterOrEqual Less LessOrEqual Max MaxPool Min Neg NonZero OneHot
    PRelu ReduceMax ReduceMin Relu ScatterElements ScatterND Shrink Sign TopK Unique""".split()  # noqa: SIM905
)
"""These give the same for integers in a float that holds them, as they neither divide nor wrap round."""

Binding = Mapping[str, DType]
"""The type for each of an operator's type variables."""


class MissingKernel(Repair):
    name = "missing-kernel"
    cause = "The engine has no kernel for an operator in the element type that it is given."
    cure = "The node computes in the nearest type that has one, between casts."
    order = 60
    is_for_invalid = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        walk = KernelCasts(model).run()
        if walk.refusals:
            raise walk.refusals[0]
        model.proto = walk.proto
        return walk.changes


class KernelCasts(TypeWalk):
    def __init__(self, model: WorkingCopy) -> None:
        super().__init__(model)
        self.refusals: list[Unrepairable] = []
        self._errors: dict[object, str] = {}

    def visit(self, scope: TypedScope, node: onnx.NodeProto, name: str) -> None:
        formals, types = scope.formals(node), [scope.types.get(source) for source in node.input if source]
        if not (formals and formals.inputs and types and all(types)) or subgraphs(node):
            self.write(scope, node)
            return
        given = {n: dtype for n, source in enumerate(node.input) if source and (dtype := scope.types[source])}
        own = {formal_at(formals.inputs, position).type_variable: dtype for position, dtype in given.items()}
        if not any(words in self._error(scope, node, given) for words in NO_KERNEL):
            self.write(scope, node)
        elif binding := self._nearest(scope, node, formals, given, own):
            wanted = scope.result_types(node)
            for position, dtype in _bound(formals, given, binding).items():
                self._require_fit(scope, name, node.input[position], dtype)
                node.input[position] = scope.read_as(node.input[position], dtype)
            self.write(scope, node, wanted)
            casts = [
                _describe(own[variable], dtype)
                for variable, dtype in binding.items()
                if dtype != own[variable]
            ]
            self.changes.append(Change([name], f"{node.op_type} computes {text.listing(casts)}"))
        elif given[0] == INT64 and (last := by_selection(scope, node, INT64)):
            self.write(scope, last)
            self.changes.append(Change([name], f"Where does the work of {node.op_type} in int64"))
        else:
            self.write(scope, node)
            if self._nearest(scope, node, formals, given, own, is_lossy=True):
                names = text.listing(list(dict.fromkeys(dtype.name for dtype in own.values())))
                cause = f"the engine has no {node.op_type} for {names}, which {name} needs"
                advice = (
                    "No type with a kernel holds all its values. If yours fit one, cast them in the source."
                )
                self.refusals.append(Unrepairable(cause, advice))

    def _nearest(
        self,
        scope: TypedScope,
        node: onnx.NodeProto,
        formals: Formals,
        given: dict[int, DType],
        own: Binding,
        *,
        is_lossy: bool = False,
    ) -> Binding | None:
        """Return the types with the fewest and smallest steps from the node's own for which it loads."""
        options = [[dtype, *([FLOAT32] if is_lossy else _substitutes(node, dtype))] for dtype in own.values()]
        for steps in sorted(itertools.product(*(range(len(each)) for each in options)), key=sum)[1:]:
            binding = {variable: each[step] for variable, each, step in zip(own, options, steps, strict=True)}
            if not self._error(scope, node, _bound(formals, given, binding)):
                return binding
        return None

    def _error(self, scope: TypedScope, node: onnx.NodeProto, types: dict[int, DType]) -> str:
        """Return why the engine refuses the node by itself with inputs of these types, or nothing."""
        key = node.domain, node.op_type, len(node.output), *types.items()
        if key not in self._errors:
            alone = onnx.NodeProto(op_type=node.op_type, domain=node.domain, attribute=node.attribute)
            alone.input.extend(f"x{n}" if n in types else "" for n in range(len(node.input)))
            alone.output.extend(f"y{n}" if result else "" for n, result in enumerate(node.output))
            inputs = [helper.make_tensor_value_info(f"x{n}", dtype.code, None) for n, dtype in types.items()]
            outputs = [onnx.ValueInfoProto(name=result) for result in alone.output if result]
            model = onnx.ModelProto(ir_version=self.proto.ir_version)
            model.graph.CopyFrom(helper.make_graph([alone], "kernel", inputs, outputs))
            model.opset_import.extend(helper.make_opsetid(*pair) for pair in scope.opsets.items())
            try:
                with self.model.engine.hushed():
                    self.model.engine.open(
                        Source(model.SerializeToString()), optimize=False, purpose="checking"
                    )
                self._errors[key] = ""
            except EngineError as error:
                self._errors[key] = str(error)
        return self._errors[key]

    def _require_fit(self, scope: TypedScope, name: str, source: str, dtype: DType) -> None:
        is_narrowed = scope.types[source] == FLOAT64 != dtype
        if is_narrowed and (known := scope.constant(source)) is not None and not ladder.fits(known, dtype):
            cause = f"the engine has no float64 kernel for {name}, and float32 cannot hold its {source}"
            self.refusals.append(Unrepairable(cause, "Scale those values in the model's source."))


def _substitutes(node: onnx.NodeProto, dtype: DType) -> list[DType]:
    if dtype == FLOAT64:
        return [FLOAT32]
    if dtype not in NUMBERS:
        return []
    floats = (FLOAT32, FLOAT64) if is_float(dtype) or node.op_type in _EXACT_IN_FLOATS else ()
    return [wide for wide in (INT32, INT64, *floats) if wide != dtype and holds(wide, dtype)]


def _bound(formals: Formals, given: dict[int, DType], binding: Binding) -> dict[int, DType]:
    return {position: binding[formal_at(formals.inputs, position).type_variable] for position in given}


def _describe(own: DType, dtype: DType) -> str:
    words = f"{own.name} in {dtype.name}"
    return words if holds(dtype, own) else f"{words}, which keeps 7 digits of its 16"
