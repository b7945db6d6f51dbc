"""The framework's own plugin: its flags, the two flavours, and the default loop."""

import time
from pathlib import Path

from lar.context import Run
from lar.errors import UsageError
from lar.flags import Flags, choice
from lar.hookspecs import hookimpl
from lar.models.base import Model
from lar.models.diagnosis import is_ort_file
from lar.models.lite import LiteOnnxModel, OrtModel
from lar.models.mdl import GraphModel


@hookimpl
def lar_add_flags(flags: Flags) -> None:
    flags.add_output("report", "Write all results as JSON.", common=True)
    flags.add_value("flagfile", "Read more flags from a file.", metavar="FILE", common=True)
    flags.add_switch(
        "mdl", "Open the model as a graph that options can inspect: the default for .onnx.", setup=True
    )
    flags.add_switch("lite", "Run the model as a closed box: the default for .ort.", setup=True)
    flags.add_switch("verbose", "Show debug logs and tracebacks.", common=True)
    flags.add_switch("quiet", "Print no results, findings or notes: only an error that ends the run.")
    flags.add_switch("help", "Show the common flags.", aliases=["h"])
    flags.add_switch("helpfull", "Show every flag, grouped by plugin.", common=True)
    flags.add_switch("version", "Show the versions of lar and onnxruntime.")
    flags.add_value(
        "plugin", "Load a plugin from a .py file, or a module.", metavar="FILE", repeat=True, setup=True
    )
    flags.add_value(
        "no_plugin", "Switch a plugin off, also a built-in one.", metavar="NAME", repeat=True, setup=True
    )
    flags.add_switch("list_plugins", "Show each plugin with its package, version and flags.")
    flags.add_value(
        "completion",
        "Print a completion script for bash or zsh.",
        metavar="SHELL",
        parse=choice("bash", "zsh"),
    )


@hookimpl(trylast=True)
def lar_open_model(path: Path, flags: Flags) -> Model:
    if flags["mdl"] and flags["lite"]:
        raise UsageError("--mdl and --lite exclude each other")
    if not is_ort_file(path):
        return LiteOnnxModel(path) if flags["lite"] else GraphModel(path)
    if flags["mdl"]:
        raise UsageError(f"--mdl needs an ONNX graph, but {path} is an .ort file", OrtModel.way_out)
    return OrtModel(path)


@hookimpl
def lar_before_load(run: Run) -> None:
    if run.flags["mdl"] and run.model.flavour != "mdl":
        opened = f"{run.model.path} is opened as {run.model.flavour}"
        raise UsageError(f"--mdl needs an ONNX graph, but {opened}", run.model.way_out)


@hookimpl(trylast=True)
def lar_execute(run: Run) -> bool:
    delay, count = run.pace.delay_seconds, run.iterations - run.first_iteration
    with run.console.progress("running", count, run.pace.limits.seconds) as advance:
        for index in run.turns():
            iteration = run.begin_iteration(index)
            if index == run.first_iteration:
                # Only now, so that a check of the first inputs can release its session beforehand.
                infer = run.warm_up(iteration.inputs)
            elif delay:
                time.sleep(delay)
            run.execute(iteration, infer)
            run.finish_iteration(iteration)
            advance()
    return True
