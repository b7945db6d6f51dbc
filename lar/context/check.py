"""The life cycle that all checks share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import wraps
from typing import TYPE_CHECKING, Any, ClassVar

from lar.context.executor import Need
from lar.context.option import Option
from lar.context.rounds import Rounds
from lar.context.run import Run
from lar.errors import EngineError, NotApplicable, UsageError
from lar.iteration import Iteration
from lar.results import Coverage, Result, Verdict
from lar.results.findings import Finding, first_error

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
        """Return the reason why it does not apply to the final graph, or None if it does.

        `prepare` and `check` raise `NotApplicable` for a reason that shows only later.
        """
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

    def is_active(self, run: Run) -> bool:
        """Return whether further inputs are worth checking, which after its own failure they are not."""
        return self._obstacle is None and (run.keep_going or not first_error(run.findings, self.name))

    def read(self, watch: "Watch", iteration: Iteration) -> "Readings":
        """Return a probe's readings. Its session is freed after the last inputs, before the timed runs.

        Loading the two sessions side by side would be quicker, but would add up their memory.
        """
        readings = watch.read(iteration)
        if not self.rounds.expects_more:
            watch.rest()
        return readings

    def lar_before_compile(self, run: Run) -> None:
        self.rounds = Rounds()
        try:
            if reason := self.why_not(run):
                raise NotApplicable(*reason.splitlines())
            run.plugins.checks_outputs |= self.sees_outputs
            self.prepare(run)
            self._is_prepared = True
        except NotApplicable as reason:
            self._refuse_or_stand_aside(run, reason)

    def lar_add_results(self, run: Run) -> None:
        found = None
        if self._is_prepared and (self._obstacle is None or first_error(run.findings, self.name)):
            found = self.result(run)
        if found:
            result = replace(found, verdict=found.verdict or Verdict.PASSED)
            if found.coverage is None and type(self).check is not Check.check:
                result = replace(result, coverage=self.coverage(run))
        elif isinstance(obstacle := self._obstacle, NotApplicable):
            result = Result(self.name, self.title, obstacle.message, verdict=Verdict.NOT_APPLICABLE)
        elif obstacle:
            message = f"the {self.name} check could not finish: {obstacle.message}"
            gap = Finding(self.name, "warning", message, details=obstacle.details, data={"gap": True})
            result = Result(
                self.name, self.title, "it could not finish", verdict=Verdict.STOPPED, findings=[gap]
            )
        else:
            result = Result(self.name, self.title, "nothing was checked", verdict=Verdict.STOPPED)
        run.add_result(result)

    def _check_due(self, run: Run, iteration: Iteration) -> None:
        try:
            for due in self.rounds.due(run, iteration) if self._obstacle is None else ():
                if self.is_active(run):
                    self.check(run, due)
                    self.sets_checked += 1
        except NotApplicable as reason:
            self._refuse_or_stand_aside(run, reason)

    def _refuse_or_stand_aside(self, run: Run, reason: NotApplicable) -> None:
        if self.is_required:
            label = run.plugins.label(run.plugins.running[0])
            raise UsageError(f"{label}: {reason.message}", *reason.details) from None
        self._obstacle = reason

    def _shielded(self, hook: str, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return one of its hooks as `--check_all` calls it: an error ends this check, and not the run."""

        @wraps(function)
        def shielded(*arguments: Any) -> Any:
            if hook.endswith("_state"):
                return function(*arguments) if self._is_prepared else None
            try:
                if self._obstacle is None or hook == "lar_add_results":
                    return function(*arguments)
            except (UsageError, EngineError) as error:
                self._obstacle = error
                if hook == "lar_add_results":
                    self._is_prepared = False
                    return function(*arguments)
            return None

        return shielded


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
