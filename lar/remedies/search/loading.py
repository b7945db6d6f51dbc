"""Running a version of a model before it is saved."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from lar.context.run import Run
from lar.engine import Engine, Source
from lar.generation.model import LanguageModel
from lar.graph import Graph
from lar.models.base import Model
from lar.models.mdl import GraphModel
from lar.models.stepped import graph_files
from lar.references.model import ReferenceModel
from lar.remedies.working_copy import WorkingCopy
from lar.wire import Message


class UnsavedModel(GraphModel):
    """A working copy in the place of a model's file."""

    def __init__(self, file: GraphModel, working_copy: WorkingCopy) -> None:
        super().__init__(file.path)
        self._working_copy = working_copy

    def close(self) -> None:
        super().close()
        vars(self).pop("graph", None)  # The run holds on to each model that it has loaded.

    def _open(self) -> AbstractContextManager[Message]:
        return nullcontext(Message(self._working_copy.proto.SerializeToString()))

    def _source(self) -> Source:
        return self.graph.timed_source() if self.engine.strict_float16 else self._working_copy.source()

    def _read_graph(self) -> Graph:
        return replace(self._working_copy, engine=self.engine).graph()


def load(run: Run, subject: Model, files: Sequence[WorkingCopy], engine: Engine | None = None) -> Model:
    """Return a model like `subject`, with these in place of its files. No weight is copied for that."""
    parts = [UnsavedModel(*pair) for pair in zip(graph_files(subject), files, strict=True)]
    model = subject.with_parts(parts) if isinstance(subject, LanguageModel) else parts[0]
    model.stops, model.supplements = subject.stops, subject.supplements
    ReferenceModel(run, model, engine).load()
    return model
