"""The inputs of a proof, with what the original gives for them."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import combinations
from typing import NamedTuple

import numpy as np

from lar.context.run import Run
from lar.errors import EngineError, UsageError
from lar.inputs.trial import try_inputs
from lar.judging.evidence import arrays_of
from lar.judging.examples import Example
from lar.judging.masks import is_float
from lar.models.base import Model
from lar.models.mdl import GraphModel
from lar.models.stepped import graph_files
from lar.remedies.search.exposure import SWITCH, changed_branches, with_fixed_draws, with_switches
from lar.remedies.search.loading import load
from lar.remedies.search.samples import Values, further_inputs
from lar.remedies.working_copy import WorkingCopy

MAX_BRANCHES, MAX_NESTING = 16, 3
PATIENCE_SECONDS, PATIENCE_RUNS = 5, 30
"""A Loop may never end on inputs that lar has made up. They get this long, and the time of so many runs."""


class ProofCase(NamedTuple):
    example: Example
    purpose: str = ""
    """What it covers, unless it is one of the run's own."""


class ProofCases:
    """The run's own inputs, further ones, and those that force both models down other branches."""

    def __init__(
        self,
        run: Run,
        subject: Model,
        files: Sequence[WorkingCopy],
        examples: Sequence[Example],
        advance: Callable[[], None],
    ) -> None:
        self._run, self.subject, self.files, self._engine = run, subject, files, run.engine.fork()
        self._advance = advance
        self.is_random = any(file.graph.is_random for file in graph_files(subject))
        self.original = original = self.load(files)
        if self.is_random or subject is not run.model:
            examples = [each._replace(truth=original.trial_outputs(each.inputs)) for each in examples]
        self.own = [ProofCase(each) for each in examples]
        self._patience = PATIENCE_SECONDS + PATIENCE_RUNS * max(run.progress.latencies_ns, default=0) / 1e9
        self.further = list(self._further())
        original.release()

    def load(self, files: Sequence[WorkingCopy]) -> Model:
        """Return the model of these files, which draws the same random numbers as `original`."""
        files = [with_fixed_draws(file) if self.is_random else file for file in files]
        return load(self._run, self.subject, files, self._engine)

    @contextmanager
    def forced(self, files: Sequence[WorkingCopy]) -> Iterator[tuple[Model, Model, list[ProofCase]] | None]:
        """Yield the original and these files with switches, and a case for each other way through their Ifs.

        Yield None if no If has changed.
        """
        if self.subject.is_stepped or not (paths := changed_branches(self.files[0], files[0])):
            yield None
            return
        flips = dict.fromkeys(
            names
            for path in paths[:MAX_BRANCHES]
            for count in range(1, MAX_NESTING + 1)
            for names in combinations(path[-MAX_NESTING:], count)
        )
        original, model = (self.load([with_switches(each[0])]) for each in (self.files, files))
        with closing(original), closing(model):
            try:
                original.checked_inference()
                model.checked_inference()
            except EngineError:
                flips = {}  # A branch that is never taken need not be valid.
            cases = [case for names in flips if (case := self._flipped(original, model, names))]
            yield original, model, cases

    def _further(self) -> Iterator[ProofCase]:
        for variant in further_inputs(self._run, self.files[0].proto.graph):
            for detail, inputs in variant.candidates:
                if example := self._example(self.original, inputs):
                    yield ProofCase(example, variant.purpose + (detail and f" ({detail})"))
                    break

    def _flipped(self, original: Model, model: Model, names: Sequence[str]) -> ProofCase | None:
        for known, _ in (self.own[0], *self.further):
            inputs = {**known.inputs, **{SWITCH + name: np.array(True) for name in names}}
            # A branch may rely on its condition, and so may a remedy.
            if (example := self._example(original, inputs)) and self._example(model, inputs):
                return ProofCase(example, f"the other branch of {names[-1]}")
        return None

    def _example(self, model: Model, inputs: Values) -> Example | None:
        """Return the inputs with what a model gives for them, unless it refuses them or makes NaN of them."""
        self._advance()
        model.checked_inference()
        if isinstance(model, GraphModel):
            _ = model.graph  # Once that is read, `try_inputs` keeps a Scan without steps from the engine.
        try:
            with self._impatient():
                outputs = None if model.is_stepped else try_inputs(self._run, model, inputs)
                if isinstance(outputs, EngineError):
                    return None
                example = Example(*model.trial(inputs, outputs))
        except (EngineError, UsageError):
            if self._run.engine.is_cancelled:
                raise
            return None
        arrays = (array for value in example.truth.values() for array in arrays_of(value))
        return None if any(is_float(array) and np.isnan(array).any() for array in arrays) else example

    @contextmanager
    def _impatient(self) -> Iterator[None]:
        timer = threading.Timer(self._patience, self._engine.cancel)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()
            if not self._run.engine.is_cancelled:
                self._engine.resume()
