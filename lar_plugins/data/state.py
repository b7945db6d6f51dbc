"""--state: an output becomes the next iteration's input."""

import re
from collections.abc import Iterator, Mapping
from functools import partial

from lar import Flags, Model, Need, Option, Run, Signature, UsageError, text
from lar.flags import split_pairs
from lar.tensors import Port


def lar_add_flags(flags: Flags) -> None:
    flags.add_value(
        "state",
        "Carry an output into the next iteration's input. A * on both sides stands for the same text.",
        metavar="OUTPUT:INPUT",
        repeat=True,
        setup=True,
    )


def lar_create_option(flags: Flags, model: Model) -> Option | None:
    if not flags["state"]:
        return None
    return NamedState() if model.is_stepped else CarriedState()


class NamedState(Option):
    """--state for a generation, where the outputs go into the next step."""

    def lar_before_load(self, run: Run) -> None:
        run.model.named_pairs = partial(_checked_pairs, run.flags)


class CarriedState(Option):
    executor_needs = (Need.ONE_PROCESS, Need.CARRIED_STATE)

    def lar_after_load(self, run: Run) -> None:
        for output, taker in _checked_pairs(run.flags, run.model.signature):
            if run.inputs.carried.setdefault(taker, output) != output:
                raise UsageError(f"--state: both {run.inputs.carried[taker]} and {output} go into {taker}")
            if run.feed and taker in run.feed.names:
                raise UsageError(f"--state: {taker} is also fed", "Give its first value with --input.")


def _checked_pairs(flags: Flags, signature: Signature) -> Iterator[tuple[str, str]]:
    outputs = {port.name: port for port in signature.outputs}
    inputs = signature.settable
    for output, taker in _pairs(flags, outputs):
        _check(_find(output, outputs, "output"), _find(taker, inputs, "input"))
        yield output, taker


def _pairs(flags: Flags, outputs: Mapping[str, Port]) -> Iterator[tuple[str, str]]:
    for name, given in split_pairs(flags["state"], outputs):
        rest = str(given)
        if name is None:
            name, colon, rest = (part.strip() for part in rest.partition(":"))
            if not colon:
                raise UsageError(f"--state {name!r}: expected OUTPUT:INPUT")
        if name in outputs or not name.count("*") == rest.count("*") == 1:
            yield name, rest
            continue
        pattern = re.compile("(.*)".join(map(re.escape, name.split("*"))), re.DOTALL)
        matches = list(filter(None, map(pattern.fullmatch, outputs)))
        yield from [(match[0], rest.replace("*", match[1])) for match in matches] or [(name, rest)]


def _find(name: str, ports: Mapping[str, Port], noun: str) -> Port:
    if name not in ports:
        known = f"The model's {noun}s: {text.listing(list(ports), 12) or 'none'}"
        raise UsageError(
            f"--state OUTPUT:INPUT: the model has no {noun} {name!r}", known, *text.suggestion(name, ports)
        )
    return ports[name]


def _check(output: Port, taker: Port) -> None:
    """Refuse an output that does not fit the input, as far as the model declares them."""
    fits = output.dtype is None or output.dtype == taker.dtype
    if output.shape is not None and taker.shape is not None:
        pairs = zip(output.shape, taker.shape, strict=False)
        differs = any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs)
        fits &= len(output.shape) == len(taker.shape) and not differs
    if not fits:
        raise UsageError(f"--state: {output.name} is {output}, but {taker.name} takes {taker}")
