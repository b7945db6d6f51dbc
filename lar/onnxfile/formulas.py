"""Sizes that are written in terms of other dimensions, such as `past_sequence_length + 1`."""

import ast
import operator
import re
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from typing import NamedTuple

MAX_LENGTH = 300
_OPERATIONS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.FloorDiv: operator.floordiv,
}
# Exporters write names such as seq-len and encoder/length, so their signs for those need a space or a number.
_DECLARED_SIGN = re.compile(r"(\+|\*|//|[()]|(?<=\s)[-/](?=\s))")
_TYPED_SIGN = re.compile(r"([-+*()]|//?)")


class Formula(NamedTuple):
    text: str
    names: tuple[str, ...]
    tree: ast.expr
    """A name in it is an underscore and a place in `names`."""

    def evaluate(self, sizes: Mapping[str, int]) -> int | None:
        """Return the size, or None if it is negative or undefined. A name that is not in `sizes` is 1."""

        def value_of(node: ast.expr) -> int:
            if isinstance(node, ast.BinOp):
                return _OPERATIONS[type(node.op)](value_of(node.left), value_of(node.right))
            if isinstance(node, ast.Name):
                return sizes.get(self.names[int(node.id[1:])], 1)
            return int(ast.literal_eval(node))

        try:
            return size if (size := value_of(self.tree)) >= 0 else None
        except ZeroDivisionError:
            return None

    def solve(self, name: str, result: int, sizes: Mapping[str, int]) -> int | None:
        """Return the size of `name` that gives the result, if the formula grows evenly with it."""
        at_one, at_two = (self.evaluate({**sizes, name: size}) for size in (1, 2))
        if at_one is None or at_two is None or at_one == at_two:
            return None
        size = 1 + (result - at_one) // (at_two - at_one)
        return size if size >= 0 and self.evaluate({**sizes, name: size}) == result else None


@lru_cache(maxsize=1024)
def declared_formula(dim: str) -> Formula | None:
    """Return the formula that a model gives as a dimension's name, unless that is only a name."""
    formula = _parse(dim, _DECLARED_SIGN.split(dim))
    return None if formula is None or isinstance(formula.tree, ast.Name) else formula


def typed_formula(text: str, known: Collection[str]) -> Formula | None:
    """Return the formula that the user typed. The `known` names may hold signs themselves."""
    names = "|".join(map(re.escape, sorted(known, key=len, reverse=True))) or "(?!)"
    parts = re.split(rf"(?<!\w)({names})(?!\w)", text)
    return _parse(text, [w for part in parts for w in ([part] if part in known else _TYPED_SIGN.split(part))])


def sum_of(*dims: int | str) -> Formula:
    formula = _parse(" + ".join(map(str, dims)), [word for dim in dims for word in ("+", str(dim))][1:])
    assert formula
    return formula


def _parse(text: str, parts: list[str]) -> Formula | None:
    words = [word for part in parts if (word := part.strip())]
    names = tuple(dict.fromkeys(w for w in words if not (w.isdecimal() or _TYPED_SIGN.fullmatch(w))))
    spelt = " ".join(f"_{names.index(w)}" if w in names else w.lstrip("0") or "0" for w in words)
    try:
        tree = ast.parse(spelt, mode="eval").body if len(spelt) <= MAX_LENGTH else None
    except SyntaxError:
        return None
    allowed = (ast.BinOp, ast.Name, ast.Load, ast.Constant, *_OPERATIONS)
    is_plain = tree is not None and all(isinstance(node, allowed) for node in ast.walk(tree))
    return Formula(text, names, tree) if tree and is_plain else None
