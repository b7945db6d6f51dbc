"""--cycle, with a clock that only a run's shapes move."""

import pytest

from lar.context.clock import Clock

from support import ROOT, run, save, warnings

MODEL = "g (float[batch,length] x) => (y) { y = Neg(x) }"


class Costs(Clock):
    """A run takes 1 ms for each row, and more for a shape that is new to its session or not the last one."""

    def __init__(self, new_ms=0, change_ms=0):
        super().__init__()
        self.new_ms, self.change_ms, self.seen = new_ms, change_ms, {}

    def lar_configure(self, run):
        run.pace.clock, self.model = self, run.model

    def time_call(self, infer, inputs):
        shape, shapes = inputs["x"].shape, self.seen.setdefault(self.model._session, [])
        cost = shape[0] + self.new_ms * (shape not in shapes) + self.change_ms * (shapes[-1:] != [shape])
        shapes.append(shape)
        return infer(inputs), 0, cost * 10**6


@pytest.mark.parametrize(
    ("costs", "kinds"), [((0, 0), []), ((100, 0), ["first_visit"]), ((0, 100), ["later_visit"])]
)
def test_first_and_later_visits_are_timed_apart(costs, kinds):
    new, change = costs
    report = run(MODEL, cycle="batch=1,4,2", dim="length=7", iter=3, plugins=[clock := Costs(*costs)])
    assert [
        (point["size"], point["first_visit_ms"], point["later_visit_ms"], point["steady_ms"])
        for point in report["cycle"]["points"]
    ] == [(size, size + new + change, size + change, size) for size in (1, 4, 2)]
    assert [found["kind"] for found in warnings(report)] == kinds
    assert list(clock.seen.values())[-1] == [(size, 7) for size in (1, 1, 4, 4, 2, 2)] * 4


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--cycle=batch=2"], ["two sizes"]),
        (["--cycle=lenght=1,2"], ["no free dimension 'lenght'", "Did you mean length?"]),
        (["--cycle=1,2"], ["like batch=1,8,32"]),
        (["--cycle=batch=0,1"], ["--cycle"]),
    ],
)
def test_refusals(cli, flags, words):
    cli(save(MODEL), *flags).refused(*words)


def test_training_is_refused_before_it_starts(cli):
    result = cli(ROOT / "examples/block.onnx", "--cycle=batch=1,2", "--train")
    result.refused("excludes --train")
    assert "loss" not in result.err


def test_a_size_that_the_model_refuses_is_named(cli):
    model = save("g (float[n] x) => (y) { y = Reshape(x, pairs) }", pairs=[-1, 2])
    result = cli(model, "--dim=n=2", "--cycle=n=2,3")
    assert result.code == 2 and "--cycle n=3" in result.err and "latency" in result.out
