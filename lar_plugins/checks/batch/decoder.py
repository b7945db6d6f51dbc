"""The batch check of a language model: each text of a padded batch against the same text alone."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from lar import EngineError, Run, text
from lar.generation.decoding import START, Decoding, group_rows
from lar.generation.exact import exact_copy
from lar.generation.judge import StepJudge
from lar.generation.masking import try_masks
from lar.generation.model import LanguageModel
from lar.generation.reading import TextReader, refusing_node
from lar.generation.roles import Role
from lar.generation.rows import prompt_inputs
from lar.generation.situations import Situation, SituationCheck, SituationFault
from lar.models.stepped import Call
from lar.tensors import Value
from lar_plugins.checks.batch.result import CHECK, TITLE

BATCH = "batch"
LENGTHS, STEPS = (7, 3, 7), 3
"""Two prompts have one length, so that they share their calls in a model that cannot be padded too."""


class DecoderBatchCheck(SituationCheck):
    name, title, rank = CHECK, TITLE, 43

    def prepare(self, run: Run) -> None:
        super().prepare(run)
        self._model = exact_copy(LanguageModel.of(run.model))
        self._judge = StepJudge(run, self._model)

    def situations(self, run: Run, inputs: Mapping[str, Value]) -> Iterator[Situation]:
        self._model.checked_inference()
        reader = TextReader(self._model.setup, inputs, run.engine.seed)
        masks = list(try_masks(reader, self._judge))
        if not any(situation.fault for situation in masks):  # Or it would be the same fault again.
            yield self._try_batch(run, reader)
        yield from masks
        self._judge.require_evidence(run, CHECK, is_required=self.is_required)
        if self._model is not run.model:
            self._model.release()

    def _try_batch(self, run: Run, reader: TextReader) -> Situation:
        export, fixed = reader.export, reader.export.decoder.fixed(Role.TOKENS, 0)
        if fixed:
            return Situation(BATCH, f"the batch is fixed at {fixed}", is_tried=False)
        inputs, calls = _batch(reader), list[Call]()

        @contextmanager
        def keep(call: Call) -> Iterator[None]:
            calls.append(call)
            yield

        setup, worst = self._model.setup, 0.0
        together = Decoding(setup, inputs, STEPS, stops=False, observe=keep)
        try:
            steps = [(step.logits.copy(), calls[:]) for step in together.steps()]
        except EngineError as refusal:
            refusing_node(refusal)
            run.warn_of_gap(CHECK, f"--{CHECK} leaves out neighbours, as the model fails on several texts")
            return Situation(BATCH, "the model fails on several texts", is_tried=False)
        for row, tokens in enumerate(together.texts):
            own = {name: np.asarray(value)[row : row + 1] for name, value in inputs.items()}
            alone = Decoding(setup, own, STEPS, stops=False, along=[tokens]).steps()
            for step, (logits, made) in zip(alone, steps, strict=True):
                error, agrees = self._judge.compare(step.logits, logits[row : row + 1])
                if not agrees:
                    call = next(call for call in made[::-1] if row in call.data.get("sequences", ()))
                    return Situation.failed(BATCH, self._describe(together, row, call, error))
                worst = max(worst, error)
        is_padded = export.takes_text and len(group_rows(export, together.prompts)) == 1
        words = f"{len(LENGTHS)} {'padded ' if is_padded else ''}texts as each alone"
        return Situation(BATCH, words, error=worst)

    def _describe(self, together: Decoding, row: int, call: Call, error: float) -> SituationFault:
        lengths = [len(together.prompts[number]) for number in call.data["sequences"]]
        cause, advice = "the other texts", "Look for a reshape or a reduction that takes in the batch's axis."
        if len(together.prompts[row]) < max(lengths):
            cause = "its padding or on the other texts"
            advice = "Export it so that its mask and its positions leave the padding out."
        lines = [*text.table([("error", self._judge.spell(error))], indent=0), advice]
        return SituationFault(
            f"in a batch, the logits of text {row} depend on {cause}", call, lines, error=error
        )


def _batch(reader: TextReader) -> dict[str, Value]:
    """Return prompts of several lengths. Features for an encoder are rolled, so that the rows differ."""
    rows = range(len(LENGTHS))
    batch: dict[str, Value] = {
        name: np.concatenate(
            [np.roll(first, 0 if name == START else row * first.shape[-1] // len(rows), -1) for row in rows]
        )
        for name, value in reader.source.items()
        if (first := np.asarray(value)).ndim
    }
    if reader.export.takes_text:
        batch |= prompt_inputs([reader.tokens(length) for length in LENGTHS])
    return batch
