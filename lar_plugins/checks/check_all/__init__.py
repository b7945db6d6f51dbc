"""--check_all: every check that applies, and one table of their verdicts."""

from collections.abc import Generator
from typing import Any

from lar import Flags, Option, Run, hookimpl
from lar.flags import Trait


def lar_add_flags(flags: Flags) -> None:
    flags.add_switch(
        "check_all",
        "Run every check that applies to the model.",
        common=True,
        traits=Trait.ALL_CHECKS | Trait.JUDGES_VALUES,
    )


def lar_create_option(flags: Flags) -> Option | None:
    if not flags["check_all"]:
        return None if flags.as_given() else NextStep()
    from lar_plugins.checks.check_all.option import AllChecks

    return AllChecks()


class NextStep(Option):
    """Ends a run without any flag with what to try next."""

    @hookimpl(wrapper=True)
    def lar_after_run(self, run: Run) -> Generator[None, Any, Any]:
        results = yield
        if not run.stopped:
            run.console.show(
                "Next: --check_all says whether the model is sound, and --benchmark where its time goes."
            )
        return results
