"""Measuring what parts cost, from whole modules down to single parts."""

import heapq
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from lar.experiment.swaps import ModelPart
from lar.judging.judge import Judge

MAX_MODULES = 48
"""More sibling modules than this, or parts without modules, are first measured in stretches."""
STRETCHES = 6

_SEPARATOR = re.compile(r"(?<=.)(?=/)")
_DOT = re.compile(r"(?=\.\D)")


@dataclass(eq=False)
class PartGroup:
    """A module, a stretch of the graph, or a single part."""

    parts: Sequence[ModelPart]
    score: Judge
    """The score of the model in which only these parts are replaced."""
    children: list["PartGroup"] = field(default_factory=list)

    @property
    def module(self) -> str:
        """The path that the names of its parts share, which may be none."""
        columns = zip(*map(_path, self.parts), strict=False)
        return "".join(steps[0] for steps in itertools.takewhile(lambda c: len(set(c)) == 1, columns))

    def walk(self) -> Iterator["PartGroup"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def leaves(self) -> list["PartGroup"]:
        """Return the finest groups that were measured, the worst first. Each part is in one of them."""
        return sorted((group for group in self.walk() if not group.children), key=lambda g: -g.score.loss)


def refine(
    root: PartGroup,
    measure: Callable[[Sequence[ModelPart]], Judge],
    is_worth_splitting: Callable[[PartGroup], bool],
    has_time: Callable[[], bool],
) -> bool:
    """Split groups, the costliest first, and measure their pieces. Return whether the time was enough."""
    order = itertools.count()
    pending = [(-group.score.loss, next(order), group) for group in root.leaves()]
    while pending:
        group = heapq.heappop(pending)[2]
        if len(group.parts) == 1 or not is_worth_splitting(group):
            continue
        pieces = _split(group.parts)
        in_time = itertools.takewhile(lambda _: has_time(), pieces)
        children = [PartGroup(piece, measure(piece)) for piece in in_time]
        if children and (rest := [part for piece in pieces[len(children) :] for part in piece]):
            children.append(PartGroup(rest, measure(rest)))
        group.children = children
        if len(children) < len(pieces):
            return False
        for child in children:
            heapq.heappush(pending, (-child.score.loss, next(order), child))
    return True


def _split(parts: Sequence[ModelPart]) -> list[Sequence[ModelPart]]:
    """Split parts by their files, by the first step in which their paths differ, or else into stretches."""
    paths = {part: [part.graph, *_path(part)] for part in parts}
    modules: dict[object, list[ModelPart]] = {}
    for depth in range(1, max(map(len, paths.values())) + 1):
        modules = {}
        for part, path in paths.items():
            modules.setdefault(tuple(path[:depth]), []).append(part)
        if len(modules) > 1:
            break
    pieces = list(modules.values()) if len(modules) > 1 else [[part] for part in parts]
    if len(pieces) <= (MAX_MODULES if len(pieces) < len(parts) else 2 * STRETCHES):
        return list(pieces)
    size = -(-len(pieces) // STRETCHES)
    return [list(itertools.chain(*pieces[start : start + size])) for start in range(0, len(pieces), size)]


def _path(part: ModelPart) -> list[str]:
    """`/encoder`, `/layer.0` and `/dense` for `/encoder/layer.0/dense/MatMul`, or the like by its module."""
    if (module := part.swaps[0].node.module) and not module.is_from_path:
        return _DOT.split(module.name) if module.name else []
    return _SEPARATOR.split(part.names[0])[:-1]
