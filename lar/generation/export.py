"""How the files of one model fit together, read from their signatures and their graphs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from lar import text
from lar.analysis.caches import CACHE, MASK
from lar.analysis.sites import Survey, survey_model
from lar.backends.mdl import GraphModel
from lar.backends.stepped import NamedPairs
from lar.errors import UsageError
from lar.generation import states as state_rules
from lar.generation.roles import Role, find_roles
from lar.generation.states import State
from lar.onnxfile.facts import Signature
from lar.tensors import DTYPES, Port

TOKENS, PROMPT_MASK = "input_ids", "attention_mask"
"""The names under which a prompt of text is given, whatever the files call those inputs."""


@dataclass(frozen=True, eq=False)
class Part:
    """One file of the model."""

    model: GraphModel
    roles: Mapping[Role, Port]
    logits: Port | None
    """An encoder has none."""
    gives: Mapping[str, str]
    """For each input of a decoder that one of its outputs fills, that output."""

    @property
    def takes(self) -> Sequence[str]:
        """The inputs that come from other calls, or from the prompt as it is."""
        driven = {port.name for port in self.roles.values()}
        return [port.name for port in self.model.signature.inputs if port.name not in driven]

    def fixed(self, role: Role, axis: int) -> int | None:
        """Return a size of the role's input, if the model has that input and fixes the size."""
        shape = self.roles[role].shape if role in self.roles else None
        return size if shape and isinstance(size := shape[axis], int) else None


@dataclass(frozen=True)
class Export:
    decoder: Part
    starter: Part
    """The decoder that takes the prompt, which may be the same one."""
    encoder: Part | None
    states: Sequence[State]
    source: Mapping[str, Port]
    """What an encoder-decoder is given, by the names of the prompt. It is empty for a decoder alone."""
    padding: Literal["left", "right"] | None
    """The side on which the decoder's prompts can be padded without changing their results, if any."""
    vocabulary: int | None
    most_positions: int | None

    @property
    def parts(self) -> list[Part]:
        """In the order of a generation."""
        return list(dict.fromkeys(filter(None, (self.encoder, self.starter, self.decoder))))

    @property
    def kept(self) -> list[str]:
        """The inputs that hold the cache, with that of the cross-attention, which an encoder may make."""
        encoded = self.encoder.gives if self.encoder else ()
        return [*(state.port.name for state in self.states), *filter(CACHE.search, encoded)]

    @property
    def shared(self) -> list[State]:
        """The states for which each call reads and writes one buffer."""
        return [state for state in self.states if state.is_in_place and self.starter is self.decoder]

    @property
    def has_cache(self) -> bool:
        return any(not state.is_cross for state in self.states)

    @property
    def takes_text(self) -> bool:
        return not self.source or TOKENS in self.source

    @property
    def signature(self) -> Signature:
        """That of a whole generation."""
        integers = DTYPES["int64"]
        prompt = [Port(name, integers, ("batch_size", "prompt_tokens")) for name in (TOKENS, PROMPT_MASK)]
        others = [port for name, port in self.source.items() if name not in (TOKENS, PROMPT_MASK)]
        if self.takes_text:
            return Signature([*prompt, *others])
        return Signature([replace(port, name=name) for name, port in self.source.items()])


def read_export(
    decoder: GraphModel, starter: GraphModel | None, encoder: GraphModel | None, named: NamedPairs
) -> Export:
    """Raise a UsageError, with the reason, if lar cannot drive these files."""
    first = starter or decoder
    roles = {model: _decoder_roles(model) for model in (first, decoder)}
    loose = {p.name: p for m in roles for p in m.signature.inputs if p not in roles[m].values()}
    outputs = [port for model in (decoder, starter, encoder) if model for port in model.signature.outputs]
    is_whole = roles[first][Role.TOKENS].name == "decoder_input_ids" and not encoder

    watched = [port.name for port in (*decoder.signature.inputs, *decoder.signature.outputs)]
    survey = survey_model(decoder, watched, state_rules.OPERATORS)
    pairs = state_rules.pair_states(list(loose.values()), outputs, survey)
    pairs |= {taker: given for given, taker in named(Signature(list(loose.values()), outputs))}
    encoded = _pair_encoded(loose, pairs, encoder)
    pairs = {name: output for name, output in pairs.items() if name not in encoded}
    unpaired = [port for name, port in loose.items() if name not in pairs and name not in encoded]
    if unpaired and not (is_whole and not any(CACHE.search(port.name) for port in unpaired)):
        raise _cannot_drive(decoder, unpaired, [port for port in outputs if port.name not in pairs.values()])

    def part(model: GraphModel, own: Mapping[Role, Port]) -> Part:
        made = {port.name for port in model.signature.outputs}
        gives = {taker: output for taker, output in (pairs | encoded).items() if output in made}
        return Part(model, own, _find_logits(model, own[Role.TOKENS], gives) if own else None, gives)

    batch = (roles[decoder][Role.TOKENS].shape or (None,))[0]
    states = state_rules.describe_states(decoder.path, decoder.signature.inputs, pairs, survey, batch)
    stepping = part(decoder, roles[decoder])
    starting = part(starter, roles[starter]) if starter else stepping
    encoding = encoder and part(encoder, {})
    _check_course(stepping, starting, encoding, states, survey)
    source = _source(encoder.signature.inputs if encoder else unpaired)
    return Export(
        *(stepping, starting, encoding, states, source, _padding(stepping, starting, states, survey)),
        _vocabulary(encoder or first, source[TOKENS] if TOKENS in source else starting.roles[Role.TOKENS])
        or _width(stepping.logits),
        min(
            filter(None, (state_rules.most_positions(states, survey), stepping.fixed(Role.MASK, 1))),
            default=None,
        ),
    )


def _decoder_roles(model: GraphModel) -> dict[Role, Port]:
    roles = find_roles(model.signature.inputs)
    if Role.TOKENS not in roles:
        inputs = [f"{port.name} ({port})" for port in model.signature.inputs]
        embeds = any("embeds" in port.name for port in model.signature.inputs)
        raise UsageError(
            f"cannot generate with {model.path}: no input takes a batch of token ids",
            f"Its inputs: {text.listing(inputs, 4) or 'none'}",
            *["lar does not drive a decoder that takes embeddings from another model."] * embeds,
        )
    return roles


def _find_logits(model: GraphModel, tokens: Port, gives: Mapping[str, str]) -> Port:
    """Hidden states and a classifier's scores are narrower than the table that the tokens index."""
    outputs = [port for port in model.signature.outputs if port.name not in gives.values()]
    able = [p for p in outputs if p.dtype and p.dtype.kind == "float" and len(p.shape or (0, 0)) in (2, 3)]
    table = _vocabulary(model, tokens)
    wide = [port for port in able if table and 0.8 * table <= (_width(port) or 0)]
    named = [port for port in able if "logits" in port.name.lower()]
    for port in (*(port for port in named if port in wide or not (table and _width(port))), *wide):
        return port
    if gives and len(able) == 1 and not _width(able[0]):
        return able[0]
    raise UsageError(
        f"cannot generate with {model.path}: no output has a score for each token of the vocabulary",
        f"Its outputs: {text.listing([f'{port.name} ({port})' for port in outputs], 4)}",
    )


def _pair_encoded(
    loose: Mapping[str, Port], pairs: Mapping[str, str], encoder: GraphModel | None
) -> dict[str, str]:
    """Return the encoder's output for each input that is no state, such as `encoder_hidden_states`."""
    if not encoder:
        return {}
    made = {port.name: port for port in encoder.signature.outputs}
    encoded = {name: output for name, output in pairs.items() if output in made}
    takers = [port for name, port in loose.items() if name not in pairs and len(port.shape or ()) == 3]
    spare = [
        name for name, port in made.items() if name not in encoded.values() and len(port.shape or "   ") == 3
    ]
    return encoded | ({takers[0].name: spare[0]} if len(takers) == 1 and spare else {})


def _source(inputs: Sequence[Port]) -> dict[str, Port]:
    roles = find_roles(inputs)
    names = {
        roles[role].name: name
        for role, name in ((Role.TOKENS, TOKENS), (Role.MASK, PROMPT_MASK))
        if role in roles
    }
    return {names.get(port.name, port.name): port for port in inputs}


def _check_course(
    decoder: Part, starter: Part, encoder: Part | None, states: Sequence[State], survey: Survey
) -> None:
    """Refuse what would run, but on values that no earlier call has made."""
    path, made = decoder.model.path, {*starter.gives, *(encoder.gives if encoder else ())}
    if unmade := [state.port.name for state in states if state.port.name not in made]:
        raise UsageError(f"cannot generate with {path}: the first call gives nothing for {unmade[0]}")
    if stale := [s.port.name for s in states if not s.is_cross and s.port.name not in decoder.gives]:
        raise UsageError(f"cannot generate with {path}: none of its outputs carries {stale[0]} on")
    has_cache = any(not state.is_cross for state in states)
    if has_cache and any((part.fixed(Role.TOKENS, 1) or 1) > 1 for part in (starter, decoder)):
        raise UsageError(
            f"cannot generate with {path}: it has a cache, but takes a fixed number of tokens at a time",
            "Export it with a free sequence length.",
        )
    knows_place = Role.CACHE_POSITION in decoder.roles or any(
        state_rules.counts_mask(s, survey) for s in states
    )
    if has_cache and decoder.fixed(Role.MASK, 1) and not knows_place:
        raise UsageError(
            f"cannot generate with {path}: its cache has a fixed size, and no input says where a token goes",
            "Export it with a cache that grows, or with cache_position.",
        )


def _padding(
    decoder: Part, starter: Part, states: Sequence[State], survey: Survey
) -> Literal["left", "right"] | None:
    """A state that does not grow takes in the padding, and so do positions that a model counts itself."""
    own = [state for state in states if not state.is_cross]
    counting = [state_rules.counts_mask(state, survey) for state in own]
    has_every_row = bool(starter.logits and len(starter.logits.shape or "   ") == 3)
    has_every_row &= starter.logits is not None and (starter.logits.shape or (None,) * 3)[1] != 1
    if not own:
        return "right" if has_every_row else None
    if any(Role.MASK not in part.roles for part in (starter, decoder)) or starter.fixed(Role.TOKENS, 1):
        return None
    if any(counting):
        return "right" if all(counting) and has_every_row else None
    has_positions = Role.POSITIONS in starter.roles and Role.POSITIONS in decoder.roles
    return "left" if has_positions and all(state.axis is not None for state in own) else None


def _vocabulary(model: GraphModel, tokens: Port) -> int | None:
    return min(
        (use.extent for use in model.uses([tokens.name]).get(tokens.name, ()) if use.extent), default=None
    )


def _width(port: Port | None) -> int | None:
    return size if port and port.shape and isinstance(size := port.shape[-1], int) else None


def _cannot_drive(decoder: GraphModel, inputs: Sequence[Port], spare: Sequence[Port]) -> UsageError:
    names = text.listing([f"{port.name} ({port})" for port in inputs], 3)
    advice = ["If it takes an output of the last step, name the two with --state OUTPUT:INPUT."]
    if spare := [port for port in spare if not re.search("logits", port.name, re.IGNORECASE)]:
        advice.append(f"The outputs that go nowhere: {text.listing([port.name for port in spare])}")
    if MASK.search(inputs[0].name):
        advice = ["lar makes masks of the shape {batch,tokens} alone."]
    return UsageError(f"cannot generate with {decoder.path}: lar does not know what to give {names}", *advice)
