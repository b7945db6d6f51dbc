"""Named rewrites of a graph, and the record that a model keeps of them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import TYPE_CHECKING, NamedTuple

import orjson

if TYPE_CHECKING:
    import onnx

METADATA_KEY = "lar.passes"


class Pass(ABC):
    """A named rewrite of a graph, which `GraphModel.apply` carries out and records."""

    name: str
    """What reports and messages call it."""

    @abstractmethod
    def rewrite(self, model: onnx.ModelProto) -> Mapping[str, str] | None:
        """Change the model in place. It is a copy of `Graph.proto`, so its large weights are external data.

        It may return, by the name of each node that it added, that of the node which the added one stands
        for. Findings and profiles then name the user's node.
        """


class AppliedPass(NamedTuple):
    """The record of one rewrite."""

    name: str
    plugin: str
    digest: str
    """A hash of the graph that came of it, which tells two rewrites of one name apart."""


def digest_of(model: onnx.ModelProto) -> str:
    """Hash a graph but for the names of the files that hold its weights, as a job may be moved or renamed."""
    import hashlib

    from lar.graph.normalize import stored_tensors

    copy = deepcopy(model)
    for entry in (entry for stored in stored_tensors(copy.graph) for entry in stored.external_data):
        if entry.key == "location":
            entry.value = ""
    return hashlib.sha256(copy.SerializeToString(deterministic=True)).hexdigest()


def mark_applied(model: onnx.ModelProto, names: Iterable[str]) -> None:
    """Note in a model that is cut from a rewritten one which passes it holds, so that none applies twice."""
    if names := list(dict.fromkeys(names)):
        model.metadata_props.add(key=METADATA_KEY, value=orjson.dumps(names).decode())


def is_marked_applied(model: onnx.ModelProto, name: str) -> bool:
    spelt = orjson.dumps(name).decode()
    return any(entry.key == METADATA_KEY and spelt in entry.value for entry in model.metadata_props)
