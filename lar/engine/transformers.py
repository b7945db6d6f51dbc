"""onnxruntime's optimiser for transformers, which a vendor's build may lack."""

from __future__ import annotations

import io
import logging
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import onnx


def fuse_transformer(model: onnx.ModelProto) -> onnx.ModelProto | None:
    """Return the model, which is used up, with the fusions for BERT and its kin, or None on failure."""
    try:
        from onnxruntime.transformers.optimizer import FusionOptions, optimize_by_fusion
    except ImportError:
        return None
    options = FusionOptions("bert")
    options.use_raw_attention_mask()  # A count of the tokens would be right only for padding at the end.
    options.enable_embed_layer_norm = False  # It takes any positions for 0, 1, 2 and so on.
    options.enable_gelu = options.enable_bias_gelu = False  # They match constants only to three digits.
    options.enable_rotary_embeddings = False  # It cuts the tables to the sizes that it guesses.
    try:
        with _without_logging(), redirect_stdout(io.StringIO()):
            fused: onnx.ModelProto = optimize_by_fusion(model, "bert", optimization_options=options).model
    except Exception:  # Its patterns take much for granted, and fail in many ways on other models.
        return None
    if all(opset.domain != "com.microsoft" for opset in fused.opset_import):
        fused.opset_import.add(domain="com.microsoft", version=1)
    return fused


@contextmanager
def _without_logging() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable()
    try:
        yield
    finally:
        logging.disable(before)
