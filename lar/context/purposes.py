"""What a run is for, as far as that decides how its model is opened."""

from enum import Enum, auto


class Purpose(Enum):
    TEXT = auto()
    """The user has given a text file."""
    COMPARISON = auto()
    """The model's values are to be compared with another model's."""
    GENERATION = auto()
    """A check needs the model to generate."""
