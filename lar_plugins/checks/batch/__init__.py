"""--check_batch: an item's outputs must be its own."""

from collections.abc import Iterator, Mapping
from typing import Any

from lar import Check, Flags, Model, Option, Result
from lar.flags import Trait
from lar.results import Coverage


def lar_add_flags(flags: Flags) -> None:
    flags.add_switch(
        "check_batch",
        "Fail if an item's outputs depend on its neighbours, on its place in the batch or on masked padding.",
        traits=Trait.JUDGES_VALUES,
    )


def lar_create_option(flags: Flags, model: Model) -> Option | None:
    return _create(model) if flags["check_batch"] else None


def lar_checks(model: Model) -> list[Check]:
    return [_create(model)]


def _create(model: Model) -> Check:
    if model.is_stepped:
        from lar_plugins.checks.batch.decoder import DecoderBatchCheck

        return DecoderBatchCheck()
    from lar_plugins.checks.batch.check import BatchCheck

    return BatchCheck()


def lar_describe_report(report: Mapping[str, Any]) -> Iterator[Result]:
    if "check_batch" in report:
        from lar_plugins.checks.batch.result import describe

        yield describe(report["check_batch"], Coverage.of_report(report, "check_batch"))
