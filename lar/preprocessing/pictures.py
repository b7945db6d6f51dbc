"""The steps from a picture to a model's input, as flags or a configuration give them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

from lar.errors import UsageError
from lar.preprocessing.config import TIMM, Config, is_number, is_whole

Size = tuple[int, int]
"""A width and a height."""

FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")
"""The filters, in the order of Pillow's numbers, which transformers stores."""
MAX_SIDE = 2**14

_HALF = (0.5,) * 3, (0.5,) * 3
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_CLIP = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)


class Family(NamedTuple):
    """What a class of transformers does where its file says nothing."""

    is_square: bool
    """Whether a bare number as the size means a square, and not the shorter side."""
    crops: bool
    interpolation: str
    statistics: tuple[tuple[float, ...], tuple[float, ...]]


_FAMILIES = {
    "vit": Family(True, False, "bilinear", _HALF),
    "siglip": Family(True, False, "bicubic", _HALF),
    "deit": Family(True, True, "bicubic", _HALF),
    "beit": Family(True, True, "bicubic", _HALF),
    "clip": Family(False, True, "bicubic", _CLIP),
    "bit": Family(False, True, "bicubic", _CLIP),
    "mobilenetv2": Family(False, True, "bilinear", _HALF),
    "convnext": Family(False, False, "bilinear", _HALF),
    "detr": Family(False, False, "bilinear", _IMAGENET),
}
_OWN_STEPS = {"depthpro", "layoutlmv2", "levit", "perceiver"}
"""These classes do more than their files show, or do it in another order."""
_FOLLOWED = {"do_resize", "do_center_crop", "do_rescale", "do_normalize", "do_convert_rgb"}
_FOR_LABELS = {"do_reduce_labels", "do_convert_annotations"}
_NOT_FOLLOWED = {"crop_pct", "keep_aspect_ratio", "size_divisor", "rescale_offset", "include_top", "pad_size"}


@dataclass(frozen=True)
class PictureRecipe:
    """The steps that make a picture into a tensor.

    With its defaults, a picture is stretched to the input's size and scaled to [0, 1].
    """

    origin: str = ""
    size: Size | None = None
    shorter_side: int | None = None
    longer_side: int | None = None
    """The most that the longer side may grow to."""
    crop: Size | Literal["to the input"] | None = None
    rounds_crop: bool = False
    """Whether a crop is placed as torchvision does it.

    Where the margins are unequal, torchvision rounds to even, and transformers down.
    """
    interpolation: str = "bilinear"
    white: float = 1.0
    """The value of a white pixel, before `mean` and `std`."""
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    bgr: bool = False

    @property
    def normalises(self) -> bool:
        return any(self.mean) or set(self.std) != {1}

    def fits(self, channels: int) -> bool:
        return {len(self.mean), len(self.std)} <= {1, channels}

    def flipped(self) -> Self:
        """Return the recipe for blue, green and red, in which each colour keeps its mean and std."""
        mean, std = ((*values[2::-1], *values[3:]) for values in (self.mean, self.std))
        return replace(self, bgr=True, mean=mean, std=std)

    def resized(self, size: Size) -> Size | None:
        """Return the size before the crop, or None if the recipe leaves that to the input."""
        if not self.shorter_side:
            return self.size
        short, long = sorted(size)
        wanted: float = self.shorter_side
        if self.longer_side and long / short * wanted > self.longer_side:
            wanted = self.longer_side * short / long
        if round(wanted) == short:
            return size
        sides = max(round(wanted), 1), int(wanted * long / short)
        return sides if size[0] <= size[1] else sides[::-1]

    def corner(self, size: Size, crop: Size) -> Size:
        """Return the left and the top of the crop. They are negative where it is padded."""
        left, top = (
            round((a - b) / 2) if self.rounds_crop else (a - b) // 2 for a, b in zip(size, crop, strict=True)
        )
        return left, top


def with_flags(recipe: PictureRecipe, flags: Mapping[str, Any]) -> PictureRecipe:
    """Return the recipe under the flags: --mean and --std replace its scaling, and --resize its sizes."""
    if flags.get("bgr") and not recipe.bgr:
        recipe = recipe.flipped()
    if "mean" in flags or "std" in flags:
        mean, std = flags.get("mean", (0.0,)), flags.get("std", (1.0,))
        large = {value > 1 for value in (*map(abs, mean), *std) if value not in (0, 1)}
        if len(large) > 1:
            raise UsageError(
                "--mean and --std mix values below 1 with values above",
                "Give all for pixels from 0 to 1, like 0.485, or all for pixels from 0 to 255, like 123.675.",
            )
        recipe = replace(recipe, mean=mean, std=std, white=255.0 if True in large else 1.0)
    if side := flags.get("resize"):
        recipe = replace(
            recipe, size=None, shorter_side=side, longer_side=None, crop="to the input", rounds_crop=True
        )
    return replace(recipe, interpolation=flags.get("interpolation", recipe.interpolation))


def from_config(config: Config) -> PictureRecipe | None:
    """Return a configuration's recipe, or None if it is not about pictures."""
    if config.family == TIMM:
        return _from_timm(config)
    if not config.values.keys() & {"size", "image_mean", "do_resize", "do_rescale", "image_processor_type"}:
        return None
    if config.family in _OWN_STEPS:
        raise config.refusal(f"is for {config.family}, whose steps lar cannot follow")
    family = _FAMILIES.get(config.family)
    own = {"convnext": {"crop_pct"}, "detr": {"do_pad"}}.get(config.family, set())  # DETR pads only batches.
    for key, value in config.values.items():
        rounds = key == "ensure_multiple_of" and value != 1
        is_step = key.startswith("do_") or key in _NOT_FOLLOWED or rounds
        if value and is_step and key not in {*_FOLLOWED, *_FOR_LABELS, *own, "do_flip_channel_order"}:
            raise config.bad(key)

    origin = str(config.path) + ("" if family else ", as far as its common keys go")
    number = config.values.get("resample", FILTERS.index(family.interpolation if family else "bilinear"))
    if not is_whole(number, 0, len(FILTERS) - 1):
        raise config.bad("resample")
    white = 255 * config.number("rescale_factor", 1 / 255) if config.switch("do_rescale", True) else 255
    recipe = PictureRecipe(origin, interpolation=FILTERS[int(number)], white=round(float(white), 9))
    if config.switch("do_normalize", bool(family) or "image_mean" in config.values):
        mean, std = family.statistics if family else ((), ())
        mean, std = config.numbers("image_mean", mean), config.numbers("image_std", std)
        if not all(std):
            raise config.bad("image_std")
        recipe = replace(recipe, mean=mean, std=std)
    if config.switch("do_flip_channel_order", False):
        recipe = recipe.flipped()
    if config.switch("do_center_crop", bool(family and family.crops)):
        recipe = replace(recipe, crop=_rectangle(config, "crop_size"))
    return _with_size(recipe, config, family) if config.switch("do_resize", True) else recipe


def _with_size(recipe: PictureRecipe, config: Config, family: Family | None) -> PictureRecipe:
    size = config.values.get("size")
    if is_number(size):
        if not family and (recipe.crop or "max_size" in config.values):
            raise config.refusal("does not say whether its size is that of a square or of the shorter side")
        if family and not family.is_square:
            limit = config.values.get("max_size", 1333) if config.family == "detr" else None
            size = {"shortest_edge": size, "longest_edge": limit}
    if not (isinstance(size, dict) and size.get("shortest_edge")):
        return replace(recipe, size=_rectangle(config, "size"))
    sides = replace(config, values={key: value for key, value in size.items() if value is not None})
    side = sides.size("shortest_edge", most=MAX_SIDE)
    if config.family != "convnext":
        longer = sides.size("longest_edge") if "longest_edge" in sides.values else None
        return replace(recipe, shorter_side=side, longer_side=longer)
    if side >= 384:  # From this size on, ConvNeXt stretches and does not crop.
        return replace(recipe, size=(side, side))
    return replace(recipe, shorter_side=int(side / _share(config, 224 / 256)), crop=(side, side))


def _rectangle(config: Config, key: str) -> Size:
    size = config.values.get(key)
    sides: list[Any] = size if isinstance(size, list) else [size] * 2
    if isinstance(size, dict):
        sides = [size.get("height"), size.get("width")]
    if not (len(sides) == 2 and all(is_whole(side, 1, MAX_SIDE) for side in sides)):
        raise config.bad(key)
    return int(sides[1]), int(sides[0])


def _share(config: Config, default: float) -> float:
    if not 0.1 <= (share := config.number("crop_pct", default)) <= 2:
        raise config.bad("crop_pct")
    return share


def _from_timm(config: Config) -> PictureRecipe:
    size, share = config.numbers("input_size"), _share(config, 0.875)
    if len(size) != 3 or size[1] != size[2] or not 1 <= size[1] <= MAX_SIDE:
        raise config.bad("input_size")
    if (interpolation := config.values.get("interpolation", "bicubic")) not in FILTERS:
        raise config.bad("interpolation")
    if (mode := config.values.get("crop_mode", "center")) not in ("center", "squash"):
        raise config.bad("crop_mode")
    if not all(std := config.numbers("std", _IMAGENET[1])):
        raise config.bad("std")
    side, larger = int(size[1]), int(size[1] / share)
    return PictureRecipe(
        str(config.path),
        size=(larger, larger) if mode == "squash" else None,
        shorter_side=larger if mode == "center" else None,
        crop=(side, side),
        rounds_crop=True,
        interpolation=interpolation,
        mean=config.numbers("mean", _IMAGENET[0]),
        std=std,
    )
