"""A conversion, from gathering the data to writing the files."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from lar import (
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
from lar.experiment.destination import Destination
from lar.experiment.drafts import WeightStore
from lar.judging import Judge
from lar.judging.blanks import NO_EVIDENCE
from lar.judging.examples import Example, ExamplePool
from lar.remedies.search.job import SpeedSearch
from lar.remedies.search.samples import SizeMix
from lar.timing.race import Contender, Race
from lar.timing.time_limit import OutOfTime, TimeBudget, until_interrupted
from lar_plugins.transform.convert import data
from lar_plugins.transform.convert.figures import figures
from lar_plugins.transform.convert.kind import (
    Conversion,
    ConversionKind,
)
from lar_plugins.transform.convert.result import CHECK, describe
from lar_plugins.transform.convert.verifier import Verifier

RACE_TURNS, RACE_SECONDS = 100, 1.0
PROVED_EXAMPLES = 4
"""Remedies are held to rounding on so many. Their result is then verified on all, as any proposal is."""


class Convert(Option):
    flavours = ("mdl", "generation")
    executor_needs = (Need.ONE_PROCESS, Need.ONE_DEVICE, Need.WHOLE_GRAPH)
    is_resumable = False

    def __init__(self, kind: type[ConversionKind]) -> None:
        self._kind, self._pool = kind, ExamplePool()
        self._sizes = SizeMix()
        self._section: dict[str, Any] | None = None
        self._is_blank = False

    def lar_configure(self, run: Run) -> None:
        run.plugins.checks_outputs = True

    def lar_before_load(self, run: Run) -> None:
        if run.model.mode_flag:
            raise UsageError(f"{run.model.mode_flag} changes what the model does, so it excludes --convert")
        self._budget = TimeBudget.of(run)

    def lar_after_load(self, run: Run) -> None:
        self._destination = Destination(run, "convert_output")

    def lar_after_iteration(self, run: Run, iteration: Iteration) -> None:
        self._pool.add(run, iteration)
        self._sizes.add(iteration.inputs)

    # Last, so that no other job's failure wastes the search.
    @hookimpl(trylast=True)
    def lar_run_job(self, run: Run) -> None:
        if not run.stopped:
            self._pool.add_text(run)
            self._convert(run)

    def lar_after_run(self, run: Run) -> None:
        """Write the best model, if one has passed and nothing has failed the run."""
        if (section := self._section) is None or run.has_failed:
            summary, verdict = "the run ended before the search", Verdict.STOPPED
            if self._is_blank:
                summary, verdict = NO_EVIDENCE, Verdict.FAILED
            elif section:
                summary = "a check has failed"
            run.add_result(Result(CHECK, "Conversion", f"{summary}, so nothing was written", verdict=verdict))
            return
        if drafts := self._verifier.files:
            names = [file.name for file in self._destination.publish(drafts)]
            section |= {"passed": True, "path": run.flags["convert_output"], "files": names}
            self._warn(run, section)
        result = describe(section)
        if not (drafts or run.interrupted):
            run.add_finding(Finding(CHECK, "error", result.summary), show=False)
        run.add_result(result)

    def _convert(self, run: Run) -> None:
        examples = self._pool.shuffled()
        rules = data.choose_rules(run, self._kind, examples)
        data.refuse_nan(rules, examples)
        self._is_blank = data.lacks_evidence(run, self._kind, rules, examples)
        if not self._is_blank:
            data.refuse_blind_rules(run, rules, examples)
            self._section = self._search(
                run, rules, data.divide(run, self._pool, rules, fits=self._kind.fits)
            )

    def _search(self, run: Run, rules: Judge, division: data.Division) -> dict[str, Any]:
        """Search for the best model in a scratch folder, and return the report's section so far."""
        destination, (searched, fitted, folds) = self._destination, division
        run.model.release()
        start, scratch, budget = run.pace.clock.now(), destination.make_scratch(), self._budget
        self._verifier = verifier = Verifier(run, rules, division, destination, scratch, budget)
        store, is_wary = WeightStore(scratch / "weights"), data.is_wary(run, rules)
        job = Conversion(run, searched, rules, store, verifier.verify, budget, bool(folds), is_wary, fitted)
        with until_interrupted(run), suppress(OutOfTime):
            (kind := self._kind(job)).search()
            while verifier.spend_failed_folds() and budget.allows(2 * budget.verification_seconds):
                job.spent = [example for fold in folds[: verifier.spent_folds] for example in fold]
                kind.search()
        while verifier.spend_failed_folds():
            pass  # The search was stopped, but an earlier model may pass.
        seconds, is_complete = run.pace.clock.now() - start, not (run.interrupted or budget.is_cut_short)
        timing, remedied = None, dict[str, Any](remedies=[])
        with until_interrupted(run), suppress(OutOfTime):
            if verifier.files and not run.interrupted and budget.spare > budget.verification_seconds:
                remedied |= self._speed_up(run, searched)
        with until_interrupted(run):
            if verifier.files and not run.interrupted and budget.spare > 0:
                timing = self._time(run)
        return {
            "kind": run.flags["convert"],
            "device": run.engine.device.name,
            "passed": False,
            "path": None,
            "files": [],
            "gates": rules.gates.bounds,
            **figures(run, verifier, division, self._kind.usual_share),
            "generated_inputs": data.are_generated(run),
            "trials": job.trials,
            "verifications": verifier.attempts,
            "seconds": seconds,
            "complete": is_complete,
            "speed": timing,
            **remedied,
        }

    def _speed_up(self, run: Run, examples: Sequence[Example]) -> dict[str, Any]:
        """Put a faster form of the best model in its place, if that is as good. Return the report's keys."""
        if (is_portable := run.hook.lar_remedies_are_portable(flags=run.flags)) is None:
            return {}
        verifier, timed = self._verifier, self._sizes.typical()
        with verifier.open(verifier.files[0].parent, is_strict=False) as converted:
            search = SpeedSearch(
                run,
                converted.model,
                self._destination,
                examples[:PROVED_EXAMPLES],
                timed,
                self._budget,
                is_portable=is_portable,
                is_converted=True,
            )
            search.search()
        if not (search.files and verifier.adopt(search.files)):
            return {}
        found = search.entry()
        return {key: found[key] for key in ("remedies", "opset", "original_opset", "new_engine_operators")}

    def _time(self, run: Run) -> dict[str, Any] | None:
        """Race the converted model and the original. Return the report's entry, if there is time for that."""
        budget, sets = self._budget, self._sizes.typical()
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
