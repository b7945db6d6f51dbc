"""The lists of the opsets that a model and its functions use."""

from collections.abc import Iterator, Sequence

import onnx

from lar.engine.limits import newest_opset
from lar.graph.protos import Body, bodies_within, opset_of
from lar.remedies.opsets.fit import fits, newest_known, was_ever_standard
from lar.remedies.remedy import Change
from lar.remedies.repair.versions.opset_readings import weigh_other_opsets
from lar.remedies.repairing import Repair
from lar.remedies.tools.scopes import replace_all, scopes
from lar.remedies.working_copy import WorkingCopy


class OpsetImports(Repair):
    name = "opset-imports"
    cause = "An opset that the nodes use is not imported, or is imported in two ways."
    cure = "Each is now imported once."
    order = 32
    is_for_invalid = settles_meaning = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        proto = model.proto
        details = list(self._mend_model(proto))
        for function in proto.functions:
            details += _mend_function(function, proto)
        return [Change(detail=detail) for detail in details]

    def _mend_model(self, proto: onnx.ModelProto) -> Iterator[str]:
        stated: dict[str, set[int]] = {}
        for each in proto.opset_import:
            stated.setdefault("" if each.domain == "ai.onnx" else each.domain, set()).add(each.version)
        used = _domains(proto.graph).union(*map(_domains, proto.functions))
        used |= {function.domain for function in proto.functions}
        chosen, open_choice = {}, list[int]()
        for domain in dict.fromkeys([*stated, *sorted(used)]):
            versions = sorted(version for version in stated.get(domain, ()) if version > 0)
            if len(versions) != 1:
                of_functions = {opset_of(function.opset_import, domain) for function in proto.functions} - {0}
                fitting = _fitting(proto, domain, versions or sorted(of_functions))
                was = " and ".join(map(str, versions)) or "missing"
                yield f"{domain or 'ai.onnx'} is at {fitting[-1]}, and was {was}."
                versions, open_choice = fitting, open_choice if domain else fitting
            chosen[domain] = versions[-1]
        if [(each.domain, each.version) for each in proto.opset_import] != list(chosen.items()):
            is_spelt_out = any(each.domain == "ai.onnx" for each in proto.opset_import)
            if is_spelt_out or len(proto.opset_import) > len(stated):
                yield "One was repeated, or spelt ai.onnx."
            replace_all(proto.opset_import, (onnx.helper.make_opsetid(*pair) for pair in chosen.items()))
        if open_choice:
            weigh_other_opsets(self.job, proto, open_choice, "the file does not settle its opset")


def _domains(body: Body) -> set[str]:
    return {node.domain for each in bodies_within(body) for node in each.node}


def _fitting(proto: onnx.ModelProto, domain: str, versions: Sequence[int]) -> list[int]:
    """Return those of these opsets, or else of the engine's, that the most nodes of a domain fit."""
    last = min(newest_known(domain), newest_opset(domain) or 1)
    versions = versions or range(7 if not domain else 1, max(last, 1) + 1)
    own = [
        (n, s)
        for s in scopes(proto, proto)
        for n in s.body.node
        if n.domain == domain and was_ever_standard(n)
    ]
    counts = {version: sum(fits(node, version, scope) for node, scope in own) for version in versions}
    return [version for version, count in counts.items() if count == max(counts.values())]


def _mend_function(function: onnx.FunctionProto, proto: onnx.ModelProto) -> Iterator[str]:
    for domain in sorted(_domains(function)):
        if not opset_of(function.opset_import, domain):
            function.opset_import.add(domain=domain, version=opset_of(proto.opset_import, domain))
            yield f"The function {function.name} now imports {domain or 'ai.onnx'} as the model does."
