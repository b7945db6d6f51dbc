"""The SGD update, as outputs that become the next iteration's inputs."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from lar.graph import Ref, Tensor
from lar.tensors import DTYPES, Value
from lar_plugins.transform.train.backward import first_reader
from lar_plugins.transform.train.settings import Settings
from lar_plugins.transform.train.tape import Tape, declare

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
        stepped = tape(
            "Sub", Ref(key, dtype), tape("Mul", gradient, tape.constant(np.full(single, rate), dtype))
        )
        update.carried[key] = tape.give(stepped, f"{key}.next", dims)
    return update
