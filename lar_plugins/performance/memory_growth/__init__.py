"""Whether the memory of a long run levels off or keeps growing, and which setting stops that."""

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

from lar import Option, Run, hookimpl

if TYPE_CHECKING:
    from lar_plugins.performance.memory_growth.trail import MemoryTrail

FEWEST_ITERATIONS = 30


def lar_create_option() -> Option:
    return MemoryGrowth()


class MemoryGrowth(Option):
    is_resumable = True
    _trail: "MemoryTrail | None" = None

    @hookimpl(wrapper=True)
    def lar_execute(self, run: Run) -> Generator[None, Any, Any]:
        progress = run.progress
        is_here = not (run.executor.is_remote or progress.is_on_worker or progress.is_inner)
        if is_here and run.iterations >= FEWEST_ITERATIONS:
            from lar_plugins.performance.memory_growth.trail import MemoryTrail

            self._trail = MemoryTrail(run)
        return (yield)

    # First, as other jobs release the session and leave memory of their own behind.
    @hookimpl(tryfirst=True)
    def lar_run_job(self, run: Run) -> None:
        if self._trail and len(run.progress.latencies_ns) >= FEWEST_ITERATIONS / 2:
            from lar_plugins.performance.memory_growth.judgement import judge_growth

            judge_growth(run, self._trail)
