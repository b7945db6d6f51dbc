"""The check of a language model's sizes: prompts of several lengths, and batches of several sizes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext

import numpy as np

from lar import EngineError, Run, text
from lar.generation.decoding import Decoding
from lar.generation.export import TOKENS, fixed_size
from lar.generation.model import LanguageModel
from lar.generation.reading import TextReader
from lar.generation.roles import Role
from lar.generation.rows import prompt_inputs
from lar.generation.situations import Situation, SituationCheck
from lar.tensors import Value
from lar_plugins.checks.dims.result import CHECK, TITLE

LENGTHS, BATCHES, STEPS = (1, 2, 3, 7, 16, 33), (2, 3), 2
BATCH_LENGTH = 5


class DecoderDimsCheck(SituationCheck):
    name, title, rank = CHECK, TITLE, 44

    def situations(self, run: Run, inputs: Mapping[str, Value]) -> Iterator[Situation]:
        self._model = model = LanguageModel.of(run.model)
        self._reader = reader = TextReader(model.setup, inputs, run.engine.seed)
        export = model.export
        fixed = fixed_size(export.source.get(TOKENS) if export.source else export.starter.roles[Role.TOKENS])
        if not export.takes_text:
            yield Situation("prompt", "the encoder takes no text", is_tried=False)
        elif fixed:
            yield Situation("prompt", f"the length is fixed at {fixed}", is_tried=False)
        else:
            lengths = [length for length in LENGTHS if length + STEPS <= (reader.limit or length + STEPS)]
            yield self._try("prompt", "prompts of {} tokens", [(1, length) for length in lengths], lengths)
        if size := export.decoder.fixed(Role.TOKENS, 0):
            yield Situation("batch", f"the batch is fixed at {size}", is_tried=False)
        else:
            length = 1 if fixed else BATCH_LENGTH
            yield self._try("batch", "batches of {}", [(rows, length) for rows in BATCHES], BATCHES)

    def _try(
        self, name: str, words: str, shapes: Sequence[tuple[int, int]], sizes: Sequence[int]
    ) -> Situation:
        """Decode a few steps after prompts of each shape. `sizes` are what the words call those."""
        reader = self._reader
        for (rows, length), size in zip(shapes, sizes, strict=True):
            inputs: dict[str, Value] = {
                key: np.repeat(np.asarray(v), rows, 0) for key, v in reader.source.items()
            }
            if reader.export.takes_text:
                inputs |= prompt_inputs([reader.tokens(length) for _ in range(rows)])
            try:
                # Only an observed call can say what it was given when it fails.
                for _ in Decoding(
                    self._model.setup, inputs, STEPS, stops=False, observe=lambda call: nullcontext()
                ).steps():
                    pass
            except EngineError as error:
                advice = "The export has kept a size of its example. Export it with that axis dynamic."
                return Situation.refused(name, f"the model fails on {words.format(size)}", error, advice)
        return Situation(name, f"{words.format(text.listing(list(map(str, sizes)), len(sizes)))} run")
