"""The size of a generated picture, where the model leaves that free."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from lar import Run
from lar.inputs import configured, names
from lar.inputs.sites import named_shape
from lar.tensors import Port
from lar_plugins.data.inputs.generator import InputGenerator

USUAL_SIDE = 224


def picture_sizes(
    run: Run, generator: InputGenerator, free: Collection[str], settled: Mapping[str, int]
) -> Iterator[tuple[dict[str, int], str]]:
    """Yield sizes for the sides of pictures that are `free`, the likeliest first, each with its origin."""
    known = {dim: size for dim, size in settled.items() if dim not in free}
    if not (pictures := [sides for port in generator.declared if (sides := _sides(port, generator, known))]):
        return
    usual = (USUAL_SIDE, USUAL_SIDE), "a usual size"
    for size, origin in (*configured.picture_sizes(run.model), usual):
        pairs = (pair for sides in pictures for pair in zip(sides, size, strict=True))
        if sizes := {dim: side for dim, side in pairs if isinstance(dim, str) and dim in free}:
            yield sizes, origin


def _sides(port: Port, generator: InputGenerator, known: Mapping[str, int]) -> Sequence[int | str]:
    """Return the height and the width of an input that takes a picture, and nothing for any other."""
    shape = named_shape(port)
    is_pixels = port.dtype and (port.dtype.kind == "float" or port.dtype.bits == 8) and not port.containers
    if not is_pixels or len(shape) not in (3, 4) or port in generator.cache.ports or names.is_mask(port.name):
        return ()
    is_named = names.is_picture(port.name)
    is_convolved = len(shape) == 4 and any("Conv" in op_type for op_type in generator.survey.op_types or ())
    for channels, sides in ((shape[-3], shape[-2:]), (shape[-1], shape[-3:-1])):
        if isinstance(channels, str) and len(shape) == 4:
            channels = known.get(channels, channels)
        has_height = names.is_height(sides[0])
        # Four channels may be a diffusion model's latents, and one a spectrogram, which have other sizes.
        is_grey = channels == 1 and is_convolved and all(isinstance(side, str) for side in sides)
        if (
            (channels == 3 and (is_convolved or has_height))
            or is_grey
            or (channels in (1, 3, 4) and is_named)
        ):
            return sides
    return ()
