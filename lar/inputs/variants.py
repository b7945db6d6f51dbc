"""These types are in `lar.context.inputs`."""

from lar.context.inputs import CandidateSet, FreeDim, InputMaker, InputVariant

__all__ = ["CandidateSet", "FreeDim", "InputMaker", "InputVariant"]
