"""A conversion, from gathering the data to writing the files."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from lar import (
    EngineError,
    Finding,
    Iteration,
    Need,
    Option,
    ReferenceModel,
    Result,
    Run,
    UsageError,
    Verdict,
    hookimpl,
    stats,
)
from lar.experiment.drafts import WeightStore
from lar.files import writing
from lar.graph import modules
from lar.judging import Judge
from lar.judging.examples import ExamplePool, count_items
from lar.models.stepped import graph_files
from lar.tensors import Value
from lar.timing.race import Contender, Race
from lar.timing.time_limit import OutOfTime
from lar_plugins.transform.convert import data
from lar_plugins.transform.convert.destination import Destination
from lar_plugins.transform.convert.kind import (
    GATHERING_SHARE,
    Conversion,
    ConversionKind,
    TimeBudget,
    Verification,
)
from lar_plugins.transform.convert.result import CHECK, describe
from lar_plugins.transform.convert.verifier import Verifier

TIMED_SETS, RACE_TURNS, RACE_SECONDS = 8, 100, 1.0
SAVES_LITTLE = 0.9


class Convert(Option):
    flavours = ("mdl", "generation")
    executor_needs = (Need.ONE_PROCESS, Need.ONE_DEVICE, Need.WHOLE_GRAPH)
    is_resumable = False

    def __init__(self, kind: type[ConversionKind]) -> None:
        self._kind, self._pool = kind, ExamplePool()
        self._timed: list[Mapping[str, Value]] = []
        self._section: dict[str, Any] | None = None

    def lar_configure(self, run: Run) -> None:
        run.plugins.checks_outputs = True

    def lar_before_load(self, run: Run) -> None:
        if run.model.mode_flag:
            raise UsageError(f"{run.model.mode_flag} changes what the model does, so it excludes --convert")
        self._budget = TimeBudget(run.pace.clock.now, seconds := run.pace.max_seconds)
        run.pace.max_seconds = seconds and GATHERING_SHARE * seconds

    def lar_after_load(self, run: Run) -> None:
        self._destination = Destination(run)

    def lar_after_iteration(self, run: Run, iteration: Iteration) -> None:
        self._pool.add(run, iteration)
        if len(self._timed) < TIMED_SETS:
            self._timed.append(dict(iteration.inputs))

    # Last, so that no other job's failure wastes the search.
    @hookimpl(trylast=True)
    def lar_run_job(self, run: Run) -> None:
        if not run.stopped:
            self._pool.add_text(run)
            self._section = self._search(run)

    def lar_after_run(self, run: Run) -> None:
        """Write the best model, if one has passed and nothing has failed the run."""
        if (section := self._section) is None or run.has_failed:
            summary = "the run ended before the search, so nothing was written"
            if section:
                summary = "a check has failed, so nothing was written"
            run.add_result(Result(CHECK, "Conversion", summary, verdict=Verdict.STOPPED))
            return
        if drafts := self._verifier.files:
            names = [file.name for file in self._destination.publish(drafts)]
            section |= {"passed": True, "path": run.flags["convert_output"], "files": names}
            self._warn(run, section)
        result = describe(section)
        if not (drafts or run.interrupted):
            run.add_finding(Finding(CHECK, "error", result.summary), show=False)
        run.add_result(result)

    def _search(self, run: Run) -> dict[str, Any]:
        """Search for the best model in a scratch folder, and return the report's section so far."""
        searched, held_back = examples = data.divide(run, self._pool)
        rules, destination = data.choose_rules(run, self._kind, searched[0]), self._destination
        data.refuse_nan(rules, [*searched, *held_back])
        run.model.release()
        with writing(destination.folder):
            folder = tempfile.TemporaryDirectory(
                prefix=".lar-", dir=destination.scratch_parent, ignore_cleanup_errors=True
            )
        start, scratch, budget = run.pace.clock.now(), Path(run.cleanup.enter_context(folder)), self._budget
        self._verifier = verifier = Verifier(run, rules, examples, destination, scratch, budget)
        job = Conversion(run, searched, rules, WeightStore(scratch / "weights"), verifier.verify, budget)
        with _until_interrupted(run), suppress(OutOfTime):
            self._kind(job).search()
        seconds, is_complete = run.pace.clock.now() - start, not (run.interrupted or budget.is_cut_short)
        timing = None
        with _until_interrupted(run):
            if verifier.files and not run.interrupted and budget.spare > 0:
                timing = self._time(run)
        return {
            "kind": run.flags["convert"],
            "device": run.engine.device.name,
            "passed": False,
            "path": None,
            "files": [],
            "gates": rules.gates.bounds,
            **_figures(run, verifier.best),
            "items": {"searched": count_items(searched), "held_back": count_items(held_back)},
            "generated_inputs": data.are_generated(run),
            "trials": job.trials,
            "verifications": verifier.attempts,
            "seconds": seconds,
            "complete": is_complete,
            "speed": timing,
        }

    def _time(self, run: Run) -> dict[str, Any] | None:
        """Race the converted model and the original. Return the report's entry, if there is time for that."""
        budget, sets = self._budget, self._timed
        with (
            self._verifier.open(self._verifier.files[0].parent, is_strict=False) as converted,
            ReferenceModel(run, engine=converted.model.engine) as original,
        ):
            for infer in (original.model.inference(), converted.model.inference()):
                start = budget.now()
                infer(sets[0])
                if not budget.allows(2 * stats.MIN_SAMPLE * (budget.now() - start)):
                    return None
            race = Race(run.pace, RACE_TURNS, RACE_SECONDS, least_turns=stats.MIN_SAMPLE)
            standing = race.run(Contender(converted.model, sets), Contender(original.model, sets))
        converted_ms, original_ms = standing.medians_ms
        return standing.as_json() | {"median_ms": converted_ms, "original_median_ms": original_ms}

    def _warn(self, run: Run, section: Mapping[str, Any]) -> None:
        def warn(message: str, *details: str) -> None:
            run.add_finding(Finding(CHECK, "warning", message, details=list(filter(None, details))))

        device = run.engine.device.name
        if self._verifier.ignores_device:
            refused = f"{device} takes none of the converted model's nodes"
            run.warn_of_gap(CHECK, f"{refused}, so it ran on the CPU")
        for fault in dict.fromkeys(self._verifier.inherited_faults.values()):
            warn("onnx's checker refuses the converted model, as it does the original", fault)
        if section["speed"] and section["speed"]["verdict"] == "slower":
            warn(f"the converted model is slower than the original on {device}", self._kind.when_slower)
        if section["trials"] and section["bytes"] > SAVES_LITTLE * section["original_bytes"]:
            warn("the bound lets so little be converted that the model is hardly smaller")


def _figures(run: Run, best: Verification | None) -> dict[str, Any]:
    """Return the report's keys on the best model or, if none has passed, on the nearest."""
    model = run.model
    ranks = {port.name: len(port.shape or ()) for port in model.signature.outputs}
    file_of = {file.graph: file.path.name for file in graph_files(model)}

    def accuracy(judge: Judge | None) -> dict[str, Any] | None:
        if judge is None:
            return None
        return {
            "passed": judge.passed,
            **judge.worst(),
            "summary": str(judge),
            "outputs": judge.entries(ranks),
        }

    return {
        "bytes": best and best.size,
        "original_bytes": sum(file.stat().st_size for file in {model.path, *model.data_files()}),
        "searched": accuracy(best and best.searched),
        "held_back": accuracy(best and best.held_back),
        "settings": dict(best.proposal.settings) if best else {},
        "converted_nodes": best.proposal.converted if best else 0,
        "kept": [
            {"node": node.name, "op_type": node.op_type, "scope": node.place(), "precision": precision}
            | {"file": file_of.get(node.scope.graph) if len(file_of) > 1 else None}
            | {"reason": reason, **modules.as_json(node.module), **more}
            for node, reason, precision, more in (best.proposal.kept if best else ())
        ],
    }


@contextmanager
def _until_interrupted(run: Run) -> Iterator[None]:
    """Let Ctrl-C end only the block, so that the best model so far is still written."""
    try:
        yield
    except (KeyboardInterrupt, EngineError) as error:
        if isinstance(error, EngineError) and not run.engine.is_cancelled:
            raise
        run.interrupted = True
