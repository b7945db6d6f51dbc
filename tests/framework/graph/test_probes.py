"""The graph API, as a plugin uses it."""

import numpy as np
import onnx
import pytest

import lar
from lar.graph import Merge, Probe

from support import errors, f32, parse, save

LOOP = """g (float[3] x) => (float[3] y) <int64 n = {4}, float one = {1}> {
    y = Loop(n, "", x) <body = b (int64 i, bool go, float[3] s) => (bool more, float[3] alive) {
        more = Identity(go) lower = Sub(s, one) alive = Relu(lower) }> }"""


class Zeros(Probe):
    def __init__(self):
        self.readings = {"zeros": Merge.SUM, "first_peak": Merge.AT_ALARM}

    def wants(self, tensor):
        return bool(tensor.producer) and tensor.producer.op_type == "Relu"

    def measure(self, ops, tensor):
        values = ops.flat(tensor)
        is_zero = ops("Equal", values, ops.constant([0], "float32"))
        return {"zeros": ops("ReduceSum", ops.cast(is_zero, "int64")), "first_peak": ops("ReduceMax", values)}


class CountZeros(lar.Option):
    @lar.hookimpl
    def lar_before_outspec(self, run):
        self.watch = run.model.watch(Zeros())

    @lar.hookimpl
    def lar_before_iteration(self, iteration):
        self.readings = self.watch.read(iteration)

    @lar.hookimpl
    def lar_after_run(self, run):
        self.sessions = run.timeline.totals["model", "load a probed session"].calls
        self.passes = self.watch.passes


def test_a_plugins_probe_reaches_into_loops_and_shares_the_session():
    option = CountZeros()
    report = lar.run(save(LOOP), plugins=[option], input={"x": f32([1, 3, 9])}, range=100, iter=1)
    assert [tensor.name for tensor in option.readings.tensors] == ["alive"]
    assert option.readings.values["zeros"].tolist() == [1 + 1 + 2 + 2]
    assert option.readings.values["first_peak"].tolist() == [8]
    assert (option.sessions, option.passes, report["range"]["checked"]) == (1, 1, 4)


class AppendExp:
    @lar.hookimpl(tryfirst=True)
    def lar_before_outspec(self, run):
        with run.model.edit() as model:
            model.graph.node.append(onnx.helper.make_node("Exp", ["y"], ["grown"], "added"))
            model.graph.output.append(onnx.helper.make_tensor_value_info("grown", 1, None))


def test_a_rewritten_graph_is_what_runs_is_checked_and_is_profiled():
    model = save(
        "g (float[1,200] x) => (float[1,200] y) { y = MatMul(x, w) }", w=np.ones((200, 200), np.float32)
    )
    report = lar.run(model, plugins=[AppendExp()], range="inf", profile="p.json")
    assert [port["name"] for port in report["model"]["outputs"]] == ["y", "grown"]
    assert errors(report)[0]["node"] == "added"
    assert ["added"] in [entry["source_nodes"] for entry in report["profile"]["operators"]]


def test_editing_a_compiled_model_is_the_plugins_fault():
    class TooLate:
        @lar.hookimpl
        def lar_after_outspec(self, run):
            with run.model.edit():
                pass

    with pytest.raises(lar.Fault, match=r"TooLate.*before it is watched or compiled"):
        lar.run(save(), plugins=[TooLate()])


def test_names_that_look_like_a_probes_do_not_collide():
    model = save(
        'g (float[1] "lar:0") => (float[1] "lar:2") { "lar:1" = Neg("lar:0") "lar:2" = Neg("lar:1") }'
    )
    assert lar.run(model, range=2)["range"]["checked"] == 3


def test_a_function_that_returns_its_argument_and_omits_an_input(iterations):
    text = """g (float[2] x) => (float[2] a, float[2] b) { a, b = local.F(x) }
        <domain: "local", opset_import: ["": 21]> F (v, least) => (r, s) { r = Clip(v, least) s = Neg(r) }"""
    report = lar.run(save(text, domains=["local"]), range=9, input={"x": f32([1, 2])})
    assert [(t["name"], t["max"]) for t in report["range"]["tensors"]] == [("x", 2), ("a", 2), ("b", -1)]


def test_functions_that_multiply_past_the_limit_are_refused_before_inlining():
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    levels = [
        f"{header} F{n} (v) => (r) {{ t = local.F{n + 1}(v) r = local.F{n + 1}(t) }}" for n in range(40)
    ]
    text = f"g (float[1] x) => (float[1] y) {{ y = local.F0(x) }} {' '.join(levels)}"
    model = parse(f"{text} {header} F40 (v) => (r) {{ r = Neg(v) }}", domains=["local"])
    with pytest.raises(lar.ModelError, match="2,000,000 nodes"):
        lar.run(save(model), range=1)


def test_a_recursive_function_is_refused():
    text = """g (float[1] x) => (float[1] y) { y = local.F(x) }
        <domain: "local", opset_import: ["": 21, "local": 1]> F (v) => (r) { r = local.F(v) }"""
    with pytest.raises(lar.ModelError, match="recursive"):
        lar.run(save(text, domains=["local"]), range=1)
