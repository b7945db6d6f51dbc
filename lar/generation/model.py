"""A language or speech model, whose one run is a whole generation or the scoring of a text."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lar.engine import Engine, Inference
from lar.errors import EngineError, UsageError
from lar.generation import scoring
from lar.generation.decoding import Decoding, Setup
from lar.generation.export import TOKENS, Export
from lar.generation.files import ExportFiles, find_files
from lar.generation.recognition import read_export
from lar.generation.settings import read_rules
from lar.generation.transcription import needs_windows, transcribe
from lar.iteration import PhasedOutputs, Phases
from lar.models.base import NO_STAND_INS, Model, StandIns
from lar.models.mdl import GraphModel
from lar.models.stepped import Call, CallObserver, SteppedModel
from lar.onnxfile.facts import ModelFacts, Signature
from lar.preprocessing.settings import Preprocessing
from lar.preprocessing.tokenizer import Tokenizer
from lar.tensors import DTYPES, Array, Port, Value

if TYPE_CHECKING:
    from lar.graph import Pass
    from lar.profiling.trace import Trace

ENDED = -1
"""What the output `tokens` has after a row's last one."""
LOGITS = "logits"
"""Scoring has this output too if a check puts it into `internal`, which keeps it from being stored."""
_GENERATED = (
    Port("tokens", DTYPES["int64"], ("batch_size", "new_tokens")),
    Port("token_logits", DTYPES["float32"], ("batch_size", "new_tokens")),
)
_SCORED = (Port("surprisals", DTYPES["float32"], ("batch_size", "scored_tokens")), Port(LOGITS, None, None))


class _Generated(NamedTuple):
    """What one generation has made, with a row for each text."""

    tokens: Array
    logits: Array
    phases: Phases


class LanguageModel(SteppedModel):
    """A model that generates text.

    With no `new_tokens`, a run is one pass that scores the tokens that it is given.
    """

    def __init__(self, path: Path, new_tokens: int) -> None:
        """`path` is the export's folder, or one of its files."""
        self._files = files = find_files(path)
        super().__init__(files.decoder if path.is_dir() else path)
        self.new_tokens = new_tokens
        self.takes_any_length = False
        """Whether Whisper's features may have any number of frames. Set it before loading."""
        self.cut_windows = 0
        """The windows of recordings whose text has run into the limit on tokens."""
        self.preprocessing = Preprocessing(self.path)
        self._parts = _parts_of(files)
        self._settings_at = self.path
        """The file that the settings are beside."""
        self._planned_for: object = None

    @staticmethod
    def of(model: Model) -> "LanguageModel":
        """Return the model as a language model, or refuse it if it is none."""
        if not isinstance(model, LanguageModel):
            raise UsageError(f"{model.path} is opened as {model.flavour}, and not as a language model")
        return model

    @property
    def setup(self) -> Setup:
        """How the model's files are called.

        It is read anew after a rewrite, which may change what can share a buffer.
        """
        decoder = self._parts[self._files.decoder]
        if decoder.applied_passes != self._planned_for:
            starter, encoder = (
                self._parts[f] if f else None for f in (self._files.starter, self._files.encoder)
            )
            export = read_export(decoder, starter, encoder, self.named_pairs)
            self._setup = Setup(export, self._rules, self.spell)
            self._planned_for = self.applied_passes = decoder.applied_passes
        return self._setup

    @property
    def export(self) -> Export:
        return self.setup.export

    @property
    def files(self) -> list[Path]:
        return list(self._parts)

    @property
    def parts(self) -> list[GraphModel]:
        return list(self._parts.values())

    @cached_property
    def tokenizer(self) -> Tokenizer | None:
        """The model's tokenizer, or None if it has none. Token ids need none."""
        with suppress(UsageError):
            return self.preprocessing.tokenizer
        return None

    @cached_property
    def joined(self) -> GraphModel:
        if len(self._parts) == 1:
            return self._parts[self._files.decoder]
        from lar.generation.joined import JoinedModel

        return JoinedModel(list(self._parts.values()))

    def spell(self, token: int) -> str:
        """Return a token's id, and its text if that is known."""
        if not self.tokenizer:
            return str(token)
        return f"{token} {self.tokenizer.decode([token], special_tokens=True)!r}"

    def text_of(self, tokens: Sequence[int], after: Sequence[int]) -> str | None:
        """Return the text of a prompt's new tokens. Alone, they could lose the space that leads them."""
        if not (tokenizer := self.tokenizer):
            return None
        lead = [] if self.export.source else list(after)
        if timestamps := self._rules.timestamps:
            tokens = [token for token in tokens if token < timestamps.first]
        before, whole = tokenizer.decode(lead), tokenizer.decode([*lead, *tokens])
        return whole.removeprefix(before) if whole.startswith(before) else tokenizer.decode(tokens)

    def transcript(self, tokens: Sequence[int]) -> Array:
        """Return the words of some new tokens, or without a tokenizer their ids."""
        from lar.judging.tasks.text import words_of

        spelt = self.text_of(tokens, after=())
        ids = (str(token) for token in tokens if token not in self._rules.ends)
        return words_of(" ".join(ids) if spelt is None else spelt)

    def move_to(self, path: Path) -> None:
        super().move_to(path)
        is_alone = len(self._parts) == 1
        self._files = self._files._replace(decoder=path) if is_alone else find_files(path)
        self._parts = _parts_of(self._files)

    def follow(self, leader: Model) -> None:
        super().follow(leader)
        if isinstance(leader, LanguageModel):
            self.preprocessing = leader.preprocessing
            for file in self._parts.keys() & leader._parts.keys():
                self._parts[file].follow(leader._parts[file])

    def derive(self, *rewrites: "Pass") -> "LanguageModel":
        """Return a loaded copy with these passes applied to each file. It is closed when this model is."""
        return self.with_parts([part.derive(*rewrites) for part in self.parts])

    def with_parts(self, parts: Sequence[GraphModel]) -> "LanguageModel":
        """Return a copy with these in place of its `parts`."""
        variant = LanguageModel(self.path, self.new_tokens)
        variant.named_pairs, variant.preprocessing = self.named_pairs, self.preprocessing
        variant.engine, variant.timeline, variant.signature = self.engine, self.timeline, self.signature
        variant._files, variant._rules = self._files, self._rules
        variant._parts = dict(zip(self._parts, parts, strict=True))
        return variant

    def read(self) -> Signature:
        for part in self._parts.values():
            part.supplements = self.supplements
            part.load(self.engine, self.timeline)
        self._rules = read_rules(self._settings_at, self.tokenizer)
        self.notes = list(self._files.notes)
        if not self.new_tokens and self.export.source:
            raise UsageError(
                f"{self.path} is an encoder-decoder, which cannot score a text by itself",
                "With --generate N, each line of the text is a prompt.",
            )
        if not self.new_tokens:
            return Signature(self.export.signature.inputs[:1], _SCORED if self.internal else _SCORED[:1])
        self.limit_tokens(self.new_tokens)
        first, *others = self.export.signature.inputs
        self.takes_any_length &= self.transcribes and len(first.shape or ()) == 3
        if self.takes_any_length and first.shape:
            first = replace(first, shape=(*first.shape[:-1], "frames"))
        return Signature([first, *others], _GENERATED)

    @property
    def transcribes(self) -> bool:
        """Whether it is a speech model that can go through a recording window by window."""
        return bool(self._rules.timestamps) and not self.export.takes_text

    def limit_tokens(self, most: int) -> None:
        """Set the most new tokens of a generation. For a speech model, they must fit its context."""
        room = self._rules.context - len(self._rules.start)
        self.new_tokens = min(most, room) if self.transcribes and room > 0 else most

    def compile(self) -> None:
        if "joined" in vars(self):
            self.joined.compile()
        self.inference()

    def inference(self) -> Inference:
        for part in self.export.parts:
            part.model.inference()
        self.load_ms = sum(part.load_ms or 0 for part in self._parts.values())
        self.ignores_device = all(part.ignores_device for part in self._parts.values())
        return partial(self._generate if self.new_tokens else self._score, self.setup._replace(is_timed=True))

    def checked_inference(self) -> Inference:
        if not self.widens_float16:
            return self.inference()
        return partial(self._generate if self.new_tokens else self._score, self.setup)

    def decoding(self, inputs: Mapping[str, Value], **options: Any) -> Decoding:
        """Begin a generation that the caller takes step by step. The options are those of `Decoding`."""
        return Decoding(self.setup, inputs, self.new_tokens, **{"stops": self.stops, **options})

    def replay(self, inputs: Mapping[str, Value], observe: CallObserver) -> None:
        if not self.new_tokens:
            scoring.score_window(self.setup, inputs, observe)
        elif needs_windows(self.setup, inputs):
            deque(transcribe(self.setup, inputs, partial(self._decode, observe=observe)), maxlen=0)
        else:
            self._decode(inputs, observe=observe)

    def windows(self, inputs: Mapping[str, Value]) -> Iterator[Mapping[str, Value]]:
        if self.new_tokens and needs_windows(self.setup, inputs):
            return (window.inputs for window in transcribe(self.setup, inputs, self._decode))
        return iter([inputs])

    def trial(
        self, inputs: Mapping[str, Value], outputs: Mapping[str, Value] | None = None
    ) -> tuple[Mapping[str, Value], Mapping[str, Value]]:
        if self.new_tokens:
            inputs = scoring.with_texts(self.setup, inputs, self.new_tokens, stops=self.stops)
        return inputs, self.trial_outputs(inputs)

    def trial_outputs(
        self, inputs: Mapping[str, Value], stand_ins: StandIns = NO_STAND_INS
    ) -> dict[str, Value]:
        setup = self.setup._replace(stand_ins=stand_ins)
        return {LOGITS: scoring.logits_along(setup, inputs)}

    def worse_steps(self, other: Model, inputs: Mapping[str, Value]) -> tuple[Array, Array] | None:
        if scoring.TEXTS in inputs:
            return None  # Its trial has gone through the steps.
        from lar.generation.stepping import step_through

        steps = step_through(self.setup, LanguageModel.of(other).setup, inputs)
        return (steps.theirs, steps.ours) if steps and steps.are_worse() else None

    def transcripts(
        self, other: Model, inputs: Mapping[str, Value]
    ) -> list[tuple[dict[str, Value], dict[str, Value]]]:
        from lar.judging.tasks.text import as_sides

        if self.export.takes_text:
            return []
        recording = {name: value for name, value in inputs.items() if name != scoring.TEXTS}
        ours, theirs = (
            [
                self.transcript([token for token in row if token != ENDED])
                for row in np.asarray(tokens).tolist()
            ]
            for tokens in (model.outputs_for(recording)["tokens"] for model in (self, other))
        )
        return [as_sides(LOGITS, *pair) for pair in zip(ours, theirs, strict=True)]

    def shortened(self, inputs: Mapping[str, Value]) -> Mapping[str, Value]:
        return scoring.shortened(inputs)

    def graph_inputs(self, call: Call) -> dict[str, Value]:
        joined: Any = self.joined
        return dict(call.inputs) if joined is call.model else dict(joined.inputs_for(call))

    def graph_outputs(self, call: Call) -> dict[str, Value]:
        joined: Any = self.joined
        return dict(call.outputs) if joined is call.model else dict(joined.outputs_of(call))

    def profile_phases(self, inputs: Mapping[str, Value]) -> "dict[str, Trace]":
        from lar.generation.phases import profile_phases

        return profile_phases(self, self.export, inputs)

    def facts(self) -> ModelFacts:
        """Return the facts of all files. The two decoders of a pair share parameters, which count once."""
        each = {file: part.facts() for file, part in self._parts.items()}
        counted = [
            facts for file, facts in each.items() if file != (self._files.starter and self._files.decoder)
        ]
        return replace(
            each[self._files.decoder],
            nodes=sum(facts.nodes for facts in each.values()),
            parameters=sum(facts.parameters for facts in counted),
            parameter_bytes=sum(facts.parameter_bytes for facts in counted),
        )

    def weights(self) -> Sequence[Port]:
        return [port for part in self._parts.values() for port in part.weights()]

    def data_files(self) -> Collection[Path]:
        files = [*self._parts, *(file for part in self._parts.values() for file in part.data_files())]
        return [file for file in dict.fromkeys(files) if file != self.path]

    def release(self) -> None:
        for part in self._parts.values():
            part.release()

    def close(self) -> None:
        for model in filter(None, (vars(self).get("joined"), *self._parts.values())):
            model.close()

    def describe_engine(self, engine: Engine) -> dict[str, Any]:
        return self._parts[self._files.decoder].describe_engine(engine)

    def _decode(self, inputs: Mapping[str, Value], **options: Any) -> Decoding:
        """Return a generation that has run to its end."""
        decoding = self.decoding(inputs, **options)
        deque(decoding.steps(), maxlen=0)
        return decoding

    def _generate(self, setup: Setup, inputs: Mapping[str, Value]) -> PhasedOutputs:
        try:
            is_long = needs_windows(self.setup, inputs)
            made = self._transcribe(setup, inputs) if is_long else self._time(setup, inputs)[1]
        except EngineError as error:
            if not (error._model or self.engine.is_cancelled):
                # Only an error on arrays can be traced to its node.
                self.replay(inputs, lambda call: nullcontext())
            raise
        return PhasedOutputs([made.tokens, made.logits], made.phases)

    def _time(self, setup: Setup, inputs: Mapping[str, Value]) -> tuple[Decoding, _Generated]:
        clock = self.engine._now_ns
        ticks = [clock()]
        decoding = Decoding(setup, inputs, self.new_tokens, stops=self.stops)
        tokens, logits = list[int](), list[float]()
        for _, scores, best, is_open in decoding.steps():
            ticks.append(clock())
            for row, token in enumerate(best):
                tokens.append(token if is_open[row] else ENDED)
                logits.append(scores.item(row, token) if is_open[row] else 0)
        first_ns, *decode_ns = np.diff(ticks).tolist()
        phases = Phases(decoding.encode_ns, first_ns - decoding.encode_ns, decode_ns, decoding.cache_bytes)
        by_step = np.array(tokens, np.int64), np.array(logits, np.float32)
        by_row = [values.reshape(len(ticks) - 1, -1).T.copy() for values in by_step]
        return decoding, _Generated(by_row[0], by_row[1], phases)

    def _transcribe(self, setup: Setup, inputs: Mapping[str, Value]) -> _Generated:
        """Return each recording's tokens over all its windows. The first token is the first window's."""
        made: list[_Generated] = []

        def decode(window: Mapping[str, Value]) -> Decoding:
            decoding, generated = self._time(setup, window)
            made.append(generated)
            return decoding

        tokens, logits = defaultdict[int, list[int]](list), defaultdict[int, list[float]](list)
        for window in transcribe(self.setup, inputs, decode):
            tokens[window.row] += made[-1].tokens[0, : window.kept].tolist()
            logits[window.row] += made[-1].logits[0, : window.kept].tolist()
            self.cut_windows += window.is_cut
        return _Generated(
            np.array(list(zip_longest(*tokens.values(), fillvalue=ENDED)), np.int64)
            .reshape(-1, len(tokens))
            .T,
            np.array(list(zip_longest(*logits.values(), fillvalue=0)), np.float32).reshape(-1, len(logits)).T,
            made[0].phases._replace(decode_ns=[ns for each in made for ns in each.phases.decode_ns]),
        )

    def _score(self, setup: Setup, inputs: Mapping[str, Value]) -> list[Value]:
        logits = scoring.score_window(setup, inputs)
        scores = scoring.surprisals(logits, np.asarray(inputs[TOKENS])[0])[np.newaxis]
        return [scores, logits] if self.internal else [scores]


def _parts_of(files: ExportFiles) -> dict[Path, GraphModel]:
    return {file: GraphModel(file) for file in (files.encoder, files.starter, files.decoder) if file}
