"""Reading the user's files as the inputs of a run's model."""

from collections.abc import Mapping

from lar.context.run import Run
from lar.shared import keys
from lar.tensors import Port, Reader


def input_reader(run: Run, ports: Mapping[str, Port], kind: type[Reader] = Reader) -> Reader:
    """Return a reader for these ports, which preprocesses pictures and sound as the run says."""
    return kind(
        ports, [port.name for port in run.model.signature.inputs], run.note, run.stash[keys.PREPROCESSING]
    )
