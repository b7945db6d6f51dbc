"""Finding sizes at which a model runs, for its pictures and wherever 1 does not work."""

import math
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from lar import EngineError, Inference, Run, UsageError
from lar.inputs import configured, names
from lar.inputs.sites import named_shape
from lar.inputs.size_needs import NEED_ROOM
from lar.tensors import Port, Value
from lar_plugins.data.inputs import shapes
from lar_plugins.data.inputs.generator import InputGenerator

# Pyramids halve a size several times, and convolutions over sound need hundreds of samples.
SIZES = (2, 3, 4, 8, 16, 32, 64, 128, 224, 256, 384, 512, 1024, 2048, 4096, 16_000)
MAX_ELEMENTS = 2**23
"""The most elements along the searched dimensions of one input."""
MAX_SECONDS = 30
USUAL_SIDE = 224
LINES_OF_TEXT = ((48, 320), (32, 320), (64, 320))
"""A model that reads text pools a line of a certain height into one row."""


def find_sizes(
    run: Run,
    generator: InputGenerator,
    given: Mapping[str, Value],
    dims: Sequence[str],
    settled: Mapping[str, int],
    open_trial: Callable[[], Inference | None],
) -> None:
    """Give the generator a size for each picture, and for each of `dims` at which 1 does not work."""
    op_types = generator.survey.op_types
    pictures = list(_picture_sizes(run, generator, dims, settled)) if run.inputs.version > 1 else []
    # Only such a model pays for a trial. A Reshape that fails has a frozen size, which is a fault.
    needs_room = op_types is None or any(word in op_type for op_type in op_types for word in NEED_ROOM)
    if not (needs_room and (infer := open_trial())):
        generator.picture_sizes, generator.picture_origin = next(iter(pictures), ({}, ""))
        return
    deadline = time.monotonic() + MAX_SECONDS

    def runs_at(sizes: Mapping[str, int]) -> bool:
        try:
            infer({**given, **generator.complete(given, given, sizes=sizes).values})
        except (EngineError, UsageError):
            if run.engine.is_cancelled:
                raise
            return False
        return True

    for sizes, origin in pictures:
        if runs_at(sizes):
            generator.picture_sizes, generator.picture_origin = sizes, origin
            return
    # A picture that does not run at the usual size tries the others from there, and not from one pixel.
    order = sorted(SIZES, key=lambda size: (size < USUAL_SIDE, abs(size - USUAL_SIDE))) if pictures else SIZES
    if pictures and run.inputs.version > 2:  # A large picture takes long to fail.
        order = sorted(SIZES, key=lambda size: abs(math.log(size / USUAL_SIDE)))
    if not pictures and runs_at({}):
        return
    most_in_one = max(sum(dim in dims for dim in shapes.free_dims(port)) for port in generator.declared)
    for size in dict.fromkeys([*configured.image_sides(run.model.path), *order]):
        if time.monotonic() > deadline:
            break
        found = dict.fromkeys(dims, size)
        if size**most_in_one <= MAX_ELEMENTS and runs_at(found):
            for dim in (dim for dim in dims if not (pictures and dim in pictures[0][0])):
                fewer = {other: size for other in found if other != dim}
                if fewer and time.monotonic() < deadline and runs_at(fewer):
                    found = fewer
            generator.found_sizes = found
            return


def _picture_sizes(
    run: Run, generator: InputGenerator, free: Collection[str], settled: Mapping[str, int]
) -> Iterator[tuple[dict[str, int], str]]:
    """Yield sizes for the sides of pictures that are `free`, the likeliest first, each with its origin."""
    known = {dim: size for dim, size in settled.items() if dim not in free}
    if not (pictures := [sides for port in generator.declared if (sides := _sides(port, generator, known))]):
        return
    usual = [((USUAL_SIDE, USUAL_SIDE), "a usual size")]
    if run.inputs.version > 2:
        usual += [(size, "the size of a line of text") for size in LINES_OF_TEXT]
    for size, origin in (*configured.picture_sizes(run.model), *usual):
        pairs = (pair for sides in pictures for pair in zip(sides, size, strict=True))
        if sizes := {dim: side for dim, side in pairs if isinstance(dim, str) and dim in free}:
            yield sizes, origin


def _sides(port: Port, generator: InputGenerator, known: Mapping[str, int]) -> Sequence[int | str]:
    """Return the height and the width of an input that takes a picture, and nothing for any other."""
    shape, axis = named_shape(port), channel_axis(port, generator, known)
    return () if axis is None else shape[-2:] if axis == -3 else shape[-3:-1]


def channel_axis(port: Port, generator: InputGenerator, known: Mapping[str, int]) -> int | None:
    """Return the axis of the channels, counted from the end, if the input takes a picture."""
    shape = named_shape(port)
    is_pixels = port.dtype and (port.dtype.kind == "float" or port.dtype.bits == 8) and not port.containers
    if not is_pixels or len(shape) not in (3, 4) or port in generator.cache.ports or names.is_mask(port.name):
        return None
    is_named = names.is_picture(port.name)
    is_convolved = len(shape) == 4 and any("Conv" in op_type for op_type in generator.survey.op_types or ())
    for axis, sides in ((-3, shape[-2:]), (-1, shape[-3:-1])):
        channels = shape[axis]
        if isinstance(channels, str) and len(shape) == 4:
            channels = known.get(channels, channels)
        is_colour = channels == 3 and (is_convolved or names.is_height(sides[0]))
        # Four channels may be a diffusion model's latents, and one a spectrogram, which have other sizes.
        is_grey = channels == 1 and is_convolved and all(isinstance(side, str) for side in sides)
        if is_colour or is_grey or (channels in (1, 3, 4) and is_named):
            return axis
    return None
