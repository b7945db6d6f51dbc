"""onnxruntime's dynamic quantiser as a function of messages, and what devices ask of a quantised model."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import onnx

from lar.engine.providers import short_name
from lar.engine.settings import Engine
from lar.errors import EngineError


def quantise_dynamic(model: onnx.ModelProto, *, reduce_range: bool) -> onnx.ModelProto:
    """Do what `quantize_dynamic` does, by channel. Every float tensor must be declared."""
    from onnxruntime.quantization import QuantizationMode, QuantType
    from onnxruntime.quantization.onnx_quantizer import ONNXQuantizer
    from onnxruntime.quantization.quant_utils import add_infer_metadata

    add_infer_metadata(model)
    op_types = [*{node.op_type for node in model.graph.node}, "MatMul"]
    types = (QuantType.QInt8, QuantType.QUInt8)
    mode, options = QuantizationMode.IntegerOps, {"MatMulConstBOnly": True}
    with _quantising():
        quantiser = ONNXQuantizer(
            model, True, reduce_range, mode, False, *types, None, [], [], op_types, options
        )
        result: onnx.ModelProto = quantiser.quantize_model()
    return result


def needs_symmetry(engine: Engine) -> bool:
    """Return whether the device takes only int8 with a zero point of 0."""
    return short_name(engine.device.provider) in ("migraphx", "nvtensorrtrtx", "tensorrt")


@contextmanager
def _quantising() -> Iterator[None]:
    """Silence the quantisers' advice on the root logger, and turn any exception into an EngineError."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with np.errstate(all="ignore"):
            yield
    except (MemoryError, OSError):
        raise
    except Exception as error:
        raise EngineError("onnxruntime's quantiser failed", f"{type(error).__name__}: {error}") from error
    finally:
        logging.disable(before)
