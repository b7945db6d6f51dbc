"""Formatting for the terminal, so that every plugin writes the same thing in the same way."""

import os
import unicodedata
from collections.abc import Collection, Iterable, Sequence

__all__ = [
    "count",
    "duration",
    "flag",
    "labelled",
    "listing",
    "magnitude",
    "module_of",
    "number",
    "printable",
    "rate",
    "shape",
    "shell_word",
    "shortened",
    "size",
    "suggestion",
    "table",
]


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot move the cursor or start a line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def shell_word(word: object) -> str:
    """Quote a word, so that a shell hands it on as it is."""
    import shlex

    if (spelt := str(word)).isprintable():
        return shlex.quote(spelt)
    # `printable` would change a control character within plain quotes, so it is given by its bytes.
    escaped = (chr(b) if 32 <= b < 127 and b not in b"'\\" else f"\\x{b:02x}" for b in os.fsencode(spelt))
    return f"$'{''.join(escaped)}'"


def flag(name: str, value: object) -> str:
    """Spell a flag with its value, for the user to paste into a shell."""
    return f"--{name}{'=' if str(value).startswith('-') else ' '}{shell_word(value)}"


def shape(dims: Iterable[int | str | None] | None) -> str:
    """Spell a shape like `{1,3,height,?}`, or `{...}` for an unknown rank."""
    if dims is None:
        return "{...}"
    return "{" + ",".join("?" if dim is None else str(dim) for dim in dims) + "}"


def number(value: float) -> str:
    return "NaN" if value != value else f"{value:.6g}"


def count(amount: int, noun: str, plural: str = "") -> str:
    return f"{amount:,} {noun if amount == 1 else plural or noun + 's'}"


def rate(value: float) -> str:
    """Spell a number with at least three significant digits, and no exponent."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def magnitude(amount: float) -> str:
    """Spell a large count like `118 M`."""
    for unit, scale in (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if amount >= 0.9995 * scale:
            return f"{rate(amount / scale)} {unit}"
    return rate(amount)


def module_of(node: str, depth: int) -> str:
    """Return a node's module: `/encoder/layer.0` for `/encoder/layer.0/attention/MatMul`, at depth 2."""
    parts = list(filter(None, node.split("/")))[:-1][:depth]
    return "/" * node.startswith("/") + "/".join(parts) if parts else ""


def shortened(name: str, width: int) -> str:
    """Return a name without its middle, if it is too long. Both ends of a node's path say something."""
    name = printable(name)
    if len(name) <= width:
        return name
    head = (width - 3) // 3
    return f"{name[:head]}...{name[head + 3 - width :]}"


def size(amount: float) -> str:
    """Spell a number of bytes, in decimal units."""
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if amount >= scale:
            return f"{amount / scale:,.1f} {unit}"
    return f"{amount:.0f} B"


def duration(milliseconds: float) -> str:
    """Spell a time with three or four significant digits."""
    if milliseconds >= 1000:
        value, unit = milliseconds / 1000, "s"
    elif milliseconds >= 1:
        value, unit = milliseconds, "ms"
    else:
        value, unit = milliseconds * 1000, "µs"
    return f"{value:.{2 if value < 10 else 1}f} {unit}"


def listing(items: Sequence[str], most: int = 5) -> str:
    """List the first few items, and how many are left out."""
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest


def suggestion(word: str, known: Iterable[str], *, prefix: str = "") -> list[str]:
    """Return a line that offers the known word nearest to a misspelt one, or no line."""
    import difflib

    return [f"Did you mean {prefix}{match}?" for match in difflib.get_close_matches(word, list(known), 1)]


def table(rows: Iterable[Sequence[str]], *, right: Collection[int] = (), indent: int = 2) -> list[str]:
    """Align cells in columns. `right` holds the indices of the columns to align to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]

    def pad(column: int, cell: str) -> str:
        fill = " " * (widths[column] - _width(cell))
        return fill + cell if column in right else cell + fill

    return [(" " * indent + "  ".join(pad(*cell) for cell in enumerate(row))).rstrip() for row in cells]


def labelled(label: str, lines: Iterable[str]) -> list[tuple[str, str]]:
    """Return rows for `table`, with the label beside the first line only."""
    return [("" if number else label, line) for number, line in enumerate(lines)]


def _width(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text if not unicodedata.combining(c))
