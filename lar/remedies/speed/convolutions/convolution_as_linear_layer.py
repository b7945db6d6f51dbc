"""A convolution whose kernel is as large as its input."""

import math
from collections.abc import Iterator

import numpy as np

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.tools.building import along
from lar.remedies.speed.tools.convolution import ConvSite, convolutions
from lar.remedies.speed.tools.operands import operand
from lar.remedies.speed.tools.sizes import size_of, sizes_of

_MIN_BATCH = 4
_MIN_WEIGHTS = 1 << 14


class ConvolutionAsLinearLayer(GraphRemedy):
    name = "convolution-as-linear-layer"
    cause = (
        "A convolution covers its whole input, and reads all its weights again for each item of the batch."
    )
    cure = "It is one Gemm over the batch."
    order = 58

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        for node, shape in convolutions(editor):
            x = operand(node)
            if (sizes_of(x) or [])[1:] != list(shape[1:]) or math.prod(shape) < _MIN_WEIGHTS:
                continue
            site = ConvSite.at(editor, node) if (size_of(x, 0) or _fed_batch(editor)) >= _MIN_BATCH else None
            if site is None or any(site.layer.pads) or set(site.layer.dilations) != {1}:
                continue
            weight, bias = site.layer.weight.reshape(shape[0], -1), site.layer.bias
            rows = editor.op.Gemm(editor.op.Flatten(x), weight, bias.astype(weight.dtype), transB=1)
            yield editor.replace(site.result, along(editor, "Unsqueeze", rows, range(2, len(shape))))


def _fed_batch(editor: Editor) -> int:
    """Return the largest first size of the inputs that the model is run on."""
    fed = (value for inputs in editor.working_copy.input_sets for value in inputs.values())
    return max((len(value) for value in fed if isinstance(value, np.ndarray) and value.ndim > 1), default=1)
