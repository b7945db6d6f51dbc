"""Declaring flags, and parsing their values."""

from lar.flags.flagfile import format_flagfile
from lar.flags.pairs import HeldItems, port_pairs, split_pairs
from lar.flags.registry import Flags, Trait
from lar.flags.values import choice, integer, number, parse_dims, path, percent, regex, seconds, setting

__all__ = [
    "Flags",
    "HeldItems",
    "Trait",
    "choice",
    "format_flagfile",
    "integer",
    "number",
    "parse_dims",
    "path",
    "percent",
    "port_pairs",
    "regex",
    "seconds",
    "setting",
    "split_pairs",
]
