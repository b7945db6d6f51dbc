"""Constant scales and shifts of a layer's input."""

from collections.abc import Iterator

import onnx_ir as ir

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.activations.gelu import nodes_of_fused_gelus
from lar.remedies.speed.scales.layers import LinearLayer
from lar.remedies.speed.tools.operands import is_standard
from lar.remedies.speed.tools.scaling import Scaling, scalings
from lar.tensors import Array


class ScaleBeforeLayer(GraphRemedy):
    name = "scale-before-layer"
    cause = "The input of a convolution or a linear layer is scaled or shifted by constants in extra passes."
    cure = "The constants are folded into the layer's weight and bias, unless padding would be shifted too."
    order = 61

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        for run in scalings(editor, nodes_of_fused_gelus(editor)):
            if run.result.is_graph_output() or run.shifts_far or _ends_a_normalisation(run):
                continue
            # The passes remain unless every reader can do without them.
            layers = [LinearLayer.of(reader) for reader in run.result.consumers()]
            plans = [(layer, _folded(editor, run, layer)) for layer in layers if layer] if all(layers) else []
            if plans and all(weights for _, weights in plans):
                names: list[str] = []
                for layer, weights in plans:
                    assert weights is not None
                    names += editor.replace(
                        layer.node.outputs[0], layer.on(editor, run.source, *weights)
                    ).nodes
                yield Change(names)


def _folded(editor: Editor, run: Scaling, layer: LinearLayer) -> tuple[Array, Array] | None:
    constants = run.per_channel(layer.axis, layer.rank, layer.inputs)
    if constants is None or not _keeps_shape(run, layer):
        return None
    if run.shift.any() and not layer.takes_input_shift(editor):
        return None
    return layer.with_scaled_input(editor, *constants)


def _keeps_shape(run: Scaling, layer: LinearLayer) -> bool:
    """Return whether the layer can read the source itself, which the constants might have broadcast."""
    shape = run.source.shape
    if shape is None or len(shape) != layer.rank:
        return run.factor.size == 1 and run.factor.ndim < layer.rank
    return run.factor.size == 1 or shape[layer.axis] == layer.inputs


def _ends_a_normalisation(run: Scaling) -> bool:
    """Return whether it is the gain of a normalisation that is spelled out, which a fusion needs."""
    maker = run.source.producer()
    if maker is None or not is_standard(maker, "Cast", "Div", "Mul") or run.factor.size == 1:
        return False
    makers: list[ir.Node | None] = [maker, *(value.producer() for value in maker.inputs if value)]
    return any(is_standard(node, "Div", "Reciprocal", "Sqrt", "Cast") for node in makers)
