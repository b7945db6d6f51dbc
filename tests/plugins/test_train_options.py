"""--train beside the other options."""

import os

import numpy as np
import pytest

import lar
from lar.graph import PHASE, SERVES

from gradients import weights_of
from support import ROOT, errors, f32, failure, parse, run, save

BLOCK = ROOT / "examples/block.onnx"
RNG = np.random.default_rng(0)
FEED = {"features": f32(RNG.normal(0, 1, (20, 16))), "label": RNG.integers(0, 4, 20)}


def test_the_nodes_know_their_phase_and_what_they_serve():
    class Spy:
        @lar.hookimpl
        def lar_after_outspec(self, run):
            self.graph = run.model.graph

    lar.run(BLOCK, plugins=[spy := Spy()], nll=True, accumulate=2, iter=1, quiet=True)
    phases = [node.meta[PHASE] for node in spy.graph.nodes]
    assert phases == sorted(phases, key=["forward", "loss", "backward", "update"].index)
    assert all(
        bool(node.meta[SERVES]) == (node.meta[PHASE] in ("backward", "update")) for node in spy.graph.nodes
    )
    makers = [
        spy.graph.tensors[name].producer for name in ("shifted.grad", "hidden_bias.grad", "hidden_bias.next")
    ]
    assert [(node.meta[PHASE], node.meta[SERVES].name) for node in makers] == [
        ("backward", "/hidden/Relu"),
        ("backward", "/hidden/Add"),
        ("update", "/hidden/Add"),
    ]


@pytest.mark.parametrize("graph", ["original", "optimized"])
def test_range_names_an_exploding_gradient_after_its_forward_node(graph):
    model = parse(
        "g (float[2] x) => (y) { [gate] a = Mul(x, w) [root] b = Sqrt(a) [end] y = Neg(b) }", w=f32([1, 1])
    )
    flags = {"train": True, "loss": "l1", "input": "[1,1e-12]", "save_model": "out.onnx", "repro": "case"}
    report = run(model, range=1e3, range_graph=graph, **flags)
    (finding,) = errors(report)
    assert (finding["tensor"], finding["node"], finding["op_type"], finding["phase"]) == (
        "a.grad",
        "root",
        "Sqrt",
        "backward",
    )
    assert finding["value"] == pytest.approx(5e5)
    assert report["repro"]["confirmed"]
    assert not os.path.exists("out.onnx")


def test_the_result_states_the_outcome():
    def result(rate):
        model = parse("g (float[1] x) => (float[1] y) { y = Mul(x, w) }", w=f32([3]))
        flags = {"input": {"x": f32([1]), "label": f32([1])}, "learning_rate": rate, "iter": 2}
        return next(one for one in run(model, train=True, **flags)["results"] if one["name"] == "train")

    # The loss is (w - 1)², so a rate of a quarter halves w - 1.
    assert (sound := result(0.25))["summary"] == "loss from 4 to 1 in 2 steps"
    assert {one["label"]: one["value"] for one in sound["highlights"]} == {"first loss": 4, "last loss": 1}
    assert (sound["verdict"], result(100)["verdict"]) == (None, "failed")


def test_range_does_not_take_a_count_for_a_gradient():
    flags = {"train": True, "loss_reduction": "mean", "batch_size": 5000, "range": 1000}
    assert run(BLOCK, **flags)["exit_code"] == 0
    assert failure(BLOCK, learning_rate=1e7, **flags)["phase"] == "update"


@pytest.mark.parametrize("accumulate", [None, 3])
def test_a_resumed_run_equals_an_unbroken_one(accumulate):
    flags = {"nll": True, "feed": FEED, "accumulate": accumulate, "ckpt_frequency": 4}
    whole = run(BLOCK, iter=None, output_folder="whole", save_model="whole.onnx", **flags)
    run(BLOCK, iter=8, output_folder="parts", save_model="early.onnx", **flags)
    resumed = run(BLOCK, iter=None, ckpt="parts", save_model="parts.onnx", **flags)
    assert resumed["checkpoints"]["first_iteration"] == 8
    assert resumed["train"]["losses"] == whole["train"]["losses"]
    np.testing.assert_equal(list(lar.read_outputs("parts")), list(lar.read_outputs("whole")))
    assert next(lar.read_outputs("parts")).keys() == {"scores", "loss"}
    run(BLOCK, iter=None, ckpt="parts", save_model="again.onnx", **flags)
    for path in ("parts.onnx", "again.onnx"):
        np.testing.assert_equal(weights_of(path), weights_of("whole.onnx"))
    with pytest.raises(lar.UsageError, match="change in --learning_rate"):
        run(BLOCK, iter=None, ckpt="parts", learning_rate=1, **flags)


def test_an_interrupted_run_saves_its_finished_steps():
    class Interrupter:
        @lar.hookimpl
        def lar_before_iteration(self, iteration):
            if iteration.index == 3:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        lar.run(BLOCK, plugins=[Interrupter()], nll=True, save_model="cut.onnx", quiet=True)
    run(BLOCK, nll=True, iter=3, save_model="short.onnx")
    np.testing.assert_equal(weights_of("cut.onnx"), weights_of("short.onnx"))


def test_weights_stay_out_of_what_is_shown(cli):
    flags = ["--model_info", "--print_output", "--bin_out_dump", "dump", "--report", "r.json"]
    result = cli(BLOCK, "--nll", "--accumulate", "2", "--iter", "1", *flags)
    assert "loss: float32" in result.out and "label" in result.out
    assert "hidden" not in result.out + result.err
    assert len(os.listdir("dump/test_data_set_0")) == 4
    described = run(BLOCK, nll=True)["model"]
    assert [port["name"] for port in described["inputs"] + described["outputs"]] == [
        "features",
        "label",
        "scores",
        "loss",
    ]


def test_expect_checks_gradients():
    model = parse("g (float[2] x) => (float[2] y) { y = Mul(x, w) }", w=f32([2, -2]))
    flags = {"train": True, "loss": "l1", "input": "[3,4]", "iter": 3}
    assert run(model, expect={"w.grad": f32([3, -4]), "loss": f32(14)}, **flags)["expect"]["passed"]
    assert failure(model, expect={"w.grad": f32([3, 4])}, **flags)["tensor"] == "w.grad"


def test_compare_sets_one_training_step_against_the_other():
    report = run(BLOCK, nll=True, compare="unoptimized", check_var_value=1, iter=2)
    assert report["findings"] == []
    assert "hidden_weights.grad" in [tensor["name"] for tensor in report["compare"]["tensors"]]


def test_state_is_carried_beside_the_weights(iterations):
    model = save("g (float[1] h) => (float[1] y) { y = Add(h, w) }", w=f32([8]))
    seen = iterations(model, train=True, loss="l1", learning_rate=1, state="y:h", iter=3)
    assert [iteration.outputs["y"].item() for iteration in seen] == [8, 15, 21]


def test_binaries_give_the_first_weights_and_the_labels():
    model = parse(
        "g (float[1] x) => (float[1] y) { p = Mul(x, w) y = Add(p, fixed) }", w=f32([0]), fixed=f32([0])
    )
    np.savez("given.npz", w=f32([3]), fixed=f32([1]), x=f32([1]), label=f32([2]))
    run(model, train=True, binaries="given.npz", freeze="fixed", learning_rate=0.25, save_model="out.onnx")
    assert weights_of("out.onnx") == {"w": 2, "fixed": 1}


def test_a_sweep_times_training_steps():
    with pytest.raises(lar.UsageError, match=r"--sweep thread=2: --nll .* excludes --thread"):
        run(BLOCK, nll=True, sweep="thread=2")
    assert len(run(BLOCK, nll=True, sweep="batch=1,4")["sweep"]["points"]) == 2


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--thread 2", "excludes --thread"),
        ("--workers 2", "excludes --workers"),
        ("--lite", "needs the mdl flavour"),
        ("--versus model.onnx", "cannot be set against model.onnx"),
        ("--compare model.onnx", "cannot be set against model.onnx"),
    ],
)
def test_refusals(cli, arguments, words):
    save()
    cli(BLOCK, "--train", *arguments.split()).refused(words)
