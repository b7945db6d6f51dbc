"""The files of one model, and how they fit together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from lar.generation.roles import Role
from lar.generation.states import State
from lar.inputs import names
from lar.models.mdl import GraphModel
from lar.onnxfile.facts import Signature
from lar.tensors import DTYPES, Port

TOKENS, PROMPT_MASK = "input_ids", "attention_mask"
"""The names under which a prompt of text is given, whatever the files call those inputs."""


def fixed_size(port: Port | None, axis: int = -1) -> int | None:
    """Return a port's size along an axis, if the model fixes it."""
    return size if port and port.shape and isinstance(size := port.shape[axis], int) else None


@dataclass(frozen=True, eq=False)
class Component:
    """One file of the model."""

    model: GraphModel
    roles: Mapping[Role, Port]
    logits: Port | None
    """An encoder has none."""
    gives: Mapping[str, str]
    """The output of this file that fills each input of a decoder."""

    @property
    def takes(self) -> Sequence[str]:
        """The inputs that come from other calls, or unchanged from the prompt."""
        driven = {port.name for port in self.roles.values()}
        return [port.name for port in self.model.signature.inputs if port.name not in driven]

    def fixed(self, role: Role, axis: int) -> int | None:
        """Return a size of the role's input, if the model has that input and fixes the size."""
        return fixed_size(self.roles.get(role), axis)


@dataclass(frozen=True)
class Export:
    decoder: Component
    starter: Component
    """The decoder that takes the prompt, which may be the same one."""
    encoder: Component | None
    states: Sequence[State]
    source: Mapping[str, Port]
    """What an encoder-decoder is given, by the names of the prompt. It is empty for a decoder alone."""
    padding: Literal["left", "right"] | None
    """The side on which the decoder's prompts can be padded without changing their results, if any."""
    counts_mask: bool
    """Whether attention takes only the rows' lengths from the mask, so that padding must come last."""
    vocabulary: int | None
    most_positions: int | None

    @property
    def parts(self) -> list[Component]:
        """The files in the order in which a generation calls them."""
        return list(dict.fromkeys(filter(None, (self.encoder, self.starter, self.decoder))))

    @property
    def kept(self) -> list[str]:
        """The inputs that hold the cache, with that of the cross-attention, which an encoder may make."""
        encoded = self.encoder.gives if self.encoder else ()
        return [*(state.port.name for state in self.states), *filter(names.is_cache, encoded)]

    @property
    def shared(self) -> list[State]:
        """The states for which each call reads and writes one buffer."""
        return [state for state in self.states if state.is_in_place and self.starter is self.decoder]

    @property
    def growing(self) -> list[State]:
        """The states that get a row for each token."""
        return [state for state in self.states if state.axis is not None and not state.is_cross]

    @property
    def has_own_start(self) -> bool:
        """Whether another file or branch takes the prompt, so that the steps' is made for single tokens."""
        return self.starter is not self.decoder or Role.SWITCH in self.decoder.roles

    @property
    def has_cache(self) -> bool:
        return any(not state.is_cross for state in self.states)

    @property
    def takes_text(self) -> bool:
        return not self.source or TOKENS in self.source

    @property
    def signature(self) -> Signature:
        """The signature of a whole generation."""
        integers = DTYPES["int64"]
        prompt = [Port(name, integers, ("batch_size", "prompt_tokens")) for name in (TOKENS, PROMPT_MASK)]
        others = [port for name, port in self.source.items() if name not in (TOKENS, PROMPT_MASK)]
        if self.takes_text:
            return Signature([*prompt, *others])
        return Signature([replace(port, name=name) for name, port in self.source.items()])
