"""What --compare reads of `run.inputs` through `run.stash`."""

from collections.abc import Callable, Iterable
from typing import Any

from lar.context.inputs import InputVariant
from lar.stash import Key

INPUT_VARIANTS: Key[Callable[[], Iterable[InputVariant]]] = Key(lambda: tuple)
TEXT_WINDOWS: Key[Callable[[], Any] | None] = Key(lambda: None)
