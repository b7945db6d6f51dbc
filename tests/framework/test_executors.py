"""One object runs the iterations, and a conflict is refused."""

from pathlib import Path

import numpy as np
import pytest

import lar
from lar.flags import Trait

from support import errors, f32, run, save

MODEL = "g (float[1] x) => (float[1] y) { a = Add(x, x) y = Neg(a) }"
OWN_LOOPS = {
    "with the run's steps": """
def lar_execute(run):
    for index in run.turns():
        iteration = run.begin_iteration(index)
        run.execute(iteration, run.warm_up(iteration.inputs))
        run.finish_iteration(iteration)
    return True""",
    "bare": "def lar_execute(): return True",
    "in an option, and last": """
import lar
class Loop(lar.Option):
    @lar.hookimpl(trylast=True)
    def lar_execute(self):
        return True
def lar_create_option():
    return Loop()""",
}


@pytest.mark.parametrize("flags", ["--thread 2", "--pipeline 2", "--feed x.npy --workers 2"])
@pytest.mark.parametrize("loop", OWN_LOOPS)
def test_a_plugins_loop_is_refused_beside_an_executor(cli, loop, flags):
    np.save("x.npy", f32([[1], [2]]))
    Path("looper.py").write_text(OWN_LOOPS[loop])
    cli(save(MODEL), "--plugin", "looper.py", *flags.split()).refused(
        flags.split()[-2], "excludes plugin looper"
    )


@pytest.mark.parametrize(("loop", "timed"), list(zip(OWN_LOOPS, (3, 0, 0), strict=True)))
def test_alone_it_is_what_runs(loop, timed):
    Path("looper.py").write_text(OWN_LOOPS[loop])
    assert run(MODEL, plugin="looper.py", iter=3)["timing"]["iterations"] == timed


def test_a_loop_that_declines_is_no_conflict():
    Path("looper.py").write_text("def lar_execute(): return None")
    assert run(MODEL, plugin="looper.py", thread=2, iter=4)["timing"]["iterations"] == 4


class InPairs(lar.Executor):
    """It begins two iterations before it finishes either."""

    def lar_configure(self, run):
        self.run, run.executor = run, self

    def execute(self, iterations, finish):
        for first in iterations:
            for iteration in filter(None, [first, next(iterations, None)]):
                self.run.execute(iteration, self.run.model.inference())
                finish(iteration)


def test_a_new_executor_gets_all_of_lar():
    np.save("x.npy", f32([[1], [2], [3], [60], [5]]))
    flags = {"feed": "x.npy", "range": 100, "profile": "p.json", "output_folder": "out", "warmup_iter": 2}
    report = run(MODEL, plugins=[InPairs()], **flags)
    assert (errors(report)[0]["item"], report["timing"]["warmup_iterations"]) == (3, 2)
    assert [outputs["y"].item() for outputs in lar.read_outputs("out")] == [-2, -4, -6, -120]


@pytest.mark.parametrize(
    "flags", [{"state": "y:x"}, {"versus": "model.onnx"}, {"compare": "cpu"}, {"thread": 2}, {"pipeline": 2}]
)
def test_what_it_does_not_offer_is_refused_without_a_list(flags):
    with pytest.raises(lar.UsageError, match=f"--{next(iter(flags))} .* excludes plugin InPairs"):
        run(MODEL, plugins=[InPairs()], **flags)


def test_a_new_option_is_refused_by_its_needs():
    class Needy(lar.Option):
        executor_needs = (lar.Need.ONE_SESSION,)

        def lar_create_option(self):
            return self

    assert run(MODEL, plugins=[Needy()], thread=2)["exit_code"] == 0
    with pytest.raises(lar.UsageError, match=r"plugin Needy measures .* so it excludes --pipeline"):
        run(MODEL, plugins=[Needy()], pipeline=2)


def test_state_that_a_plugin_carries_is_refused_with_callers():
    class Carry:
        def lar_after_load(self, run):
            run.inputs.carried["x"] = "y"

    with pytest.raises(
        lar.UsageError, match="x makes each iteration wait for the last, so it excludes --thread"
    ):
        run(MODEL, plugins=[Carry()], thread=2)


@pytest.mark.parametrize(
    ("execute", "words"),
    [
        (
            lambda self, iterations, finish: finish(next(iterations)),
            "plugin Faulty left 2 iterations unfinished",
        ),
        (lambda self, iterations, finish: 1 / 0, "plugin Faulty, in lar_execute: ZeroDivisionError"),
    ],
)
def test_a_faulty_executor_is_named(execute, words):
    with pytest.raises(lar.Fault, match=words):
        run(MODEL, plugins=[type("Faulty", (InPairs,), {"execute": execute})()], iter=3, warmup_iter=0)


def test_an_executor_that_is_set_too_late_is_a_fault():
    class Late:
        def lar_after_outspec(self, run):
            run.executor = InPairs()

    with pytest.raises(lar.Fault, match=r"plugin Late.*in lar_configure"):
        run(MODEL, plugins=[Late()])


def test_a_flags_traits_decide_where_it_goes(cluster):
    class Tuner:
        def lar_add_flags(self, flags):
            flags.add_value("gain", "Changes the numbers.", traits=Trait.NUMBERS)
            flags.add_value("tile", "Changes the speed.", traits=Trait.SPEED)
            flags.add_switch("chatty", "Is the driver's.", traits=Trait.DRIVER)

        def lar_after_iteration(self, run, iteration):
            if iteration.index == 1:
                run.add_finding(
                    lar.Finding("tuner", "warning", f"{run.flags['tile']} {run.flags['chatty']}", iteration=1)
                )

    np.save("x.npy", f32([[1], [2]]))
    flags = {"plugins": [Tuner()], "gain": 2, "tile": 8, "chatty": True}
    assert run(MODEL, feed="x.npy", scheduler=cluster, **flags)["findings"][0]["message"] == "8 False"

    run(MODEL, output_folder="out", report="before.json", **flags)
    with pytest.raises(lar.UsageError, match="a change in the plugins' flags"):
        run(MODEL, ckpt="out", iter=2, **flags | {"gain": 3})
    assert run(MODEL, ckpt="out", iter=2, **flags | {"tile": 4})["exit_code"] == 0

    report = run(MODEL, baseline="before.json", max_regression="1e9%", max_time=0.01, **flags | {"tile": 4})
    assert list(report["baseline"]["differences"]) == ["plugin_flags"]
    run(MODEL, fitting_output="best.flags", max_time=0.01, **flags)
    assert "--tile 8" in Path("best.flags").read_text().splitlines()
