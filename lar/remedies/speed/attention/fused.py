"""Attention as ONNX's own operator."""

from collections.abc import Iterator

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.attention.heads import TOKENS_FIRST
from lar.remedies.speed.attention.recognition import attentions


class FusedAttention(GraphRemedy):
    name = "attention"
    cause = "Attention is spelled out, so that heads are copied and each step passes over all the scores."
    cure = "It becomes one Attention, which reads shared keys and values without repeating them."
    order = 70

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        for found in attentions(editor, lambda: editor.reaches_opset(23)):
            parts = found.query, found.key, found.value
            is_packed = all(heads.order == TOKENS_FIRST and heads.count for heads in parts)
            inputs = [heads.packed(editor) if is_packed else heads.arranged(editor) for heads in parts]
            counts = {"q_num_heads": found.query.count, "kv_num_heads": found.key.count} if is_packed else {}
            fused = editor.op.Attention(*inputs, found.bias(), scale=float(found.scale), **counts)
            yield found.replace_by(fused, is_packed=is_packed)
