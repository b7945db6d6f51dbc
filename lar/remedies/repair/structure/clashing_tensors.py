"""Two tensors of one name.

A reader means the last one before it, as in a program, and a subgraph's own before an outer one. But an
editor that took a name twice may have meant another, so each such reading is tried too.
"""

import copy
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, product
from typing import Any, NamedTuple

import onnx

from lar.graph.names import FreshNames
from lar.graph.normalize import subgraphs, weights
from lar.graph.protos import Body, names_in, result_names, roots
from lar.remedies.remedy import Change
from lar.remedies.repairing import MAX_RIVALS, Ambiguous, Repair, Rival, Unrepairable
from lar.remedies.tools.scopes import label, replace_all
from lar.remedies.working_copy import WorkingCopy


class _Place(NamedTuple):
    """Where a name is written: in a list of names, or with no slot as the name of a message."""

    holder: Any
    slot: int | None = None

    def write(self, name: str) -> None:
        if self.slot is None:
            self.holder.name = name
        else:
            self.holder[self.slot] = name


@dataclass(eq=False)
class _Definition:
    name: str
    maker: str
    """Words for what gives it."""
    body: Body
    position: int
    """That of its node, or -1."""
    places: list[_Place]
    is_port: bool = False
    """Whether it has to keep its name, as an input of the model does."""
    shadows: bool = False
    readers: int = 0


class _Reading(NamedTuple):
    """A use of a name that its scope defines more than once."""

    reader: str
    place: _Place
    candidates: Sequence[_Definition]
    earlier: Sequence[_Definition]
    is_port: bool

    @property
    def usual(self) -> _Definition:
        return (self.earlier or self.candidates[:1])[-1]


class ClashingTensors(Repair):
    name = "clashing-tensor-names"
    cause = "Two tensors have the same name."
    cure = "One has a number added, and so have the nodes that read it."
    order = 16
    is_for_invalid = settles_meaning = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        found = _Names(model.proto)
        for choices in islice(found.other_readings(), MAX_RIVALS + 1):
            index, other = next(iter(choices.items()))
            use, rival = found.readings[index], copy.deepcopy(model.proto)
            refusal = Ambiguous(
                f"two different tensors have the name {use.usual.name}",
                *(
                    f"{use.reader} reads the one from {each.maker}"
                    for each in (use.usual, use.candidates[other])
                ),
            )
            refusal.details.append("Give one of the two another name, or export the model again.")
            with suppress(Unrepairable):
                _Names(rival).rename(choices)
                self.job.rivals.append(Rival(rival, refusal))
        return found.rename({})


class _Names:
    """All definitions of the names that clash, and all uses of them."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model
        self.readings: list[_Reading] = []
        self._clashing: list[list[_Definition]] = []
        self._is_sorted = True
        for root in roots(model):
            self._walk(root, ChainMap(), {})

    def other_readings(self) -> Iterator[dict[int, int]]:
        """Yield the choices for each other way to read the model: some uses, each with its definition."""
        doubts = {index: others for index, use in enumerate(self.readings) if (others := self._others(use))}
        for picks in islice(product(*([None, *others] for others in doubts.values())), 1, None):
            yield {index: pick for index, pick in zip(doubts, picks, strict=True) if pick is not None}

    def _others(self, use: _Reading) -> list[int]:
        """Return the indices of the further definitions that a use may mean."""
        others = []
        for index, candidate in enumerate(use.candidates):
            # Nobody computes a tensor for nothing, so its only reader is sure, unless another has none.
            is_open = candidate in use.earlier and (use.usual.readers > 1 or not candidate.readers)
            if candidate is not use.usual and (is_open or not self._is_sorted):
                others.append(index)
        return others

    def rename(self, choices: Mapping[int, int]) -> list[Change]:
        """Make the names unique. `choices` has the definition of each use that means an unusual one."""
        meant = [
            use.candidates[choices[i]] if i in choices else use.usual for i, use in enumerate(self.readings)
        ]
        for use, definition in zip(self.readings, meant, strict=True):
            definition.is_port |= use.is_port
        changes, fresh = [], FreshNames(names_in(self._model))
        stale = {group[0].name for group in self._clashing}
        for body in {id(group[0].body): group[0].body for group in self._clashing}.values():
            replace_all(body.value_info, (info for info in body.value_info if info.name not in stale))
        for group in self._clashing:
            name, ports = group[0].name, [each for each in group if each.is_port]
            if ports[1:]:
                raise Unrepairable(f"{name} is both an input and a computed output", "Rename one of the two.")
            keeper = None if group[0].shadows else (ports or group)[0]
            for definition in (each for each in group if each is not keeper):
                definition.name = fresh(name)
                for place in definition.places:
                    place.write(definition.name)
                changes.append(Change(detail=f"The {name} from {definition.maker} is now {definition.name}."))
        for use, definition in zip(self.readings, meant, strict=True):
            use.place.write(definition.name)
        return changes

    def _walk(self, body: Body, outer: ChainMap[str, list[_Definition]], positions: dict[int, int]) -> None:
        """`positions` has the node that is being read in each of the bodies round this one."""
        own = self._definitions(body)
        for name, group in own.items():
            # A subgraph's inputs and weights may hide an outer name, and its nodes' outputs may not.
            for definition in group:
                definition.shadows = name in outer and any(each.position >= 0 for each in group)
            if group[1:] or group[0].shadows:
                self._clashing.append(group)
        known = outer.new_child(own)
        for position, node in enumerate(body.node):
            here = positions | {id(body): position}
            for index, name in enumerate(node.input):
                self._use(name, label(node), _Place(node.input, index), known, here)
            for attribute in subgraphs(node):
                self._walk(attribute.g, known, here)
        here, is_main = positions | {id(body): len(body.node)}, body is self._model.graph
        for index, name in enumerate(result_names(body)):
            is_function = isinstance(body, onnx.FunctionProto)
            place = _Place(body.output, index) if is_function else _Place(body.output[index])
            self._use(name, f"the output {name}", place, known, here, is_main)

    def _definitions(self, body: Body) -> dict[str, list[_Definition]]:
        own: dict[str, list[_Definition]] = {}
        if isinstance(body, onnx.FunctionProto):
            for index, name in enumerate(body.input):
                own[name] = [
                    _Definition(name, "the function's inputs", body, -1, [_Place(body.input, index)])
                ]
        else:
            inputs = {port.name for port in body.input}
            declared: list[Any] = [*body.input, *weights(body)]
            for given in declared:
                maker = "the inputs" if given.name in inputs else "the weights"
                is_port = given.name in inputs and body is self._model.graph
                first = _Definition(given.name, maker, body, -1, [], is_port)
                own.setdefault(given.name, [first])[0].places.append(_Place(given))
        for position, node in enumerate(body.node):
            for index, name in enumerate(node.output):
                if name:
                    made = _Definition(name, label(node), body, position, [_Place(node.output, index)])
                    own.setdefault(name, []).append(made)
        return own

    def _use(
        self,
        name: str,
        reader: str,
        place: _Place,
        known: ChainMap[str, list[_Definition]],
        positions: Mapping[int, int],
        is_port: bool = False,
    ) -> None:
        groups = [scope[name] for scope in known.maps if name in scope]
        for group in groups:
            earlier = [each for each in group if each.position < positions[id(each.body)]]
            if earlier or group is groups[-1]:
                self._is_sorted &= bool(earlier)
                if group[1:] or group[0].shadows:
                    self.readings.append(use := _Reading(reader, place, group, earlier, is_port))
                    use.usual.readers += 1
                return
