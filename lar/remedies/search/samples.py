"""The inputs on which versions are timed, and the further ones on which they are verified."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain

import numpy as np
import onnx

from lar import text
from lar.context.inputs import CandidateSet, FreeDim, InputMaker, InputVariant
from lar.context.run import Run
from lar.errors import UsageError
from lar.generation.export import PROMPT_MASK, TOKENS
from lar.generation.model import LanguageModel
from lar.inputs.names import is_mask, is_token_mask
from lar.judging.masks import is_float
from lar.tensors import Array, Value

Values = Mapping[str, Value]

TIMED_SETS = 4
_PROMPT_TOKENS, _SETTING_SIZE = 32, 8
_LARGE_MEAN = 300
"""In standard deviations. A variance that is taken in one pass has lost most of its digits by then."""
_LAYERS = frozenset({
    "Conv", "ConvTranspose", "DynamicQuantizeLinear", "Einsum", "GRU", "Gather", "Gemm", "LSTM", "MatMul",
    "QuantizeLinear", "Shape",
})  # fmt: skip
_STRIDE = 32
"""Most models of pictures take any multiple of this."""


class SizeMix:
    """Keeps one input set of each size that a run meets, and counts the others."""

    MAX_SIZES = 64

    def __init__(self) -> None:
        self._sets: dict[tuple[object, ...], Values] = {}
        self._seen: list[tuple[int, tuple[object, ...]]] = []

    def add(self, inputs: Values) -> None:
        shapes = tuple(getattr(value, "shape", None) for value in inputs.values())
        if shapes not in self._sets and len(self._sets) < self.MAX_SIZES:
            self._sets[shapes] = {n: v.copy() if isinstance(v, np.ndarray) else v for n, v in inputs.items()}
        if shapes in self._sets:
            self._seen.append((sum(getattr(value, "size", 1) for value in inputs.values()), shapes))

    def typical(self) -> list[Values]:
        """Return a few sets that stand for equal shares of the run, from small inputs to large ones."""
        ordered = [shapes for _, shapes in sorted(self._seen, key=lambda seen: seen[0])]
        count = min(TIMED_SETS, len(ordered))
        chosen = [ordered[(2 * n + 1) * len(ordered) // (2 * count)] for n in range(count)]
        return [self._sets[shapes] for shapes in (chosen if len(set(chosen)) > 1 else chosen[:1])]


def further_inputs(run: Run, graph: onnx.GraphProto) -> Iterator[InputVariant]:
    """Yield inputs with other sizes, signs, masks and switches than the run's own."""
    if run.model.is_stepped:
        yield InputVariant("a longer prompt beside a padded one", _padded_prompts(run))
        return
    yield InputVariant("a mask with gaps", _odd_masks(run))
    if run.inputs.origins or run.feed:
        yield InputVariant("other signs and magnitudes", _changed(run.inputs.sets[0], _stretched))
    if _averages_its_data(graph):
        yield InputVariant("a large mean", _changed(run.inputs.sets[0], _shifted))
    if (maker := run.inputs.maker) is None:
        return
    variants = [each for each in maker.variants() if each.purpose != "larger free dimensions"]
    yield from variants
    if maker.dims and (not variants or any(dim.is_chosen for dim in maker.dims)):
        yield InputVariant("larger sizes", _at(maker, [_larger(dim) for dim in maker.dims]))
        yield InputVariant("smaller sizes", _at(maker, [_smaller(dim) for dim in maker.dims]))
    if any(dim.size > 1 and not dim.is_batch for dim in maker.dims):
        yield InputVariant("uneven sizes", chain(*(_at(maker, _uneven(maker.dims, n)) for n in (1, _STRIDE))))
        yield InputVariant("sizes of 1", _at(maker, [dim.size if dim.is_batch else 1 for dim in maker.dims]))


def _padded_prompts(run: Run) -> Iterator[CandidateSet]:
    inputs = run.inputs.sets[0]
    if inputs.keys() <= {TOKENS, PROMPT_MASK} and LanguageModel.of(run.model).new_tokens:
        prompt = np.asarray(inputs[TOKENS])[0]
        tokens = np.resize(prompt, (2, min(len(prompt), _PROMPT_TOKENS) + 5))
        mask = np.ones_like(tokens)
        mask[1, : tokens.shape[1] // 3] = 0
        yield CandidateSet("", {TOKENS: tokens, PROMPT_MASK: mask})


def _changed(inputs: Values, change: Callable[[Array], Array]) -> Iterator[CandidateSet]:
    """Yield the given inputs with their data changed. Settings and masks stay."""
    changed = {}
    for name, value in inputs.items():
        is_data = isinstance(value, np.ndarray) and is_float(value) and value.size > _SETTING_SIZE
        if is_data and not is_mask(name):
            with np.errstate(all="ignore"):
                changed[name] = change(np.asarray(value, np.float64)).astype(np.asarray(value).dtype)
    if changed:
        yield CandidateSet("", {**inputs, **changed})


def _stretched(values: Array) -> Array:
    return np.asarray(3 * (values.mean() - values))


def _shifted(values: Array) -> Array:
    return np.asarray(values + _LARGE_MEAN * values.std())


def _averages_its_data(graph: onnx.GraphProto) -> bool:
    """Return whether the mean of an input is taken before any layer. Such a model is meant for any mean."""
    raw = {info.name for info in graph.input}
    for node in graph.node:
        if node.op_type not in _LAYERS and not raw.isdisjoint(node.input):
            if node.op_type in ("GlobalAveragePool", "ReduceMean", "ReduceSum"):
                return True
            raw.update(node.output)
    return False


def _odd_masks(run: Run) -> Iterator[CandidateSet]:
    """Yield inputs with the masks that a fused attention may mistake, which takes them for lengths."""
    own, maker = run.inputs.sets[0], run.inputs.maker
    if not (names := [name for name, value in own.items() if is_token_mask(name) and np.ndim(value) == 2]):  # type: ignore[arg-type]
        return
    choices = [own]
    if maker:
        with suppress(UsageError):
            sizes = {dim.name: 3 if dim.is_batch else min(dim.size, _PROMPT_TOKENS) for dim in maker.dims}
            small = {name: size if size > 1 else 7 for name, size in sizes.items()}
            choices[:0] = [maker.at(small), maker.at(sizes)]
    for inputs in choices:
        masks = {name: np.ones_like(inputs[name]) for name in names if name in inputs}
        for mask in masks.values():
            mask[0, : mask.shape[1] // 3] = 0
            mask[-1 if len(mask) < 3 else 1, 1:-1:3] = 0
            mask[2:3] = 0
        yield CandidateSet("", {**inputs, **masks})


def _larger(dim: FreeDim) -> int:
    if dim.is_batch:
        return dim.size + 1
    return dim.size + (_STRIDE if dim.size % _STRIDE == 0 else 3)


def _smaller(dim: FreeDim) -> int:
    if dim.is_batch:
        return 1
    return dim.size // (2 * _STRIDE) * _STRIDE if dim.size >= 2 * _STRIDE else max(1, dim.size // 2)


def _uneven(dims: Sequence[FreeDim], step: int) -> list[int]:
    """Return smaller sizes that are odd multiples of a step, and that differ from each other."""
    return [
        dim.size if dim.is_batch else ((dim.size // (2 * step) | 1) + 2 * (place % 3)) * step
        for place, dim in enumerate(dims)
    ]


def _at(maker: InputMaker, sizes: Sequence[int]) -> Iterator[CandidateSet]:
    """Yield inputs with all these sizes, and then with each alone, as a model may refuse some."""
    own = {dim.name: dim.size for dim in maker.dims}
    changed = {name: size for name, size in zip(own, sizes, strict=True) if size != own[name]}
    alone = [{name: size} for name, size in changed.items()] if len(changed) > 1 else []
    for choice in filter(None, [changed, *alone]):
        try:
            inputs = maker.at(own | choice)
        except UsageError:
            continue
        yield CandidateSet(text.listing([f"{name}={size}" for name, size in choice.items()]), inputs)
