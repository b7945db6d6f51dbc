"""Telling a map of a picture's classes from other outputs that have the shape of a picture."""

from typing import NamedTuple

import numpy as np

from lar.inputs.names import Meaning
from lar.judging.clues import Clues
from lar.judging.masks import is_float
from lar.judging.pictures import find_pictures
from lar.judging.scores import sums_to_one
from lar.tensors import Array

_LAYERS = ("Conv", "ConvTranspose", "Add", "BatchNormalization", "MatMul", "Gemm", "Einsum", "QLinearConv")
_ARITHMETIC = ("Mul", "Div", "Sub", "Concat")
_RESIZERS = ("Resize", "Upsample", "Slice", "DepthToSpace")
_MOST_LABELS = 32
_MOST_SAMPLED = 2**14
_COMPETING = -0.05
"""The mean correlation between the logits of classes is below this."""
_is_about_classes = Meaning("logit|mask|seg|prob|class|label")


class Map(NamedTuple):
    """How an output gives the classes of a picture's pixels."""

    kind: str
    """`label`, or `top` for scores of which one wins, or `set` for scores that each say yes or no."""
    axis: int | None
    """The axis of the classes, from the end, if there is one."""
    are_probabilities: bool
    reason: str
    is_sure: bool = True


class _Fit(NamedTuple):
    axis: int | None
    scale: float
    """The map's sides over the picture's."""
    channels: int
    """Those of the picture."""


def find_map(clues: Clues, name: str, value: Array) -> Map | None:
    """Return how an output maps classes, or None if it may as well be a picture, a depth or features."""
    architecture = clues.about.architecture("Segmentation")
    is_told = clues.is_named or bool(architecture)
    if value.ndim < 2 or not value.size or not (fit := _fit(clues, name, value, is_told)):
        return None
    axis, classes = fit.axis, value.shape[fit.axis] if fit.axis else 1
    last = next((op for op in clues.about.ops_behind(name) if op not in _RESIZERS), None)
    if not is_float(value) and classes == 1:
        is_few = value.min() >= -1 and len(np.unique(value)) <= _MOST_LABELS
        # A picture of bytes has few values too if it is plain, but they are seldom all small.
        producer = clues.about.producer(name)
        is_quantised = bool(producer and producer.op_type.startswith("Q"))
        is_few &= value.dtype != np.uint8 or (value.max() < _MOST_LABELS and not is_quantised)
        is_sure = is_told or last == "ArgMax" or value.dtype == bool or is_few
        return Map("label", axis, False, f"{name} has a label for each pixel") if is_sure else None
    if not is_float(value) and not clues.is_named:
        return None
    if last == "ArgMax":
        return Map("label", axis, False, f"{name} has a label for each pixel")
    values = value.astype(np.float32, copy=False)
    is_unit = not ((values < 0).any() or (values > 1.01).any()) and last not in _LAYERS
    if is_unit and axis and classes > 1 and sums_to_one(values, axis):
        return Map("top", axis, True, f"{name} has each pixel's probabilities, which add up to 1")
    kind = "set" if is_unit or classes == 1 else "top"
    if is_told:
        return Map(kind, axis, is_unit, f"config.json names {architecture}")
    is_hinted = _is_about_classes(name)
    # A model that gives as many channels as it takes, or three, mostly gives a picture.
    if classes > 1 and classes in (3, fit.channels) and not (is_hinted or _compete(values, axis)):
        return None
    if is_unit:
        is_one_of_two = classes == 1 and last in ("Softmax", "Gather")
        if not (last is None or "Sigmoid" in last or is_one_of_two) or (classes > 1 and fit.scale < 1):
            return None
        is_sure = np.mean(abs(values - 0.5) > 0.48) > 0.8
        is_likely = is_hinted or min(np.mean(values < 0.1), np.mean(values > 0.9)) > 0.05
        reason = f"{name} has a probability for each pixel"
        return (
            Map(kind, axis, True, reason, bool(is_sure))
            if is_sure or (is_likely and fit.channels > 1)
            else None
        )
    if last not in (*_LAYERS, *_ARITHMETIC, "LogSoftmax", None) or not (
        values.min() < 0 or (classes > 1 and _compete(values, axis))
    ):
        return None
    if not (is_hinted or _look_like_logits(values, fit, classes)) or fit.scale < 1 / 16:
        return None
    return Map(kind, axis, False, f"{name} has logits for each pixel", is_hinted and classes > 1)


def channel_axis(clues: Clues, name: str, value: Array) -> int | None:
    """Return the axis of an output's channels, from the end, if it has several for each pixel."""
    fit = _fit(clues, name, value, False) if value.ndim > 3 and value.size else None
    return fit.axis if fit and fit.axis and value.shape[fit.axis] > 1 else None


def _look_like_logits(values: Array, fit: _Fit, classes: int) -> bool:
    """Return whether values have the spread of logits, and not the shape of features or of a latent."""
    if fit.channels < 3 and not (classes > 1 and _compete(values, fit.axis)):
        return False
    if fit.scale < 1 / 4 or classes % 16 == 0 or abs(values).max() > 200:
        return False
    if classes == 1:
        return bool(np.mean(values < -4) > 0.3 and np.mean(abs(values) > 4) > 0.8)
    return bool(np.ptp(values, fit.axis).mean() > 1)


def _compete(values: Array, axis: int | None) -> bool:
    """Return whether one channel is high where the others are low. A picture's colours rise together."""
    rows = np.moveaxis(values, axis or 0, -1).reshape(-1, values.shape[axis or 0])
    likeness = np.corrcoef(rows[:: max(len(rows) // _MOST_SAMPLED, 1)].T)
    return bool(np.nanmean(np.r_[likeness[np.triu_indices(len(likeness), 1)], 0]) < _COMPETING)


def _fit(clues: Clues, name: str, value: Array, is_told: bool) -> _Fit | None:
    """Return the axis that is left once a map's sides are laid over the picture's, if they can be."""
    arrays = [each for each in clues.inputs.values() if isinstance(each, np.ndarray) and each.ndim > 3]
    if value.ndim == 5:  # A volume.
        return next(
            (_Fit(-4, 1, each.shape[1]) for each in arrays if each.shape[2:] == value.shape[2:]), None
        )
    pictures = find_pictures(clues.inputs)
    readings: dict[int | None, tuple[int, ...]] = {None: value.shape[-2:]}
    if value.ndim == 4:
        readings = {-3: value.shape[2:], -1: value.shape[1:3]}
        if _has_channels_last(clues, name, value, bool(pictures and pictures.has_channels_last)):
            readings = dict(reversed(readings.items()))
    if pictures and value.ndim in (3, 4) and len(value) == len(pictures.pixels):
        (height, width), channels = pictures.size, pictures.pixels.shape[3]
        fits = [
            _Fit(axis, rows / height, channels)
            for axis, (rows, columns) in readings.items()
            if 4 <= rows <= height + 1 and columns >= 4 and abs(columns - rows * width / height) <= 1
        ]
        if fits:
            return fits[0]
    # A satellite's picture has more channels than a camera's.
    for each in arrays if not pictures and value.ndim in (3, 4) else ():
        if each.shape[2:] == value.shape[-2:] and len(each) == len(value) and min(each.shape[2:]) >= 4:
            return _Fit(-3 if value.ndim == 4 else None, 1, each.shape[1])
    if not is_told or value.ndim > 4 or (value.ndim == 2 and not clues.is_named):
        return None
    # Pictures have fewer classes than rows or columns.
    return _Fit(min(readings, key=lambda axis: value.shape[axis or 0]), 1, 3)


def _has_channels_last(clues: Clues, name: str, value: Array, has_input_so: bool) -> bool:
    """Return where the classes lie if the shape allows both places: as the last layers have left them."""
    axes = list(range(4))
    for node in clues.about.nodes_behind(name):
        if node.op_type == "Transpose" and len(order := node.attribute("perm", [3, 2, 1, 0])) == 4:
            axes = [order[axis] for axis in axes]
        elif "Conv" in node.op_type:
            return axes[3] == 1
        elif node.op_type == "Softmax":
            return bool(axes[3] == node.attribute("axis", -1) % 4)
        elif node.op_type == "Reshape":
            break
    return has_input_so
