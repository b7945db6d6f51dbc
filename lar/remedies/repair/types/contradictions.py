"""Element types that contradict each other, or an operator's schema."""

from collections import defaultdict
from collections.abc import Sequence

import onnx

from lar import text
from lar.engine.schemas import Formal
from lar.graph.protos import result_names
from lar.remedies.remedy import Change
from lar.remedies.repair.types import ladder
from lar.remedies.repair.types.ladder import BOOL, FLOAT32, FLOAT64, INT32, INT64, NUMBERS, holds, is_float
from lar.remedies.repair.types.scope import TypedScope, formal_at
from lar.remedies.repair.types.selection import by_selection
from lar.remedies.repair.types.type_walk import TypeWalk
from lar.remedies.repairing import Ambiguous, Repair, Rival, Unrepairable
from lar.remedies.working_copy import WorkingCopy
from lar.tensors import DType

_POSITIONS = ("ArgMax", "ArgMin", "NonZero", "NonMaxSuppression", "Shape")
"""Their results count along an axis, so that they fit int32."""
_COPYING = ("Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
_GROWING = ("Add", "Einsum", "MatMul", "Mul", "Sub", "Sum")
"""Their results may not fit a type that holds their operands."""
_TOTALS = ("CumProd", "CumSum", "ReduceL1", "ReduceProd", "ReduceSum", "ReduceSumSquare")
_MEANS = ("ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMean")
"""Of booleans and narrow integers, frameworks give totals in a wide type, and means as floats."""


class ContradictingTypes(Repair):
    name = "contradicting-types"
    cause = "Element types contradict each other or an operator's schema, as after a conversion to float16."
    cure = "Operands are cast to a type that holds their values, and annotations follow the nodes."
    order = 50
    settles_meaning = True
    is_for_invalid = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        walk = TypeAgreement(model).run()
        if not (walk.changes or walk.corrected):
            return []
        if walk.doubts:
            self.job.rivals.append(Rival(TypeAgreement(model, is_rival=True).run().proto, walk.doubts[0]))
        model.proto, corrected = walk.proto, list(dict.fromkeys(walk.corrected))
        noted = [Change(detail=f"the declared type of {text.listing(corrected, 3)} was not the computed one")]
        return [*walk.changes, *(noted if corrected else ())]


class TypeAgreement(TypeWalk):
    """Floats of two widths differ only in what they lose, so the wider is right. Integers against floats
    can be read in two ways, of which `is_rival` takes the second."""

    def __init__(self, model: WorkingCopy, *, is_rival: bool = False) -> None:
        super().__init__(model)
        self._is_rival = is_rival
        self.doubts: list[Ambiguous] = []

    def visit(self, scope: TypedScope, node: onnx.NodeProto, name: str) -> None:
        if node.op_type == "Cast" and not node.domain:
            self._doubt_cast(scope, node, name)
        if not (formals := scope.formals(node)) or not formals.inputs:
            self.write(scope, node)
            return
        groups: dict[object, list[int]] = defaultdict(list)
        for position, source in enumerate(node.input):
            formal = formal_at(formals.inputs, position)
            if scope.types.get(source) in NUMBERS and formal.is_homogeneous and ladder.allowed_by(formal):
                groups[formal.type_variable if len(formal.types) > 1 else position].append(position)
        wanted: list[DType | None] = [None] * len(node.output)
        for positions in groups.values():
            formal, sources = formal_at(formals.inputs, positions[0]), [node.input[n] for n in positions]
            types = {source: dtype for source in sources if (dtype := scope.types[source])}
            if len(kinds := set(types.values())) == 1 and kinds <= set(ladder.allowed_by(formal)):
                continue
            if (
                kinds == {INT64}
                and formal is formals.inputs[0]
                and (last := by_selection(scope, node, INT64))
            ):
                self.changes.append(Change([name], f"{node.op_type} takes no int64, so Where does its work"))
                self.write(scope, last)
                return
            bound = [
                n for n in range(len(node.output)) if _shares_type(formal, formal_at(formals.outputs, n))
            ]
            noted = scope.noted(node.output[bound[0]]) if bound else None
            if not noted and _may_divide_integers(scope, node):
                noted = scope.types[node.input[0]]
            target = self._target(scope, name, types, formal, noted)
            if node.op_type in _GROWING and kinds != {BOOL}:
                target = _with_room(scope, target, list(types.values()), noted)
            is_promoted = node.op_type in (*_TOTALS, *_MEANS) and bool(bound) and not is_float(target)
            if is_promoted:
                target = FLOAT32 if node.op_type in _MEANS else INT64
            elif kinds == {BOOL} and node.op_type in (*_GROWING, "Neg") and node.op_type != "Mul":
                readings = "it counts: cast them to integers", "it is logical: use Or, Xor or Not"
                self.doubts.append(Ambiguous(f"{name} does arithmetic on booleans", *readings))
                is_promoted = not self._is_rival
            for position in positions:
                node.input[position] = self._convert(scope, name, node.input[position], target)
            for position in () if is_promoted else bound:
                wanted[position] = self._result_type(scope, types, target, scope.noted(node.output[position]))
        self.write(scope, node, wanted)

    def check_output(self, scope: TypedScope, node: onnx.NodeProto, name: str, computed: DType) -> None:
        declared = scope.noted(name)
        if not declared or declared not in NUMBERS or computed not in NUMBERS:
            return
        is_exact = holds(declared, computed) or (declared == INT32 and _are_positions(scope, node, name))
        if not (is_exact or is_float(declared) or (is_float(computed) and self.doubts)):
            raise Ambiguous(
                f"the output {name} is declared as {declared.name}, but is computed as {computed.name}",
                f"the declaration is stale: declare it as {computed.name}",
                f"a Cast is missing, which loses values that {declared.name} cannot hold: add it",
            )
        cast = f"the output {name} is cast from {computed.name} to its declared {declared.name}"
        self.changes.append(Change(detail=cast if is_exact else f"{cast}, which rounds it"))

    def _doubt_cast(self, scope: TypedScope, node: onnx.NodeProto, name: str) -> None:
        (made,) = scope.result_types(node)
        noted, source = scope.noted(node.output[0]), scope.types.get(node.input[0])
        if not (made and noted and source) or not {made, noted, source} <= set(NUMBERS) or made == noted:
            return
        if not (is_float(made) and is_float(noted)) and not (holds(made, source) and holds(noted, source)):
            fault = f"{name} casts to {made.name}, but {node.output[0]} is declared as {noted.name}"
            readings = "the Cast is right: correct the declaration", f"it is meant to cast to {noted.name}"
            self.doubts.append(Ambiguous(fault, *readings))
            for attribute in (each for each in node.attribute if each.name == "to" and self._is_rival):
                attribute.i = noted.code

    def _target(
        self, scope: TypedScope, name: str, types: dict[str, DType], formal: Formal, noted: DType | None
    ) -> DType:
        """Return the one type for operands that must agree."""
        allowed, constants = ladder.allowed_by(formal), {source: scope.constant(source) for source in types}
        data = {dtype for source, dtype in types.items() if constants[source] is None}
        floats = [dtype for dtype in types.values() if is_float(dtype)]
        others = [dtype for dtype in types.values() if not is_float(dtype)]
        if floats and others and noted in others and noted in allowed and noted:
            fault = f"{name} mixes {others[0].name} with {floats[0].name}, and may give either"
            readings = (
                f"it computes in {floats[0].name}: cast the integers",
                "it computes in integers: cast the floats",
            )
            self.doubts.append(Ambiguous(fault, *readings))
            if self._is_rival:
                return noted
        # Constants take the type of the data if they fit it, but a float makes a float of integers.
        candidates = [*data] if len(data) == 1 else []
        if not data and len(allowed) < 3:
            candidates = allowed[::-1]
        for own in candidates:
            is_kept = own in allowed and (is_float(own) or not floats or not data)
            if is_kept and all(ladder.fits(known, own) for known in constants.values() if known is not None):
                return own
        usual = [each for each in allowed if each.bits >= 32 or each in types.values()]
        if wide := ladder.common(types.values(), usual) or ladder.common(types.values(), allowed):
            return wide
        if allowed == [BOOL] or (allowed == [INT32] and others and not floats):
            return allowed[0]  # The operator has no use for other values.
        for nearest in (FLOAT64, FLOAT32) if others else (FLOAT32,):
            if nearest in allowed and data:
                return nearest
        if floats and data and set(allowed) <= {INT32, INT64}:
            fault = f"{name} takes integers, but is given {floats[0].name} with fractions"
            self.doubts.append(
                Ambiguous(fault, "they are to be cut off: add a Cast", "rounded: add a Round too")
            )
            return allowed[-1]
        given = text.listing([f"{source} of {dtype.name}" for source, dtype in types.items()])
        raise Unrepairable(
            f"{name} is given {given}, and takes no type that holds those values",
            "Cast them in the model's source, where it is known what may be lost.",
        )

    def _convert(self, scope: TypedScope, name: str, source: str, target: DType) -> str:
        own = scope.types[source]
        if own is None or own == target:
            return source
        cast = f"{source} is cast from {own.name} to {target.name}"
        known = None if holds(target, own) else scope.constant(source)
        if holds(target, own) or target == BOOL or (known is not None and not is_float(target)):
            self.changes.append(Change([name], cast))
        else:
            self.changes.append(Change([name], f"{cast}, {_loss(own, target)}"))
        if self._is_rival and is_float(own) and not is_float(target) and scope.opsets.get("", 0) >= 11:
            source = scope.make("Round", source, near=source)
        return scope.read_as(source, target)

    def _result_type(
        self, scope: TypedScope, types: dict[str, DType], target: DType, noted: DType | None
    ) -> DType | None:
        """Return the type that the later nodes expect, unless the result may not fit that."""
        if len(kinds := set(types.values())) == 1:  # The operator is defined for wider types only.
            (own,) = kinds
            return own if is_float(own) == is_float(target) and (noted == own or not is_float(own)) else None
        if not (noted and is_float(noted) and is_float(target)):
            return None
        constants = (scope.constant(source) for source in types)
        return noted if all(ladder.fits(known, noted) for known in constants if known is not None) else None


def _loss(own: DType, target: DType) -> str:
    if is_float(target):
        return "which rounds it" if is_float(own) else "which rounds very large integers"
    return "which cuts off fractions" if is_float(own) else "which holds all that the operator can take"


def _with_room(scope: TypedScope, target: DType, types: Sequence[DType], noted: DType | None) -> DType:
    """Return the widest operand's type if the file points to it, or if integers might wrap round unseen."""
    widest = ladder.common(types)
    if widest is None or widest not in types or is_float(widest) != is_float(target):
        return target
    if noted or is_float(target):
        return widest if noted == widest else target
    outputs = {scope.noted(name) for name in result_names(scope.body)}
    return target if target in outputs and target.bits >= 32 else widest


def _may_divide_integers(scope: TypedScope, node: onnx.NodeProto) -> bool:
    """Return whether integers are divided by a whole constant, and what follows demands no float."""
    if node.op_type != "Div" or not (own := scope.types.get(node.input[0])) or is_float(own):
        return False
    divisor = scope.constant(node.input[1])
    readers = (each for each in scope.body.node if node.output[0] in each.input)
    is_whole = divisor is not None and ladder.fits(divisor, own)
    return is_whole and all(reader.op_type in ("Cast", *_COPYING) for reader in readers)


def _shares_type(one: Formal, other: Formal) -> bool:
    return one.type_variable == other.type_variable and len(one.types) > 1


def _are_positions(scope: TypedScope, node: onnx.NodeProto, name: str) -> bool:
    while node.op_type in _COPYING:
        if (name := node.input[0]) not in scope.makers:
            return False
        node = scope.makers[name]
    return node.op_type in _POSITIONS or (node.op_type == "TopK" and name == node.output[1])
