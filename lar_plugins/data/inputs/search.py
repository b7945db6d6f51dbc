"""Finding sizes at which a model runs, for its pictures and wherever 1 does not work."""

import time
from collections.abc import Mapping, Sequence

from lar import EngineError, Run, UsageError
from lar.inputs import configured
from lar.inputs.size_needs import NEED_ROOM
from lar.inputs.trial import open_trial
from lar.tensors import Value
from lar_plugins.data.inputs import shapes
from lar_plugins.data.inputs.generator import Completion, InputGenerator
from lar_plugins.data.inputs.pictures import USUAL_SIDE, picture_sizes

# Pyramids halve a size several times, and convolutions over sound need hundreds of samples.
SIZES = (2, 3, 4, 8, 16, 32, 64, 128, 224, 256, 384, 512, 1024, 2048, 4096, 16_000)
MAX_ELEMENTS = 2**23
"""The most elements along the searched dimensions of one input."""
MAX_SECONDS = 30


def find_sizes(run: Run, generator: InputGenerator, given: Mapping[str, Value], first: Completion) -> None:
    """Give the generator a size for each picture, and for each dimension at which 1 does not work."""
    batches, op_types = shapes.batch_dims(generator.declared), generator.survey.op_types
    dims = [dim for dim in first.sizes.defaulted if dim not in batches]
    if not dims or generator.cache.past:
        return
    pictures = (
        list(picture_sizes(run, generator, dims, first.sizes.by_name)) if run.inputs.version > 1 else []
    )
    # Only such a model pays for a trial. A Reshape that fails has a frozen size, which is a fault.
    needs_room = op_types is None or any(word in op_type for op_type in op_types for word in NEED_ROOM)
    if not (needs_room and (infer := open_trial(run))):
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
    if not pictures and runs_at({}):
        return
    for size in dict.fromkeys([*configured.image_sides(run.model.path), *order]):
        if time.monotonic() > deadline:
            break
        if size ** _most_in_one(generator, dims) <= MAX_ELEMENTS and runs_at(
            found := dict.fromkeys(dims, size)
        ):
            for dim in (dim for dim in dims if not (pictures and dim in pictures[0][0])):
                fewer = {other: size for other in found if other != dim}
                if fewer and time.monotonic() < deadline and runs_at(fewer):
                    found = fewer
            generator.found_sizes = found
            return


def _most_in_one(generator: InputGenerator, dims: Sequence[str]) -> int:
    return max(sum(dim in dims for dim in shapes.free_dims(port)) for port in generator.declared)
