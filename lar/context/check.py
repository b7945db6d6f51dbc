"""The life cycle that all checks share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

from lar.context.executor import Need
from lar.context.option import Option
from lar.context.rounds import Rounds
from lar.context.run import Run
from lar.errors import UsageError
from lar.iteration import Iteration
from lar.results import Coverage, Result, Verdict

if TYPE_CHECKING:
    from lar.graph import Readings, Watch


class Check(Option, ABC):
    """An option that says whether it applies, looks at the model, and returns a Result.

    It may implement any other hook too, but for `lar_before_compile` and `lar_add_results`.
    """

    name: str
    """The name of its Result and of its findings."""
    title: str
    is_required: bool = True
    """Whether the run is refused if the check does not apply. If not, its verdict says so."""
    sees_outputs: ClassVar[bool] = False
    """Whether `check` comes after the iteration, which then has its outputs unless it had no timed turn."""
    sets_checked: int = 0
    """The number of input sets that it has finished. A check that saves its state saves this too."""
    rounds: Rounds
    _obstacle: str | None = None
    _is_prepared = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # `lar_check_inputs` makes lar replay a generation call by call, so no check implements it idly.
        hook = "lar_after_iteration" if cls.sees_outputs else "lar_check_inputs"
        if "check" in vars(cls) and not hasattr(cls, hook):
            setattr(cls, hook, Check._check_due)
        # A cluster's workers would keep what they have seen to themselves.
        if "check" in vars(cls) and not hasattr(cls, "lar_merge_state"):
            cls.executor_needs = (*cls.executor_needs, Need.ONE_PROCESS)

    def why_not(self, run: Run) -> str | None:
        """Return the reason why it does not apply to the final graph, or None if it does."""
        return None

    def prepare(self, run: Run) -> None:
        """Ask for probes and walks. The graph is final, and not compiled yet."""

    def check(self, run: Run, iteration: Iteration) -> None:
        """Look at the model on one set of inputs. Each distinct set comes once, and is not timed."""

    @abstractmethod
    def result(self, run: Run) -> Result | None:
        """Return what it has found, or None if it has seen nothing. By default the Result passes."""

    def coverage(self, run: Run) -> Coverage:
        """Return how much of the run's inputs it has seen, and the gaps that it has warned of."""
        return run.coverage(self.name, self.sets_checked)

    def read(self, watch: "Watch", iteration: Iteration) -> "Readings":
        """Return a probe's readings. Its session is freed after the last inputs, before the timed runs.

        Loading the two sessions side by side would be quicker, but would add up their memory.
        """
        readings = watch.read(iteration)
        if not self.rounds.expects_more:
            watch.rest()
        return readings

    def lar_before_compile(self, run: Run) -> None:
        self.rounds, self._obstacle = Rounds(), self.why_not(run)
        if self._obstacle is None:
            run.plugins.checks_outputs |= self.sees_outputs
            self.prepare(run)
            self._is_prepared = True
        elif self.is_required:
            message, *advice = self._obstacle.splitlines()
            raise UsageError(f"{run.plugins.label(run.plugins.running[0])}: {message}", *advice)

    def lar_add_results(self, run: Run) -> None:
        if self._obstacle is not None:
            reason = self._obstacle.partition("\n")[0]
            result = Result(self.name, self.title, reason, verdict=Verdict.NOT_APPLICABLE)
        elif self._is_prepared and (found := self.result(run)):
            result = replace(found, verdict=found.verdict or Verdict.PASSED)
            if found.coverage is None and type(self).check is not Check.check:
                result = replace(result, coverage=self.coverage(run))
        else:
            result = Result(self.name, self.title, "nothing was checked", verdict=Verdict.STOPPED)
        run.add_result(result)

    def _check_due(self, run: Run, iteration: Iteration) -> None:
        if self._obstacle is None:
            for due in self.rounds.due(run, iteration):
                self.check(run, due)
                self.sets_checked += 1


class StatefulCheck(Check):
    """A check whose figures outlast a resume, and are gathered from a cluster's workers."""

    @property
    @abstractmethod
    def state_name(self) -> str:
        """A name that spells its rules, as what others have judged does not count. Empty to save nothing."""

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """Return what it has gathered, as plain data."""

    @abstractmethod
    def clear(self) -> None:
        """Forget what `state` returns."""

    @abstractmethod
    def merge(self, state: Mapping[str, Any]) -> None:
        """Add what `state` has returned."""

    def lar_save_state(self) -> Mapping[str, Any]:
        return {self.state_name: {"sets": self.sets_checked, **self.state()}} if self.state_name else {}

    def lar_restore_state(self, states: Mapping[str, Any]) -> None:
        if self.state_name:
            self.sets_checked = 0
            self.clear()
            self.lar_merge_state(states)

    def lar_merge_state(self, states: Mapping[str, Any]) -> None:
        if self.state_name:
            self.sets_checked += states[self.state_name]["sets"]
            self.merge(states[self.state_name])
