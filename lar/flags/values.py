"""Parsers for flag values. Each raises a ValueError that says what it expected."""

import math
import os
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path

MAX_INTEGER = 2**63 - 1
MAX_DIGITS = 15
MAX_SECONDS = 1e9


def integer(minimum: int = 0, maximum: int = MAX_INTEGER) -> Callable[[str], int]:
    """Return a parser for a whole number, which may be written like 1e6."""

    def parse(text: str) -> int:
        from decimal import Decimal

        try:
            value = Decimal(text)
            if minimum <= value <= maximum and value == int(value):
                return int(value)
        except ArithmeticError:
            pass
        bounds = f"of at least {minimum}" if maximum == MAX_INTEGER else f"from {minimum} to {maximum}"
        raise ValueError(f"expected a whole number {bounds}")

    return parse


def number(minimum: float = 0) -> Callable[[str], float]:
    """Return a parser for a number of at least `minimum`. It takes infinity, but not NaN."""

    def parse(text: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not value >= minimum:
            raise ValueError(f"expected a number of at least {minimum:g}")
        return value

    return parse


def seconds(*, above_zero: bool = False) -> Callable[[str], float]:
    """Return a parser for a time, which may end in `s` or `ms`."""

    def parse(text: str) -> float:
        digits, scale = (text[:-2], 1e-3) if text.endswith("ms") else (text.removesuffix("s"), 1)
        with suppress(ValueError):
            if 0 <= (value := float(digits) * scale) <= MAX_SECONDS and (value or not above_zero):
                return value
        raise ValueError(f"expected seconds {'above' if above_zero else 'from'} 0, like 2 or 500ms")

    return parse


def path(text: str) -> Path:
    return Path(os.path.expanduser(text))


def setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (equals and key.strip()):
        raise ValueError("expected KEY=VALUE")
    return key.strip(), value.strip()


def parse_dims(text: str, free: Collection[str] = ()) -> tuple[int | None, ...] | None:
    """Parse a shape like `1,3,8`, `1x3x8` or `{1,3,8}`, or return None if the text is not one.

    `free` words give None.
    """
    inner = text.strip("{}[]() ").removesuffix(",")
    words = re.split(r"\s*[,xX×*\s]\s*", inner) if inner else []
    if not text or not all(word in free or (word.isdecimal() and len(word) <= MAX_DIGITS) for word in words):
        return None
    return tuple(None if word in free else int(word) for word in words)


class Choice:
    def __init__(self, words: Sequence[str]) -> None:
        self.words = words

    def __call__(self, text: str) -> str:
        if text.lower() not in self.words:
            raise ValueError(f"expected {' or '.join(self.words)}")
        return text.lower()


def choice(*words: str) -> Callable[[str], str]:
    """Return a parser for one of these lower-case words, typed in any case. Shells complete the words."""
    return Choice(words)


def regex(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from error


def percent(word: str) -> float:
    """Parse the value of a flag that is a percentage."""
    value = number()(word.removesuffix("%"))
    if 0 < value < 1 and not word.endswith("%"):
        raise ValueError(f"write {value:g}% or {100 * value:g}%, whichever is meant")
    return value
