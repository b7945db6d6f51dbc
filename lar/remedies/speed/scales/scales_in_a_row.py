"""Several constant scales and shifts of one tensor."""

from collections.abc import Iterator

import numpy as np

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.activations.gelu import nodes_of_fused_gelus
from lar.remedies.speed.tools.scaling import is_storable, scalings


class ScalesInARow(GraphRemedy):
    name = "scales-in-a-row"
    cause = (
        "A tensor is scaled or shifted by constants several times in a row, with a pass over memory for each."
    )
    cure = "The constants are combined into one Mul and one Add."
    order = 65

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        for run in scalings(editor, nodes_of_fused_gelus(editor)):
            assert run.source.dtype is not None
            dtype, has_shift = run.source.dtype.numpy(), bool(run.shift.any())
            has_factor = bool((run.factor != 1).any()) or not has_shift
            if len(run.nodes) <= has_factor + has_shift or run.shifts_far:
                continue
            if is_storable(run.factor, run.shift, 1 / np.where(run.factor, run.factor, 1), dtype=dtype):
                result = editor.op.Mul(run.source, run.factor.astype(dtype)) if has_factor else run.source
                yield editor.replace(
                    run.result, editor.op.Add(result, run.shift.astype(dtype)) if has_shift else result
                )
