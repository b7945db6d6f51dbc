"""Running a version of a model before it is saved."""

from collections.abc import Sequence

from lar.context.run import Run
from lar.generation.model import LanguageModel
from lar.models.base import Model
from lar.models.mdl import GraphModel
from lar.models.stepped import graph_files
from lar.references.model import ReferenceModel
from lar.remedies.working_copy import WorkingCopy


def load(run: Run, subject: Model, files: Sequence[WorkingCopy]) -> Model:
    """Return a model like `subject`, with these in place of its files. No weight is copied for that."""
    assert isinstance(subject, GraphModel | LanguageModel)
    variant = subject.derive()
    for part, file in zip(graph_files(variant), files, strict=True):
        part._become(file.graph())
    variant.stops = subject.stops
    ReferenceModel(run, variant).load()
    return variant
