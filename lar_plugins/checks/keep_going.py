"""--disable_assert_throw: failed checks are reported, and end nothing."""

from collections.abc import Generator
from typing import Any

from lar import Flags, Option, Run, hookimpl, text


def lar_add_flags(flags: Flags) -> None:
    flags.add_switch("disable_assert_throw", "Report every failed check, go on, and exit with 0.")


def lar_create_option(flags: Flags) -> Option | None:
    return KeepGoing() if flags["disable_assert_throw"] else None


class KeepGoing(Option):
    flavours = ("mdl", "generation")

    def lar_configure(self, run: Run) -> None:
        run.keep_going = True

    @hookimpl(wrapper=True)
    def lar_after_run(self, run: Run) -> Generator[None, Any, Any]:
        results = yield
        if failures := sum(finding.severity == "error" for finding in run.findings):
            run.note(f"{text.count(failures, 'check')} failed, but --disable_assert_throw is set")
        return results
