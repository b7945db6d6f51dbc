"""Tiny models for remedies, written as their nodes alone."""

import numpy as np
import onnx
from onnx import helper

from remedying import build, cured, left_alone, noise
from support import unoptimized_session


def ints(*values):
    return np.array(values, np.int64)


def sketch(body, inputs, opset=17, shapes=None, outputs="y", **weights):
    """Return a model with these inputs, and the inputs. A tuple stands for noise of that shape.

    `shapes` declares other shapes than theirs, with names for the free sizes.
    """
    inputs = {k: noise(*v, seed=len(k) + ord(k[0])) if isinstance(v, tuple) else v for k, v in inputs.items()}
    model = build(f"g () => () {{ {body} }}", opset, **weights)
    for name, value in inputs.items():
        model.graph.input.append(_port(name, value, (shapes or {}).get(name, value.shape)))
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs.split())
    for info, value in zip(model.graph.output, unoptimized_session(model).run(None, inputs), strict=True):
        info.CopyFrom(_port(info.name, value, [None] * value.ndim))
    return model, inputs


def _port(name, value, shape):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), shape)


def settled(remedy, model, *input_sets, **options):
    """Return the model that the remedy has cured, in which it finds nothing more to do."""
    after = cured(remedy, model, *input_sets, **options)
    assert left_alone(remedy, after, *input_sets, **options)
    return after


def body_types(model):
    """Return the operators in the first subgraph."""
    body = next(each.g for node in model.graph.node for each in node.attribute if each.HasField("g"))
    return [node.op_type for node in body.node if node.op_type != "Constant"]
