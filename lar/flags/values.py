"""Parsers for flag values. Each raises a ValueError that says what it expected."""

import re
from collections.abc import Callable
from decimal import Decimal

MAX_INTEGER = 2**63 - 1


def integer(minimum: int = 0, maximum: int = MAX_INTEGER) -> Callable[[str], int]:
    """A whole number, which may be written like 1e6."""

    def parse(text: str) -> int:
        try:
            value = Decimal(text)
            if minimum <= value <= maximum and value == int(value):
                return int(value)
        except ArithmeticError:
            pass
        bounds = f"of at least {minimum}" if maximum == MAX_INTEGER else f"from {minimum} to {maximum}"
        raise ValueError(f"expected a whole number {bounds}")

    return parse


def choice(*words: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in words:
            raise ValueError(f"expected {' or '.join(words)}")
        return text.lower()

    return parse


def regex(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from error
