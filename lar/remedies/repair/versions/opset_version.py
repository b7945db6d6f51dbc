"""Opsets that are too new or too old for the engine."""

from collections.abc import Sequence
from dataclasses import replace

import onnx

from lar import text
from lar.engine.limits import lacks_version, newest_opset
from lar.engine.schemas import formals_of
from lar.engine.versions import ENGINE_VERSION
from lar.graph.protos import all_nodes, opset_of
from lar.remedies.opsets import Inconvertible, converted, restate
from lar.remedies.opsets.fit import form_of, forms_of
from lar.remedies.remedy import Change
from lar.remedies.repairing import Repair, Unrepairable
from lar.remedies.tools.validity import load_error, objection
from lar.remedies.working_copy import WorkingCopy

OLDEST_OPSET = 7
"""The engine has kernels for all operators from this one on."""
WITH_INTEGER_CONSTANTS = 9


class NewerOpset(Repair):
    name = "opset-too-new"
    cause = "The file states an opset that is newer than the engine."
    cure = "The model is converted to the newest one that the engine runs."
    order = 40
    is_for_invalid = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        changes = []
        imports = [*model.proto.opset_import, *(one for f in model.proto.functions for one in f.opset_import)]
        for domain in dict.fromkeys(each.domain for each in imports):
            stated = max(each.version for each in imports if each.domain == domain)
            if (target := _newest_that_runs(model.proto, domain, stated)) == stated:
                continue
            # If only a function is too new, it comes down to the model's opset.
            target = min(target, opset_of(model.proto.opset_import, domain) or target)
            if domain:
                restate(model.proto, target, domain)
            else:
                model.proto = _lowered(model.proto, target)
            changes.append(Change(detail=f"{domain or 'ai.onnx'} was at {stated}, and is at {target}."))
        return changes


class OlderOpset(Repair):
    name = "opset-too-old"
    cause = "The engine has no kernels for the operators of so old an opset."
    cure = f"The model is converted to opset {WITH_INTEGER_CONSTANTS}."
    order = 40
    is_for_invalid = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        stated = opset_of(model.proto.opset_import)
        if not (0 < stated < OLDEST_OPSET and _lacks_kernels(model.proto, "", stated)):
            return []
        # The reference evaluator broadcasts as numpy does, whatever a node says.
        names = {attribute.name for node in all_nodes(model.proto) for attribute in node.attribute}
        self.settles_meaning = {"broadcast", "axis"} <= names
        try:
            model.proto = converted(model.proto, WITH_INTEGER_CONSTANTS)
        except Inconvertible as error:
            raise Unrepairable(error.message, "Export the model again, with a newer opset.") from error
        return [Change(detail=f"It was of opset {stated}.")]


class EarlyOperators(Repair):
    name = "operator-before-its-opset"
    cause = "The model has an operator that the engine runs, but that ONNX defines only in a later opset."
    cure = "The model is converted to that opset."
    order = 70

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        stated = opset_of(model.proto.opset_import)
        used = {node.op_type for node in all_nodes(model.proto) if not node.domain}
        since = {op: min(form.since for form in forms) for op in sorted(used) if (forms := forms_of("", op))}
        early = [op for op, first in since.items() if first > stated and formals_of("", op, stated)]
        if not early or objection(model) or load_error(model):
            return []
        target = max(since[op] for op in early)
        # The engine's own operator may take types or attributes that the standard's does not.
        try:
            raised = replace(model, proto=converted(model.proto, target))
        except Inconvertible:
            return []
        if objection(raised) or load_error(raised):
            return []
        model.proto = raised.proto
        return [Change(detail=f"It was of opset {stated}, and is of {target} for {text.listing(early)}.")]


def _newest_that_runs(model: onnx.ModelProto, domain: str, stated: int) -> int:
    """Return the opset to go down to. The engine takes some for which it does not have all kernels yet."""
    newest = min(stated, newest_opset(domain) or stated)
    candidates = range(newest, max(newest - 8, 0 if domain else OLDEST_OPSET), -1)
    return next((opset for opset in candidates if not _lacks_kernels(model, domain, opset)), newest)


def _lacks_kernels(model: onnx.ModelProto, domain: str, opset: int) -> bool:
    used = {node.op_type for node in all_nodes(model) if node.domain == domain}
    forms = ((op_type, form_of(domain, op_type, opset)) for op_type in used)
    return any(form and not form.has_body and lacks_version(domain, op, form.since) for op, form in forms)


def _lowered(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    try:
        return converted(model, opset)
    except Inconvertible as error:
        advice = f"Use a newer onnxruntime than {ENGINE_VERSION}, or export the model with opset {opset}."
        raise Unrepairable(error.message, advice) from error
