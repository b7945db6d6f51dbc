"""--train: append a loss, its gradients and an SGD update to the graph."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from lar import Flags, Option, Result, UsageError, hookimpl
from lar.flags import choice, integer, regex

if TYPE_CHECKING:
    from lar.graph import GradientRule

SETTINGS = ("loss", "loss_scale", "loss_reduction", "learning_rate", "freeze", "accumulate", "save_model")


def lar_add_flags(flags: Flags) -> None:
    flags.add_switch(
        "train", "Run a training step: the model, a loss, its gradients and an SGD update.", setup=True
    )
    flags.add_switch("nll", "Short for --train --loss nll.", setup=True)
    flags.add_value(
        "loss",
        "nll, mse or l1, against the input `label`. Without a label, l1 is the sum of |output|.",
        metavar="LOSS",
        parse=choice("nll", "l1", "mse"),
        default="mse",
        setup=True,
    )
    flags.add_value(
        "loss_scale", "A factor for the loss.", metavar="X", parse=_finite(-math.inf), default=1, setup=True
    )
    flags.add_value(
        "loss_reduction",
        "The sum or the mean of the loss's terms.",
        metavar="HOW",
        parse=choice("sum", "mean"),
        default="sum",
        setup=True,
    )
    flags.add_value(
        "learning_rate",
        "The step size of the SGD update.",
        metavar="X",
        parse=_finite(0),
        default=0.01,
        setup=True,
    )
    flags.add_value(
        "freeze",
        "Do not train weights whose name or module has a match. May be repeated.",
        metavar="REGEX",
        parse=regex,
        repeat=True,
        setup=True,
    )
    flags.add_value(
        "accumulate",
        "Gather the gradients of G iterations for each update.",
        metavar="G",
        parse=integer(1),
        setup=True,
    )
    flags.add_output("save_model", "Write the trained model, as .onnx.", kind="model")


def lar_create_option(flags: Flags) -> Option | None:
    if not (flags["train"] or flags["nll"]):
        if given := next(filter(flags.given, SETTINGS), None):
            raise UsageError(f"--{given} does nothing without --train")
        return None
    from lar_plugins.transform.train.option import Training
    from lar_plugins.transform.train.settings import Settings

    return Training(Settings.of(flags))


# Last, so that any other plugin's rule for an operator wins.
@hookimpl(trylast=True)
def lar_gradient_rules() -> Mapping[str, GradientRule]:
    from lar_plugins.transform.train.rules import RULES

    return RULES


def lar_describe_report(report: Mapping[str, Any]) -> Iterator[Result]:
    if "train" in report:
        from lar_plugins.transform.train.result import describe

        yield describe(report["train"])


def _finite(least: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        with suppress(ValueError):
            if math.isfinite(value := float(text)) and value >= least:
                return value
        bound = f" of at least {least:g}" if math.isfinite(least) else ""
        raise ValueError(f"expected a finite number{bound}")

    return parse
