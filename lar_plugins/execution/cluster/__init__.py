"""--workers and --scheduler: run the shards of a feed on a Dask cluster."""

from lar import Flags, Option, UsageError
from lar.extras import require
from lar.flags import Trait, integer

MAX_WORKERS = 1024


def lar_add_flags(flags: Flags) -> None:
    flags.add_value(
        "workers",
        "Run the feed on this many local processes.",
        metavar="N",
        parse=integer(1, MAX_WORKERS),
        traits=Trait.DRIVER,
    )
    flags.add_value(
        "scheduler",
        "Run the feed on the workers of this Dask scheduler.",
        metavar="ADDRESS",
        traits=Trait.DRIVER,
    )


def lar_create_option(flags: Flags) -> Option | None:
    if not (flags["workers"] or flags["scheduler"]):
        return None
    if flags["workers"] and flags["scheduler"]:
        raise UsageError("--workers starts a cluster and --scheduler joins one: give one or the other")
    flag = "--workers" if flags["workers"] else "--scheduler"
    require("distributed", flag)
    from lar_plugins.execution.cluster.option import ClusterRun

    return ClusterRun(flag)
