"""Reading the rules of generation from the files beside a model. No setting there is dropped in silence."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from lar.errors import UsageError
from lar.files.beside import find_beside, read_config, section_of
from lar.generation.languages import language_token
from lar.generation.rules import Rules, Timestamps
from lar.preprocessing.tokenizer import Tokenizer

_APPLIED = """
    forced_decoder_ids suppress_tokens begin_suppress_tokens bad_words_ids sequence_bias stop_strings
    min_length min_new_tokens exponential_decay_length_penalty remove_invalid_values
    repetition_penalty encoder_repetition_penalty no_repeat_ngram_size encoder_no_repeat_ngram_size
    language lang_to_id task task_to_id return_timestamps max_initial_timestamp_index
""".split()  # noqa: SIM905
_CANNOT_MATTER = re.compile(
    r"""
    _.* | .*_version | model_type | architectures | .*_token_ids?  # Notes, and the names of tokens.
    | max_(length|new_tokens|time|cache_len|window_size)           # --generate sets the length.
    | temperature | top_[hkp] | (min|typical)_p | (epsilon|eta)_cutoff | (random_)?seed       # Sampling.
    | early_stopping | (length|diversity)_penalty | num_(beam_groups|return_sequences)        # Beams.
    | renormalize_logits                                           # It keeps the order of the scores.
    | .*assistant.* | prompt_lookup_num_tokens | max_matching_ngram_size | target_lookbehind
    | use_mtp | speculation_type                                   # Drafts are verified greedily.
    | (use|return_legacy)_cache | cache_(implementation|config) | past_present_share_buffer
    | (prefill_)?chunk_size | batch_size | low_memory | (compile|continuous_batching)_config | disable_compile
    | attn_implementation | use_flash_attn | trust_remote_code | (torch_)?dtype | chat_format
    | output_.* | return_(dict_in_generate|token_timestamps|segments)                   # What is returned.
    | alignment_heads | num_frames | is_multilingual | prompt_condition_type
    | (logprob|compression_ratio)_threshold                        # They choose when to sample again.
    """,
    re.VERBOSE,
)
_OTHER_DECODINGS = {"do_sample": False, "num_beams": 1}
"""Settings that greedy decoding goes without, and the values at which they do nothing."""
_UNSUPPORTED = (
    *("guidance_scale", "penalty_alpha", "dola_layers", "force_words_ids", "constraints", "token_healing"),
    *("watermarking_config", "condition_on_prev_tokens", "no_speech_threshold"),
)
"""The settings to look for in config.json, which also has much that is not about generation."""
_ENGLISH_ONLY_START = 50257
"""Whisper's English models have the tokens of all languages too, but were not trained with them."""
_WHISPER_CONTEXT = 448
_STOP_TOKENS = 64
"""A stop string is looked for in so many last tokens."""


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
        named = _from_tokenizer(tokenizer, is_genai=bool(genai))
        settings = ({"eos_token_id": named["eos_token_id"]} if own else named) | settings
    if is_whisper(model):
        settings = {"forced_decoder_ids": config.get("forced_decoder_ids")} | settings
        others = {"context_length": _WHISPER_CONTEXT} | others
    lengths = ("max_target_positions", "max_position_embeddings", "n_positions", "context_length")
    about_generation = own or [*section_of(genai, "search"), *_UNSUPPORTED]
    try:
        ends = _ids(settings.get("eos_token_id"))
        return Rules(
            start=_start(settings),
            languages=_ids(list(section_of(settings, "lang_to_id").values())),
            ends=ends,
            stops_at=_stop_test(settings.get("stop_strings"), tokenizer),
            timestamps=_timestamps(settings, ends),
            context=next((size for key in lengths if isinstance(size := others.get(key), int)), 0),
            ignored=[key for key, idle in _OTHER_DECODINGS.items() if settings.get(key) not in (None, idle)],
            unsupported=[key for key in about_generation if _is_unsupported(key, settings.get(key))],
            biases=_biases(settings, ends),
            encoder_repetition_penalty=float(settings.get("encoder_repetition_penalty") or 1),
            repetition_penalty=float(settings.get("repetition_penalty") or 1),
            no_repeat_ngram_size=int(settings.get("no_repeat_ngram_size") or 0),
            encoder_no_repeat_ngram_size=int(settings.get("encoder_no_repeat_ngram_size") or 0),
            min_length=0 if "min_new_tokens" in settings else int(settings.get("min_length") or 0),
            min_new_tokens=int(settings.get("min_new_tokens") or 0),
            forced_first=_ids(settings.get("forced_bos_token_id")),
            forced_last=_ids(settings.get("forced_eos_token_id")),
            removes_invalid=bool(settings.get("remove_invalid_values")),
            length_decay=_decay(settings.get("exponential_decay_length_penalty")),
            suppressed=_ids(settings.get("suppress_tokens")),
            suppressed_first=_ids(settings.get("begin_suppress_tokens")),
        )
    except (TypeError, ValueError, LookupError, OverflowError) as error:
        message = f"cannot read {settings_file(model)}: a setting for generation is malformed ({error})"
        raise UsageError(message) from error


def settings_file(model: Path) -> str:
    """Return what a message calls the file with a model's settings for generation."""
    return str(find_beside(model, "generation_config.json") or f"the configuration beside {model}")


def is_whisper(model: Path) -> bool:
    types = (
        read_config(model, "config.json").get("model_type"),
        section_of(read_config(model, "genai_config.json"), "model").get("type"),
    )
    return "whisper" in types or "no_timestamps_token_id" in read_config(model, "generation_config.json")


def _is_unsupported(key: str, value: Any) -> bool:
    is_idle = not value or (key == "guidance_scale" and value == 1)
    return not (is_idle or key in _APPLIED or key in _OTHER_DECODINGS or _CANNOT_MATTER.fullmatch(key))


def _from_tokenizer(tokenizer: Tokenizer, *, is_genai: bool) -> dict[str, Any]:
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
            settings |= {"task": "transcribe"} if is_genai else {}
    return settings


def _start(settings: dict[str, Any]) -> list[int | None]:
    """Return the tokens that an encoder-decoder's text begins with."""
    if not (first := _ids(settings.get("decoder_start_token_id", settings.get("bos_token_id")))[:1]):
        return []
    forced = [token for _, token in sorted(settings.get("forced_decoder_ids") or ())]
    tasks, languages = section_of(settings, "task_to_id"), section_of(settings, "lang_to_id")
    # Whisper's newer files name the language and the task in place of their tokens.
    if languages and (settings.get("language") or settings.get("task")):
        language, task = settings.get("language"), settings.get("task") or "transcribe"
        forced = [_look_up("language", language_token(str(language)), languages) if language else None]
        forced.append(_look_up("task", task, tasks))
    elif languages:
        forced = forced or [None]
    untimed = _ids(settings.get("no_timestamps_token_id"))
    forced = [token for token in forced if token not in untimed]
    forced += [] if settings.get("return_timestamps") else untimed
    return [*first, *(None if token is None else _ids(token)[0] for token in forced)]


def _look_up(setting: str, word: str, tokens: Mapping[str, Any]) -> Any:
    if word not in tokens:
        raise ValueError(f"the model has no {setting} {word}")
    return tokens[word]


def _timestamps(settings: dict[str, Any], ends: Sequence[int]) -> Timestamps | None:
    if not (untimed := _ids(settings.get("no_timestamps_token_id"))):
        return None
    latest = settings.get("max_initial_timestamp_index")
    return Timestamps(untimed[0], ends[0] if ends else untimed[0], None if latest is None else int(latest))


def _biases(settings: dict[str, Any], ends: Sequence[int]) -> dict[tuple[int, ...], float]:
    biases = {tuple(_ids(ids)): float(bias) for ids, bias in settings.get("sequence_bias") or ()}
    # A ban on an end token would let no text end, so transformers drops it.
    banned = (
        ids for ids in map(_ids, settings.get("bad_words_ids") or ()) if ids[1:] or set(ids) - set(ends)
    )
    return biases | dict.fromkeys(map(tuple, banned), -math.inf)


def _decay(pair: Any) -> tuple[float, float] | None:
    if not pair:
        return None
    start, factor = pair
    return float(start), float(factor)


def _stop_test(strings: Any, tokenizer: Tokenizer | None) -> Callable[[Sequence[int]], bool] | None:
    """Return a test of whether a text's last token has completed one of the stop strings."""
    if not strings:
        return None
    if not tokenizer:
        raise ValueError("stop_strings needs the model's tokenizer.json")
    stops = [strings] if isinstance(strings, str) else list(map(str, strings))

    def stops_at(tokens: Sequence[int]) -> bool:
        last = tokens[-_STOP_TOKENS:]
        before, now = (
            tokenizer.decode(ids, special_tokens=True).rstrip("\ufffd") for ids in (last[:-1], last)
        )
        return any(stop in now[max(0, len(before) - len(stop) + 1) :] for stop in stops)

    return stops_at


def _ids(value: Any) -> list[int]:
    ids = [] if value is None else value if isinstance(value, list) else [value]
    if not all(isinstance(token, int) for token in ids):
        raise ValueError(f"{str(value)[:40]} is no token id")
    return ids


def _stated(config: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if value is not None}
