"""Sound models on which one of the engine's optimisers fails.

A node that only copies its input keeps the optimisers from seeing a pattern. The engine removes an Identity
first, so the copy is a Concat or a Max of one input. A search finds the few places that need one.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import onnx

from lar import text
from lar.errors import EngineError
from lar.graph.names import FreshNames
from lar.graph.protos import bodies, names_in
from lar.remedies.remedy import Change
from lar.remedies.repairing import Proof, Repair, Unproved, Unrepairable
from lar.remedies.tools.scopes import label, scopes
from lar.remedies.working_copy import WorkingCopy
from lar.tensors import Discrepancy, Tolerance

SEARCH_SECONDS = 120
"""After this long the search settles for the places that it has."""
MIN_SNR_DB = 30
"""The optimisers themselves move the outputs of a model in low precision by nearly as much."""
OPTIMISERS = """
    AttentionFusion BiasGeluFusion BiasSoftmaxFusion CommonSubexpressionElimination ConstantFolding
    ConstantSharing ConvActivationFusion ConvAddActivationFusion ConvAddFusion ConvBNFusion ConvMulFusion
    ClipQuantRewrite DivMulFusion DoubleQDQPairsRemover DynamicQuantizeMatMulFusion EmbedLayerNormFusion
    FastGeluFusion FuseReluClip GatherSliceToSplitFusion GatherToSliceFusion GeluFusionL1 GeluFusionL2
    GemmActivationFusion GemmSumFusion GemmTransposeFusion LayerNormFusionL1 LayerNormFusionL2
    MatMulActivationFusion MatMulAddFusion MatMulIntegerToFloatFusion MatMulNBitsFusion MatMulScaleFusion
    MatMul_BatchNormalization_Fusion MatmulTransposeFusion NchwcTransformer NhwcTransformer NotWhereFusion
    Pad_Fusion QDQPropagationTransformer QDQS8ToU8Transformer QDQSelectorActionTransformer QuickGeluFusion
    ReluQuantRewrite ReshapeFusion SimplifiedLayerNormFusion SkipLayerNormFusion TransposeOptimizer
    WeightBiasQuantization"""
_DISABLED = "optimization.disable_specified_optimizers"
_NUMBERS = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT16)

T = TypeVar("T")


class _Seam(NamedTuple):
    """An output of a node, after which a copy can go."""

    op_type: str
    body: int
    node: int
    output: int
    label: str
    has_axes: bool


class OptimiserFailsToLoad(Repair):
    name = "optimiser-fails-to-load"
    cause = "The model loads only without optimisation, as an optimiser of the engine fails on it."
    cure = "A node that only copies its input now stops the optimiser from rewriting that place."
    order = 80
    is_for_invalid = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        if not (error := _error(model)) or _error(_with(model, optimization="none")):
            return []
        culprit = _culprit(model)
        sites = _sites(model.proto)
        if _error(_with_copies(model, sites)):
            way_out = text.flag("session_option", f"{_DISABLED}={culprit}") if culprit else "--opt_level none"
            raise Unrepairable(
                f"the engine's optimiser {culprit}".rstrip() + " fails on it, and no edit keeps it away",
                *error.details,
                f"The model works with {way_out}. Use that setting, or another onnxruntime.",
            )
        needed = _fewest(sites, lambda some: not _error(_with_copies(model, some)))
        model.proto = _with_copies(model, needed).proto
        subject = culprit or "The optimiser"
        return [
            Change([site.label], f"{subject} fails after {site.label} ({site.op_type}).") for site in needed
        ]

    def prove(self, before: WorkingCopy, after: WorkingCopy) -> Proof | None:
        try:
            plain, optimised = (
                each.engine.open(each.source(), purpose="checking").inference()
                for each in (_with(before, optimization="none"), after)
            )
            found = Discrepancy(Tolerance())
            for inputs in after.input_sets:
                found.add(list(plain(inputs)), list(optimised(inputs)))
        except EngineError:
            return None  # A later remedy has yet to make it run.
        if not (found.passed or found.snr_db >= MIN_SNR_DB or after.graph().is_random):
            raise Unproved(
                f"once it is optimised, the model gives other numbers: {found.rows('instead of')[0][1]}",
                "Run the original with --opt_level none, or use another onnxruntime.",
            )
        return Proof(
            "unoptimised-engine", "Optimised, it gives what the original gives without optimisation."
        )


class OptimiserFailsToRun(OptimiserFailsToLoad):
    name = "optimiser-fails-to-run"
    cause = "The model runs only without optimisation, as an optimiser of the engine breaks it."
    needs_inputs = True


def _error(model: WorkingCopy) -> EngineError | None:
    """Return the error with which the model fails to load, or to run on its first inputs."""
    try:
        session = model.engine.open(model.source(), purpose="checking")
        for inputs in model.input_sets[:1]:
            session.inference()(inputs)
    except EngineError as error:
        if model.engine.is_cancelled:
            raise
        return error.with_traceback(None)
    return None


def _with(model: WorkingCopy, **settings: Any) -> WorkingCopy:
    return replace(model, engine=replace(model.engine, **settings))


def _culprit(model: WorkingCopy) -> str:
    """Return the name of the one optimiser without which the model works, if there is one."""

    def works_without(names: Sequence[str]) -> bool:
        return not _error(_with(model, config=model.engine.config | {_DISABLED: ";".join(names)}))

    names = OPTIMISERS.split()
    if not works_without(names):
        return ""
    return ";".join(_fewest(names, works_without))


def _fewest(items: Sequence[T], works: Callable[[Sequence[T]], bool]) -> list[T]:
    """Return some of the items, of which all together work, such that none of them can be left out."""
    deadline = time.monotonic() + SEARCH_SECONDS

    def among(kept: list[T], candidates: list[T], has_grown: bool) -> list[T]:
        if time.monotonic() > deadline:
            return candidates
        if has_grown and works(kept):
            return []
        if len(candidates) < 2:
            return candidates
        first, second = candidates[: len(candidates) // 2], candidates[len(candidates) // 2 :]
        of_second = among(kept + first, second, True)
        return among(kept + of_second, first, bool(of_second)) + of_second

    return among([], list(items), False)


def _sites(model: onnx.ModelProto) -> list[_Seam]:
    """Return the places between two nodes. Those after one operator lie together, as a fault recurs there."""
    sites = []
    for number, scope in enumerate(scopes(model)):
        read = {name for node in scope.body.node for name in node.input}
        for position, node in enumerate(scope.body.node):
            for index, name in enumerate(node.output):
                has_axes, is_number = bool(scope.rank(name)), scope.element_type(name) in _NUMBERS
                if name and name in read and node.op_type != "Constant" and (has_axes or is_number):
                    sites.append(_Seam(node.op_type, number, position, index, label(node), has_axes))
    return sorted(sites)


def _with_copies(model: WorkingCopy, sites: Sequence[_Seam]) -> WorkingCopy:
    edited = model.copy()
    fresh, by_body = FreshNames(names_in(edited.proto)), list(bodies(edited.proto))
    for site in sorted(sites, key=lambda site: (site.body, -site.node)):
        body = by_body[site.body]
        node = body.node[site.node]
        name, node.output[site.output] = node.output[site.output], fresh(f"{node.output[site.output]}_apart")
        kind: dict[str, Any] = {"op_type": "Concat", "axis": 0} if site.has_axes else {"op_type": "Max"}
        copy = onnx.helper.make_node(
            inputs=[node.output[site.output]], outputs=[name], name=fresh(f"{name}_copy"), **kind
        )
        body.node.insert(site.node + 1, copy)
    return edited
