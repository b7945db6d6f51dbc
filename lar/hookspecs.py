"""Every hook, in the order of a run. `lar_gradient_rules` and `lar_page_sections` are called by plugins.

A plugin module implements the first five, and `lar_page_sections`. The option object that it creates
implements the rest. A function is a hook by its name, and takes only the arguments that it needs.
Plugins are called in the order of their names, unless they ask for `tryfirst` or `trylast`
through `lar.hookimpl`. Those of `--plugin` come after the installed ones.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import pluggy

if TYPE_CHECKING:
    from lar.console import Console
    from lar.context import Iteration, Run
    from lar.flags import Flags
    from lar.graph import GradientRule
    from lar.models.base import Model
    from lar.page import Section

hookspec = pluggy.HookspecMarker("lar")
hookimpl = pluggy.HookimplMarker("lar")


class Option:
    """What a plugin does in one run. Its methods that are named after hooks are called at each stage."""

    flavours: ClassVar[Collection[str] | None] = None
    """The model flavours that it serves, or None for all. On any other, the run is refused."""
    is_local: ClassVar[bool] = False
    """Whether it needs all iterations in the user's own process. With a cluster, the run is then refused."""


@hookspec
def lar_add_flags(flags: Flags) -> None:
    """Declare flags. Called for every run and for `--help`, so import nothing heavy here."""


@hookspec(firstresult=True)
def lar_answer(path: Path | None, flags: Flags, console: Console, hook: pluggy.HookRelay) -> bool | None:
    """Do what needs no run, such as listing devices, and return True. `path` is the MODEL argument."""


@hookspec(firstresult=True)
def lar_locate_model(path: Path | None, flags: Flags) -> Path | None:
    """If the path stands for a model and more, `flags.assign` the rest and return the model's own path.

    The path is None if the user gave none.
    """


@hookspec
def lar_create_option(flags: Flags) -> Option | None:
    """Return the option object for this run, or None when the plugin's flags are not set."""


@hookspec(firstresult=True)
def lar_open_model(path: Path, flags: Flags) -> Model | None:
    """Return a model, not yet read, if the path is of a flavour that this plugin provides."""


@hookspec
def lar_before_load(run: Run) -> None:
    """The model is chosen, not read. Set up `run.engine`, and `run.protect` the files to be read."""


@hookspec
def lar_after_load(run: Run) -> None:
    """`run.model.signature` is known. Put inputs into `run.input_sets`, or set `run.feed`."""


@hookspec
def lar_before_outspec(run: Run) -> None:
    """The last chance to change the model. Rewrite the graph (`tryfirst`), then ask for probes."""


@hookspec
def lar_gradient_rules() -> Mapping[str, GradientRule] | None:
    """Return rules for `--train`, by operator: `Relu`, or `com.example.Swish` outside ONNX's own domain.

    A plugin module may implement it too. Its rules win over the built-in ones.
    """


@hookspec
def lar_after_outspec(run: Run) -> None:
    """The graph is final, and the engine has accepted it."""


@hookspec(firstresult=True)
def lar_execute(run: Run) -> bool | None:
    """Run the iterations and return True, or return None to leave them to the default loop.

    Wrap each of `run.turns()` in `run.begin_iteration` and `run.finish_iteration`, which call the next
    two hooks. Call `run.warm_up` once the first has begun.
    """


@hookspec
def lar_before_iteration(run: Run, iteration: Iteration) -> None:
    """Replace entries of `iteration.inputs`, or check them (`trylast`). Not timed.

    Warm-up calls no hook. It follows this hook's first call, and uses that iteration's inputs.
    """


@hookspec
def lar_after_iteration(run: Run, iteration: Iteration) -> None:
    """`iteration.outputs` and its latency are known. Not timed."""


@hookspec
def lar_record_iteration(run: Run, iteration: Iteration) -> None:
    """Keep the outputs. With a cluster, this alone of an iteration's hooks runs in the user's process."""


@hookspec
def lar_save_state(run: Run) -> Mapping[str, Any] | None:
    """Return `{name: state}` for a checkpoint, between iterations. A state is JSON data and numpy arrays."""


@hookspec
def lar_restore_state(run: Run, states: Mapping[str, Any]) -> None:
    """Replace your state by `states[name]`, before an iteration."""


@hookspec
def lar_merge_state(run: Run, states: Mapping[str, Any]) -> None:
    """Add `states[name]` to your state. It is what a worker gathered over the next stretch of iterations."""


@hookspec
def lar_after_run(run: Run) -> None:
    """Show results and write files. Also called after a failed check and after Ctrl-C.

    There may have been no iteration. After an error it is not called: what must always happen
    belongs on `run.cleanup`.
    """


@hookspec
def lar_after_report(run: Run, report: Mapping[str, Any]) -> None:
    """The report is final, and plain JSON data. Once loading has begun, it is called however the run ends."""


@hookspec
def lar_page_sections(report: Mapping[str, Any]) -> Iterable[Section] | None:
    """Return sections for `--html`. The report may be a stored one, so use nothing else."""
