"""Making a training step of the run's model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lar import Run, UsageError, text
from lar.graph import GradientRule, Tensor
from lar.tensors import Array, Value
from lar_plugins.transform.train.backward import differentiate
from lar_plugins.transform.train.loss import add_loss, kind_of_scores
from lar_plugins.transform.train.settings import Settings
from lar_plugins.transform.train.tape import Tape
from lar_plugins.transform.train.targets import Target
from lar_plugins.transform.train.update import Update, add_update
from lar_plugins.transform.train.upgrade import upgrade
from lar_plugins.transform.train.weights import WeightSelection, choose, read_value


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
    gradients = differentiate(tape, tensors[loss], [tensors[t.key] for t in choice.candidates], rules, given)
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
    _tell_of_scalars(run, choice.constants, [w for w in gradients if w.stored_shape == ()])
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


def _tell_of_scalars(run: Run, constants: Sequence[Tensor], trained: Sequence[Tensor]) -> None:
    if constants:
        run.note(f"taken for constants, and not trained: {text.listing([t.name for t in constants])}")
    if trained:
        names = text.listing([tensor.name for tensor in trained])
        run.note(f"scalars are trained too: {names} (use --freeze for constants)")
