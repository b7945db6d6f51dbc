"""Pipelined training, against SGD in numpy and against the unpipelined run."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lar
from lar.graph import PHASE, SERVES, STAGE

from pipelines import expansion, hops, tangle, two_branches
from support import errors, extents, load_json, parse, run, save

STEPS, RATE = 14, 0.002
DATA = np.random.default_rng(0).normal(0, 0.3, (STEPS, 3, 3)).astype(np.float32)
JOB = {
    "train": True,
    "loss": "l1",
    "learning_rate": RATE,
    "feed": {"x": DATA},
    "iter": None,
    "save_model": "trained.onnx",
}


def weights(model="trained.onnx"):
    stored = (onnx.load(model) if isinstance(model, str) else model).graph.initializer
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in stored}


def assert_same(ours, theirs, tolerance=1e-6):
    assert ours.keys() == theirs.keys()
    for name, value in ours.items():
        np.testing.assert_allclose(value, theirs[name], rtol=0, atol=tolerance, err_msg=name)


def gradients(model, given):
    """Of the sum of a tangle's absolute outputs."""
    values = dict(given)
    for node in model.graph.node:
        operate = {"Add": np.add, "Sub": np.subtract, "MatMul": np.matmul}[node.op_type]
        values[node.output[0]] = operate(*(values[name] for name in node.input))
    found = {name: np.zeros((3, 3)) for name in values}
    found[model.graph.output[0].name] = np.sign(values[model.graph.output[0].name])
    for node in reversed(model.graph.node):
        (a, b), back = node.input, found[node.output[0]]
        parts = {
            "Add": (back, back),
            "Sub": (back, -back),
            "MatMul": (back @ values[b].T, values[a].T @ back),
        }
        found[a] = found[a] + parts[node.op_type][0]
        found[b] = found[b] + parts[node.op_type][1]
    return found


def delayed_sgd(model, delays):
    """Each step's gradients are taken at weights that lack their last `delays[name]` updates."""
    history = [weights(model)]
    for x in DATA:
        met = {name: history[max(0, len(history) - 1 - delay)][name] for name, delay in delays.items()}
        found = gradients(model, met | {"x": x})
        history.append({name: value - RATE * found[name] for name, value in history[-1].items()})
    return history[-1]


def test_two_branches_on_seven_devices(cli):
    feed = np.where(np.random.default_rng(0).random((120, 4, 3, 3)) > 0.5, -100, 100).astype(np.float32)
    np.save("feed.npy", feed)
    command = [
        save(two_branches()),
        *[
            "--train",
            "--loss",
            "l1",
            "--loss_scale",
            "0.1",
            "--learning_rate",
            "0.01",
            "--feed",
            "left:feed.npy;right:feed.npy",
        ],
    ]
    assert cli(*command, "--pipeline", 7, "--save_model", "trained.onnx", "--report", "r.json").code == 0
    assert cli(*command, "--save_model", "plain.onnx").code == 0

    plan = load_json("r.json")["pipeline"]
    assert [len(stage["nodes"]) for stage in plan["stages"]] == [3] * 7
    assert {
        phase for _, source, target, phase in hops(plan["direct_copies"]) if abs(target - source) > 1
    } == {"forward", "backward"}
    assert hops(plan["copies"]) == expansion(plan["direct_copies"])
    expected, trained = -0.01 * 0.1 * feed.sum(axis=(0, 1)) / 100, weights()
    assert len(trained) == 20
    assert sum(np.abs(value - expected).sum() for value in trained.values()) < 1e-5
    assert_same(trained, weights("plain.onnx"), 0)


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.integers(1, 5))
def test_each_device_is_a_fixed_number_of_updates_behind(seed, count):
    model, nodes = tangle(seed), []

    class Look:
        @lar.hookimpl
        def lar_after_outspec(self, run):
            nodes.extend(run.model.graph.main.nodes)

    plan = run(model, pipeline=count, plugins=[Look()], **JOB)["pipeline"]
    stage = {name: number for number, each in enumerate(plan["stages"]) for name in each["nodes"]}
    homes = {
        name: min(stage[node.name] for node in model.graph.node if name in node.input)
        for name in weights(model)
    }
    assert_same(
        weights(), delayed_sgd(model, {name: 2 * (count - 1 - home) for name, home in homes.items()}), 1e-5
    )

    for number, each in enumerate(plan["stages"]):
        assert 1 <= each["peak_stash"] <= each["max_stash"] == 2 * (count - 1 - number) + 1
    assert hops(plan["copies"]) == expansion(plan["direct_copies"])
    assert all(node.meta[STAGE] in range(count) for node in nodes)
    assert all(node.meta[STAGE] == count - 1 for node in nodes if node.meta[PHASE] == "loss")
    assert [
        node.name
        for node in nodes
        if node.meta[PHASE] == "backward" and node.meta[STAGE] != node.meta[SERVES].meta[STAGE]
    ] == []


@settings(max_examples=10)
@given(st.integers(0, 10**6), st.integers(2, 5), st.sampled_from([1, 3, 7, 12]))
def test_accumulating_equals_the_unpipelined_run(seed, count, group):
    plain = run(tangle(seed), accumulate=group, **JOB | {"save_model": "plain.onnx"})
    piped = run(tangle(seed), accumulate=group, pipeline=count, **JOB)
    assert_same(weights(), weights("plain.onnx"))
    np.testing.assert_allclose(piped["train"]["losses"], plain["train"]["losses"], rtol=1e-5)
    assert all(stage["peak_stash"] <= min(group, stage["max_stash"]) for stage in piped["pipeline"]["stages"])


def test_devices_with_nothing_to_train():
    model = two_branches(3)
    flags = JOB | {"feed": None, "iter": 9, "accumulate": 3, "freeze": "left|right_w0"}
    run(model, **flags | {"save_model": "plain.onnx"})
    plan = run(model, pipeline=7, **flags)["pipeline"]
    assert_same(weights(), weights("plain.onnx"))
    assert [name for name, value in weights().items() if value.any()] == ["right_w1", "right_w2"]
    assert min(copy["target"] for copy in plan["copies"] if copy["phase"] == "backward") == 4


def test_a_loss_on_an_output_of_an_early_device():
    rng = np.random.default_rng(0)
    text = "g (float[n,4] x) => (float[n,4] h, float[n,4] y) { a = MatMul(x, v) h = Tanh(a) b = MatMul(h, w) c = Relu(b) y = Add(c, a) }"
    model = parse(text, **{name: rng.normal(size=(4, 4)).astype(np.float32) for name in "vw"})
    flags = JOB | {"feed": None, "iter": 6, "accumulate": 2, "batch_size": 5}
    run(model, **flags | {"save_model": "plain.onnx"})
    run(model, pipeline=5, **flags)
    assert_same(weights(), weights("plain.onnx"))


def test_a_large_table_counts_for_its_update():
    body = "[look] a = Gather(table, i) " + " ".join(
        f"[{y}] {y} = MatMul({x}, w)" for x, y in ["ab", "bc", "cd", "de", "ey"]
    )
    model = parse(
        f"g (int64[1] i) => (float[1,4] y) {{ {body} }}",
        table=np.ones((2000, 4), np.float32),
        w=np.eye(4, dtype=np.float32),
    )
    for flags, count in (({}, 3), ({"train": True}, 1)):
        assert len(run(model, pipeline=2, **flags)["pipeline"]["stages"][0]["nodes"]) == count


class StopAt:
    def __init__(self, index):
        self.index = index

    @lar.hookimpl
    def lar_after_iteration(self, run, iteration):
        run.stopped |= iteration.index == self.index


@pytest.mark.parametrize("group", [None, 4])
@pytest.mark.parametrize("stop", [0, 2, 9])
def test_a_resumed_run_equals_an_unbroken_one_without_checkpoints(group, stop):
    flags = JOB | {"pipeline": 4, "accumulate": group}
    unbroken = run(tangle(5), **flags | {"save_model": "unbroken.onnx"})
    broken = run("model.onnx", output_folder="out", ckpt_frequency=5, plugins=[StopAt(stop)], **flags)
    assert broken["timing"]["iterations"] == stop + 1
    resumed = run("model.onnx", ckpt="out", ckpt_frequency=3, **flags)
    assert resumed["findings"] == []
    assert resumed["train"]["losses"] == unbroken["train"]["losses"]
    assert_same(weights(), weights("unbroken.onnx"), 0)


def test_resuming_on_other_devices_warns():
    run(tangle(5), pipeline=4, output_folder="out", **JOB | {"iter": 6})
    report = run("model.onnx", pipeline=2, ckpt="out", **JOB)
    assert ["another pipeline" in finding["message"] for finding in report["findings"]] == [True]
    assert report["train"]["steps"] == STEPS


def test_a_profile_has_each_pass():
    report = run(tangle(5), pipeline=2, profile="p.json", **JOB | {"iter": 3})
    events = [event for event in load_json("p.json")["traceEvents"] if event.get("cat") == "Run"]
    first = sorted((event for event in events if event["name"].endswith(" 0")), key=lambda event: event["ts"])
    assert [(event["tid"], event["name"]) for event in first if "update" not in event["name"]] == [
        (1, "forward 0"),
        (2, "forward 0"),
        (2, "backward 0"),
        (1, "backward 0"),
    ]
    assert len(report["profile"]["tracks"]) == 2
    profiled = weights()
    run("model.onnx", pipeline=2, warmup_iter=0, **JOB | {"iter": 3})
    assert_same(profiled, weights(), 0)


def test_the_range_check_sees_gradients():
    report = run(tangle(5), pipeline=3, range=1e3, loss_scale=1e6, **JOB)
    plain = run("model.onnx", range=1e3, loss_scale=1e6, **JOB)
    assert errors(report)[0]["tensor"] == errors(plain)[0]["tensor"]


@pytest.mark.parametrize("change", [{}, {"pipeline": 1}, {"pipeline": 4, "accumulate": 1}])
def test_resuming_without_the_lag_warns(change):
    run(tangle(5), pipeline=4, output_folder="out", **JOB | {"iter": 6})
    findings = run("model.onnx", ckpt="out", **JOB, **change)["findings"]
    assert sum("--pipeline had before" in finding["message"] for finding in findings) == 1


def test_a_check_sees_each_step_as_the_pipeline_takes_it():
    job = JOB | {"pipeline": 3, "iter": 5}
    unchecked = run(tangle(5), **job)["train"]["losses"]
    report = run("model.onnx", range="inf", **job)
    losses = [loss for _, loss in report["train"]["losses"]]
    assert (report["train"]["losses"], report["range"]["passes"]) == (unchecked, 5)
    assert extents(report)["loss"] == pytest.approx((min(losses), max(losses)), rel=1e-5)
