"""Gradients from lar, and from finite differences of the user's model on plain onnxruntime."""

import numpy as np
import onnx

import lar

from support import save, unoptimized_session


def first_iteration(model, plugins=(), **flags):
    seen = []

    class Spy:
        @lar.hookimpl
        def lar_after_iteration(self, iteration):
            seen.append(iteration)

    path = save(model) if isinstance(model, onnx.ModelProto) else model
    settings = {"iter": 1, "warmup_iter": 0, "multithread": 1, "quiet": True, **flags}
    return lar.run(path, plugins=[Spy(), *plugins], **settings), seen[0]


def gradients(model, plugins=(), **flags):
    """The first step's, by weight. The sums of --accumulate hold them without the rounding of an update."""
    report, iteration = first_iteration(model, plugins, train=True, accumulate=2, **flags)
    return {name: iteration.outputs[f"{name}.grad_sum.next"] for name in report["train"]["weights"]}


def with_weights_as_inputs(model, names):
    """A function from inputs and these weights to the outputs."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for index, stored in reversed(list(enumerate(copy.graph.initializer))):
        if stored.name in names:
            copy.graph.input.append(
                onnx.helper.make_tensor_value_info(stored.name, stored.data_type, stored.dims)
            )
            del copy.graph.initializer[index]
    session = unoptimized_session(copy)
    return lambda values: session.run(None, values)


def weights_of(model):
    model = model if isinstance(model, onnx.ModelProto) else onnx.load(model)
    return {stored.name: onnx.numpy_helper.to_array(stored) for stored in model.graph.initializer}


def central_difference(loss, values, name, direction, step):
    """The slope of `loss` along a direction of one value."""
    value = values[name]
    above, below = (
        loss(values | {name: np.asarray(value + s * direction, value.dtype)}) for s in (step, -step)
    )
    return (above - below) / (2 * step)
