"""Reading the user's files as the inputs of a run's model."""

from collections.abc import Mapping
from functools import partial

from lar.context.run import Run
from lar.tensors import Port, Reader


def input_reader(run: Run, ports: Mapping[str, Port]) -> Reader:
    """Return a reader for these ports, which preprocesses pictures and sound as the run says."""
    required = [port.name for port in run.model.signature.inputs]
    return Reader(ports, required, run.note, run.inputs.preprocessing, gap=partial(run.warn_of_gap, "data"))
