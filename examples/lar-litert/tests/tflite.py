"""Tiny .tflite files."""

from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema


def tensor(name, shape, dtype="float32", *, scale=None, zero_point=0):
    """-1 is a free dimension."""
    mapping = scale and schema.QuantizationParametersT(scale=[scale], zeroPoint=[zero_point])
    return schema.TensorT(
        name=name,
        type=getattr(schema.TensorType, dtype.upper()),
        shape=[abs(size) for size in shape],
        shapeSignature=shape,
        hasRank=True,
        quantization=mapping,
    )


def save(operator, operands, result, path="model.tflite", *, signature=None):
    """A model of one operator. An operand is an input's `tensor`, or the array of a weight.

    `signature` has other names for the inputs and then the output.
    """
    tensors, buffers, inputs = [], [schema.BufferT()], []
    for index, operand in enumerate(operands):
        if isinstance(operand, np.ndarray):
            tensors.append(tensor(f"weight_{index}", operand.shape, operand.dtype.name))
            tensors[-1].buffer = len(buffers)
            buffers.append(schema.BufferT(data=np.frombuffer(operand.tobytes(), np.uint8)))
        else:
            tensors.append(operand)
            inputs += [] if operand.isVariable else [index]
    output = len(tensors)
    node = schema.OperatorT(inputs=list(range(output)), outputs=[output])
    graph = schema.SubGraphT(tensors=[*tensors, result], inputs=inputs, outputs=[output], operators=[node])
    code = getattr(schema.BuiltinOperator, operator, schema.BuiltinOperator.CUSTOM)
    kind = schema.OperatorCodeT(deprecatedBuiltinCode=min(code, 127), builtinCode=code, customCode=operator)
    model = schema.ModelT(version=3, description="tests", operatorCodes=[kind], subgraphs=[graph])
    model.buffers = buffers
    if signature:
        *given, made = map(schema.TensorMapT, signature, [*inputs, output])
        model.signatureDefs = [schema.SignatureDefT(given, [made], "serving_default")]
    return write(model, path)


def write(model, path):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    Path(path).write_bytes(builder.Output())
    return path
