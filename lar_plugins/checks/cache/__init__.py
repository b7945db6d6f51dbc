"""--check_cache: decoding with the cache must give the logits of one pass over the whole text."""

from collections.abc import Iterator, Mapping
from typing import Any

from lar import Check, Flags, Model, Option, Result, UsageError
from lar.flags import Trait
from lar.results import Coverage
from lar.results.findings import Finding, first_error


def lar_add_flags(flags: Flags) -> None:
    flags.add_switch(
        "check_cache",
        "Fail unless decoding gives the logits of one pass over the whole text: in steps, in a second turn, "
        "deep in a text and with padding.",
        traits=Trait.GENERATES,
    )


def lar_create_option(flags: Flags, model: Model) -> Option | None:
    if not flags["check_cache"]:
        return None
    if not model.is_stepped:
        raise UsageError("--check_cache needs the generate plugin, which is switched off")
    from lar_plugins.checks.cache.check import CacheCheck

    return CacheCheck()


def lar_checks(model: Model) -> Iterator[Check]:
    if model.is_stepped:
        from lar_plugins.checks.cache.check import CacheCheck

        yield CacheCheck()
    else:
        from lar_plugins.checks.cache.single_call import SingleCall

        yield SingleCall()


def lar_describe_report(report: Mapping[str, Any]) -> Iterator[Result]:
    if data := report.get("check_cache"):
        from lar_plugins.checks.cache.result import describe

        has_failed = bool(first_error(map(Finding.from_json, report["findings"]), "check_cache"))
        yield describe(data, Coverage.of_report(report, "check_cache"), has_failed=has_failed)
