"""Tokens: the same tags for a whole text, or the same text decoded from CTC's frames."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import partial
from typing import Any, Self

import numpy as np

from lar import text
from lar.inputs import names
from lar.judging import scores
from lar.judging.clues import Background, Clues
from lar.judging.masks import is_float
from lar.judging.tally import FEW_VALUES
from lar.judging.task import ItemOutcome, Sides, Task, TaskStanding, Totals, Values
from lar.judging.tasks import token_inputs
from lar.tensors import Array

_MOST_TAGS = 1000
"""More classes than this are a language model's vocabulary."""
_LEAST_LETTERS = 20
"""With fewer classes, frames that are mostly of one class may as well mark silence, whose timing counts."""


@dataclass(frozen=True)
class Tokens(Task):
    name = "tokens"
    has_classes = True

    has_probabilities: bool = False
    blank: int | None = None
    """The class that CTC drops. A tagger has none."""
    is_time_first: bool = False
    sure: bool = field(default=True, compare=False)

    @classmethod
    def recognise(cls, clues: Clues) -> Self | None:
        for name, value in () if clues.about.is_stepped else clues.outputs.items():
            if not (isinstance(value, np.ndarray) and value.size):
                continue
            if not is_float(value):
                has_tags = value.ndim == 2 and token_inputs.token_ids(clues.inputs, value.shape) is not None
                is_alone = not scores.floats_of(clues)
                is_chosen = clues.is_named or "ArgMax" in clues.about.ops_behind(name)[:2]
                # A tagger with a CRF, or with a table of labels, does not end in an ArgMax.
                is_likely = len(clues.outputs) == 1 and _is_mostly_one_tag(clues, value)
                if has_tags and is_alone and (is_chosen or is_likely):
                    return cls([name], f"{name} has a tag for each token")
            elif value.ndim == 3 and value.shape[2] > 1:
                is_soft = scores.sums_to_one(value, -1)
                if why := _why_tags(clues, name, value, is_soft):
                    return cls([name], why[0], is_soft and bool(value.max() > 0), sure=why[1])
                if found := _why_letters(clues, name, value, is_soft):
                    batch = next((len(v) for v in clues.inputs.values() if np.ndim(v) > 1), len(value))  # type: ignore[arg-type]
                    is_time_first = len(value) != batch == value.shape[1]
                    return cls([name], found[0], is_soft and bool(value.max() > 0), found[1], is_time_first)
        return None

    @property
    def is_sure(self) -> bool:
        return self.sure

    def aligned(self, sides: Sides, *, is_gated: bool) -> tuple[Values, Values]:
        """Return the outputs, under gates without the padding's rows, which would thin out the figures."""
        name = self.outputs[0]
        original, other = np.asarray(sides.original[name]), np.asarray(sides.other[name])
        is_real = token_inputs.real_tokens(sides.inputs, original.shape[:2])
        if not is_gated or self.blank is not None or is_real.all():
            return sides.original, sides.other
        return {name: original[is_real][None]}, {name: other[is_real][None]}

    def measure(self, sides: Sides) -> Iterator[ItemOutcome]:
        pair = [np.asarray(side[self.outputs[0]]) for side in (sides.original, sides.other)]
        if pair[0].ndim != (3 if is_float(pair[0]) else 2):
            return
        original, other = (np.swapaxes(side, 0, 1) if self.is_time_first else side for side in pair)
        is_real = token_inputs.real_tokens(sides.inputs if self.blank is None else {}, original.shape[:2])
        width = original.shape[2] if original.ndim == 3 else 0
        for row, real in enumerate(is_real if original.size else ()):
            was, now = original[row][real], other[row][real]
            if width:
                logits = (scores.as_logits(side, self.has_probabilities) for side in (was, now))
                same, nearly, kl = scores.compare_tops(*logits)
                was, now, loss = was.argmax(1), now.argmax(1), kl.sum() / scores.KL_PER_FLIP
            else:
                same = nearly = was == now
                loss = float(not same.all())
            if self.blank is None:
                # Most tokens have no entity, so they must not hide the loss of those that have.
                usual = max(set(tags := was.tolist()), key=lambda tag: (tags.count(tag), str(tag)))
                marks, wrong, is_same = (
                    ((was != usual) | (now != usual)).sum(),
                    (~nearly).sum(),
                    bool(same.all()),
                )
                exhibit = partial(self._show_tags, sides, row, real, was, now, width)
            else:
                read = [_decode(side, self.blank) for side in (was, now)]
                marks, is_same = max(map(len, read)), read[0] == read[1]
                wrong = 0 if is_same else min(_count_edits(*read), (~nearly).sum())
                exhibit = partial(self._show_letters, sides.about, read, width)
            sums = {"same": is_same, "marks": marks, "wrong": wrong, "loss": loss}
            yield ItemOutcome(sums, 0 if is_same else 1 + wrong + loss / (1 + loss), exhibit)

    def assess(self, totals: Totals) -> TaskStanding:
        items, same, marks = totals.items, int(totals.sums["same"]), totals.sums["marks"]
        loss, has_tags = totals.sums["loss"] / items, self.blank is None
        if not marks:
            words = "no text has more than one kind of tag" if has_tags else "neither side reads any text"
            return TaskStanding(None, words, 0, loss)
        noun, verb, end = ("text", "have", "tags") if has_tags else ("item", "give", "text")
        verb = verb if items > 1 else "has" if has_tags else "gives"
        words = f"{same:,} of {text.count(items, noun)} {verb} the same {end}"
        firm = max(0, 1 - totals.sums["wrong"] / marks)
        return TaskStanding(same / items, words, items, loss, firm=firm, firm_count=marks)

    def _show_tags(
        self, sides: Sides, row: int, real: Array, was: Array, now: Array, width: int
    ) -> dict[str, Any]:
        known, places = scores.class_names(sides.about, width), np.flatnonzero(real)
        ids = token_inputs.token_ids(
            sides.inputs, (len(np.asarray(sides.original[self.outputs[0]])), len(real))
        )
        changes = []
        for at in np.flatnonzero(was != now):
            token = None if ids is None else sides.about.spell([int(ids[row, places[at]])])
            one, other = (known[tag] if known else f"tag {tag}" for tag in (was[at], now[at]))
            changes.append(f"{repr(token) if token else f'token {places[at]}'} from {one} to {other}")
        return {"words": text.listing(changes, 4), **token_inputs.text_of(sides.about, sides.inputs, row)}

    def _show_letters(self, about: Background, read: list[list[int]], width: int) -> dict[str, Any]:
        if not about.shows_items:
            return {"words": f"the text differs in {text.count(_count_edits(*read), 'letter')}"}
        letters = _alphabet(about, width)
        was, now = (
            repr("".join(letters[n] for n in each) if letters else about.spell(each) or each) for each in read
        )
        return {"words": f"{text.shortened(was, 200)} becomes {text.shortened(now, 200)}"}


def _why_tags(clues: Clues, name: str, value: Array, is_soft: bool) -> tuple[str, bool] | None:
    """Return what shows that an output has the scores of each token's tags, and whether that is sure."""
    about, width = clues.about, value.shape[2]
    architecture = about.architecture("TokenClassification")
    if architecture and scores.has_configured_classes(clues, width):
        return f"config.json names {architecture}", True
    if token_inputs.token_ids(clues.inputs, value.shape[:2]) is None:
        return None
    reason = f"{name} has {width:,} scores for each token"
    if clues.is_named:
        return reason, True
    if width > _MOST_TAGS or about.architecture("LM", "LMHeadModel") or about.has_free_axis(name, -1):
        return None
    if is_soft:
        return reason, True
    if scores.are_quantities(value, None) or any("Norm" in op for op in about.ops_behind(name)[:2]):
        return None
    is_called_so = bool(names.is_logits(name) or scores.class_names(about, width))
    if is_called_so and scores.ends_in_linear_layer(about, name):
        return reason, True
    # Hidden states often have one feature that is always the greatest, but come in round widths.
    is_likely = width % 16 and (width < 16 or _is_mostly_one_tag(clues, value.argmax(2)))
    return (reason, False) if is_called_so or is_likely else None


def _is_mostly_one_tag(clues: Clues, tags: Array) -> bool:
    """Return whether most tokens have the same tag, as those outside any entity do."""
    if tags.ndim != 2 or token_inputs.token_ids(clues.inputs) is None:
        return False
    real = tags[token_inputs.real_tokens(clues.inputs, tags.shape)]
    return bool(np.unique(real, return_counts=True)[1].max() >= len(real) / 2)


def _why_letters(clues: Clues, name: str, value: Array, is_soft: bool) -> tuple[str, int] | None:
    """Return what shows that an output has CTC's frames, and their blank."""
    about, width, tops = clues.about, value.shape[2], value.argmax(2)
    if architecture := about.architecture("CTC"):
        padding = about.config.get("pad_token_id")
        return f"config.json names {architecture}", padding if isinstance(padding, int) else 0
    ops, blank = about.ops_behind(name), max((0, width - 1), key=lambda tag: np.mean(tops == tag))
    if clues.is_named:
        return "--task names it", 0 if _alphabet(about, width) else blank
    # A decoder that loops means the repeats that CTC would drop.
    if len(scores.floats_of(clues)) > 1 or token_inputs.token_ids(clues.inputs) is not None or "Loop" in ops:
        return None
    if _alphabet(about, width):
        return f"the metadata has the alphabet of {name}", 0
    if width < _LEAST_LETTERS or not (is_soft or scores.ends_in_linear_layer(about, name)):
        return None
    if tops.size >= FEW_VALUES and np.mean(tops == blank) >= 0.5:
        return f"{name} has scores for frames, most of which are CTC's blank", blank
    has_picture = any(isinstance(each, np.ndarray) and each.ndim == 4 for each in clues.inputs.values())
    is_read = has_picture and any(op.endswith(("LSTM", "GRU")) for op in ops[:6])
    return (f"a recurrent layer reads a picture into the frames of {name}", blank) if is_read else None


def _alphabet(about: Background, width: int) -> list[str]:
    """Return the letter of each class, if the metadata lists them as PaddleOCR's does: after the blank."""
    letters = about.metadata.get("character", "").splitlines()
    return ["", *letters, " "][:width] if letters and width - len(letters) in (1, 2) else []


def _decode(tops: Array, blank: int) -> list[int]:
    is_new = np.r_[True, tops[1:] != tops[:-1]]
    return list(map(int, tops[is_new & (tops != blank)]))


def _count_edits(one: list[int], other: list[int]) -> int:
    steps = SequenceMatcher(None, one, other, autojunk=False).get_opcodes()
    return sum(max(end - start, stop - first) for kind, start, end, first, stop in steps if kind != "equal")
