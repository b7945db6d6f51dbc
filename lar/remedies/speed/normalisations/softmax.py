"""Softmax and LogSoftmax, spelled out."""

from collections.abc import Iterator

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.movement.short_softmax import is_short_softmax
from lar.remedies.speed.normalisations.formulas import EXP_X
from lar.remedies.speed.normalisations.rows import all_rows


class SpelledSoftmax(GraphRemedy):
    name = "softmax"
    cause = "A softmax is spelled out, so that each of its steps passes over the whole tensor."
    cure = "It becomes one Softmax or LogSoftmax."
    order = 45

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        for rows in all_rows(editor):
            if len(rows.axes) > 1 or is_short_softmax(rows.x, rows.axes[0]):
                continue
            [axis], softmax = rows.axes, EXP_X * (EXP_X.mean() * rows.count) ** -1
            for result, formula in rows.results():
                is_log = formula.equals(softmax.log())
                if (is_log or formula.equals(softmax)) and (axis == -1 or _takes_one_axis(editor)):
                    operator = editor.op.LogSoftmax if is_log else editor.op.Softmax
                    yield editor.replace(result, operator(rows.x, axis=axis))
                    break


def _takes_one_axis(editor: Editor) -> bool:
    """An older Softmax takes all later axes too, which only opset 14 can spell for empty tensors."""
    return editor.opset >= 13 or editor.reaches_opset(14)
