"""The values of --input."""

from collections.abc import Sequence

from lar import Run, UsageError
from lar.inputs.readers import input_reader
from lar.tensors import Port, read_sets


def add_given(run: Run, ports: Sequence[Port]) -> dict[str, str]:
    """Put the values of --input into the run's sets, and return their origins."""
    signature = run.model.signature
    takers = {port.name: port for port in (*ports, *signature.defaults)}
    try:
        sets, origins = read_sets(run.flags["input"], input_reader(run, takers))
    except UsageError as error:
        for port, declared in zip(ports, signature.inputs, strict=True):
            if port != declared and error.message.startswith(f"{port.name} takes "):
                error.details.append(f"The flags set that shape. The model declares {declared}.")
        raise
    if run.feed and len(sets) > 1:
        raise UsageError("--input gives several input sets, but with a feed it can give only one")
    if twice := origins.keys() & (run.feed.names if run.feed else ()):
        raise UsageError(f"{min(twice)} is given twice: by {origins[min(twice)]} and by the feed")
    supplied = run.inputs.sets
    count = max(len(sets), len(supplied))
    run.inputs.sets = [supplied[index % len(supplied)] | sets[index % len(sets)] for index in range(count)]
    return origins
