"""--pipeline: the model is split over a row of devices, and micro-batches flow through them."""

from collections.abc import Iterator, Mapping
from typing import Any

from lar import Flags, Option, Result, UsageError, text
from lar.flags import integer

MAX_DEVICES = 256


def lar_add_flags(flags: Flags) -> None:
    flags.add_value(
        "pipeline",
        "Split the model over N devices by cost, and run the iterations through them as a pipeline.",
        metavar="N",
        parse=integer(1, MAX_DEVICES),
    )
    flags.add_value(
        "pipeline_devices",
        "The pipeline's devices in order, like cuda:0,cuda:1. Default: N shares of the CPU.",
        metavar="A,B,...",
        parse=_names,
    )


def lar_create_option(flags: Flags) -> Option | None:
    count, names = flags["pipeline"], flags["pipeline_devices"]
    if not (count or names):
        return None
    if count and names and count != len(names):
        raise UsageError(
            f"--pipeline is {count}, but --pipeline_devices names {text.count(len(names), 'device')}"
        )
    from lar_plugins.execution.pipeline.option import Pipeline

    return Pipeline(count or len(names))


def lar_describe_report(report: Mapping[str, Any]) -> Iterator[Result]:
    if data := report.get("pipeline"):
        from lar_plugins.execution.pipeline.result import describe_load, describe_plan

        yield describe_plan(data)
        if "busy_ms" in data["stages"][0]:
            yield describe_load(data)


def _names(words: str) -> list[str]:
    names = [word.strip() for word in words.split(",")]
    if not all(names) or len(names) > MAX_DEVICES:
        raise ValueError(f"expected up to {MAX_DEVICES} devices with commas between them, like cuda:0,cuda:1")
    return names
