"""Bounds for a model that is meant to differ from its reference, for every check that compares values."""

import math
import re
from contextlib import suppress

from lar import Flags, Gates, GraphModel, Option, Run, UsageError, text
from lar.flags import Trait, number, percent, regex

FLAGS = ("min_snr", "min_agreement", "max_kl", "outputs_only", "compare_ignore", "task")


def lar_add_flags(flags: Flags) -> None:
    flags.add_value(
        "min_snr",
        "The least signal-to-noise ratio of an output, for --compare, --expect, --check_batch or --convert.",
        metavar="DB",
        parse=_decibels,
    )
    flags.add_value(
        "min_agreement",
        "The least agreement by the model's task, like 99%: for a classifier, of the items' top classes.",
        metavar="PERCENT",
        parse=_agreement,
    )
    flags.add_value(
        "max_kl",
        "The greatest mean KL divergence of an output's softmax over its last axis, in nats.",
        metavar="X",
        parse=number(),
    )
    flags.add_switch("outputs_only", "For --compare and --expect, judge only the outputs.")
    flags.add_value(
        "compare_ignore",
        "For --compare and --expect, pass over tensors whose name or module has a match. May be repeated.",
        metavar="REGEX",
        parse=regex,
        repeat=True,
    )
    flags.add_value(
        "task",
        "What the model is for, if lar is not to recognise that: classification, detection, segmentation, "
        "tokens, embedding, ranking, regression, text, or a plugin's task.",
        metavar="NAME",
    )


def lar_create_option(flags: Flags) -> Option | None:
    return SetGates() if any(map(flags.given, FLAGS)) else None


def lar_after_load(run: Run) -> None:
    """Keep the checks from comparing the rows of a cache that the engine leaves as it finds them."""
    if not (run.flags.has(Trait.JUDGES_VALUES) and isinstance(run.model, GraphModel)):
        return
    from lar.inputs.caches import has_sliding_window

    if has_sliding_window(run.model):
        names = [tensor.name for tensor in run.model.graph.tensors.values() if tensor.has_unset_rows]
        gates, pattern = run.gates, f"^({'|'.join(map(re.escape, names))})$"
        run.gates = gates._replace(ignore=[*gates.ignore, re.compile(pattern)])
        run.note("a cache with a sliding window is not compared, as its unused rows hold no defined values")


class SetGates(Option):
    def lar_configure(self, run: Run) -> None:
        run.gates = Gates(*(run.flags[name] for name in FLAGS))

    def lar_before_load(self, run: Run) -> None:
        if not run.flags.has(Trait.JUDGES_VALUES):
            given = next(filter(run.flags.given, FLAGS))
            raise UsageError(
                f"--{given} does nothing without --compare, --expect, --check_batch or --convert"
            )
        if (task := run.gates.task) is not None:
            from lar.judging.in_run import known_tasks

            if task not in (known := sorted({kind.name for kind in known_tasks(run)})):
                hints = text.suggestion(task, known) or [f"The tasks are {text.listing(known, len(known))}."]
                raise UsageError(f"--task: there is no task {task!r}", *hints)


def _decibels(word: str) -> float:
    with suppress(ValueError):
        if math.isfinite(value := float(word.lower().removesuffix("db"))):
            return value
    raise ValueError("expected a number of decibels, like 30")


def _agreement(word: str) -> float:
    # A bare 1 may be meant as all rows, and 1% of them would pass nearly any model.
    if (value := percent(word)) == 1 and not word.endswith("%"):
        raise ValueError("write 1% or 100%, whichever is meant")
    if value > 100:
        raise ValueError("expected a percentage from 0 to 100")
    return value
