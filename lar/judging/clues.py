"""What a task is recognised by: the values, the graph, the metadata and the files beside a model."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from lar.errors import LarError, UsageError
from lar.files.beside import find_beside, read_config
from lar.models.base import Model
from lar.models.mdl import GraphModel
from lar.onnxfile.wiring import REARRANGING
from lar.preprocessing.settings import Preprocessing
from lar.tensors import Value

if TYPE_CHECKING:
    from lar.graph import Graph, Node

_PASSING = REARRANGING | {"Cast", "DequantizeLinear", "Dropout", "QuantizeLinear"}
_MOST_BEHIND = 16


class Background:
    """What is known of the original model apart from its values. Each fact is read when it is first asked."""

    def __init__(
        self,
        model: Model | None = None,
        *others: Model,
        preprocessing: Preprocessing | None = None,
        are_inputs_generated: bool = False,
        has_feed: bool = False,
        shows_items: bool = False,
    ) -> None:
        """`others` do the same job, and lend their configuration if the model has none.

        Exhibits end up in reports and checkpoints, which users pass on. So they hold an item's pixels or
        words only with `shows_items`, which a page asks for.
        """
        self.model, self.preprocessing = model, preprocessing or Preprocessing()
        self.are_inputs_generated, self.has_feed = are_inputs_generated, has_feed
        self.shows_items = shows_items
        self._models = [each for each in (model, *others) if each]

    @property
    def is_stepped(self) -> bool:
        return bool(self.model and self.model.is_stepped)

    @cached_property
    def config(self) -> Mapping[str, Any]:
        return self.read("config.json")

    def read(self, name: str) -> Mapping[str, Any]:
        """Return the content of a JSON file beside the model. One that cannot be read gives no clue."""
        with suppress(UsageError):
            for model in self._models:
                if find_beside(model.path, name):
                    return read_config(model.path, name)
        return {}

    @cached_property
    def metadata(self) -> Mapping[str, str]:
        return {each.key: each.value for each in self._graph.proto.metadata_props} if self._graph else {}

    @cached_property
    def _graph(self) -> "Graph | None":
        with suppress(LarError):  # The engine runs some files that lar cannot read.
            return self.model.graph if isinstance(self.model, GraphModel) else None
        return None

    def architecture(self, *endings: str) -> str | None:
        """Return the class that config.json names, if that has one of these endings."""
        named = self.config.get("architectures")
        return next((n for n in named if str(n).endswith(endings)), None) if isinstance(named, list) else None

    def has_free_axis(self, name: str, axis: int) -> bool:
        """Return whether the model declares that an output's size along an axis may vary."""
        ports = self.model.signature.outputs if self.model else ()
        shape = next((port.shape for port in ports if port.name == name), None)
        return bool(shape and -len(shape) <= axis < len(shape) and not isinstance(shape[axis], int))

    def producer(self, name: str) -> "Node | None":
        """Return the node that computes a tensor, if the model shows its graph."""
        tensor = self._graph.tensors.get(name) if self._graph else None
        return tensor.producer if tensor else None

    def nodes_behind(self, name: str) -> Iterator["Node"]:
        """Yield the nodes that lead to a tensor, the last first, along the first input that is no weight.

        Of an If, it follows the first branch.
        """
        node = self.producer(name)
        while node:
            if node.op_type == "If":
                tensor = node.bodies[0].outputs[[each.key for each in node.outputs].index(name)]
            else:
                yield node
                computed = (
                    each for each in node.inputs if each and not _is_weight(each.producer, each.is_fixed)
                )
                if (tensor := next(computed, None)) is None:  # type: ignore[assignment]
                    return
            name, node = tensor.key, tensor.producer

    def ops_behind(self, name: str) -> list[str]:
        """Return the types of the last nodes before a tensor, but for those that rearrange or round it."""
        types = (node.op_type for node in self.nodes_behind(name))
        return list(islice((each for each in types if each not in _PASSING), _MOST_BEHIND))

    def spell(self, ids: Sequence[int]) -> str | None:
        """Return the text of some tokens, if there is a tokenizer and the items may be shown."""
        with suppress(UsageError, OverflowError):
            return self.preprocessing.tokenizer.decode(ids) if self.shows_items else None
        return None


class Clues(NamedTuple):
    """The first inputs, with what the original gives for them."""

    inputs: Mapping[str, Value]
    outputs: Mapping[str, Value]
    """Those that are judged, but for a cache."""
    about: Background
    is_named: bool = False
    """Whether the user has named the task, so that only the way to read the outputs is in question."""


def _is_weight(producer: "Node | None", is_fixed: bool) -> bool:
    if producer and producer.op_type in _PASSING and (source := producer.inputs[0]):
        return source.is_fixed
    return is_fixed
