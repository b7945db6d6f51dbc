"""What each of a decoder's inputs is for, other than its cache."""

import re
from collections.abc import Sequence
from enum import Enum

from lar.tensors import Port


class Role(Enum):
    """A value is a pattern for the input's name. The first role that fits an input takes it."""

    SWITCH = r"use_(cache|past)"
    ENCODER_MASK = r"(encoder|cross).*mask"
    MASK = r"mask"
    CACHE_POSITION = r"cache_position"
    POSITIONS = r"position|(^|_)pos(_|$)"
    LOGITS_TO_KEEP = r"logits_to_keep"
    PAST_LENGTH = r"past_(seq(uence)?_)?len"
    TOTAL_LENGTH = r"total_(seq(uence)?_)?len"
    TOKEN_TYPES = r"(token_type|segment)_ids"
    TOKENS = r"ids|token|idx"


def find_roles(inputs: Sequence[Port]) -> dict[Role, Port]:
    """Return the input that has each role.

    An export that holds its encoder too has two inputs for some roles, and those named `decoder` count.
    """
    is_whole = any(port.name == "decoder_input_ids" for port in inputs)
    left = [port for port in inputs if port.dtype and not port.containers and port.shape is not None]
    left = [port for port in left if not is_whole or port.name.startswith(("decoder_", "use_", "cache_"))]
    roles: dict[Role, Port] = {}
    for role in Role:
        able = [port for port in left if _has_form(port, role)]
        named = [port for port in able if re.search(role.value, port.name, re.IGNORECASE)]
        if found := named or able * (role in (Role.SWITCH, Role.TOKENS) and len(able) == 1):
            roles[role] = found[0]
            left.remove(found[0])
    return roles


def _has_form(port: Port, role: Role) -> bool:
    assert port.dtype and port.shape is not None
    rank, is_integer = len(port.shape), port.dtype.kind == "integer"
    match role:
        case Role.SWITCH:
            return port.dtype.kind == "bool" and rank < 2
        case Role.MASK | Role.ENCODER_MASK:
            return rank == 2
        case Role.POSITIONS:  # Models that also see pictures have three positions for each token.
            return is_integer and (rank == 2 or (rank == 3 and isinstance(port.shape[0], int)))
        case Role.TOKENS | Role.TOKEN_TYPES:
            return is_integer and rank == 2
        case _:
            return is_integer and rank < 2
