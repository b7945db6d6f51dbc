"""Which tokens start and end a text, and which may be chosen, as the files beside a model say."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lar.errors import UsageError
from lar.files.beside import find_beside, read_config, section_of
from lar.preprocessing.tokenizer import Tokenizer
from lar.tensors import Array

_IGNORED = {"do_sample": False, "num_beams": 1}
"""Settings that greedy decoding goes without, and the values at which they do nothing."""
_ENGLISH_ONLY_START = 50257
"""Whisper's English models have the tokens of all languages too, but were not trained with them."""


@dataclass(frozen=True)
class Rules:
    """transformers' settings for greedy decoding."""

    start: Sequence[int | None] = ()
    """What an encoder-decoder's text begins with. For None, the model picks one of `languages`."""
    languages: Sequence[int] = ()
    ends: Sequence[int] = ()
    suppressed: Sequence[int] = ()
    suppressed_first: Sequence[int] = ()
    forced_first: Sequence[int] = ()
    forced_last: Sequence[int] = ()
    banned_phrases: Sequence[Sequence[int]] = ()
    min_length: int = 0
    min_new_tokens: int = 0
    repetition_penalty: float = 1.0
    no_repeat_ngram_size: int = 0
    context: int = 0
    """The number of tokens that the model was made for, if the files say."""
    ignored: Sequence[str] = ()

    @property
    def alter_scores(self) -> bool:
        lists = (
            self.suppressed,
            self.suppressed_first,
            self.forced_first,
            self.forced_last,
            self.banned_phrases,
        )
        counts = (
            self.min_length,
            self.min_new_tokens,
            self.no_repeat_ngram_size,
            self.repetition_penalty - 1,
        )
        return any(lists) or any(counts)

    def apply(self, logits: Array, tokens: Sequence[int], step: int, steps: int) -> Array:
        """Return one row's scores for the token that follows `tokens`, which is new token number `step`."""
        forced = self.forced_last if step == steps - 1 else ()
        if forced := forced or (self.forced_first if len(tokens) == 1 else ()):
            return only(logits, forced)
        scores = logits.astype(np.float32)
        if self.repetition_penalty != 1:
            seen = _within(tokens, scores)
            scores[seen] *= np.where(scores[seen] < 0, self.repetition_penalty, 1 / self.repetition_penalty)
        banned = [*self.suppressed, *(self.suppressed_first if not step else ())]
        banned += self.ends if len(tokens) < self.min_length or step < self.min_new_tokens else ()
        phrases, size = list(self.banned_phrases), self.no_repeat_ngram_size
        phrases += (tokens[at : at + size] for at in range(len(tokens) - size + 1 if size else 0))
        banned += (p[-1] for p in phrases if list(p[:-1]) == list(tokens[max(0, len(tokens) - len(p) + 1) :]))
        scores[_within(banned, scores)] = -np.inf
        return scores


def only(logits: Array, allowed: Sequence[int]) -> Array:
    """Return scores by which no other token can be chosen."""
    scores, kept = np.full(len(logits), -np.inf, np.float32), _within(allowed, logits)
    scores[kept] = logits[kept]
    return scores


def read_rules(model: Path, tokenizer: Tokenizer | None) -> Rules:
    """Read the rules of generation.

    generation_config.json alone decides if it is there. Otherwise, the files of older and other exporters
    stand in for it.
    """
    config, genai = read_config(model, "config.json"), read_config(model, "genai_config.json")
    others = {**section_of(config, "text_config"), **section_of(config, "decoder"), **_stated(config)}
    others |= {**section_of(genai, "model"), **section_of(genai, "search")}
    own = _stated(read_config(model, "generation_config.json"))
    settings = (
        {key: value for key, value in others.items() if key.endswith("_token_id")} | own if own else others
    )
    if tokenizer:
        named = _from_tokenizer(tokenizer)
        settings = ({"eos_token_id": named["eos_token_id"]} if own else named) | settings
    lengths = ("max_target_positions", "max_position_embeddings", "n_positions", "context_length")
    try:
        ends = _ids(settings.get("eos_token_id"))
        return Rules(
            start=_start(settings),
            languages=_ids(list(section_of(settings, "lang_to_id").values())),
            ends=ends,
            suppressed=_ids(settings.get("suppress_tokens")),
            suppressed_first=_ids(settings.get("begin_suppress_tokens")),
            forced_first=_ids(settings.get("forced_bos_token_id")),
            forced_last=_ids(settings.get("forced_eos_token_id")),
            banned_phrases=[
                ids for ids in map(_ids, settings.get("bad_words_ids") or ()) if ids and ids != ends
            ],
            min_length=int(settings.get("min_length") or 0),
            min_new_tokens=int(settings.get("min_new_tokens") or 0),
            repetition_penalty=float(settings.get("repetition_penalty") or 1),
            no_repeat_ngram_size=int(settings.get("no_repeat_ngram_size") or 0),
            context=next((size for key in lengths if isinstance(size := others.get(key), int)), 0),
            ignored=[key for key, idle in _IGNORED.items() if settings.get(key) not in (None, idle)],
        )
    except (TypeError, ValueError, LookupError, OverflowError) as error:
        file = find_beside(model, "generation_config.json") or f"the configuration beside {model}"
        raise UsageError(f"cannot read {file}: a setting for generation is malformed ({error})") from error


def _from_tokenizer(tokenizer: Tokenizer) -> dict[str, Any]:
    """Return the settings that the names of the special tokens give. onnxruntime-genai keeps no others."""
    settings: dict[str, Any] = {"eos_token_id": tokenizer.special_id("eos")}
    names = ("startoftranscript", "translate", "transcribe", "notimestamps")
    start, translate, transcribe, untimed = (tokenizer.token_id(f"<|{name}|>") for name in names)
    if start and translate and transcribe and untimed:
        settings |= {"decoder_start_token_id": start, "no_timestamps_token_id": untimed}
        if start != _ENGLISH_ONLY_START:
            languages = {
                tokenizer.decode([id], special_tokens=True): id for id in range(start + 1, translate)
            }
            settings |= {"lang_to_id": languages, "task_to_id": {"transcribe": transcribe}}
    return settings


def _start(settings: dict[str, Any]) -> list[int | None]:
    first = _ids(settings.get("decoder_start_token_id", settings.get("bos_token_id")))[:1]
    forced = [token for _, token in sorted(settings.get("forced_decoder_ids") or ())]
    tasks, languages = section_of(settings, "task_to_id"), section_of(settings, "lang_to_id")
    # Whisper's newer files name the language and the task in place of their tokens.
    if languages and (not forced or settings.get("language") or settings.get("task")):
        language = str(settings.get("language", "")).strip("<|>")
        spelt = language and languages[f"<|{language}|>"]
        forced = [spelt or None, tasks[settings.get("task", "transcribe")]]
    if not settings.get("return_timestamps"):
        forced += (token for token in _ids(settings.get("no_timestamps_token_id")) if token not in forced)
    return [*first, *(None if token is None else _ids(token)[0] for token in forced)] if first else []


def _ids(value: Any) -> list[int]:
    ids = [] if value is None else value if isinstance(value, list) else [value]
    if not all(isinstance(token, int) for token in ids):
        raise ValueError(f"{str(value)[:40]} is no token id")
    return ids


def _stated(config: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if value is not None}


def _within(tokens: Sequence[int], scores: Array) -> list[int]:
    return [token for token in tokens if 0 <= token < len(scores)]
