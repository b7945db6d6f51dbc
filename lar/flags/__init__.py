"""Declaring flags, and parsing their values."""

from lar.flags.pairs import port_pairs, split_pairs
from lar.flags.registry import Flags
from lar.flags.values import choice, integer, number, parse_dims, path, regex, setting

__all__ = [
    "Flags",
    "choice",
    "integer",
    "number",
    "parse_dims",
    "path",
    "port_pairs",
    "regex",
    "setting",
    "split_pairs",
]
