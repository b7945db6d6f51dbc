"""A plugin that only sets `run.feed` gets all that --feed has."""

import time

import numpy as np
import pytest

import lar

from support import errors, extents, f32, run, save, warnings

MODEL = "g (float[n] x, float[n] bias) => (float[n] y) { y = Add(x, bias) }"


class Items(lar.Feed):
    names = ("x",)

    def __init__(self, *items):
        self.items, self.iterations = items, len(items)

    def inputs(self, iteration):
        return {"x": f32(self.items[iteration])}

    def locate(self, iteration):
        return range(iteration, iteration + 1), f"row {iteration}"

    def identity(self):
        return {"the rows": self.items}


def supplier(feed, hook="lar_after_load", name="Supplier"):
    return type(name, (), {hook: lambda self, run: setattr(run, "feed", feed)})()


@pytest.mark.parametrize("hook", ["lar_configure", "lar_before_load", "lar_after_load", "lar_before_outspec"])
def test_its_values_are_what_is_checked(hook):
    report = run(MODEL, plugins=[supplier(Items([1], [2, 3], [4, 500, 6], [7]), hook)], range=100)
    (finding,) = errors(report)
    assert (finding["tensor"], finding["value"], finding["item"], finding["item_source"]) == (
        "x",
        500,
        2,
        "row 2",
    )
    assert extents(report)["x"] == (1, 500)
    assert report["feed"] == {
        "items": 4,
        "iterations": 4,
        "sources": [{"source": "the feed of plugin Supplier", "inputs": ["x"], "items": 4}],
    }


def test_generated_inputs_follow_it_and_it_repeats():
    class Spy:
        seen = ()

        def lar_after_iteration(self, iteration):
            self.seen += ((iteration.inputs["x"].tolist(), len(iteration.inputs["bias"])),)

    run(MODEL, plugins=[supplier(Items([1], [2, 3])), spy := Spy()], iter=5, feed_repeat=True)
    assert spy.seen == (([1], 1), ([2, 3], 2)) * 2 + (([1], 1),)


def test_the_core_warns_and_refuses_as_for_the_flag():
    plugins = [supplier(Items([1], [2], [3]))]
    assert "--iter 2 takes only 2 of 3 items" in run(MODEL, plugins=plugins, iter=2)["notes"]
    with pytest.raises(lar.UsageError, match=r"(?s)--iter 4 is more than the feed has.*--feed_repeat"):
        run(MODEL, plugins=plugins, iter=4)
    with pytest.raises(lar.UsageError, match="x is given twice"):
        run(MODEL, plugins=plugins, input="x:[1]")

    class Slow:
        def lar_after_iteration(self):
            time.sleep(0.01)

    report = run(MODEL, plugins=[*plugins, Slow()], max_time=0.001)
    assert "after 1 of 3 iterations, so the rest of the feed is not checked" in warnings(report)[0]["message"]


def test_it_resumes_unless_it_has_changed():
    run(MODEL, plugins=[supplier(Items([1], [2], [3]))], iter=2, output_folder="out")
    with pytest.raises(lar.UsageError, match="a change in the rows"):
        run(MODEL, plugins=[supplier(Items([1], [2], [4]))], ckpt="out")
    run(MODEL, plugins=[supplier(Items([1], [2], [3]))], ckpt="out", input_range="bias:0.1,1")
    assert [int(outputs["y"][0]) for outputs in lar.read_outputs("out")] == [1, 2, 3]


def test_a_second_feed_is_refused():
    np.save("x.npy", f32([[1], [2]]))
    with pytest.raises(lar.UsageError, match="plugins feeds and Supplier both supply a feed"):
        run(MODEL, plugins=[supplier(Items([1]))], feed="x:x.npy")
    with pytest.raises(lar.UsageError, match="plugins One and Two both supply a feed"):
        run(MODEL, plugins=[supplier(Items([1]), name="One"), supplier(Items([2]), name="Two")])


def test_values_that_a_plugin_puts_in_are_never_generated_anew():
    class Replacer:
        def lar_before_iteration(self, run, iteration):
            run.replace_inputs(iteration, {"x": f32([500, 1])})

    class Stocker:
        def lar_before_outspec(self, run):
            run.inputs.sets[0]["bias"] = f32([700])

    assert errors(run(MODEL, plugins=[Replacer()], range=100))[0]["value"] == 500
    assert errors(run(MODEL, plugins=[supplier(Items([1])), Stocker()], range=100))[0]["value"] == 700


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({"iterations": 0}, "its `iterations` is 0"),
        ({"iterations": None}, "its `iterations` is None"),
        ({"names": "x"}, "its `names` is 'x'"),
        ({"names": ["X"], "inputs": lambda n: {"X": f32([1])}}, "the model has no input 'X'"),
        ({"inputs": lambda n: [f32([1])]}, "its `inputs` returned a list"),
        (
            {"inputs": lambda n: {} if n else {"x": f32([1])}},
            "iteration 1 has values for none, but it names x",
        ),
        ({"inputs": lambda n: {"x": f32([1 / (1 - n)])}}, "in its feed's inputs: ZeroDivisionError"),
        ({"locate": lambda n: "row"}, "its `locate` returned 'row'"),
        ({"identity": lambda: 5}, "in its feed's identity: TypeError"),
    ],
)
def test_a_malformed_feed_is_its_plugins_fault(members, words):
    feed = Items([1], [2])
    vars(feed).update(members)
    with pytest.raises(lar.Fault, match="plugin Supplier") as raised:
        run(MODEL, plugins=[supplier(feed)], range=9, output_folder="out")
    assert words in raised.value.message


def test_values_are_converted_or_refused_as_given_ones_are():
    feed = Items([1], [2])
    feed.inputs = lambda n: {"x": [1.0, 500.0][n : n + 1]}
    assert errors(run(MODEL, plugins=[supplier(feed)], range=100))[0]["iteration"] == 1
    feed.inputs = lambda n: {"x": np.ones((2, 2), np.float32)}
    with pytest.raises(lar.UsageError, match="iteration 0 of the feed of plugin Supplier"):
        run(MODEL, plugins=[supplier(feed)])


def test_the_tester_runs_each_input_once():
    np.save("x.npy", f32([[1], [2], [3]]))
    np.savez("a.npz", x=f32([1]))
    np.savez("b.npz", x=f32([2]))
    flags = [
        {},
        {"feed": "x.npy"},
        {"input": ["a.npz", "b.npz"]},
        {"feed": "x.npy", "iter": 2},
        {"iter": None},
    ]
    assert [run(save(), **each)["timing"]["iterations"] for each in flags] == [1, 3, 2, 2, 10]
