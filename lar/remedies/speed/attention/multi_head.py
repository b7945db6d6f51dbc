"""Attention as onnxruntime's operator, which needs no newer opset and which more devices have."""

from collections.abc import Iterator

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.attention.heads import HEADS_FIRST
from lar.remedies.speed.attention.recognition import attentions


class MultiHeadAttention(GraphRemedy):
    name = "multi-head-attention"
    cause = "Attention is spelled out, so that each of its steps is a kernel that passes over all the scores."
    cure = "It becomes onnxruntime's MultiHeadAttention."
    order = 80

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        if editor.working_copy.is_portable:
            return
        for found in attentions(editor, lambda: editor.opset >= 9):
            query, key, value = found.query, found.key, found.value
            if not query.count or not query.count == key.count == value.count:
                continue
            # It takes the keys and values of a cache as they are, if they have as many features.
            is_cached = key.order == value.order == HEADS_FIRST and key.sizes[3] == value.sizes[3]
            memory = [heads.source if is_cached else heads.packed(editor) for heads in (key, value)]
            inputs = query.packed(editor), *memory, None, None, found.bias()
            fused = editor.op.MultiHeadAttention(
                *inputs, num_heads=query.count, scale=float(found.scale), _domain="com.microsoft"
            )
            yield found.replace_by(fused, is_packed=True)
