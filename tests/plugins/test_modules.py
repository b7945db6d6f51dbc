"""Modules and source lines, from an exporter's metadata or from names, and comparisons that go by them."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lar
from lar.graph import modules

from support import errors, f32, failure, fetch_every_tensor, load_json, parse, run, save, warnings

RNG = np.random.default_rng(0)
W = {name: RNG.normal(size=(4, 4)).astype("f") for name in ("w0", "w1")}
X = RNG.normal(size=(3, 4)).astype("f")
STACK = 'File "/home/me/net.py", line 7, in forward\n    y = self.a(x)\n  File "/home/me/net.py", line {}, in forward\n    z()\n  File "/env/site-packages/torch/nn/modules/linear.py", line 134, in forward\n    return F.linear('


def exported(text, places, path="model.onnx", **weights):
    """Give the nodes the metadata of torch's exporter. `places` has each node's module, or None."""
    model = parse(text, **weights)
    for line, (node, module) in enumerate(zip(model.graph.node, places, strict=True), 10):
        node.name = f"node_{node.output[0]}"
        steps = module.replace("layers.", "layers:").split(".") if module else []
        scopes = [
            "",
            *(".".join(steps[: end + 1]).replace(":", ".") for end in range(len(steps))),
            node.output[0],
        ]
        classes = [*["net.Block"] * (len(scopes) - 2), "torch.nn.modules.linear.Linear", "aten.op.default"]
        notes = {
            "name_scopes": repr(scopes),
            "class_hierarchy": repr(classes),
            "stack_trace": STACK.format(line),
        }
        for key, value in notes.items() if module is not None else ():
            node.metadata_props.add(key=f"pkg.torch.onnx.{key}", value=value)
    return save(model, path)


NET = """g (float[batch,4] x) => (float[batch,4] y) {
    linear = MatMul(x, w0) act = Tanh(linear) add = Add(act, x)
    linear_1 = MatMul(add, w1) act_1 = Tanh(linear_1) add_1 = Add(act_1, add) y = Exp(add_1) }"""
PLACES = ["layers.0.lin", "layers.0.act", "layers.0", "layers.1.lin", "layers.1.act", "layers.1", ""]


def net(text=NET, places=PLACES, path="model.onnx", **changed):
    return exported(text, places, path, **(W | changed))


def test_a_finding_has_the_module_its_class_and_the_line(cli):
    result = cli(
        net(w1=W["w1"] * 1e6), "--range", "1e4", "--report", "r.json", "--dot", "d", "--html", "p.html"
    )
    (finding,) = errors(load_json("r.json"))
    assert (finding["module"], finding["module_class"], finding["source"]) == (
        "layers.1.lin",
        "Linear",
        "/home/me/net.py:13",
    )
    assert "  module  layers.1.lin (Linear)\n  source  /home/me/net.py:13\n" in result.out
    assert all("layers.1.lin (Linear)" in Path(file).read_text("utf-8") for file in ("d/model.dot", "p.html"))


def test_an_engine_error_has_them(cli):
    model = exported("g (float[n] x) => (float[2] y) { y = Reshape(x, c) }", ["head"], c=np.array([2]))
    assert (
        "It is from the module head (Linear), at /home/me/net.py:10." in cli(model, "--report", "r.json").err
    )
    assert load_json("r.json")["engine_error"]["module"] == "head"


def test_operators_have_them_and_layers_are_summed(cli):
    result = cli(net(), "--benchmark", "--profile=p.json", "--opt_level=none", "--iter=3", "--report=r.json")
    report = load_json("r.json")
    for section in ("benchmark", "profile"):
        found = {
            entry["main_node"]: (entry["module"], entry["source"]) for entry in report[section]["operators"]
        }
        assert found["node_linear_1"] == ("layers.1.lin", "/home/me/net.py:13")
    layers = {group["name"]: group for group in report["benchmark"]["layers"]}
    own = [entry["typical_us"] for entry in report["benchmark"]["operators"] if entry["op_type"] == "MatMul"]
    assert (layers["layers.*.lin"]["kernels"], layers["layers.*.lin"]["typical_us"]) == (2, sum(own))
    assert "node_linear_1 in layers.1.lin" in result.out and "summed over layers" in result.out
    cut = run("model.onnx", module_depth=1, opt_level="none", iter=3)["benchmark"]["modules"]
    assert {group["name"]: group["kernels"] for group in cut} == {
        "layers.0": 3,
        "layers.1": 3,
        "(no module)": 1,
    }


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["/encoder/layer.2/ffn/lin2/MatMul"], "encoder.layer.2.ffn.lin2"),
        (["/layer1/layer1.0/downsample/downsample.0/Conv"], "layer1.0.downsample.0"),
        (["/0/0.1/conv/Conv"], "0.1.conv"),
        (["/block/relu/Relu", "/block/relu_1/Relu"], "block.relu"),
        (["/h.0/ln_1/Mul", "/h.0/ln_2/Mul"], "h.0.ln_2"),
        (["/Add"], ""),
        (["plain"], None),
    ],
)
def test_a_path_is_spelt_as_pytorch_does(names, expected):
    body = " ".join(f'["{name}"] t{n + 1} = Mul(t{n}, c{n})' for n, name in enumerate(names))
    weights = {f"c{n}": f32(1e6 if n == len(names) - 1 else 1) for n in range(len(names))}
    model = save(f"g (float[1] t0) => (float[1] t{len(names)}) {{ {body} }}", **weights)
    assert failure(model, range=1e4)["module"] == expected


@given(
    st.dictionaries(
        st.sampled_from(sorted(modules.METADATA_KEYS)), st.text() | st.text("[]'\",\\ a.") | st.binary()
    )
)
def test_any_metadata_is_borne(entries):
    module = modules.from_metadata(entries)
    assert module is None or isinstance(module.name, str)


def test_metadata_is_never_run_and_stays_text(cli):
    model = onnx.load(net(w0=W["w0"] * 1e6, places=["<b>\x1b[2J", *PLACES[1:]]))
    model.graph.node[1].metadata_props[0].value = "__import__('pathlib').Path('ran').touch()"
    model.graph.node[2].metadata_props[0].value = "[" * 10**6
    result = cli(save(model), "--range", "1e4", "--html", "p.html")
    assert (result.code, Path("ran").exists(), "\x1b" in result.out) == (1, False, False)
    assert "<b>" in result.out and "<b>\\" not in Path("p.html").read_text("utf-8")


def test_patterns_select_by_module():
    model = net(w1=W["w1"] * 1e6)
    assert run(model, range=1e4, range_ignore=r"^layers\.1\.lin$")["exit_code"] == 0
    run(model, bin_io_dump="d", dump_filter=r"^layers\.0\.")
    assert sorted(onnx.load_tensor(path).name for path in Path("d").rglob("tensor_*.pb")) == ["act", "linear"]
    report = run(
        model, compare=net(path="other.onnx"), compare_ignore=[r"layers\.1", "^y$"], opt_level="none"
    )
    assert (report["exit_code"], len(report["compare"]["tensors"])) == (0, 3)
    report = run(net(), train=True, freeze=r"^layers\.0\.lin$", iter=1)
    assert json.dumps(report["train"]["frozen"]).count("w0") == 1


FORKED = "g (float[batch,4] x) => (float[batch,4] y) {{ {} y = Sub({}) }}"
ONE_WAY = FORKED.format(
    "linear = MatMul(x, w0) mul = Mul(linear, two) linear_1 = MatMul(x, w1) mul_1 = Mul(linear_1, two) mul_2 = Mul(mul_1, three) mul_3 = Mul(mul_1, two) add = Add(mul_2, mul_3)",
    "mul, add",
)
OTHER_WAY = FORKED.format(
    "linear = MatMul(x, w1) mul = Mul(linear, two) mul_1 = Mul(mul, two) mul_2 = Mul(mul, three) add = Add(mul_2, mul_1) linear_1 = MatMul(x, w0) mul_3 = Mul(linear_1, two)",
    "mul_3, add",
)


@pytest.mark.parametrize("level", ["none", "all"])
@pytest.mark.parametrize("factor", [1, 1.5])
def test_reordered_source_lines(level, factor):
    numbers = {"two": f32(2), "three": f32(3)}
    ours = exported(ONE_WAY, ["q", "", "k", "", "", "", "", ""], **(W | {"w1": W["w1"] * factor}), **numbers)
    theirs = exported(OTHER_WAY, ["k", "", "", "", "", "q", "", ""], "other.onnx", **W, **numbers)
    report = run(ours, compare=theirs, opt_level=level)
    assert report["exit_code"] == (factor != 1)
    if level == "none":
        assert len(report["compare"]["tensors"]) == 8
        assert [finding["module"] for finding in errors(report)] == ["k"] * (factor != 1)
        blamed = run(ours, compare=theirs, blame=True)["blame"]["parts"]
        assert [(part["nodes"], part["module"]) for part in blamed] == [(["node_linear_1"], "k")] * (
            factor != 1
        )


def test_a_cast_before_one_of_two_like_nodes_shifts_nothing():
    body, numbers = "{} mul = Mul({}, two) mul_1 = Mul(x, three)", {"two": f32(2), "three": f32(3)}
    ours = exported(FORKED.format(body.format("", "x"), "mul, mul_1"), ["", "", ""], **numbers)
    text = FORKED.format(body.format("cast = Cast<to=1>(x)", "cast"), "mul, mul_1")
    report = run(ours, compare=exported(text, [None, "", "", ""], "other.onnx", **numbers), opt_level="none")
    assert (report["findings"], len(report["compare"]["tensors"])) == ([], 3)


def test_a_node_that_is_wired_wrongly_is_still_blamed():
    wrong = net(NET.replace("Add(act_1, add)", "Add(act_1, x)"), path="other.onnx")
    assert failure(net(), compare=wrong, opt_level="none")["node"] == "node_add_1"


def calls_of(x, w0=W["w0"], w1=W["w1"]):
    calls = []
    for number, weight in enumerate((w0, w1)):
        layer = f"layers.{number}"
        product = x @ weight
        activation = np.tanh(product)
        result = activation + x
        calls += [
            lar.ModuleCall(f"{layer}.lin", [product], [x], ["", layer]),
            lar.ModuleCall(f"{layer}.act", [activation], [product], ["", layer]),
            lar.ModuleCall(layer, [result], [x], [""]),
        ]
        x = result
    return calls, np.exp(x)


class Runtime:
    """A plugin whose runtime is numpy."""

    class Model(lar.Model):
        flavour = "numpy"

        def read(self):
            return lar.Signature()

        def inference(self):
            return lambda inputs: [calls_of(inputs["x"])[1]]

        def module_calls(self, inputs):
            return calls_of(inputs["x"])[0]

    def lar_open_model(self, path):
        return self.Model(path) if str(path) == "numpy:net" else None


def against_numpy(model, **flags):
    return run(model, compare="numpy:net", plugins=[Runtime()], **flags)


def test_a_plugins_runtime_offers_its_modules():
    report = against_numpy(net())
    assert (report["findings"], report["compare"]["passed"]) == ([], True)
    assert [(m["name"], m["tensor"]) for m in report["compare"]["modules"]] == list(
        zip(PLACES, ["linear", "act", "add", "linear_1", "act_1", "add_1"], strict=False)
    )


@pytest.mark.parametrize(
    ("old", "new", "module"),
    [
        ("Tanh(linear_1)", "Sigmoid(linear_1)", "layers.1.act"),
        ("Tanh(linear)", "Identity(linear)", "layers.0.act"),
        ("Add(act, x)", "Sub(act, x)", "layers.0"),
        ("Add(act_1, add)", "Add(act_1, x)", "layers.1"),
        ("MatMul(add, w1)", "MatMul(add, w0)", "layers.1.lin"),
        ("Exp(add_1)", "Abs(add_1)", ""),
    ],
)
def test_each_fault_is_named_at_its_module(old, new, module):
    (finding,) = errors(against_numpy(net(NET.replace(old, new))))
    assert (finding["module"], finding["origin"], finding["other_modules"]) == (module, "made", [])


def test_a_module_that_the_export_has_lost():
    text = NET.replace("act_1 = Tanh(linear_1) add_1 = Add(act_1", "add_1 = Add(linear_1")
    (finding,) = errors(against_numpy(net(text, PLACES[:4] + PLACES[5:])))
    assert (finding["module"], finding["node"]) == ("layers.1.act", None)


def test_an_error_within_the_tolerance_is_blamed_where_it_is_made():
    """The first product is within the tolerance, and the second one magnifies its error."""
    x, w0 = X * np.float32(0.1), W["w0"] + np.linalg.svd(W["w1"])[0][:, 0] * np.float32(0.004)
    tensors = fetch_every_tensor(onnx.load(net(w0=w0)), {"x": x})
    first, second = (
        np.abs(tensors[n] - calls_of(x)[0][at].outputs[0]).max() for n, at in (("linear", 0), ("linear_1", 3))
    )
    assert first < second
    report = against_numpy("model.onnx", input={"x": x}, atol=float(first + second) / 2)
    (finding,) = errors(report)
    assert (finding["module"], finding["origin"]) == ("layers.0.lin", "inherited")
    assert finding["first_differing_module"] != "layers.0.lin"


@pytest.mark.parametrize(
    "places", [[None] * 7, [None, *PLACES[1:]], [f"model.{place}".strip(".") for place in PLACES]]
)
def test_lost_metadata_and_a_wrapper_are_borne(places):
    report = against_numpy(net(places=places))
    assert (report["findings"], {m["status"] for m in report["compare"]["modules"]}) == ([], {"matched"})
    assert against_numpy(net(NET.replace("Tanh(linear_1)", "Sin(linear_1)"), places))["exit_code"] == 1


def test_a_fault_without_effect_is_not_passed_in_silence():
    """The Tanh after it is saturated."""
    report = against_numpy(net(w1=W["w1"] * 2), input={"x": np.full((1, 4), 60, "f")})
    assert "layers.1.lin" in warnings(report)[0]["message"] and not report["compare"]["coverage"]["complete"]


def test_outputs_only_and_a_model_that_breaks():
    wrong = net(NET.replace("Tanh(linear_1)", "Sin(linear_1)"))
    assert [finding["tensor"] for finding in errors(against_numpy(wrong, outputs_only=True))] == ["y"]
    frozen = net(NET.replace("Tanh(linear)", "Reshape(linear, c)"), c=np.array([7, 4]))
    report = against_numpy(frozen)
    assert (report["exit_code"], [(f["module"], f["constant"]) for f in errors(report)]) == (
        1,
        [("layers.0.act", "c")],
    )


def activations(**more):
    calls, _ = calls_of(X)
    np.savez("activations.npz", **{call.name: call.outputs[0] for call in calls} | more)
    return {"expect": "activations.npz", "input": {"x": X}}


def test_expected_values_go_by_module(cli):
    report = run(net(), **activations(y=calls_of(X)[1]))
    assert (report["findings"], len(report["expect"]["tensors"])) == ([], 7)
    wrong = net(NET.replace("Tanh(linear_1)", "Sin(linear_1)"))
    finding = failure(wrong, **activations())
    assert (finding["module"], finding["tensor"]) == ("layers.1.act", "act_1")
    actual = fetch_every_tensor(onnx.load(wrong), {"x": X})["act_1"]
    assert finding["max_abs_error"] == pytest.approx(np.abs(actual - calls_of(X)[0][4].outputs[0]).max())


def test_expected_values_without_a_tensor(cli):
    report = run(net(), **activations(**{"layers.1.extra": np.ones(9, "f")}))
    assert "layers.1.extra" in warnings(report)[0]["message"] and not report["expect"]["coverage"]["complete"]
    np.savez("typo.npz", layer=X)
    cli("model.onnx", "--expect", "typo.npz").refused("no output or tensor 'layer'")
    assert run("model.onnx", expect="activations.npz")["exit_code"] == 1, "they are from other inputs"


def test_a_module_may_have_the_name_of_another_tensor():
    text = "g (float[batch,4] x) => (float[batch,4] y) { relu = Relu(x) relu_1 = Neg(relu) y = Exp(relu_1) }"
    np.savez("a.npz", first=np.maximum(X, 0), relu=-np.maximum(X, 0))
    assert run(exported(text, ["first", "relu", ""]), expect="a.npz", input={"x": X})["findings"] == []


def test_pytorch_is_named_with_a_file_and_a_function(cli):
    cli(net(), "--compare", "torch:net.py").refused("FILE.py:FUNCTION")
    cli(net(), "--compare", "torch:net.py:build").refused("no such file: net.py")
    cli("torch:net.py:build").refused("can only be a reference")


def test_a_step_that_the_graph_lacks_on_an_input_fails_the_verdict(monkeypatch):
    """The first module is given twice the input, and a Sign hides that from all that follows."""

    def calls(inputs):
        doubled = 2 * inputs["x"]
        return [lar.ModuleCall("sign", [np.sign(doubled) + 1e-3 * doubled], [doubled], [""])]

    monkeypatch.setattr(Runtime.Model, "module_calls", lambda _, inputs: calls(inputs))
    monkeypatch.setattr(Runtime.Model, "inference", lambda _: lambda inputs: [np.sign(inputs["x"])])
    text = "g (float[batch,4] x) => (float[batch,4] y) { s = Sign(x) t = Mul(x, small) u = Add(s, t) y = Sign(u) }"
    report = against_numpy(exported(text, ["sign"] * 3 + [""], small=f32(1e-3)), input={"x": X})
    assert (report["exit_code"], report["compare"]["passed"]) == (1, False)
