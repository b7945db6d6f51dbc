"""--benchmark: figures to trust, operator tables, and a baseline to hold them to."""

from collections.abc import Iterator, Mapping
from typing import Any

from lar import Flags, Option, Result, Run, UsageError, hookimpl
from lar.flags import Trait, integer, path, percent

# Each table's name, what it shows, whether that is by default, and its flag for the number of rows.
TABLES = {
    "summary": ("the totals", True, None),
    "time": ("the slowest operators", True, ("time_limit", 10)),
    "type": ("the time by operator type", True, ("type_limit", 10)),
    "modules": ("the time by module", True, ("module_limit", 10)),
    "run_order": ("the operators in the order of a run", False, ("run_order_limit", 50)),
    "memory": ("the operators with the largest outputs", False, ("memory_limit", 10)),
    "flops": ("the multiply-accumulates by type", False, None),
}
OTHER_TRIGGERS = ("benchmark", "benchmark_name", "export_csv", "baseline")


def lar_add_flags(flags: Flags) -> None:
    flags.add_switch("benchmark", "Show latency statistics and each operator's time.", common=True)
    flags.add_value("benchmark_name", "A name for the benchmark in the output and the files.", metavar="NAME")
    for table, (what, is_default, limit) in TABLES.items():
        remark = " On in a benchmark." if is_default else ""
        flags.add_switch(f"show_{table}", f"Show {what}.{remark}")
        if limit:
            name, rows = limit
            words = f"The rows of --show_{table}, or 0 for all."
            flags.add_value(name, words, metavar="N", parse=integer(0), default=rows)
    flags.add_value(
        "module_depth",
        "Sum the time by the first N parts of a module's name. Names from an exporter's metadata are "
        "shortened only if you give this flag.",
        metavar="N",
        parse=integer(1),
        default=3,
    )
    flags.add_output("export_csv", "Write a benchmark's operators with all columns.")
    flags.add_value(
        "baseline",
        "Fail on a slowdown since this --report.",
        metavar="FILE",
        parse=path,
        traits=Trait.JUDGES_SPEED,
    )
    flags.add_value(
        "max_regression",
        "The slowdown to allow, like 5%. --versus fails only if this is given.",
        metavar="PERCENT",
        parse=percent,
        default=5,
    )


def lar_create_option(flags: Flags) -> Option | None:
    limits: dict[str, int] = {}
    is_wanted = any(flags[name] for name in OTHER_TRIGGERS) or flags.given("module_depth")
    for table, (_, is_default, limit) in TABLES.items():
        switch = f"show_{table}"
        is_asked = flags[switch] if flags.given(switch) else bool(limit and flags.given(limit[0]))
        is_wanted |= is_asked
        if is_asked or (is_default and not flags.given(switch)):
            limits[table] = flags[limit[0]] if limit else 0
    if flags.given("max_regression") and not flags.has(Trait.JUDGES_SPEED):
        raise UsageError("--max_regression does nothing without --baseline or --versus")
    if not is_wanted:
        return None
    from lar_plugins.performance.benchmark.option import Benchmark

    return Benchmark(limits)


@hookimpl(specname="lar_create_option")
def lar_create_calibration(flags: Flags) -> Option | None:
    """Only a run that is held to a baseline, or may become one, is calibrated."""
    if not (flags["baseline"] or flags["report"]):
        return None
    from lar_plugins.performance.benchmark.calibration import Calibration

    return Calibration()


def lar_configure(run: Run) -> None:
    if run.flags.given("max_regression"):
        run.pace.max_regression = run.flags["max_regression"]


def lar_describe_report(report: Mapping[str, Any]) -> Iterator[Result]:
    from lar_plugins.performance.benchmark import baseline, result

    if "benchmark" in report:
        yield result.describe(report["benchmark"], report["environment"], {"summary": 0})
    if "baseline" in report:
        yield baseline.describe(report["baseline"])
