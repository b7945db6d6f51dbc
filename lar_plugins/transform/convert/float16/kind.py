"""--convert float16: the ranges say what must stay in float32, and trials what else should."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import count
from typing import ClassVar

import onnx
from onnx import helper

from lar import EngineError
from lar.experiment.drafts import anchor
from lar.experiment.float16_roles import Form
from lar.experiment.ranges import ValueRange
from lar.experiment.swaps import ModelPart, Replacement, Selection, Swap, group_by_shared
from lar.graph import Node, Tensor
from lar_plugins.transform.convert.float16.plan import Float16Plan
from lar_plugins.transform.convert.float16.rewrite import FLOAT, FLOAT16, Float16Writer, clamp
from lar_plugins.transform.convert.kind import Conversion, ConversionKind, Proposal
from lar_plugins.transform.convert.search import Search, SearchSpace
from lar_plugins.transform.convert.weights import KeptNode

NARROW = "float16 weights"
"""The precision of a node that computes in float32."""
NODE_BYTES = 4096
"""What a node in float32 is taken to cost beside its weights, so that the search keeps few of them."""


class Float16(ConversionKind):
    default_bounds: ClassVar = {"min_snr": 40}
    default_bounds_for_scores: ClassVar = {"max_kl": 0.001, "min_agreement": 99}
    when_slower = "Most CPUs compute float16 in float32, so time it on the device that it is for."
    usual_share = 0.55
    slack = 0.5
    needs_objects = False

    def __init__(self, job: Conversion) -> None:
        super().__init__(job)
        self._plans = {file: Float16Plan(graph) for file, graph in job.graphs.items()}
        self._writers = {file: Float16Writer(plan, job.store) for file, plan in self._plans.items()}
        self._names = (f"lar:round:{number}" for number in count())

    def search(self) -> None:
        job = self.job
        spans = job.measure_spans(job.graphs, {mask for plan in self._plans.values() for mask in plan.masks})
        try:
            Search(job, self._space(spans)).run()
        except EngineError:
            # The engine fuses some patterns across casts, and then refuses its own kernel for its two types.
            if job.run.engine.is_cancelled or not sum(plan.learn_fusions() for plan in self._plans.values()):
                raise
            Search(job, self._space(spans)).run()

    def _space(self, spans: Mapping[Tensor, ValueRange]) -> SearchSpace:
        headroom = self.job.run.flags["headroom"]
        kept: dict[Node, str] = {}
        narrow: dict[Node, list[int]] = {}
        parts: list[ModelPart] = []
        for plan in self._plans.values():
            kept |= (own := plan.kept(spans, headroom))
            narrow |= {node: places for node in own if (places := plan.narrow_weights(node, spans))}
            taken = (kept.keys() | plan.islands(kept)) - narrow.keys()
            for group in group_by_shared([node for node in plan.forms if node not in taken], plan.ties):
                weights = {tensor for node in group for tensor in node.needs if tensor in plan.stored}
                size = 2 * sum(math.prod(tensor.stored_shape or ()) for tensor in weights)
                forms = {n: Form(narrow[n], ()) if n in narrow else plan.forms[n] for n in group}
                swaps = [Swap(n, n.outputs, [self._rounding(plan, n, form)]) for n, form in forms.items()]
                parts.append(ModelPart(swaps, [node.name for node in group], (size, 2 * size + NODE_BYTES)))
        if not parts:
            raise self.refusal("node", [KeptNode(*pair) for pair in kept.items()])
        return SearchSpace(self.job.graphs, parts, ["float16"], partial(self._build, kept, narrow, parts))

    def _build(
        self,
        fixed: Mapping[Node, str],
        narrow: Mapping[Node, list[int]],
        parts: list[ModelPart],
        selection: Selection,
    ) -> Proposal:
        unchosen = {swap.node for part in parts if part not in selection for swap in part.swaps}
        narrow = {node: places for node, places in narrow.items() if node not in unchosen}
        drafts, kept, converted = {}, dict(fixed), 0
        for file, plan in self._plans.items():
            islands = plan.islands(fixed.keys() | unchosen)
            kept |= {n: "it lies between nodes in float32" for n in plan.forms if n in islands}
            halves = plan.forms.keys() - kept.keys() - unchosen
            drafts[file], converted = self._writers[file].write(halves, narrow), converted + len(halves)
            anchor(drafts[file].graph, plan.graph)
        nodes = [
            KeptNode(node, reason, NARROW if node in narrow else "float32")
            for node, reason in kept.items()
            if node not in unchosen
        ]
        return Proposal(drafts, nodes, converted, {"headroom": self.job.run.flags["headroom"]})

    def _rounding(self, plan: Float16Plan, node: Node, form: Form) -> Replacement:
        """Return the node in float32, with each of its float16 tensors rounded as that would be."""
        message = onnx.NodeProto()
        message.CopyFrom(node.proto)
        before, after = list[onnx.NodeProto](), list[onnx.NodeProto]()
        for position in form.inputs:
            source = message.input[position]
            if node.inputs[position] in plan.masks:
                before += clamp(source, next(self._names), source := next(self._names))
            message.input[position] = rounded = next(self._names)
            before += self._round(source, rounded)
        for tensor in form.outputs:
            message.output[list(message.output).index(tensor.key)] = wide = next(self._names)
            after += self._round(wide, tensor.key)
        return Replacement([*before, message, *after])

    def _round(self, source: str, result: str) -> Iterator[onnx.NodeProto]:
        yield helper.make_node("Cast", [source], [half := next(self._names)], to=FLOAT16)
        yield helper.make_node("Cast", [half], [result], to=FLOAT)
