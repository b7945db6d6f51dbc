"""Making a training step of the run's model. Its update's outputs become the next iteration's inputs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from lar import Run, UsageError, text
from lar.graph import GradientRule, Ref, Tensor
from lar.tensors import DTYPES, Array, Value
from lar_plugins.transform.train.backward import BackwardPass, first_reader
from lar_plugins.transform.train.loss import Target, add_loss, kind_of_scores
from lar_plugins.transform.train.settings import Settings
from lar_plugins.transform.train.tape import Tape, declare
from lar_plugins.transform.train.upgrade import upgrade
from lar_plugins.transform.train.weights import WeightSelection, choose, read_value

NOT_DUE, DUE = np.array(0, np.float32), np.array(1, np.float32)


@dataclass
class Update:
    carried: dict[str, str] = field(default_factory=dict)
    sums: dict[str, str] = field(default_factory=dict)
    """For each weight, the input with its gradients since the last update."""
    switch: str = ""
    """The input that says whether a step applies those."""
    first_values: dict[str, Value] = field(default_factory=dict)
    """The first values of the sums and the switch."""


def add_update(tape: Tape, gradients: Mapping[Tensor, Ref], settings: Settings) -> Update:
    update, rate = Update(), settings.rate(settings.accumulate)
    if settings.accumulate > 1:
        update.switch = tape.claim("update_is_due")
        update.first_values[update.switch] = NOT_DUE
        tape.inputs.append(declare(update.switch, "float32", ()))
    for weight, gradient in gradients.items():
        key, dtype, dims = weight.key, gradient.dtype, weight.stored_shape or ()
        tape.begin(f"{key}/update", "update", first_reader(weight))
        tape.inputs.append(declare(key, dtype, dims))
        # Over a last axis of 1, the engine broadcasts a scalar many times faster if the ranks agree.
        single = [1] * len(dims) if dims[-1:] == (1,) else []
        if update.switch:
            update.sums[key] = name = tape.claim(f"{key}.grad_sum")
            update.first_values[name] = np.zeros(dims, DTYPES[dtype].numpy)
            tape.inputs.append(declare(name, dtype, dims))
            total = tape("Add", Ref(name, dtype), gradient)
            is_due = tape.cast(Ref(update.switch, "float32"), dtype)
            gradient = tape("Mul", total, tape("Reshape", is_due, single) if single else is_due)
            update.carried[name] = tape.give(tape("Sub", total, gradient), f"{name}.next", dims)
        change = tape("Mul", gradient, tape.constant(np.full(single, rate), dtype))
        update.carried[key] = tape.give(tape("Sub", Ref(key, dtype), change), f"{key}.next", dims)
    return update


@dataclass
class TrainingStep:
    loss: str
    """The output's name."""
    scores: str | None
    """What the NLL loss takes the model's output for."""
    weights: list[str]
    parameters: int
    frozen: list[str]
    update: Update


def build_step(run: Run, targets: Sequence[Target], settings: Settings) -> TrainingStep:
    model, given = run.graph_model, run.inputs.sets[0]
    choice = choose(run, settings)
    upgrade(model, given)
    scores = kind_of_scores(model.graph, targets[0]) if settings.loss == "nll" else None
    loss = add_loss(model, targets, given, settings)

    rules: dict[str, GradientRule] = {}
    for offered in reversed(run.hook.lar_gradient_rules()):
        rules |= offered
    tape, tensors = Tape(model), model.graph.tensors
    candidates = [tensors[tensor.key] for tensor in choice.candidates]
    gradients = BackwardPass(tape, candidates, rules).run(tensors[loss], given)
    if not gradients:
        raise _nothing_to_train(choice)
    update = add_update(tape, gradients, settings)
    first_values = {weight.key: _first_value(run, weight) for weight in gradients} | update.first_values
    tape.commit()

    for value in first_values.values():
        assert isinstance(value, np.ndarray)
        value.flags.writeable = False
    run.inputs.sets = [values | first_values for values in run.inputs.sets]
    run.inputs.carried |= update.carried
    model.internal |= {*first_values, *update.carried.values()}
    if constants := [tensor.name for tensor in choice.constants]:
        run.note(f"taken for constants, and not trained: {text.listing(constants)}")
    if scalars := [weight.name for weight in gradients if weight.stored_shape == ()]:
        run.note(f"scalars are trained too: {text.listing(scalars)} (use --freeze for constants)")
    if idle := [t.name for t in choice.candidates if t.consumers and tensors[t.key] not in gradients]:
        run.note(f"no gradient reaches these weights, so they stay as they are: {text.listing(idle)}")
    parameters = sum(math.prod(weight.stored_shape or ()) for weight in gradients)
    frozen = [weight.key for weight in choice.frozen]
    return TrainingStep(loss, scores, [weight.key for weight in gradients], parameters, frozen, update)


def _first_value(run: Run, weight: Tensor) -> Value:
    given = run.inputs.sets[0].get(weight.key)
    value: Array | None = given.view() if isinstance(given, np.ndarray) else read_value(weight)
    if value is not None and value.shape != weight.stored_shape:
        shapes = f"{text.shape(weight.stored_shape)}, but is given as {text.shape(value.shape)}"
        raise UsageError(f"--train: the weight {weight.name} is stored as {shapes}")
    return value


def _nothing_to_train(choice: WeightSelection) -> UsageError:
    if choice.frozen:
        return UsageError("--train has nothing to train: --freeze leaves no weight that the loss depends on")
    return UsageError(
        "--train has nothing to train: the loss depends on no weight",
        "Weights are the main graph's float initializers. Constant nodes and quantised values stay fixed.",
    )
