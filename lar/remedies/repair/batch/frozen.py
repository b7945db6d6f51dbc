"""The remedy for a frozen batch."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from lar import text
from lar.inputs import names
from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.repair.batch import reshaping, rules
from lar.remedies.repair.batch.declared import declare, fixed_size
from lar.remedies.repair.batch.flow import BatchFlow
from lar.remedies.repair.batch.items import ItemPool
from lar.remedies.repair.batch.measuring import measure
from lar.remedies.repair.batch.places import Entangled, Place
from lar.remedies.repair.batch.proof import ItemClaim, Likeness
from lar.remedies.repair.batch.symptoms import BatchSymptoms, batch_dims
from lar.remedies.repairing import Proof, Repair, Unrepairable
from lar.remedies.speed.inline_functions import InlineFunctions
from lar.remedies.working_copy import WorkingCopy
from lar.tensors.rounding import coarsest

WITNESSES = 4
_REARRANGING = ("Reshape", "Flatten", "Squeeze")
_ADVICE = {
    rules.ONE_SCALE: "Free the batch of the float model and quantise it statically, or run items singly.",
    rules.ONE_LIST: "Cut the model before that node, free that part's batch, and do the rest item by item.",
}


class FrozenBatch(Repair, GraphRemedy):
    name = "frozen-batch"
    cause = "The graph holds on to the batch size that it was traced with."
    cure = "Its shapes, indices and constants now follow the number of items in the inputs."
    order = 20
    needs_inputs = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        run, is_asked = self.job.run, self.job.frees_batch
        assert run
        if not (groups := batch_dims(run, model.proto)):
            if is_asked:
                raise Unrepairable("lar finds no batch among the inputs' axes", "Leave out --free_batch.")
            return []
        fixed = fixed_size(self.job.original.proto) if is_asked else None
        self._is_fixed, is_sure = bool(fixed), is_asked or names.is_items(groups[0][0])
        self._likeness, groups = self._likeness_of_run(), [[fixed.name]] if fixed else groups
        candidates = [BatchSymptoms(run, model, dims, self._likeness) for dims in groups]
        if not fixed and any(each.is_sound() for each in candidates):
            return []
        self._symptoms = symptoms = next((each for each in candidates if each.runs_freely), candidates[0])
        # A first axis that runs at any size may be one of time, whose elements are meant to meet.
        self._is_in_doubt = symptoms.runs_freely and not is_sure
        if self._is_in_doubt and not symptoms.looks_like_a_batch:
            return []
        for self._batch in [fixed.size] if fixed else symptoms.likely_sizes():
            if pools := symptoms.working(self._batch):
                break
        else:
            if fixed:
                raise Unrepairable("the original fails on its own batch size", "Give data with --input.")
            return []
        if not (is_sure or self._is_in_doubt) and symptoms.works_at_twice(self._batch):
            return []
        self._pools = pools
        try:
            return self._free(model)
        except Entangled as error:
            # An axis without a telling name may be free in name only, as that of a matrix is.
            is_frozen = is_sure or any(node.op_type in _REARRANGING for node in self._flow.edits)
            if (symptoms.runs_freely and not is_asked) or not is_frozen:
                return []
            raise _refusal(error) from None

    def rewrite(self, editor: Editor) -> Iterable[Change]:
        pool = self._pools[0]
        measured = measure(editor, pool.batch(range(self._batch)))
        options = self._options(editor.model.graph, pool)
        try:
            self._flow = flow = BatchFlow(editor, measured, self._batch, rules.follow)
            flow.solve(options)
        except Entangled as error:
            if error.reason == rules.ONE_SCALE and self._symptoms.runs_freely and not self._is_fixed:
                return []  # The model is made for batches that share a scale.
            self._flow = flow = BatchFlow(editor, measured, self._batch, rules.follow_or_scan)
            flow.solve(options)
        is_quantised = any(rules.quantises_per_item(flow, node) for node in flow.edits)
        if self._symptoms.runs_freely and not is_quantised:
            self._require_one_reading(flow)
        if self._is_in_doubt and not reshaping.first_edit_merges(flow):
            return []
        reshaping.unmerge_outputs(flow)
        self._state_claim(flow)
        return list(flow.apply())

    def prove(self, before: WorkingCopy, after: WorkingCopy) -> Proof:
        return self._claim.prove(before, after)

    def _free(self, model: WorkingCopy) -> list[Change]:
        edited = model.copy()
        # A function may be called with its batch in several places.
        is_inlined = bool(InlineFunctions().apply(edited))
        changes = list(super().apply(edited))
        if self._symptoms.runs_freely and not changes:
            return []
        self._declare_inputs(edited)
        found = {
            f"{value.graph.name}/{value.name}": (self._flow.shape(value), place)
            for value, place in self._flow.places.items()
            if value.graph is not None
        }
        if count := declare(edited.proto, found, self._batch, self._symptoms.dims[0]):
            changes.append(
                Change(detail=f"{text.count(count, 'declared shape')} had a batch of {self._batch}")
            )
        if self._is_fixed and not changes:
            changes.append(Change(detail="no node had to change"))
        if changes:
            changes += [Change(detail="the functions are inlined")] if is_inlined else []
            changes += self._caveats()
            model.proto = edited.proto
        return changes

    def _options(self, graph: ir.Graph, pool: ItemPool) -> dict[ir.Value, list[Place | None]]:
        """Return where each input may have the batch. What --free_batch has declared is only a guess."""
        options: dict[ir.Value, list[Place | None]] = {}
        for value in (value for value in graph.inputs if value.name in pool.inputs):
            axis = pool.axes.get(value.name or "")
            shape = np.shape(pool.batch(range(self._batch))[value.name or ""])  # type: ignore[arg-type]
            is_open = self._is_fixed and axis is not None and any(map(any, options.values()))
            options[value] = [None if axis is None else Place(axis)]
            if is_open and len(shape) == 1:
                options[value].append(None)
            elif is_open and len(shape) == 3 and shape[0] == shape[1]:
                options[value].append(Place(1 - (axis or 0)))
        return options

    def _require_one_reading(self, flow: BatchFlow) -> None:
        """Raise if a model that runs at any size may be meant to let one item's values reach another."""
        outputs = flow.editor.model.graph.outputs
        loses_items = any(flow.place(value) and value.name in self._symptoms.unchanging for value in outputs)
        edited = [node for node, edits in flow.edits.items() if edits]
        others = [node for node in edited if node.op_type not in _REARRANGING]
        if others and not loses_items:
            raise Entangled(others[0])
        # No item is dropped, so an output that does not grow sums them all up, as its declaration says.
        if edited and loses_items and not (others or self.job.frees_batch):
            raise Entangled(edited[0])

    def _state_claim(self, flow: BatchFlow) -> None:
        graph = flow.editor.model.graph
        axes = {value.name or "": place.axis for value in graph.inputs if (place := flow.place(value))}
        inner = [v for node in graph for v in node.outputs if flow.place(v) and not v.is_graph_output()]
        witnesses = [value for value in inner if value.dtype and value.dtype.is_floating_point()][-WITNESSES:]
        self._claim = ItemClaim(
            self._batch,
            [pool if pool.axes == axes else pool.along(axes, self._batch) for pool in self._pools],
            {
                value.name or "": place
                for value in (*graph.outputs, *witnesses)
                if (place := flow.place(value))
            },
            [value.name or "" for value in witnesses],
            [value.name or "" for value in graph.outputs if value in flow.sizes.following],
            self._likeness,
        )

    def _declare_inputs(self, model: WorkingCopy) -> None:
        """Take back each guess of --free_batch that the graph has refuted."""
        guessed: Mapping[str, int] = self._pools[0].axes
        for info in (info for info in model.proto.graph.input if info.name in guessed):
            if self._claim.pools[0].axes.get(info.name) != guessed[info.name]:
                info.type.tensor_type.shape.dim[guessed[info.name]].dim_value = self._batch

    def _caveats(self) -> Iterable[Change]:
        flow = self._flow
        for value in flow.editor.model.graph.outputs:
            if (place := flow.place(value)) and flow.shape(value)[place.axis :][:1] > (self._batch,):
                yield Change(detail=f"{value.name} has the items within its axis {place.axis}")
        if scanned := [node.name or "" for node in flow.scanned]:
            yield Change(detail=f"a Scan runs {text.listing(scanned, 3)} for each item, which is slower")
        for owner in dict.fromkeys(flow.unseen.values()):
            yield Change(detail=f"a subgraph of {owner.name} did not run, and is as it was")

    def _likeness_of_run(self) -> Likeness:
        assert self.job.run
        graph = self.job.run.graph_model.graph
        precision = coarsest(tensor.dtype.name for tensor in graph.tensors.values() if tensor.dtype)
        is_quantised = any(
            node.op_type.startswith(("QuantizeLinear", "DynamicQuantize")) for node in graph.nodes
        )
        return Likeness(
            replace(self.job.run.tolerance, rounding=precision.limit), is_quantised, graph.is_random
        )


def _refusal(error: Entangled) -> Unrepairable:
    node = error.node
    return Unrepairable(
        f"the items of a batch depend on each other at {node.name} ({node.op_type})",
        f"That node, which makes {node.outputs[0].name}, {error.reason}.",
        _ADVICE.get(
            error.reason, "Run the items one by one, or change that step in the source and export again."
        ),
    )
