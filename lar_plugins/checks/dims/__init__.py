"""--check_dims: each free dimension must really be free."""

from collections.abc import Iterator, Mapping
from typing import Any

from lar import Check, Flags, Model, Option, Result
from lar.results import Coverage


def lar_add_flags(flags: Flags) -> None:
    flags.add_switch(
        "check_dims",
        "Run each free dimension at several sizes, and fail if the export has frozen one.",
    )


def lar_create_option(flags: Flags, model: Model) -> Option | None:
    return _create(model) if flags["check_dims"] else None


def lar_checks(model: Model) -> list[Check]:
    return [_create(model)]


def _create(model: Model) -> Check:
    if model.is_stepped:
        from lar_plugins.checks.dims.decoder import DecoderDimsCheck

        return DecoderDimsCheck()
    from lar_plugins.checks.dims.check import DimsCheck

    return DimsCheck()


def lar_describe_report(report: Mapping[str, Any]) -> Iterator[Result]:
    if "check_dims" in report:
        from lar_plugins.checks.dims.result import describe

        yield describe(report["check_dims"], Coverage.of_report(report, "check_dims"))
