"""What each of a decoder's inputs is for, other than its cache."""

from collections.abc import Sequence
from enum import Enum

from lar.inputs import names
from lar.tensors import Port


class Role(Enum):
    """A value is the test of the input's name. The first role that fits an input takes it."""

    SWITCH = names.is_cache_switch
    ENCODER_MASK = names.is_encoder_mask
    MASK = names.is_mask
    CACHE_POSITION = names.is_cache_position
    POSITIONS = names.is_step_positions
    LOGITS_TO_KEEP = names.is_logits_to_keep
    PAST_LENGTH = names.is_past_length
    TOTAL_LENGTH = names.is_total_length
    TOKEN_TYPES = names.is_token_types
    TOKENS = names.is_step_tokens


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
        found = [port for port in able if role.value(port.name)]
        if role in (Role.SWITCH, Role.TOKENS) and len(able) == 1:
            found = able
        if found:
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
