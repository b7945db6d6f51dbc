"""The trials of masked padding: after an item's tokens and, for a decoder, before them and in its cache."""

from collections.abc import Iterator

import numpy as np

from lar import EngineError, InputMaker, Run
from lar.inputs import names
from lar.inputs.trial import try_inputs
from lar.tensors import Array, Discrepancy, Value
from lar_plugins.checks.batch.batches import Batch, Inputs
from lar_plugins.checks.batch.layout import Setting, nearest_parts
from lar_plugins.checks.batch.lengths import cut_and_padded, early_parts
from lar_plugins.checks.batch.masks import TokenMask, find_masks
from lar_plugins.checks.batch.trials import BatchTrial, BatchTrials

PAST, MASKED = 6, 2
RIGHT_ONLY = (
    "GroupQueryAttention",
    "SparseAttention",
    "PagedAttention",
    "Conv",
    "Scan",
    "Loop",
    "LSTM",
    "GRU",
)
"""These count a mask's ones, or carry a state that no mask clears, so they take padding only at the end."""


class PaddingTrials:
    def __init__(self, run: Run, maker: InputMaker, trials: BatchTrials) -> None:
        self._run, self._maker, self._trials = run, maker, trials
        self._has_tried_start = False
        self.refusal: tuple[str, EngineError] | None = None
        """A mask that the model takes only without any padding, and the error that it gives."""

    def masks(self, batch: Batch) -> Iterator[TokenMask | str]:
        return find_masks(self._run.model.visible.inputs, batch, self._maker.cache_dims[1])

    def of(self, batch: Batch, *, is_fixed: bool) -> Iterator[BatchTrial]:
        """Yield the trials for each item of a batch, whose size may be fixed."""
        for mask in self.masks(batch):
            if isinstance(mask, str):
                yield from self._by_lengths(mask, batch, is_fixed=is_fixed)
                continue
            mask = self._with_its_sense(mask, batch.of([0] * (batch.size if is_fixed else 1), 0).inputs)
            for item in range(batch.size):
                lone = batch.of([item] * (batch.size if is_fixed else 1), 0).inputs
                yield from self._as_given(mask, item, lone)
                if not self._has_tried_start:
                    self._has_tried_start = True
                    yield from self._at_the_start(mask, lone)

    def _with_its_sense(self, mask: TokenMask, inputs: Inputs) -> TokenMask:
        """Return the mask as the model reads it. In Keras, a `padding_mask` marks the real tokens."""
        if names.is_tokenizers_mask(mask.name) or names.is_key_padding(mask.name):
            return mask
        if not mask.marks_padding:
            generated, own = self._maker.at(self._maker.apart())[mask.name], self._run.inputs
            is_given = mask.name in own.origins and generated is own.sets[0][mask.name]
            return mask._replace(marks_padding=not (is_given or np.asarray(generated).any()))
        senses = mask, mask._replace(marks_padding=False)
        return next((sense for sense in senses if self._hides(sense, inputs)), mask)

    def _hides(self, mask: TokenMask, inputs: Inputs) -> bool:
        """Return whether the values under a mask make no difference to any output."""
        count = mask.padded(inputs, []).count
        padded = mask.padded(inputs, range(count - max(1, count // 3)))
        settings = mask.refilled(padded), padded
        one, other = (self._trials.attempt(setting.inputs) for setting in settings)
        if one is None or other is None:
            return False
        tolerance = self._trials.judge.tolerance
        parts = (nearest_parts(one[name], other[name], settings, tolerance) for name in self._trials.names)
        return all(each and each.discrepancy.passed for each in parts)

    def _by_lengths(self, name: str, batch: Batch, *, is_fixed: bool) -> Iterator[BatchTrial]:
        """Yield the trial of zeros beyond an item's length, if the model bears them.

        Otherwise that is a gap and no fault, as filters and statistics often take in the padding by design.
        """
        lone = batch.of([0] * (batch.size if is_fixed else 1), 0).inputs
        if not (pair := cut_and_padded(name, lone, self._maker.dims, batch.axes)):
            self._leave_out(name, "it is neither a mask nor the length of an input's tokens")
            return
        cut, padded = (self._trials.attempt(inputs) for inputs in pair)
        if cut is None or padded is None:
            self._leave_out(name, "the model fails on it")
            return
        starts = {output: early_parts(cut[output], padded[output]) for output in self._trials.names}
        for output, (one, other) in starts.items():
            if not Discrepancy(self._trials.judge.tolerance).add(one, other).passed:
                self._leave_out(name, f"it changes {output}, perhaps by design")
                return
        expected, actual = ({output: sides[n] for output, sides in starts.items()} for n in (0, 1))
        yield BatchTrial(
            "padding", 0, (Setting(pair[0], 1, [0]), Setting(pair[1], 1, [0])), (expected, actual)
        )

    def _as_given(self, mask: TokenMask, item: int, inputs: Inputs) -> Iterator[BatchTrial]:
        """Yield the trial of an item's own padding. If it has none, its last tokens are masked."""
        places, whole = mask.real_places(inputs), mask.padded(inputs, []).count
        if places is None:
            self._leave_out(mask.name, "it has other values than 0 and 1")
            return
        if len(places) in (0, whole):
            places = list(range(whole - max(1, whole // 3)))
        padded = mask.padded(inputs, places)
        if (outputs := self._trials.attempt(padded.inputs)) is not None:
            for other in mask.cut(padded), mask.refilled(padded):
                if (expected := self._trials.attempt(other.inputs)) is not None:
                    yield BatchTrial("padding", item, (other, padded), (expected, outputs))
                    return
        elif names.is_token_mask(mask.name) and not self._maker.cache_dims[0]:
            error = try_inputs(self._run, self._run.model, padded.inputs)
            if isinstance(error, EngineError) and self._trials.attempt(
                mask.padded(inputs, range(whole)).inputs
            ):
                self.refusal = mask.name, error
                return
        self._leave_out(mask.name, "the model fails on it")

    def _at_the_start(self, mask: TokenMask, inputs: Inputs) -> Iterator[BatchTrial]:
        """Yield the trials of a decoder, which never looks at the padding after its tokens, mask or no mask.

        Only the values under the mask change, so it does not matter how the model counts its positions.
        """
        ops = {node.op_type for node in self._run.graph_model.graph.nodes}
        has_attention = any(op == "Softmax" or "Attention" in op for op in ops)
        if names.is_of_encoder(mask.name) or not has_attention or not ops.isdisjoint(RIGHT_ONLY):
            return
        count, (past, new) = mask.padded(inputs, []).count, self._maker.cache_dims
        judged = [name for name in self._trials.names if not names.is_cache(name)]
        if count > MASKED and (judged := judged if past else self._causal_outputs(mask, inputs, count)):
            padded = mask.padded(inputs, range(max(1, count // 3), count))
            yield from self._between(mask.refilled(padded), padded, judged)
        if past:
            sizes = self._maker.apart() | {d.name: 1 for d in self._maker.dims if d.is_batch or d.name == new}
            places = [place for dim in self._maker.dims if dim.name == past for place in dim.places]
            stepping = self._maker.at(sizes | {past: PAST})
            if (count := mask.padded(stepping, []).count) > PAST:
                padded = mask.padded(stepping, range(MASKED, count))
                changed = {name: _renewed(padded.inputs[name], axis) for name, axis in places}
                yield from self._between(padded._replace(inputs={**padded.inputs, **changed}), padded, judged)

    def _causal_outputs(self, mask: TokenMask, inputs: Inputs, count: int) -> list[str]:
        """Return the outputs in which no token depends on a later one, even without any padding."""
        cut, unmasked = count - max(1, count // 3), mask.padded(inputs, range(count)).inputs
        changed = {**mask.refilled(mask.padded(inputs, range(cut))).inputs, mask.name: unmasked[mask.name]}
        one, other = self._trials.attempt(unmasked) or {}, self._trials.attempt(changed) or {}
        axis, found = mask.axes[mask.name], []
        for name in (name for name in self._trials.names if name in one and name in other):
            if getattr(one[name], "shape", ())[axis:][:1] == (count,):
                start, again = (np.asarray(side[name]).take(range(cut), axis) for side in (one, other))
                found += [name] if Discrepancy(self._trials.judge.tolerance).add(start, again).passed else []
        return found

    def _between(self, first: Setting, second: Setting, judged: list[str]) -> Iterator[BatchTrial]:
        one, other = (self._trials.attempt(setting.inputs) for setting in (first, second))
        if one is not None and other is not None:
            yield BatchTrial("padding", 0, (first, second), ({name: one[name] for name in judged}, other))

    def _leave_out(self, mask: str, reason: str) -> None:
        self._trials.gaps[f"the padding that {mask} marks, as {reason}"] = None


def _renewed(cache: Value, axis: int) -> Array:
    """Return a cache with other values for its masked tokens."""
    changed = np.array(cache)
    rows = np.moveaxis(changed, axis, 0)
    rows[:MASKED] = 1 - rows[MASKED : 2 * MASKED]
    return changed
