"""Nodes that belong to another opset than the file states.

Either someone has changed the number by hand, and all nodes are of another opset, or a tool has put in a few
of its own. Most nodes mean the same in both cases. Where one does not, both readings are tried.
"""

import copy
from collections import ChainMap
from collections.abc import Sequence
from contextlib import suppress

import onnx

from lar import text
from lar.engine.schemas import formals_of
from lar.graph.names import FreshNames
from lar.graph.protos import names_in, opset_of
from lar.remedies.opsets import Inconvertible, restate, restated
from lar.remedies.opsets.fit import fits, form_of, is_retired, newest_known, was_ever_standard
from lar.remedies.opsets.nodes import convert_body
from lar.remedies.remedy import Change
from lar.remedies.repair.versions.opset_readings import choice_of_opset, other_meanings
from lar.remedies.repairing import Ambiguous, Repair, Rival, Unrepairable
from lar.remedies.tools.scopes import BodyScope, inferred, label, scopes
from lar.remedies.working_copy import WorkingCopy

EXPORT_AGAIN = "Export the model again, with the opset that it is to have."


class StrayNodes(Repair):
    name = "nodes-of-another-opset"
    cause = "Some nodes are of another opset than the file states."
    cure = "The nodes and the stated opset now agree."
    order = 36
    is_for_invalid = settles_meaning = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        changes = []
        for domain in ("", "ai.onnx.ml"):
            if (survey := _Survey(model.proto, domain)).strays:
                model.proto, detail = self._settle(survey)
                changes.append(Change([label(node) for node, _ in survey.strays], detail))
        return changes

    def _settle(self, survey: "_Survey") -> tuple[onnx.ModelProto, str]:
        stated, whole = survey.stated, survey.opsets_of_all()
        kinds = text.listing(list(dict.fromkeys(f"{n.op_type} is of {own}" for n, own in survey.strays)), 3)
        nearest = min(whole, key=lambda opset: abs(opset - stated), default=None)
        is_outdated = any(is_retired(node) or _is_deprecated(node, stated) for node, _ in survey.strays)
        fault, mixed = f"it states opset {stated}, but {kinds}", None
        try:
            mixed = survey.mixed(stated) if is_outdated or nearest is None else None
        except Inconvertible as error:
            if nearest is None:
                raise Unrepairable(fault, f"{error.message}.", EXPORT_AGAIN) from error

        if mixed is None:
            assert nearest is not None
            taken, result = nearest, restated(survey.model, nearest, survey.domain)
            outcome = f"It now states {nearest}, which all nodes fit."
        else:
            taken, result = stated, mixed
            outcome = f"All are now of {opset_of(result.opset_import)}."
        if not survey.domain:
            self._weigh(survey, taken, whole, fault)
        if mixed and nearest:  # In that opset the engine runs the old nodes themselves.
            readings = f"all nodes are of opset {nearest}", "only those are"
            self.job.rivals.append(Rival(restated(survey.model, nearest), Ambiguous(fault, *readings)))
        return result, f"It stated opset {stated}, but {kinds}. {outcome}"

    def _weigh(self, survey: "_Survey", taken: int, whole: Sequence[int], fault: str) -> None:
        """Add a rival for each opset in which the other nodes would mean something else."""
        candidates = {survey.stated, *whole, *(own for _, own in survey.strays)}
        for opset, node in other_meanings(survey.model, taken, candidates):
            refusal = choice_of_opset(fault, node, taken, opset)
            try:
                other = restated(survey.model, opset) if opset in whole else survey.mixed(opset)
            except Inconvertible:
                raise refusal from None
            self.job.rivals.append(Rival(other, refusal))


class _Survey:
    """The nodes of one domain that do not fit the stated opset, each with the nearest one that it does."""

    def __init__(self, model: onnx.ModelProto, domain: str) -> None:
        self.model, self.domain, self.stated = model, domain, opset_of(model.opset_import, domain)
        self._opsets = range(1, newest_known(domain) + 1)
        self._nodes = [
            (node, scope) for scope in scopes(model) for node in scope.body.node if self._is_judged(node)
        ]
        homes = ((node, self._home(node, self.stated, scope)) for node, scope in self._nodes)
        self.strays = [(node, home) for node, home in homes if home != self.stated]

    def opsets_of_all(self) -> list[int]:
        """Return the opsets that every node fits."""
        # The strays come first, as they rule out most.
        strays = {id(node) for node, _ in self.strays}
        nodes = sorted(self._nodes, key=lambda pair: id(pair[0]) not in strays)
        # A node that fits no opset has a fault of another kind.
        nodes = [(n, s) for n, s in nodes if id(n) in strays or fits(n, self.stated, s)]
        return [opset for opset in self._opsets if all(fits(node, opset, scope) for node, scope in nodes)]

    def mixed(self, usual: int) -> onnx.ModelProto:
        """Return the model with all nodes converted, where each that can be is read as of the usual opset."""
        if self.domain:
            raise Inconvertible(f"lar converts no node of {self.domain}")
        target = max(usual, self.stated)
        with suppress(Inconvertible):
            return self._converted(usual, target, may_spell_out=False)
        return self._converted(usual, max(target, *(own for _, own in self.strays)), may_spell_out=True)

    def _converted(self, usual: int, target: int, *, may_spell_out: bool) -> onnx.ModelProto:
        result, homes = copy.deepcopy(self.model), []
        typed = scopes(result)
        for scope in typed:
            homes.append(
                [self._home(n, usual, scope) if self._is_judged(n) else usual for n in scope.body.node]
            )
        # Inference reads a stray node wrongly, so only the ranks before one are to be trusted.
        strays = {tuple(node.output) for node, _ in self.strays}
        trusted = scopes(result, inferred(result, lambda node: tuple(node.output) in strays))
        names = FreshNames(names_in(result))
        for scope, sure, sources in zip(typed, trusted, homes, strict=True):
            rankless = {name: _without_shape(known) for name, known in scope.types.items()}
            types = ChainMap(dict(sure.types), rankless)
            convert_body(scope._replace(types=types), sources, target, names, may_spell_out=may_spell_out)
        restate(result, target)
        return result

    def _is_judged(self, node: onnx.NodeProto) -> bool:
        if node.domain != self.domain or not was_ever_standard(node):
            return False
        if is_retired(node) or form_of(self.domain, node.op_type, self.stated):
            return True
        # The engine has some earlier than onnx.
        return not formals_of(self.domain, node.op_type, self.stated)

    def _home(self, node: onnx.NodeProto, usual: int, scope: BodyScope) -> int:
        """Return the nearest opset that a node fits. One that fits none stays where it is."""
        if fits(node, usual, scope) or (node.op_type == "Concat" and not node.attribute):
            return usual  # Only the first opsets had a default for that axis, so it is more likely lost.
        fitting = (opset for opset in self._opsets if fits(node, opset, scope))
        return min(fitting, key=lambda opset: abs(opset - usual), default=usual)


def _is_deprecated(node: onnx.NodeProto, opset: int) -> bool:
    form = form_of(node.domain, node.op_type, opset)
    return form is not None and form.is_deprecated


def _without_shape(known: onnx.TypeProto) -> onnx.TypeProto:
    code = known.tensor_type.elem_type
    return onnx.helper.make_tensor_type_proto(code, None) if code else known
