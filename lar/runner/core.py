"""The framework's own plugin: its flags, the two flavours, and a stored report in place of a model."""

from pathlib import Path

import pluggy

from lar.console import Console
from lar.context.run import Run
from lar.errors import UsageError
from lar.flags import Flags, Trait, choice
from lar.hookspecs import hookimpl
from lar.models.base import Model
from lar.models.mdl import GraphModel
from lar.onnxfile.diagnosis import is_ort_file, sole_model


def lar_add_flags(flags: Flags) -> None:
    flags.add_output("report", "Write all results as JSON.", common=True, traits=Trait.DRIVER | Trait.REPORT)
    flags.add_value(
        "flagfile",
        "Read flags from a file, or a preset such as lar:ci.",
        metavar="FILE",
        common=True,
    )
    flags.add_switch(
        "mdl", "Open the model as a graph that options can inspect: the default for .onnx.", setup=True
    )
    flags.add_switch("lite", "Run the model as a closed box: the default for .ort.", setup=True)
    flags.add_switch("verbose", "Show debug logs and tracebacks.", common=True, traits=Trait.DRIVER)
    flags.add_switch("quiet", "Print no results, findings or notes: only an error that ends the run.")
    flags.add_switch("help", "Show the common flags.", aliases=["h"])
    flags.add_switch("helpfull", "Show every flag, grouped by job.", common=True)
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


def lar_answer(path: Path | None, flags: Flags, console: Console, hook: pluggy.HookRelay) -> bool | None:
    if path is None or path.suffix.lower() != ".json" or path.is_dir():
        return None
    from lar.runner.documents import convert_stored

    convert_stored(path, flags, console, hook)
    return True


@hookimpl(trylast=True)
def lar_open_model(path: Path, flags: Flags) -> Model:
    if flags["mdl"] and flags["lite"]:
        raise UsageError("--mdl and --lite exclude each other")
    path = sole_model(path) or path
    is_onnx = not is_ort_file(path)
    if is_onnx and not flags["lite"]:
        return GraphModel(path)

    from lar.models.lite import LiteOnnxModel, OrtModel

    if is_onnx:
        return LiteOnnxModel(path)
    if flags["mdl"]:
        raise UsageError(f"--mdl needs an ONNX graph, but {path} is an .ort file", OrtModel.way_out)
    return OrtModel(path)


def lar_before_load(run: Run) -> None:
    if run.flags["mdl"] and run.model.flavour != "mdl":
        opened = f"{run.model.path} is opened as {run.model.flavour}"
        raise UsageError(f"--mdl needs an ONNX graph, but {opened}", run.model.way_out)


# Before the plugins that look at the feed, and after any that adds an input for it, as training does.
@hookimpl(tryfirst=True)
def lar_after_load(run: Run) -> None:
    run.open_feed()
