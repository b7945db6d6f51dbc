"""Gathering the history of a run."""

from collections.abc import Generator
from datetime import datetime
from typing import Any

from lar import Option, Run, hookimpl
from lar_plugins.reporting.history import latency
from lar_plugins.reporting.history.memory import MemoryWatch


class History(Option):
    def lar_before_load(self, run: Run) -> None:
        self._memory = MemoryWatch()
        run.cleanup.callback(self._memory.stop)
        run.report["history"] = {"started": datetime.now().astimezone().isoformat(timespec="seconds")}

    # Around the others, whose work takes memory too.
    @hookimpl(wrapper=True)
    def lar_after_run(self, run: Run) -> Generator[None, Any, Any]:
        results = yield
        self._memory.stop()
        run.report["history"]["memory"] = self._memory.as_json(run.timeline)
        if run.progress.latencies_ns:
            run.report["history"] |= {
                "latency": latency.over_time(run.progress.latencies_ns, run.progress.first_iteration),
                "histogram": latency.histogram(run.progress.latencies_ns),
            }
        return results
