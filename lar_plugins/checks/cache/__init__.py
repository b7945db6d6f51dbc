"""--check_cache: decoding with the cache must give the logits of one pass over the whole text."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from lar import Flags, Option, UsageError
from lar.context.purposes import Purpose

if TYPE_CHECKING:
    from lar.page import Section


def lar_add_flags(flags: Flags) -> None:
    flags.add_switch(
        "check_cache", "Fail unless each step's logits are those of one pass over the whole text."
    )


def lar_purpose(flags: Flags) -> Purpose | None:
    return Purpose.GENERATION if flags["check_cache"] else None


def lar_create_option(flags: Flags) -> Option | None:
    if flags["check_cache"]:
        raise UsageError("--check_cache needs the generate plugin, which is switched off")
    return None


def lar_create_stepped_option(flags: Flags) -> Option | None:
    if not flags["check_cache"]:
        return None
    from lar_plugins.checks.cache.check import CacheCheck

    return CacheCheck()


def lar_page_sections(report: Mapping[str, Any]) -> "list[Section]":
    from lar_plugins.checks.cache.summary import section

    return [section(report)] if "check_cache" in report else []
