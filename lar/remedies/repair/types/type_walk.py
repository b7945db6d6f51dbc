"""The walk that writes a model anew, in which a subclass gives nodes other types."""

import copy
from collections.abc import Mapping, Sequence
from typing import Self

import onnx

from lar.graph.names import FreshNames
from lar.graph.normalize import opsets_of, subgraphs
from lar.graph.protos import Body, names_in
from lar.remedies.remedy import Change
from lar.remedies.repair.types.ladder import BOOL, INT64, NUMBERS, common
from lar.remedies.repair.types.scope import TypedScope, Types, declared_type
from lar.remedies.speed.inline_functions import InlineFunctions
from lar.remedies.tools.scopes import replace_all
from lar.remedies.working_copy import WorkingCopy
from lar.tensors import DType


class _DiffersByCall(Exception):
    """The types in a function depend on who calls it."""


class TypeWalk:
    """The inputs and outputs of the model keep their types, and all other annotations follow the nodes."""

    shares_results = False
    """Whether a later node may read a result in the type that it was computed in, and skip the Cast back."""

    def __init__(self, model: WorkingCopy) -> None:
        self.model = model
        self.changes: list[Change] = []
        self.corrected: list[str] = []
        """The tensors whose annotations had another type."""
        self.stand_ins: dict[str, str] = {}
        """For each result that is cast, the name that the Cast's result has."""

    def run(self) -> Self:
        """Set `proto` to the new model."""
        try:
            self._run(self.model)
        except _DiffersByCall:
            InlineFunctions().apply(inlined := self.model.copy())
            self._run(inlined, enters_functions=False)
            self.changes += [Change(detail="the functions are inlined")] if self.changes else []
        return self

    def visit(self, scope: TypedScope, node: onnx.NodeProto, name: str) -> None:
        """Write a node that has no body, whose name for the user is `name`."""
        self.write(scope, node)

    def carried_type(self, node: onnx.NodeProto, types: Sequence[DType]) -> DType | None:
        """Return the type in which an If or a loop hands on a value that has these types on its way."""
        return common(types) if len(set(types)) > 1 else next(iter(types), None)

    def check_output(self, scope: TypedScope, node: onnx.NodeProto, name: str, computed: DType) -> None:
        """Take note that an output of the model is cast to its declared type, or raise."""

    def write(self, scope: TypedScope, node: onnx.NodeProto, wanted: Types = (), types: Types = ()) -> None:
        """Add a node, and after it a Cast for each result that is wanted in another type."""
        types, casts = types or scope.result_types(node), []
        for position, (name, computed) in enumerate(zip(list(node.output), types, strict=False)):
            target = wanted[position] if position < len(wanted) else None
            if scope.body is self.proto.graph and (declared := self._outputs.get(name)) and computed:
                if declared not in (computed, target):
                    self.check_output(scope, node, name, computed)
                target = declared
            if not (name and computed and target):
                continue
            if target != computed and computed in NUMBERS and target in NUMBERS:
                node.output[position] = own = self.fresh(f"{name}_{computed.name}")
                self.stand_ins[own] = name
                casts.append((own, name, target, computed))
        scope.add(node, types)
        for own, name, target, computed in casts:
            scope.cast(own, name, target)
            if self.shares_results:
                scope.versions[name, computed] = own

    def _run(self, model: WorkingCopy, *, enters_functions: bool = True) -> None:
        self.proto = proto = copy.deepcopy(model.proto)
        self.changes, self.corrected, self.stand_ins = [], [], {}
        self.fresh = FreshNames(names_in(proto))
        self._outputs = {info.name: declared_type(info) for info in proto.graph.output}
        self._functions = {(f.domain, f.name, f.overload): f for f in proto.functions if enters_functions}
        self._calls: dict[tuple[str, str, str], tuple[Types, Types]] = {}
        stored = {weight.name for weight in proto.graph.initializer}
        given = {info.name: declared_type(info) for info in proto.graph.input if info.name not in stored}
        self._close(self._open(proto.graph, given, opsets_of(proto.opset_import), None))

    def _open(
        self,
        body: Body,
        given: Mapping[str, DType | None],
        opsets: Mapping[str, int],
        outer: TypedScope | None,
    ) -> TypedScope:
        scope = TypedScope(body, opsets, self.fresh, outer)
        scope.types.update(given)
        for index, node in enumerate(body.node):
            name = node.name or f"{node.op_type}_{index}"
            if any(each.ref_attr_name for each in node.attribute if each.name in ("to", "dtype", "value")):
                raise _DiffersByCall
            if (node.domain, node.op_type, node.overload) in self._functions:
                self._call(scope, node)
            elif node.op_type == "If" and not node.domain:
                self._branch(scope, node, name)
            elif node.op_type in ("Loop", "Scan") and not node.domain:
                self._loop(scope, node, name)
            else:
                self.visit(scope, node, name)
        return scope

    def _close(self, scope: TypedScope) -> None:
        replace_all(scope.body.node, scope.written)
        for name, notes in scope.notes.items():
            for info in notes:
                if (dtype := scope.types.get(name)) and declared_type(info) not in (None, dtype):
                    info.type.tensor_type.elem_type = dtype.code
                    self.corrected.append(name)

    def _call(self, scope: TypedScope, node: onnx.NodeProto) -> None:
        key = node.domain, node.op_type, node.overload
        types = [scope.types.get(name) for name in node.input]
        if key not in self._calls:
            function, self._calls[key] = self._functions[key], (types, ())
            inner = self._open(
                function,
                dict(zip(function.input, types, strict=False)),
                opsets_of(function.opset_import),
                None,
            )
            self._close(inner)
            self._calls[key] = types, [inner.types.get(name) for name in function.output]
        if self._calls[key][0] != types:
            raise _DiffersByCall
        self.write(scope, node, types=self._calls[key][1])

    def _branch(self, scope: TypedScope, node: onnx.NodeProto, name: str) -> None:
        self._read(scope, node, name, 0, BOOL)
        bodies = [each.g for each in subgraphs(node)]
        inner = [self._open(body, {}, scope.opsets, scope) for body in bodies]
        types, wanted = [], []
        for position in range(len(node.output)):
            found = [
                each.types.get(body.output[position].name) for each, body in zip(inner, bodies, strict=True)
            ]
            types.append(self.carried_type(node, [*filter(None, found)]))
            wanted.append(found[0] if len(set(found)) == 1 else None)
            for each, body in zip(inner, bodies, strict=True):
                self._return(each, body.output[position], types[-1], name)
        for each in inner:
            self._close(each)
        self.write(scope, node, wanted, types)

    def _loop(self, scope: TypedScope, node: onnx.NodeProto, name: str) -> None:
        body, first = subgraphs(node)[0].g, 2 if node.op_type == "Loop" else 0
        scanned = next((each.i for each in node.attribute if each.name == "num_scan_inputs"), 0)
        given: dict[str, DType | None] = {}
        wanted: list[DType | None] = []
        for position, info in enumerate(body.input):
            start = scope.types.get(node.input[position]) if position < len(node.input) else None
            found = [*filter(None, (start, declared_type(info)))]
            given[info.name] = (INT64, BOOL)[position] if position < first else self.carried_type(node, found)
            if start:
                self._read(scope, node, name, position, given[info.name])
            if first <= position < len(body.input) - scanned:
                wanted.append(start if len(set(found)) == 1 else None)
        inner = self._open(body, given, scope.opsets, scope)
        results, types = body.output[first // 2 :], [*given.values()][first : first + len(wanted)]
        for info in results[len(wanted) :]:
            wanted.append(inner.types.get(info.name))
            types.append(self.carried_type(node, [*filter(None, wanted[-1:])]))
        for info, dtype in zip(body.output, [BOOL] * (first // 2) + types, strict=True):
            self._return(inner, info, dtype, name)
        self._close(inner)
        self.write(scope, node, wanted, types)

    def _read(
        self, scope: TypedScope, node: onnx.NodeProto, name: str, index: int, dtype: DType | None
    ) -> None:
        source = node.input[index]
        if dtype and (own := scope.types.get(source)) and own != dtype:
            node.input[index] = scope.read_as(source, dtype)
            self.changes.append(Change([name], f"{source} is cast from {own.name} to {dtype.name}"))

    def _return(self, scope: TypedScope, info: onnx.ValueInfoProto, dtype: DType | None, name: str) -> None:
        if dtype and (own := scope.types.get(info.name)) and own != dtype:
            self.changes.append(Change([name], f"{info.name} is cast from {own.name} to {dtype.name}"))
            scope.notes[info.name] = [note for note in scope.notes[info.name] if note is not info]
            info.name = scope.make("Identity", scope.read_as(info.name, dtype), near=info.name)
            info.type.tensor_type.elem_type = dtype.code
