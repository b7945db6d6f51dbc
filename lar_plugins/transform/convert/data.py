"""What a conversion is measured on, and by which bounds."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lar import Finding, Run, UsageError, text
from lar.judging import Judge
from lar.judging.blanks import require_evidence
from lar.judging.evidence import Evidence
from lar.judging.examples import MAX_BYTES, Example, ExamplePool, count_items, for_searching
from lar.judging.gates import spell_gates
from lar.judging.in_run import items_of, judge_for_trials
from lar.judging.judge import Items
from lar.judging.tasks.regression import Regression
from lar_plugins.transform.convert.kind import ConversionKind, can_test, unchanged_task
from lar_plugins.transform.convert.result import CHECK

FITTED_TIMES = 4
"""Weights are fitted to at most so many times as much data as choices are judged on."""


class Division(NamedTuple):
    """What each example is used for."""

    searched: Sequence[Example]
    fitted: Sequence[Example]
    folds: Sequence[Sequence[Example]]
    """The examples that are held back."""


def divide(run: Run, pool: ExamplePool, rules: Judge, *, fits: bool) -> Division:
    """Share out the examples, and warn of what they cannot show. With `fits`, some are to fit weights to."""
    examples, share = pool.shuffled(), run.flags["convert_hold_back"] / 100
    held_back = min(max(1, round(share * len(examples))), len(examples) - 1) if share else 0
    usable = examples[: len(examples) - held_back]
    most = -(-len(usable) // 2) if fits else len(usable)
    searched = for_searching(run.model, usable[:most]) if share else usable[:most]
    fitted = for_searching(run.model, usable[len(searched) :], FITTED_TIMES) if fits else []
    rest = examples[len(searched) + len(fitted) :]
    # Items without objects, or too few to rank, can neither pass a model nor fail it.
    halves = [rest[: len(rest) // 2], rest[len(rest) // 2 :]]
    folds = next((each for each in (halves, [rest]) if all(can_test(rules, fold) for fold in each)), [])
    if not (share and folds and can_test(rules, searched)):
        searched, folds = [*searched, *rest], []
        if not can_test(rules, searched):
            searched, fitted = examples, []
    if are_generated(run):
        advice = "give real ones with --input, --feed or --text"
        run.warn_of_gap(CHECK, f"the inputs are generated, so they prove little of a conversion: {advice}")
    elif share and not folds:
        data = "one batch of inputs leaves" if len(examples) == 1 else "so little data leaves"
        message = f"{data} nothing to hold back, so the result may fit only these inputs"
        run.add_finding(Finding(CHECK, "warning", message))
    if run.inputs.carried:
        unseen = "so errors that build up from step to step are not seen"
        run.warn_of_gap(CHECK, f"--convert judges each step from the original's state, {unseen}")
    if (kept := count_items(examples)) < pool.items_seen:
        sample = f"a sample of {kept:,} of {text.count(pool.items_seen, 'item')}"
        limit = f"as it holds at most {text.size(MAX_BYTES)} of them"
        run.warn_of_gap(CHECK, f"--convert uses {sample}, {limit}")
    return Division(searched, fitted, folds)


def places_of(run: Run, examples: Sequence[Example]) -> list[Items]:
    """Return the words that lead the user to each example, or nothing if they are windows of a text."""
    numbers = [example.iteration for example in examples if example.iteration is not None]
    return [items_of(run, number) for number in numbers] if len(numbers) == len(examples) else []


def lacks_evidence(run: Run, kind: type[ConversionKind], rules: Judge, examples: Sequence[Example]) -> bool:
    """Fail the run, and return True, if a broken model could pass on these examples."""
    evidence = Evidence()
    for example in examples:
        evidence.add_all({name: example.truth[name] for name in rules.judged(example.truth)})
    if not require_evidence(run, CHECK, evidence):
        return True
    if not (task := unchanged_task(rules, examples)) or task["agreement"] is not None:
        return False
    if rules.gates.min_agreement is None and _has_other_measure(kind, rules):
        run.warn_of_gap(CHECK, f"the task {task['name']} was not put to the test: {task['summary']}")
        return False
    message = f"no model can be verified at the task {task['name']}: {task['summary']}"
    advice = "Give real data that the model responds to, with --feed or --input."
    run.add_finding(Finding(CHECK, "error", message, details=[advice]))
    return True


def _has_other_measure(kind: type[ConversionKind], rules: Judge) -> bool:
    """Return whether other figures can stand in for an agreement that the data does not give."""
    return not kind.needs_objects or bool(rules.task and rules.task.has_classes)


def is_wary(run: Run, rules: Judge) -> bool:
    """Return whether the only bound is a default agreement, which few items may keep by luck."""
    return not run.gates.bounds and list(rules.gates.bounds) == ["min_agreement"]


def are_generated(run: Run) -> bool:
    given = set(run.inputs.origins.values()) - {"--prompt_tokens"}
    return not (given or run.feed) and bool(run.model.signature.inputs)


def choose_rules(run: Run, kind: type[ConversionKind], examples: Sequence[Example]) -> Judge:
    """Return a judge with the task and the bounds."""
    rules = judge_for_trials(run, examples[0])
    if rules.gates.bounds:
        return rules
    task, bounds = rules.task, dict[str, float]()
    if run.model.is_stepped:  # Rounding changes many of a text's top tokens, which are near ties.
        rules.gates = rules.gates._replace(**kind.default_bounds_for_scores)  # type: ignore[arg-type]
    else:
        if task:
            bounds["min_agreement"] = 100 - kind.slack * (100 - task.default_agreement)
            bounds |= kind.default_bounds_for_scores if task.has_classes else {}
            bounds |= kind.default_bounds if isinstance(task, Regression) else {}
        rules = rules.with_defaults(bounds, kind.default_bounds)
        if _has_other_measure(kind, rules) and not can_test(rules, examples):
            rules.gates = rules.gates._replace(min_agreement=None, **kind.default_bounds)  # type: ignore[arg-type]
    whose = f"its default for {task.name}" if task and task.is_sure else "its default"
    default = " ".join(spell_gates(rules.gates.bounds))
    run.note(f"no bound was given, so --convert {run.flags['convert']} takes {whose}, {default}")
    return rules


def refuse_blind_rules(run: Run, rules: Judge, examples: Sequence[Example]) -> None:
    """Refuse bounds that cannot tell models apart, or that the model misses against itself."""
    gates, rest = rules.gates, examples[1:]
    outputs = itertools.chain([run.model.trial_outputs(examples[0].inputs)], (each.truth for each in rest))
    again = rules.after(lambda _: next(outputs), examples[:1] if can_test(rules, examples[:1]) else examples)
    if not any(figures.discrepancy.elements for figures in again.totals.values()):
        cause = "--compare_ignore leaves no output" if gates.ignore else "the outputs have no elements"
        raise UsageError(f"--convert has nothing to measure: {cause}")
    if not again.passed:
        raise UsageError(
            f"--convert cannot judge a model whose own runs differ beyond the bound ({again})",
            "Give inputs that switch its random operators off.",
        )
    for name, figures in again.totals.items():
        if figures.snr_db is not None and not rules.bounds_on(name, figures):
            raise UsageError(
                f"--convert: no bound applies to the output {name}, which has no classes",
                "Add --min_snr, or leave it out with --compare_ignore.",
            )


def refuse_nan(rules: Judge, examples: Sequence[Example]) -> None:
    """Refuse a model that gives NaN. That equals NaN in a comparison, so any as broken would pass."""
    for example in examples:
        for name in rules.judged(example.truth):
            value = example.truth[name]
            if isinstance(value, np.ndarray) and value.dtype.kind == "f" and np.isnan(value).any():
                raise UsageError(
                    f"--convert: the model itself gives NaN in {name}, so no other can be held to it",
                    "--range inf finds where that starts.",
                )
