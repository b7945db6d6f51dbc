"""--output_shape."""

from collections.abc import Iterator, Mapping

import numpy as np

from lar import Finding, Run, UsageError, text
from lar.flags import parse_dims, port_pairs
from lar.tensors import Port, Value, describe_value


def read_shapes(run: Run) -> list[Port]:
    wanted = []
    for port, value in port_pairs(run.flags, "output_shape", run.model.visible.outputs, "output"):
        if (dims := parse_dims(value, free=("?", "-1"))) is None:
            raise UsageError(
                f"--output_shape: {value!r} is not a shape for {port.name}",
                "Write sizes like 1,10 or 1x10, ? for any size, and {} for a scalar. Put ; between outputs.",
            )
        wanted.append(Port(port.name, port.dtype, dims))
    return wanted


def check_shapes(
    wanted: list[Port], outputs: Mapping[str, Value], iteration: int, which: str
) -> Iterator[Finding]:
    for port in wanted:
        value = outputs[port.name]
        if not (isinstance(value, np.ndarray) and port.accepts(value.shape)):
            message = f"{port.name} is {describe_value(value)}, not {text.shape(port.shape)}"
            data = {"expected": port.shape, "actual": getattr(value, "shape", None)}
            yield Finding(
                "output_shape",
                "error",
                message,
                port.name,
                iteration=iteration,
                details=[f"at  {which}"],
                data=data,
            )
