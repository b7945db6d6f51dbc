"""--compare: the model's tensors against those of a reference."""

from collections.abc import Iterator, Mapping
from typing import Any

from lar import Check, Flags, Model, Option, Result, UsageError
from lar.flags import Trait, setting
from lar.results import Coverage
from lar.results.findings import Finding, first_error


def lar_add_flags(flags: Flags) -> None:
    flags.add_value(
        "compare",
        "Fail at the first tensor that differs from REF's: unoptimized, a device, engine:PATH, "
        "a model file, or torch: or python:FILE.py:FUNCTION.",
        metavar="REF",
        common=True,
        traits=Trait.JUDGES_VALUES | Trait.SECOND_MODEL,
    )
    flags.add_value(
        "compare_provider_option",
        "An option of the provider that runs the REF of --compare. May be repeated.",
        metavar="KEY=VALUE",
        parse=setting,
        repeat=True,
    )


def lar_create_option(flags: Flags, model: Model) -> Option | None:
    if flags["compare"] is None:
        if flags["compare_provider_option"]:
            raise UsageError("--compare_provider_option needs --compare")
        return None
    return _check_for(model)


def lar_checks(flags: Flags, model: Model) -> Iterator[Check]:
    named = str(flags["compare"]).lower().replace("unoptimised", "unoptimized")
    return (_check_for(model, spec) for spec in ("unoptimized", "cpu") if spec != named)


def _check_for(model: Model, spec: str | None = None) -> Check:
    if model.is_stepped:
        from lar_plugins.checks.compare.quality import Quality

        return Quality(spec)
    from lar_plugins.checks.compare.check import Comparison

    return Comparison(spec)


def lar_describe_report(report: Mapping[str, Any]) -> Iterator[Result]:
    if data := report.get("compare"):
        from lar_plugins.checks.compare.result import describe

        error = first_error(map(Finding.from_json, report["findings"]), "compare")
        yield describe(data, Coverage.of_report(report, "compare"), error.tensor if error else None)
