"""What a name suggests about a tensor or an axis. All of lar asks here, so that no two guesses disagree."""

import re

from lar.version import INPUTS_VERSION


def words(name: str) -> list[str]:
    """Return a name's words in lower case: `pastKV.0_in:0` has `past`, `kv`, `0` and `in`."""
    apart = re.sub(r":\d+$|(?<=[a-z])(?=[A-Z])", " ", name)  # TensorFlow ends each name with its port.
    return re.findall(r"[^\W\d_]+|\d+", apart.lower())


class Meaning:
    """A test of names, to be called with one. A dimension that has no name never passes."""

    def __init__(self, stems: str = "", phrases: str = "", *, at_first: str = "") -> None:
        """Make a test of these patterns, which are in lower case.

        `stems` count wherever they stand. `phrases` would be found in unrelated words, as `present` is in
        `representation`, so they count only as whole words, which may be joined to each other.
        `at_first` takes the place of both for a stored job whose inputs are of version 1.
        """
        self._stems, self._at_first = stems, at_first
        self._phrases = phrases and rf"\b({phrases.replace(' ', ' ?')})\b"

    def __call__(self, name: str | int | None, version: int = INPUTS_VERSION) -> bool:
        if not isinstance(name, str):
            return False
        if version == 1 and self._at_first:
            return bool(re.search(self._at_first, name.lower()))
        return bool(self._stems and re.search(self._stems, name.lower())) or self.owner(name) is not None

    def owner(self, name: str) -> str | None:
        """Return the words before a name's phrase, as `decoder` in `decoder_input_ids`, if it has one."""
        found = self._phrases and re.search(self._phrases, " ".join(words(name)))
        return found.string[: found.start()].strip() if found else None


# A decoder's cache.
_CACHE_PARTS = "(keys?|values?|states?|kv|[kv]|s|in|out|put)"
is_cache = Meaning(
    "cache(?!d)",
    # Gates spare a cache, so `objectPresent` and `cached_features` must not pass for one.
    rf"(new|layer|self|kv)? (past|kv){_CACHE_PARTS}*"
    rf"|^(new|layer|self|kv|decoder|output)? present{_CACHE_PARTS}*"
    rf"|present (keys?|values?|\d+){_CACHE_PARTS}*|cached (keys?|val(ue)?s?|[kv]|len|avg|conv|attn)",
    at_first="past|cache|(?<![a-z])kv(?![a-z])",
)
is_cache_switch = Meaning(phrases=r"use (cache|past)\w*", at_first="use_cache")
is_of_encoder = Meaning("encoder|cross")
is_past = Meaning("past")
is_total = Meaning("^(?:(?!past).)*total")

is_state = Meaning(phrases=r"(?<!hidden\s)states?|^(init(ial)? )?([hc]x?|hidden( state)?|cell)( \d+)?( in)?$")
"""A recurrence carries it from call to call. A transformer's `hidden_states` are its data."""

# What goes with a sequence.
is_mask = Meaning("mask|valid")
marks_padding = Meaning("pad")
is_about_padding = Meaning(
    "pad|attention|attn|pixel|valid", "(input|src|source|token|seq|frame)s? masks?|^masks?$"
)
"""Other masks select something else, such as the actions that are allowed, or a region to paint."""
is_region_mask = Meaning(phrases="^masks?$|(image|hole|inpaint\\w*) masks?")
"""It has that meaning only beside a picture."""
is_key_padding = Meaning(phrases="key padding")
"""PyTorch's attention takes such a mask, which is true where a token is padding."""
is_tokenizers_mask = Meaning(phrases="(attention|input) masks?$")
"""Every tokenizer gives such a mask a 1 for a real token, whatever the model makes of it."""
is_length = Meaning("length|seqlen", "lens?", at_first="length|(?<![a-z])lens?(?![a-z])|seqlen")
is_positions = Meaning(
    "position_?ids|cache_position|input_pos$",
    "position ids|pos ids|cache position|input pos$|^positions$",
    at_first="position_?ids|(?<![a-z])pos_ids|cache_position|input_pos$|^positions$",
)
is_about_position = Meaning("position")
is_ordered = Meaning("position", r"pos ids\w*", at_first="position|(?<![a-z])pos_ids")
is_position_table = Meaning("pos.*emb|emb.*pos")
is_about_tokens = Meaning("ids|embed|token")

# What a tokenizer makes. Those that belong together have the same `owner`.
is_token_ids = Meaning(phrases="(input (word )?ids|token ids|tokens)$")
is_token_mask = Meaning(phrases="(attention|attn|input) masks?$|^mask$")
is_token_types = Meaning(phrases="(token type|input type|segment) ids$")

# The inputs of a decoder's step. These are looser, as the port's type and rank narrow them down.
is_step_tokens = Meaning("ids|token|idx")
is_step_positions = Meaning("position", "pos")
is_embeddings = Meaning("embeds")
is_encoder_mask = Meaning("(encoder|cross).*mask")
is_cache_position = Meaning(phrases="cache positions?")
is_logits_to_keep = Meaning(phrases="logits to keep")
is_past_length = Meaning(phrases="past (seq(uence)? )?len(gth)?s?")
is_total_length = Meaning(phrases="total (seq(uence)? )?len(gth)?s?")

# Pictures.
is_picture = Meaning("(image|img|pixel|photo|picture)(?!.*(emb|feat|token|latent))")
is_picture_size = Meaning(
    phrases="(orig|original|target|im|img|image) (sizes?|shapes?|hw)$",
    at_first="(?<![a-z])(orig|original|target|im|img|image)_?(sizes?|shapes?|hw)$",
)

# Settings.
is_speed = Meaning(phrases="speed|pace")

# Outputs.
is_logits = Meaning("logits")
is_scores = Meaning("logit|score|prob|class|pred|softmax|label")
is_features = Meaning("embed|hidden|feature|pool|box|audio|wave")

# Axes.
is_batch = Meaning("batch")
is_items = Meaning("batch", "^(n|num)? ?(b|bs|bsz)$")
"""Beside `is_batch`, this takes the letters that stand for it."""
is_series = Meaning(
    "seq|time|length|height|width",
    "^[tlhw]$|len|(frame|step|token|word|phoneme|node|edge|point|box|anchor|candidate|patch|atom|layer)(e?s)?",
)
"""The elements along such an axis belong to one item."""
is_height = Meaning("height|^h$")

_MADE_UP = r"axis \d+ of .*|unk_*\d*|[sud]\d+|.*(_dim_|dynamic_axes_|DynamicDimension\.)\d+|\?|None"
_TENSE = "past|present|prev|next|new|updated|(in|out)(put)?"


def is_made_up(dim: str) -> bool:
    """Return whether a dimension's name says nothing of its meaning, like the `unk__7` of a converter."""
    return bool(re.fullmatch(_MADE_UP, dim))


def state_stem(name: str) -> str:
    """Return what the names of a state's input and output have in common.

    `past_key_values.0.key` and `present.0.key` both give `0 key`.
    """
    spelt = re.sub("(?<=past|sent) key values", "", " ".join(words(name)))
    return " ".join(word for word in spelt.split() if not re.fullmatch(_TENSE, word))
