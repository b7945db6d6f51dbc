"""Declaring flags, and parsing their values."""

from lar.flags.pairs import split_pairs
from lar.flags.registry import Flags
from lar.flags.values import choice, integer, regex

__all__ = ["Flags", "choice", "integer", "regex", "split_pairs"]
