"""onnxruntime's quantisers, as functions of messages and arrays."""

import logging
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import onnx
from onnxruntime.capi import onnxruntime_pybind11_state as native
from onnxruntime.quantization import QuantizationMode, QuantType
from onnxruntime.quantization.calibrate import CalibrationMethod, TensorsData
from onnxruntime.quantization.onnx_quantizer import ONNXQuantizer
from onnxruntime.quantization.qdq_quantizer import QDQQuantizer
from onnxruntime.quantization.quant_utils import add_infer_metadata

from lar.errors import EngineError
from lar.tensors.types import Array


class QuantisedBlocks(NamedTuple):
    """A matrix as MatMulNBits takes it: a row of blocks for each of its columns."""

    packed: Array
    scales: Array
    zero_points: Array


def quantise_dynamic(model: onnx.ModelProto, *, is_signed: bool, reduce_range: bool) -> onnx.ModelProto:
    """Do what `quantize_dynamic` does, by channel. Every float tensor must be declared."""
    op_types = [*{node.op_type for node in model.graph.node}, "MatMul"]
    types = (QuantType.QInt8 if is_signed else QuantType.QUInt8, QuantType.QUInt8)
    mode, options = QuantizationMode.IntegerOps, {"MatMulConstBOnly": True}
    with _quantising(model):
        quantiser = ONNXQuantizer(
            model, True, reduce_range, mode, False, *types, None, [], [], op_types, options
        )
        result: onnx.ModelProto = quantiser.quantize_model()
    return result


def quantise_static(
    model: onnx.ModelProto,
    nodes: Collection[str],
    ranges: Mapping[str, tuple[float, float]],
    *,
    reduce_range: bool,
    float_results: Collection[str],
) -> onnx.ModelProto:
    """Do what `quantize_static` does after calibrating: put QDQ pairs round these nodes, by channel.

    The operators in `float_results` leave their outputs in float32.
    """
    op_types = list({node.op_type for node in model.graph.node if node.name in nodes})
    extremes = {name: tuple(np.array(end, np.float32) for end in ends) for name, ends in ranges.items()}
    options = {"OpTypesToExcludeOutputQuantization": list(float_results), "ForceQuantizeNoInputCheck": True}
    with _quantising(model):
        data, types = TensorsData(CalibrationMethod.MinMax, extremes), (QuantType.QInt8, QuantType.QUInt8)
        quantiser = QDQQuantizer(model, True, reduce_range, *types, data, list(nodes), [], op_types, options)
        result: onnx.ModelProto = quantiser.quantize_model()
    return result


def quantise_blocks(matrix: Array, bits: int, block_size: int) -> QuantisedBlocks:
    """Call the kernel behind `MatMulNBitsQuantizer`, whose own module configures logging on import."""
    rows, columns = matrix.shape
    blocks, per_byte = -(-rows // block_size), 8 // bits
    padded = np.ascontiguousarray(np.pad(matrix, ((0, blocks * block_size - rows), (0, 0))))
    packed = np.zeros((columns, blocks, block_size // per_byte), np.uint8)
    scales = np.zeros((columns, blocks), matrix.dtype)
    zero_points = np.zeros((columns, -(-blocks // per_byte)), np.uint8)
    kernel = native.quantize_matmul_4bits if bits == 4 else native.quantize_matmul_8bits
    kernel(packed, padded, scales, zero_points, block_size, columns, rows, False)
    return QuantisedBlocks(packed, scales, zero_points)


@contextmanager
def _quantising(model: onnx.ModelProto) -> Iterator[None]:
    """Silence the quantisers' advice on the root logger, and turn any exception into an EngineError."""
    add_infer_metadata(model)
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
