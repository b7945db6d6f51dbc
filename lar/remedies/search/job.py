"""The whole search for a faster model, up to its saved and verified files."""

import math
import shutil
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any

from lar.context.run import Run
from lar.experiment.destination import Destination
from lar.experiment.drafts import WeightStore
from lar.files import writing
from lar.judging.blanks import find_blanks, spell_blanks
from lar.judging.examples import Example
from lar.models.base import Model
from lar.models.stepped import graph_files
from lar.references.model import ReferenceModel
from lar.remedies.catalogue import remedies_for
from lar.remedies.search.cases import ProofCases
from lar.remedies.search.entries import needs_entry, remedy_entries
from lar.remedies.search.heats import Heats
from lar.remedies.search.proof import SpeedProver
from lar.remedies.search.samples import Values
from lar.remedies.search.selection import RemedySelection
from lar.remedies.search.versions import Treatment, Version
from lar.remedies.working_copy import WorkingCopy
from lar.timing.race import Standing
from lar.timing.starvation import watch_cpu
from lar.timing.time_limit import OutOfTime, TimeBudget

TRYING_SECONDS, TRYING_TURNS, LEAST_HEATS = 32, 60, 4
"""Without --max_time, no heat begins after this time, unless the model is so slow that it has had few."""
REFINING_SHARE, REFINING_SECONDS = 0.6, 2
"""Places are tried until this share of that time, and for as long as all else has taken, or these seconds."""
FINAL_SHARE = 0.4
"""The share of --max_time that is kept for the final."""


@dataclass
class SpeedSearch:
    """Makes `subject` faster: the run's model, or one that was made from it."""

    run: Run
    subject: Model
    destination: Destination
    examples: Sequence[Example]
    timed: Sequence[Values]
    budget: TimeBudget
    _: KW_ONLY
    is_portable: bool = False
    is_converted: bool = False
    """Whether the subject is the result of a conversion, which no remedy may undo."""
    files: list[Path] = field(default_factory=list, init=False)
    """The winner's files in a scratch folder, each model after its weights. They are none if none wins."""
    blanks: str = field(default="", init=False)
    """The words for outputs that could not have shown a fault."""
    has_evidence: bool = field(default=True, init=False)
    """Whether any output could. If none could, no remedy is kept."""

    def __post_init__(self) -> None:
        self._start, self._scratch = self.budget.now(), self.destination.make_scratch()
        self._reserve = FINAL_SHARE * self.budget.spare
        self._refining_limit = math.inf
        self._step: Callable[[], None] = lambda: None
        self._standing: Standing | None = None
        self._verified: dict[str, Any] | None = None
        self._store, self._saves = WeightStore(self._scratch / "weights"), 0
        self._original = self._best = Version(self._read(self.subject))
        self._treatment = Treatment(self.run, self._original, self._advance)
        self._heats = Heats(self.run, self.subject, self.timed, self._advance)
        self._limit = max(TRYING_SECONDS, TRYING_TURNS * self._heats.turn_seconds)
        offered = remedies_for("speed_up", self.run.hook)
        remedies = [each for each in offered if not (self.is_converted and each.undoes_conversion)]
        self._selection = RemedySelection(self._treatment, self._heats, remedies, self._has_time)

    def search(self) -> None:
        """Set `files`, if a faster model is found in time."""
        try:
            with suppress(OutOfTime):
                self._search()
        finally:
            self._heats.release()

    def save_original(self) -> list[Path]:
        return self._save(self._original)

    def entry(self) -> dict[str, Any]:
        """Return what was found, for the report."""
        standing = self._standing if self.files else None
        faster_ms, original_ms = standing.medians_ms if standing else (None, None)
        return {
            **(standing.as_json() if standing else {"verdict": None, "ratio": 1.0, "ratio_interval": None}),
            "times_as_fast": 1 / standing.ratio.value if standing else 1.0,
            "median_ms": faster_ms,
            "original_median_ms": original_ms,
            **remedy_entries(self._selection, self._best, None if self.files else self._standing),
            **needs_entry(self._original, self._best),
            "portable": self.is_portable,
            "verified": self._verified,
            "has_evidence": self.has_evidence,
            "races": self._heats.count + bool(self._standing),
            "seconds": self.budget.now() - self._start,
            "complete": self._selection.is_complete and not self.budget.is_cut_short,
        }

    def _search(self) -> None:
        run, selection = self.run, self._selection
        with self._phase("applying remedies", len(selection.remedies)):
            if not selection.take_all():
                return
        with self._phase("verifying the remedies"):
            self.subject.release()
            cases = ProofCases(run, self.subject, self._original.files, self.examples, self._advance)
            prover = SpeedProver(run, cases, self._advance)
            blanks, self.has_evidence = find_blanks(run, prover.evidence())
            self.blanks = spell_blanks(blanks)
            self.subject.release()
            if not self.has_evidence:
                return
            self._screen(prover)
        with self._phase("racing the remedies", len(selection.plan)):
            selection.leave_each_out()
            selection.take_back_small_gains()
            # One that has gone may have been in the way of another.
            if selection.rejected and self._has_time(False) and selection.take_all():
                self._screen(prover)
                selection.leave_each_out()
        self._refining_limit = 2 * (self.budget.now() - self._start) + REFINING_SECONDS
        with self._phase("racing their places"):
            selection.choose_places()
            selection.drop_idle()
        self._heats.release()
        while (version := selection.version).remedies and not self._hold_final(version, prover):
            pass

    def _screen(self, prover: SpeedProver) -> None:
        """Bar remedies until what the others make gives the right numbers."""
        while (version := self._selection.version).remedies:
            if not (fault := prover.fault(version.files)):
                return
            self._blame(version, fault, lambda step: prover.fault(step.files))
            self._selection.take_all()

    def _blame(self, version: Version, fault: str, fault_of: Callable[[Version], str | None]) -> None:
        """Bar the remedy whose step is the first with a fault."""
        steps = version.steps
        faults: dict[Version, str | None] = {version: fault}

        def is_faulty(step: Version) -> bool:
            faults[step] = fault_of(step)
            return bool(faults[step])

        culprit = steps[bisect_left(steps, True, hi=len(steps) - 1, key=is_faulty)]
        assert culprit.remedy and culprit.before
        self._treatment.bar(culprit.remedy, faults[culprit] or fault)
        if self._is_late():  # Each further fault would take another search like this one.
            self._selection.keep_only(culprit.before.remedies)

    def _hold_final(self, version: Version, prover: SpeedProver) -> bool:
        """Save a version, verify its files and race them. Return False if a remedy had to be barred."""
        with self._phase("verifying the saved model"):
            files = self._save(version)
            if fault := self._fault_of_saved(files, prover):
                shutil.rmtree(files[0].parent)
                self._blame(version, fault, lambda step: self._fault_once_saved(step, prover))
                return False
        self._standing = self._race(files[0].parent)
        if self._standing.is_win:
            self.files, self._best, self._verified = files, version, prover.entry
            if len(version.remedies) == 1:  # The final has measured the same as its heat, and better.
                self._selection.gains[version.remedies[0]] = self._standing.ratio
        return True

    def _fault_once_saved(self, version: Version, prover: SpeedProver) -> str | None:
        files = self._save(version)
        fault = self._fault_of_saved(files, prover)
        shutil.rmtree(files[0].parent)
        return fault

    def _fault_of_saved(self, files: Sequence[Path], prover: SpeedProver) -> str | None:
        with self.destination.open(files[0].parent) as saved:
            return prover.fault(self._read(saved.model), saved.model)

    def _race(self, folder: Path) -> Standing:
        run, is_own = self.run, self.subject is self.run.model
        with (
            self.destination.open(folder) as saved,
            ReferenceModel(run, None if is_own else self.subject.path) as original,
            self._phase("racing the saved model"),
            watch_cpu(run, "convert" if self.is_converted else "speed_up"),
        ):
            return self._heats.final(saved.model, original.model, self.budget)

    def _read(self, model: Model) -> list[WorkingCopy]:
        sets = [] if model.is_stepped else [*self.timed, *(each.inputs for each in self.examples[:1])]
        files = [WorkingCopy.of(file, self._store) for file in graph_files(model)]
        for file in files:
            file.name_nodes()
        return [
            replace(f, engine=self.run.engine, input_sets=sets, is_portable=self.is_portable) for f in files
        ]

    def _save(self, version: Version) -> list[Path]:
        self._saves += 1
        self.destination.prepare(folder := self._scratch / str(self._saves))
        saved, names = [], self.destination.names.values()
        for file, old, new, name in zip(
            graph_files(self.subject), self._original.files, version.files, names, strict=True
        ):
            is_as_written = old is new and not (file.applied_passes or file.supplements)
            if is_as_written and not file.data_files():
                with writing(self.destination.folder / name):
                    saved.append(shutil.copyfile(file.path, folder / name))
            else:
                saved += new.save(folder / name, is_apart=bool(file.data_files()))
        return saved

    def _has_time(self, is_refining: bool) -> bool:
        if self.budget.is_limited:
            return not self._is_late()
        if is_refining:
            return self.budget.now() - self._start < min(REFINING_SHARE * self._limit, self._refining_limit)
        return not self._is_late() or self._heats.count < LEAST_HEATS

    def _is_late(self) -> bool:
        if self.budget.is_limited:
            return self.budget.spare <= self._reserve
        return self.budget.now() - self._start >= self._limit

    def _advance(self) -> None:
        self._step()
        self.budget.check()

    @contextmanager
    def _phase(self, label: str, steps: int = 0) -> Iterator[None]:
        with self.run.timeline.span("speed_up", label), self.run.console.progress(label, steps) as self._step:
            yield
        self.run.console.debug(f"{label} ended after {self.budget.now() - self._start:.1f} s")
