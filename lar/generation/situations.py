"""The situations that the checks of a decoder try on texts of their own, and what they find there."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from lar import text
from lar.context.check import StatefulCheck
from lar.context.executor import Need
from lar.context.run import Run
from lar.errors import EngineError, NotApplicable
from lar.generation.reading import refusing_node
from lar.graph import Node, modules
from lar.iteration import Iteration
from lar.judging import error_at
from lar.models.stepped import Call
from lar.results import Facts, Result, Verdict
from lar.results.findings import first_error
from lar.tensors import Value

_LEADS = {True: "", False: "failed: ", None: "not tried: "}

Entry = Mapping[str, Any]


class SituationFault(NamedTuple):
    message: str
    call: Call
    lines: Sequence[str]
    """The details, which end with what to try."""
    node: Node | None = None
    tensor: str | None = None
    error: float | None = None


class Situation(NamedTuple):
    name: str
    words: str
    """What was covered, why that does not apply, or what has gone wrong."""
    is_tried: bool = True
    error: float = 0.0
    fault: SituationFault | None = None

    @classmethod
    def failed(cls, name: str, fault: SituationFault) -> "Situation":
        return cls(name, fault.message, error=fault.error or 0.0, fault=fault)

    @classmethod
    def refused(cls, name: str, message: str, error: EngineError, advice: str) -> "Situation":
        """Return a situation in which the engine has failed."""
        node = refusing_node(error)
        rows = [("node", f"{node.name} ({node.op_type})"), *modules.rows(node.module)] if node else []
        lines = [*text.table(rows, indent=0), *error._lines, advice]
        return cls.failed(name, SituationFault(message, error._call, lines, node))

    def as_json(self) -> dict[str, Any]:
        passed = not self.fault if self.is_tried else None
        return {"name": self.name, "passed": passed, "reason": self.words, "error": self.error}

    def report(self, run: Run, check: str, iteration: int) -> None:
        """Add the finding of its fault, if it has one."""
        if fault := self.fault:
            data = {"situation": self.name, "error": fault.error}
            with run.progress.in_call(fault.call):
                run.add_finding(
                    error_at(check, fault.message, fault.tensor, fault.node, iteration, fault.lines, data)
                )


class SituationCheck(StatefulCheck):
    """A check of a language model that tries its situations once, beside the first inputs."""

    flavours = ("generation",)
    executor_needs = (Need.ONE_DEVICE, Need.WHOLE_GRAPH)
    sees_outputs = True
    rank: int

    @abstractmethod
    def situations(self, run: Run, inputs: Mapping[str, Value]) -> Iterator[Situation]:
        """Try each situation. Only an encoder is given these inputs as they are."""

    def prepare(self, run: Run) -> None:
        self.clear()

    def check(self, run: Run, iteration: Iteration) -> None:
        if not self._is_due(run, iteration):
            return
        self._try_all(run, iteration, next(run.model.windows(iteration.inputs)))
        if all(entry["passed"] is None for entry in self._tried):
            raise NotApplicable("; ".join(entry["reason"] for entry in self._tried))

    def result(self, run: Run) -> Result | None:
        if not self._tried:
            return None
        # It makes its own inputs, so those of the run do not count.
        coverage = self.coverage(run)._replace(checked=1, total=1)
        error, done = first_error(run.findings, self.name), [e["reason"] for e in self._tried if e["passed"]]
        return Result(
            self.name,
            self.title,
            error.message if error else "; ".join(done),
            [situation_facts([entry for entry in self._tried if error or not entry["passed"]])],
            verdict=Verdict.FAILED if error else Verdict.PASSED,
            coverage=coverage,
            data={"passed": not error, "coverage": coverage.as_json(), "situations": self._tried},
            rank=self.rank,
        )

    @property
    def state_name(self) -> str:
        return f"--{self.name} token by token"

    def state(self) -> dict[str, Any]:
        return {"situations": [*self._tried]}

    def clear(self) -> None:
        self._tried: list[Entry] = []

    def merge(self, state: Mapping[str, Any]) -> None:
        self._tried = self._tried or list(state.get("situations", ()))

    def _is_due(self, run: Run, iteration: Iteration) -> bool:
        """Return whether the situations are still to try. Of a cluster's workers, only one does that."""
        return not (self._tried or (run.progress.is_on_worker and iteration.index))

    def _try_all(self, run: Run, iteration: Iteration, inputs: Mapping[str, Value]) -> None:
        for situation in self.situations(run, inputs):
            self._tried.append(situation.as_json())
            situation.report(run, self.name, iteration.index)


def situation_facts(entries: Sequence[Entry]) -> Facts:
    """Return a line for each of the report's situations."""
    return Facts({entry["name"]: f"{_LEADS[entry['passed']]}{entry['reason']}" for entry in entries})
