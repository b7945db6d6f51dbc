"""Working out how to drive a model's files, from their signatures and their graphs."""

from collections.abc import Mapping, Sequence
from typing import Literal

from lar import text
from lar.errors import UsageError
from lar.generation.export import PROMPT_MASK, TOKENS, Component, Export, fixed_size
from lar.generation.roles import Role, find_roles
from lar.generation.states import (
    OPERATORS,
    State,
    counts_mask,
    describe_states,
    evicts,
    most_positions,
    pair_states,
)
from lar.inputs import names
from lar.inputs.sites import Survey, survey_model
from lar.models.base import NamedPairs
from lar.models.mdl import GraphModel
from lar.onnxfile.facts import Signature
from lar.tensors import Port

LEAST_WIDTH = 0.8
"""Logits cover at least this share of the table that the tokens index, which may have spare rows."""


def read_export(
    decoder: GraphModel, starter: GraphModel | None, encoder: GraphModel | None, named: NamedPairs
) -> Export:
    """Return how to drive these files, or raise a UsageError with the reason why lar cannot."""
    first = starter or decoder
    roles = {model: _decoder_roles(model) for model in (first, decoder)}
    # The inputs without a role take outputs of other calls, or else the prompt as it is.
    loose = list(
        {p.name: p for m in roles for p in m.signature.inputs if p not in roles[m].values()}.values()
    )
    outputs = [port for model in (decoder, starter, encoder) if model for port in model.signature.outputs]
    watched = [port.name for port in (*decoder.signature.inputs, *decoder.signature.outputs)]
    survey = survey_model(decoder, watched, OPERATORS)

    pairs = pair_states(loose, outputs, survey)
    pairs |= {taker: given for given, taker in named(Signature(loose, outputs))}
    encoded = _pair_encoded(loose, pairs, encoder) if encoder else {}
    pairs |= encoded
    unpaired = [port for port in loose if port.name not in pairs]
    holds_encoder = roles[first][Role.TOKENS].name == "decoder_input_ids" and not encoder
    if strange := [port for port in unpaired if not holds_encoder or names.is_cache(port.name)]:
        raise _unknown_inputs(decoder, strange, [port for port in outputs if port.name not in pairs.values()])

    carried = {name: output for name, output in pairs.items() if name not in encoded}
    batch = (roles[decoder][Role.TOKENS].shape or (None,))[0]
    states = describe_states(decoder.path, decoder.signature.inputs, carried, survey, batch)
    stepping = _part(decoder, roles[decoder], pairs)
    starting = _part(starter, roles[starter], pairs) if starter else stepping
    _check_course(stepping, starting, states, survey)
    source = _source(encoder.signature.inputs if encoder else unpaired)
    prompt = source.get(TOKENS) or starting.roles[Role.TOKENS]
    limits = (most_positions(states, survey), stepping.fixed(Role.MASK, 1))
    return Export(
        decoder=stepping,
        starter=starting,
        encoder=_part(encoder, {}, pairs) if encoder else None,
        states=states,
        source=source,
        padding=_padding(stepping, starting, states, survey),
        counts_mask=any(counts_mask(state, survey) for state in states) or _only_sums_mask(stepping, survey),
        vocabulary=_table_rows(encoder or first, prompt) or fixed_size(stepping.logits),
        most_positions=min(filter(None, limits), default=None),
    )


def _part(model: GraphModel, roles: Mapping[Role, Port], pairs: Mapping[str, str]) -> Component:
    made = {port.name for port in model.signature.outputs}
    gives = {taker: output for taker, output in pairs.items() if output in made}
    return Component(model, roles, _find_logits(model, roles[Role.TOKENS], gives) if roles else None, gives)


def _decoder_roles(model: GraphModel) -> dict[Role, Port]:
    roles = find_roles(model.signature.inputs)
    if Role.TOKENS not in roles:
        advice = [f"Its inputs: {_spelt(model.signature.inputs) or 'none'}"]
        if any(names.is_embeddings(port.name) for port in model.signature.inputs):
            advice.append("lar does not drive a decoder that takes embeddings from another model.")
        raise _refusal(model, "no input takes a batch of token ids", *advice)
    return roles


def _find_logits(model: GraphModel, tokens: Port, gives: Mapping[str, str]) -> Port:
    """Return the output that is as wide as the tokens' table, unlike hidden states or a class's scores."""
    outputs = [port for port in model.signature.outputs if port.name not in gives.values()]
    able = [port for port in outputs if port.dtype and port.dtype.kind == "float" and _rank(port) in (2, 3)]
    table = _table_rows(model, tokens)
    for port in sorted(able, key=lambda port: not names.is_logits(port.name)):
        if table and (width := fixed_size(port)):
            if width >= LEAST_WIDTH * table:
                return port
        elif names.is_logits(port.name) or (gives and len(able) == 1):
            return port
    reason = "no output has a score for each token of the vocabulary"
    raise _refusal(model, reason, f"Its outputs: {_spelt(outputs)}")


def _pair_encoded(loose: Sequence[Port], pairs: Mapping[str, str], encoder: GraphModel) -> dict[str, str]:
    """Return the encoder's output for each input that takes one. Its hidden states need no like name."""
    made = {port.name: port for port in encoder.signature.outputs}
    encoded = {name: output for name, output in pairs.items() if output in made}
    takers = [port.name for port in loose if port.name not in pairs and _rank(port) == 3]
    spare = [name for name, port in made.items() if name not in encoded.values() and _rank(port) == 3]
    return encoded | ({takers[0]: spare[0]} if len(takers) == 1 and spare else {})


def _source(inputs: Sequence[Port]) -> dict[str, Port]:
    usual = {Role.TOKENS: TOKENS, Role.MASK: PROMPT_MASK}
    renamed = {port.name: usual[role] for role, port in find_roles(inputs).items() if role in usual}
    return {renamed.get(port.name, port.name): port for port in inputs}


def _check_course(decoder: Component, starter: Component, states: Sequence[State], survey: Survey) -> None:
    """Refuse what would run, but on values that no earlier call has made."""
    model, own = decoder.model, [state for state in states if not state.is_cross]
    if unmade := [state.port.name for state in states if state.port.name not in starter.gives]:
        raise _refusal(model, f"the first call has no output for {unmade[0]}")
    if stale := [state.port.name for state in own if state.port.name not in decoder.gives]:
        raise _refusal(model, f"none of its outputs carries {stale[0]} on")
    if own and any((part.fixed(Role.TOKENS, 1) or 1) > 1 for part in (starter, decoder)):
        reason = "it has a cache, but takes a fixed number of tokens at a time"
        raise _refusal(model, reason, "Export it with a free sequence length.")
    knows_place = Role.CACHE_POSITION in decoder.roles or any(counts_mask(state, survey) for state in own)
    if own and decoder.fixed(Role.MASK, 1) and not knows_place:
        reason = "its cache has a fixed size, and no input says where a token goes"
        raise _refusal(model, reason, "Export it with a cache that grows, or with cache_position.")


def _padding(
    decoder: Component, starter: Component, states: Sequence[State], survey: Survey
) -> Literal["left", "right"] | None:
    """Return the side on which padding changes nothing, if there is one.

    A state that does not grow takes in the padding, and so do positions that a model counts itself.
    """
    assert starter.logits
    own = [state for state in states if not state.is_cross]
    # Padding on the right needs the logits of each row's own last token.
    scores_all = _rank(starter.logits) == 3 and (starter.logits.shape or ())[1:2] != (1,)
    if not own:
        return "right" if scores_all else None
    if any(Role.MASK not in part.roles for part in (starter, decoder)) or starter.fixed(Role.TOKENS, 1):
        return None
    if any(counting := [counts_mask(state, survey) for state in own]):
        readers = survey.sites.get(decoder.roles[Role.MASK].name, ())
        is_summed = any(site.op_type == "ReduceSum" for site in readers)
        is_windowed = any(evicts(state, survey) for state in own)
        return "right" if all(counting) and is_summed and scores_all and not is_windowed else None
    has_positions = Role.POSITIONS in starter.roles and Role.POSITIONS in decoder.roles
    return "left" if has_positions and all(state.axis is not None for state in own) else None


def _only_sums_mask(decoder: Component, survey: Survey) -> bool:
    mask = decoder.roles.get(Role.MASK)
    readers = {site.op_type for site in survey.sites.get(mask.name, ())} if mask else set()
    return readers - {"Shape"} == {"ReduceSum"}


def _table_rows(model: GraphModel, tokens: Port) -> int | None:
    uses = model.uses([tokens.name]).get(tokens.name, ())
    return min((use.extent for use in uses if use.extent), default=None)


def _rank(port: Port) -> int:
    """Return a port's rank. An undeclared one is taken for that of hidden states and logits."""
    return 3 if port.shape is None else len(port.shape)


def _unknown_inputs(decoder: GraphModel, inputs: Sequence[Port], spare: Sequence[Port]) -> UsageError:
    advice = ["If it takes an output of the last step, name the two with --state OUTPUT:INPUT."]
    if unused := [port.name for port in spare if not names.is_logits(port.name)]:
        advice.append(f"The outputs that go nowhere: {text.listing(unused)}")
    if names.is_mask(inputs[0].name):
        advice = ["lar makes only masks of the shape {batch,tokens}."]
    return _refusal(decoder, f"lar does not know what to give {_spelt(inputs)}", *advice)


def _spelt(ports: Sequence[Port]) -> str:
    return text.listing([f"{port.name} ({port})" for port in ports], 3)


def _refusal(model: GraphModel, reason: str, *details: str) -> UsageError:
    return UsageError(f"cannot generate with {model.path}: {reason}", *details)
