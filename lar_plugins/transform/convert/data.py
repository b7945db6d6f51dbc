"""What a conversion is measured on, and by which bounds."""

from collections.abc import Sequence

import numpy as np

from lar import Finding, Run, UsageError, text
from lar.judging import Judge
from lar.judging.examples import MAX_BYTES, Example, ExamplePool, count_items, for_searching
from lar.judging.gates import spell_gates
from lar.judging.roles import are_all_scores
from lar_plugins.transform.convert.kind import ConversionKind
from lar_plugins.transform.convert.result import CHECK


def divide(run: Run, pool: ExamplePool) -> tuple[Sequence[Example], Sequence[Example]]:
    """Return the examples for the search, and those held back. Warn of what they cannot show."""
    examples, share = pool.shuffled(), run.flags["convert_hold_back"] / 100
    held_back = min(max(1, round(share * len(examples))), len(examples) - 1) if share else 0
    searched = for_searching(run.model, examples[: len(examples) - held_back]) if share else examples
    if are_generated(run):
        advice = "give real ones with --input, --feed or --text"
        run.warn_of_gap(CHECK, f"the inputs are generated, so they prove little of a conversion: {advice}")
    elif len(examples) == 1 and share:
        message = "one batch of inputs leaves nothing to hold back, so the result may fit only that batch"
        run.add_finding(Finding(CHECK, "warning", message))
    if run.inputs.carried:
        unseen = "so errors that build up from step to step are not seen"
        run.warn_of_gap(CHECK, f"--convert judges each step from the original's state, {unseen}")
    if (kept := count_items(examples)) < pool.items_seen:
        sample = f"a sample of {kept:,} of {text.count(pool.items_seen, 'item')}"
        limit = f"as it holds at most {text.size(MAX_BYTES)} of them"
        run.warn_of_gap(CHECK, f"--convert uses {sample}, {limit}")
    return searched, examples[len(searched) :]


def are_generated(run: Run) -> bool:
    given = set(run.inputs.origins.values()) - {"--prompt_tokens"}
    return not (given or run.feed) and bool(run.model.signature.inputs)


def choose_rules(run: Run, kind: type[ConversionKind], example: Example) -> Judge:
    """Return a judge with the bounds, once it is sure that they can tell models apart."""
    gates = run.gates
    if not gates.bounds:
        bounds = kind.default_bounds_for_scores if are_all_scores(example.truth) else kind.default_bounds
        gates = gates._replace(**bounds)  # type: ignore[arg-type]
        default = " ".join(spell_gates(bounds))
        run.note(f"no bound was given, so --convert {run.flags['convert']} takes its default, {default}")
    rules = Judge(gates, run.tolerance, is_symmetric=True)
    again = rules.after(run.model.trial_outputs, [example])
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
    return rules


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
