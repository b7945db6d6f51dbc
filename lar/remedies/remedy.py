"""What a remedy is."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import ClassVar

from lar.errors import ModelError
from lar.remedies.editor import Change, Editor, NewerOpsetNeeded
from lar.remedies.opsets import converted
from lar.remedies.working_copy import WorkingCopy

__all__ = ["Change", "GraphRemedy", "Remedy"]


class Remedy(ABC):
    """A pattern in a model, the sentence that names it, and the rewrite that removes it.

    It serves `--speed_up`, unless it is a `Repair`.
    """

    name: ClassVar[str]
    """The stable name in reports and in the manual, such as `einsum-as-matmul`."""
    cause: ClassVar[str]
    """A sentence that says what is wrong."""
    cure: ClassVar[str]
    """A sentence that says what the remedy changes."""
    order: ClassVar[int] = 50
    """Remedies with a lower number come first, as they may bring out the patterns of others.

    For `--speed_up`, 10 frees weights and inlines, 20 folds constants and tidies, 40 simplifies, 50 replaces
    operators, 60 folds into layers, 70 fuses, and 80 reshapes what is left for the engine's kernels.
    """
    undoes_conversion: ClassVar[bool] = False
    """Whether it has low-precision nodes compute in a wider type, so that `--convert` goes without it."""
    names_a_cause: ClassVar[bool] = True
    """Whether `--benchmark` looks for its pattern. A whole optimiser takes too long, and explains nothing."""

    @abstractmethod
    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        """Change `model.proto`, and return what was changed. Return nothing if nothing was."""


class GraphRemedy(Remedy):
    """A remedy that edits the model as onnx-ir holds it."""

    @abstractmethod
    def rewrite(self, editor: Editor) -> Iterable[Change]:
        """Edit the model, and yield each change. Before the first, leave the model as it is."""

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        edited, may_convert = model.copy(), not model.is_portable
        while True:
            editor = Editor._borrow(edited, may_convert=may_convert)
            try:
                changes = list(self.rewrite(editor))
                break
            except NewerOpsetNeeded as needed:
                editor._give_back()
                try:
                    edited.proto = converted(edited.proto, needed.opset)
                except ModelError:
                    may_convert = False
        if changes:
            model.proto = editor.to_proto()
        else:
            editor._give_back()
        return changes
