"""What an input's name says of its values, for all that the graph leaves open."""

import math
import re
from collections.abc import Iterator

from lar.inputs import names
from lar_plugins.data.inputs.recipes import Rank, Recipe, Subject, ValueNeed, constant


def name_needs(subject: Subject) -> Iterator[ValueNeed]:
    name, kind, past, version = subject.port.name, subject.kind, subject.past, subject.version
    if names.is_mask(name) and kind in ("bool", "integer", "float"):
        yield ValueNeed(constant(1, "a mask"), Rank.MASK)
    elif kind == "integer" and names.is_positions(name, version):
        yield positions(subject)
    elif kind == "integer" and names.is_length(name, version):
        if past is not None and names.is_total(name):
            length = past + subject.new
        elif past is not None and names.is_past(name):
            length = past
        else:
            length = _sequence_length(subject)
        yield ValueNeed(constant(length, "lengths"), Rank.LENGTH)
    elif kind in ("integer", "float") and names.is_picture_size(name, version) and subject.shape[-1:] == (2,):
        images = [shape for shape in subject.shapes.values() if len(shape) == 4]
        if image := max(images, key=math.prod, default=None):
            has_channels_last = image[3] in (1, 3, 4) and image[1] not in (1, 3, 4)
            sides = image[1:3] if has_channels_last else image[2:]
            yield ValueNeed(Recipe(role="the image's size", exactly=sides), Rank.IMAGE_SIZE)


def positions(subject: Subject) -> ValueNeed:
    delays = subject.delays if subject.shape[-2:-1] == (len(subject.delays),) else ()
    return ValueNeed(
        Recipe(subject.past or 0, math.inf, "positions", counts_up=True, delays=delays), Rank.CACHE
    )


def _sequence_length(subject: Subject) -> int:
    """Return the length of the input that the subject describes: one named like it, or else the first."""
    lengths, shapes = subject.port, subject.shapes
    others = [port for port, shape in shapes.items() if port is not lengths and len(shape) > 1]
    if not others or names.is_past(lengths.name):
        return 1
    stem = re.split(r"[\W_]", lengths.name)[0]
    described = next((port for port in others if port.name.startswith(stem)), others[0])
    axes = list(zip(described.shape or (), shapes[described], strict=False))
    batch = next(iter(lengths.shape or ()), None)
    is_batch_axis = [names.is_batch(dim) or (isinstance(dim, str) and dim == batch) for dim, _ in axes]
    axes = (
        [axis for axis, skip in zip(axes, is_batch_axis, strict=True) if not skip]
        if any(is_batch_axis)
        else axes[1:]
    )
    free = [size for dim, size in axes if not isinstance(dim, int)]
    # Where it could be either of several axes, the shortest is valid for all.
    return min(free or [size for _, size in axes], default=1)
