"""The options that a pipeline excludes, and those that look past it."""

from lar import Run, UsageError, text

_WHOLE = "measures the whole model in one session"
EXCLUDED = {
    "state": "makes each iteration wait for the last",
    "sweep": _WHOLE,
    "versus": _WHOLE,
    "fitting": _WHOLE,
    "fitting_output": _WHOLE,
    "get_static_mem_info": _WHOLE,
}
JUDGES_OF_A_DEVICE = ("check_dispatch", "fail_on_fallback", "compare")
ON_THE_WHOLE_GRAPH = (*JUDGES_OF_A_DEVICE, "range", "check_var_value", "io_dump", "bin_io_dump", "model_dump")


def check_company(run: Run) -> None:
    flags = run.flags
    given = {name for name in flags.as_given() if flags[name]}
    if run.pace.callers > 1:
        raise UsageError("--thread has callers share one session, so it excludes --pipeline")
    for name, reason in EXCLUDED.items():
        if name in given:
            raise UsageError(f"--{name} {reason}, so it excludes --pipeline")
    for name in JUDGES_OF_A_DEVICE if flags["pipeline_devices"] else ():
        if name in given:
            message = f"--{name} judges the whole model on one device, so it excludes --pipeline_devices"
            raise UsageError(message, "Check each device in turn with --device.")
    if outside := [f"--{name}" for name in ON_THE_WHOLE_GRAPH if name in given]:
        whole = f"the whole graph on {run.engine.device.name}"
        run.note(f"for {text.listing(outside, 9)}, lar uses {whole} and not the pipeline's stages")
