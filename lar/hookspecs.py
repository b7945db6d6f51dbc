"""Every hook, in the order of a run. Plugins call those that gather rules, tasks, remedies and sections.

A plugin module implements the first seven, and `lar_page_sections`. The option object that it creates
implements the rest. A function is a hook by its name, and takes only the arguments that it needs.
Each kind of work has its hook, so the order among plugins seldom matters. They are called in the order of
their names, and those of `--plugin` after the installed ones. `lar.hookimpl` can ask for `tryfirst` or
`trylast`, or make a wrapper that runs round the others.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pluggy

from lar.context.option import Option as Option

if TYPE_CHECKING:
    from lar.console import Console
    from lar.context.check import Check
    from lar.context.run import Run
    from lar.context.settings import Tunable
    from lar.flags import Flags
    from lar.graph import GradientRule
    from lar.iteration import Iteration
    from lar.models.base import Model
    from lar.page import Section
    from lar.tensors import Port

hookspec = pluggy.HookspecMarker("lar")
hookimpl = pluggy.HookimplMarker("lar")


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
def lar_create_option(flags: Flags, model: Model) -> Option | None:
    """Return the option object for this run, or None when the plugin's flags are not set.

    An implementation that takes `model` is called after the next hook. The model is not read yet.
    """


@hookspec(firstresult=True)
def lar_open_model(path: Path, flags: Flags) -> Model | None:
    """Return a model, not yet read, if the path is of a flavour that this plugin provides."""


@hookspec
def lar_checks(flags: Flags, model: Model) -> Iterable[Check] | None:
    """Return the checks that you add to `--check_all`. It is called only under that flag.

    lar leaves out one whose name an option has already. The others are not required: one that does not apply,
    or cannot finish, gets a verdict that says so.
    """


@hookspec
def lar_tunables(flags: Flags, inputs: Sequence[Port]) -> Iterable[Tunable] | None:
    """Return what `--sweep` and `--fitting` may vary through your flags.

    `inputs` are the model's. A sweep also asks before the model is read, and then there are none.
    """


@hookspec
def lar_configure(run: Run) -> None:
    """Set what your flags say: `run.engine`, `run.pace`, `run.tolerance` or `run.executor`."""


@hookspec
def lar_before_load(run: Run) -> None:
    """The settings are made, and the model is not read yet. Name files to be read to `run.protect`."""


@hookspec
def lar_after_load(run: Run) -> None:
    """`run.model.signature` is known. Put inputs into `run.inputs.sets`, or set `run.feed`."""


@hookspec
def lar_rewrite(run: Run) -> None:
    """Apply passes to the graph with `run.graph_model.apply`. Every use of the model then carries them."""


@hookspec
def lar_before_outspec(run: Run) -> None:
    """The model is rewritten, and not compiled yet. Ask for probes and walks."""


@hookspec
def lar_before_compile(run: Run) -> None:
    """The graph is final, even if a plugin edited it in `lar_before_outspec`. `Check.prepare` runs here."""


@hookspec
def lar_gradient_rules() -> Mapping[str, GradientRule] | None:
    """Return rules for `--train`, by operator: `Relu`, or `com.example.Swish` outside ONNX's own domain.

    A plugin module may implement it too. Its rules win over the built-in ones.
    """


@hookspec
def lar_tasks() -> Iterable[type[Any]] | None:
    """Return subclasses of `lar.judging.Task`. They are asked before lar's own, and `--task` can name them.

    A plugin module may implement it too.
    """


@hookspec
def lar_remedies() -> Iterable[type[Any]] | None:
    """Return subclasses of `lar.remedies.Remedy`, for `--speed_up` and `--repair` to choose among.

    A plugin module may implement it too.
    """


@hookspec
def lar_after_outspec(run: Run) -> None:
    """The graph is final, and the engine has accepted it."""


@hookspec(firstresult=True)
def lar_execute(run: Run) -> bool | None:
    """Run the iterations in a loop of your own and return True, or return None to leave them to lar's.

    A `lar.Executor` is simpler, and says what it offers. A loop of your own wraps each of `run.turns()` in
    `run.begin_iteration` and `run.finish_iteration`, and calls `run.warm_up` once the first has begun. It is
    refused if another plugin has set an executor.
    """


@hookspec
def lar_before_iteration(run: Run, iteration: Iteration) -> None:
    """Change the iteration's inputs with `run.replace_inputs`. This is not timed.

    Warm-up calls no hook. It follows the first iteration's checks, and uses that iteration's inputs.
    """


@hookspec
def lar_check_inputs(run: Run, iteration: Iteration) -> None:
    """The inputs are final. Check the model on them, as with a probe. This is not timed.

    Plugins are called in reverse order here, so those of `--plugin` come first.
    """


@hookspec
def lar_after_iteration(run: Run, iteration: Iteration) -> None:
    """`iteration.outputs` and its latency are known. This is not timed."""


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
def lar_add_results(run: Run) -> None:
    """The iterations are over. Pass what they have shown to `run.add_result`.

    This and the next two hooks are also called after a failed check and after Ctrl-C, so there may have been
    no iteration. After an error they are not called: what must always happen belongs on `run.cleanup`.
    """


@hookspec
def lar_run_job(run: Run) -> None:
    """The checks have given their verdicts. Do work that runs models of its own, such as a search."""


@hookspec
def lar_after_run(run: Run) -> None:
    """The results of checks and jobs are in `run.results` and `run.report`. Write files."""


@hookspec
def lar_after_report(run: Run, report: Mapping[str, Any]) -> None:
    """The report is final, and plain JSON data. It is called for every ending that the process survives.

    A plugin that fails here changes the `exit_code` and the `error`, and the others are still called. If the
    run was refused before its files were known to be safe to write, the flags that name them are unset. If
    it was refused for its flags, there may be no options, and `run.model` has only a path.
    """


@hookspec
def lar_page_sections(report: Mapping[str, Any]) -> Iterable[Section] | None:
    """Return sections that only the page shows, such as drawings. Use only the report: it may be stored."""
