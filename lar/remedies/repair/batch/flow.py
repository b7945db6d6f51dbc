"""The place of the batch in each tensor, and the edits that keep it there at any size.

A batch of 1 may lie in several places after a Reshape, and only a later node shows which is right. So the
likeliest is taken, and when a node would combine items, the search goes back to the choices behind that node.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from lar.remedies.editor import Change, Editor
from lar.remedies.repair.batch.growth import Growth
from lar.remedies.repair.batch.measuring import Measurements
from lar.remedies.repair.batch.places import Entangled, Place, Shape
from lar.remedies.repair.batch.sizes import SizeArithmetic

Edit = Callable[[Growth], object]
Rule = Callable[["BatchFlow", ir.Node], None]

MAX_SUSPECTS = 6
MAX_RETRIES = 300
"""The search gives up after so many steps back that bring it no further."""


@dataclass(eq=False)
class PlaceChoice:
    order: tuple[int, int]
    """The position of its node in the main graph, and then a serial number."""
    options: int = 0
    taken: int = 0


class BatchFlow:
    def __init__(self, editor: Editor, measured: Measurements, batch: int, rule: Rule) -> None:
        self.editor, self.batch = editor, batch
        self.sizes = SizeArithmetic(editor, measured)
        self.places: dict[ir.Value, Place] = {}
        self.edits: dict[ir.Node, list[Edit]] = defaultdict(list)
        self.unseen: dict[ir.Graph, ir.Node] = {}
        """The subgraphs that no run has entered, each with its node."""
        self.dropped: set[ir.Value] = set()
        """The values after a node that dropped the batch's axis, which is merged with another there."""
        self.scales: set[ir.Value] = set()
        """The scales and zero points of dynamic quantisation, of which each item has got its own."""
        self.scanned: list[ir.Node] = []
        """The nodes that the edits have put into a Scan over the items."""
        self._shapes, self._rule = measured.shapes, rule
        self._choices: dict[ir.Value, PlaceChoice] = {}
        self._behind: dict[ir.Value, list[PlaceChoice]] = {}
        """The latest choices that a value's place follows from."""
        self._suspects: list[PlaceChoice] = []
        self._trusted: set[tuple[ir.Node, int]] = set()
        self._position = 0

    def solve(self, inputs: Mapping[ir.Value, Sequence[Place | None]]) -> None:
        """Find all places from the options for those of the inputs, or raise `Entangled`."""
        nodes, furthest, retries = list(self.editor.model.graph), -2, 0
        self._position = -1
        while self._position < len(nodes):
            try:
                if self._position < 0:
                    self._start(inputs)
                else:
                    self.step(nodes[self._position])
                self._position += 1
            except Entangled as error:
                if self._position > furthest:
                    furthest, failure, retries = self._position, error, 0
                retries += 1
                if retries > MAX_RETRIES or not self._step_back():
                    raise failure from None

    def step(self, node: ir.Node) -> None:
        self.edits.pop(node, None)
        for result in node.outputs:
            self.places.pop(result, None)
            self.sizes.following.pop(result, None)
        given = {index: value for index, value in enumerate(node.inputs) if value is not None}
        self._trusted -= {(node, index) for index in given}
        self._suspect(list(given.values()))
        following = [index for index, value in given.items() if value in self.sizes.following]
        has_batch = any(value in self.places for value in given.values())
        if following and not has_batch and self.sizes.compute(node):
            return
        self._rule(self, node)
        self._note_dropping(node, list(given.values()))
        if untrusted := [index for index in following if (node, index) not in self._trusted]:
            later = self.edits.pop(node, [])
            for index in untrusted:
                self.change_input(node, index, lambda grow, value: self.sizes.as_measured(value, grow))
            self.edits[node] += later

    def enter(self, owner: ir.Node, body: ir.Graph) -> bool:
        """Follow the batch through a subgraph, and return whether a run has entered it."""
        made = [result for node in body if node.op_type != "Constant" for result in node.outputs]
        if made and not any(result in self._shapes for result in made):
            self.unseen[body] = owner
            return False
        for node in body:
            self.step(node)
        self._suspect([*filter(None, owner.inputs), *body.outputs])
        return True

    def shape(self, value: ir.Value | None) -> Shape:
        """Return the shape in the measured run. A scalar for each item is a vector."""
        shape = self._shapes.get(value, ()) if value else ()
        return shape or ((1,) if value in self.places else ())

    def is_scalar(self, value: ir.Value) -> bool:
        return self._shapes.get(value) == ()

    def is_measured(self, value: ir.Value) -> bool:
        return value in self._shapes

    def place(self, value: ir.Value | None) -> Place | None:
        return self.places.get(value) if value else None

    def inner(self, shape: Shape, place: Place) -> int:
        return shape[place.axis] // place.outer // self.batch

    def put(self, value: ir.Value, place: Place | None) -> None:
        self.places.pop(value, None)
        if place:
            self.places[value], self._behind[value] = place, self._suspects

    def choose(self, value: ir.Value, options: Sequence[Any]) -> Any:
        """Return the option for a value's place that the search is at."""
        if len(options) == 1:
            return options[0]
        choice = self._choices.setdefault(value, PlaceChoice((self._position, len(self._choices))))
        choice.options = len(options)
        self._suspects = [choice, *self._suspects][:MAX_SUSPECTS]
        return options[min(choice.taken, len(options) - 1)]

    def trust(self, node: ir.Node, index: int) -> None:
        """Let an input that is computed from shapes follow the batch. Any other gets its measured value."""
        self._trusted.add((node, index))

    def change_input(self, node: ir.Node, index: int, make: Callable[[Growth, Any], Any]) -> None:
        """Plan to give a node what `make` returns for the input that it has by then."""
        self.edits[node].append(
            lambda grow: self.editor.set_input(node, index, make(grow, node.inputs[index]))
        )

    def replace_node(self, node: ir.Node, make: Callable[[Growth], ir.Value]) -> None:
        self.edits[node].append(lambda grow: self.substitute(node.outputs[0], make(grow)))

    def substitute(self, old: ir.Value, new: ir.Value) -> None:
        self.editor.replace(old, new)
        self.places[new], self._shapes[new] = self.places[old], self.shape(old)

    def growth(self) -> Growth:
        """Return a maker of nodes, for use within one graph."""
        source = next(value for value in self.editor.model.graph.inputs if value in self.places)
        return Growth(self.editor, source, self.places[source].axis, self.batch)

    def apply(self) -> Iterator[Change]:
        """Make the edits."""
        growths: dict[object, Growth] = defaultdict(self.growth)
        for node in (node for node in self.editor.nodes() if self.edits.get(node)):
            grow = growths[node.graph]
            for edit in self.edits[node]:
                edit(grow)
            yield Change([node.name or ""])

    def _start(self, inputs: Mapping[ir.Value, Sequence[Place | None]]) -> None:
        for value, options in inputs.items():
            self._suspects = []
            place = self.choose(value, options)
            self.put(value, place)
            self._behind[value] = self._suspects

    def _note_dropping(self, node: ir.Node, given: Sequence[ir.Value]) -> None:
        is_dropped = bool(self.edits.get(node)) or not self.dropped.isdisjoint(given)
        for result in node.outputs:
            place = self.place(result)
            if is_dropped and place and self.shape(result)[place.axis :][:1] > (self.batch,):
                self.dropped.add(result)
            else:
                self.dropped.discard(result)

    def _suspect(self, values: Sequence[ir.Value]) -> None:
        behind = {choice for value in values for choice in self._behind.get(value, ())}
        self._suspects = sorted(behind, key=lambda choice: choice.order, reverse=True)[:MAX_SUSPECTS]

    def _step_back(self) -> bool:
        """Take the next option of the latest choice that has one, and return whether any had."""
        for index, choice in enumerate(self._suspects):
            if choice.taken + 1 < choice.options:
                choice.taken += 1
                for later in self._suspects[:index]:
                    later.taken = 0
                self._position = choice.order[0]
                return True
        return False
