"""Graphviz is the judge: the tests read what it parses and renders."""

import json
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from lar import text
from lar_plugins.reporting.drawing import layout
from lar_plugins.reporting.drawing.dot import to_dot
from lar_plugins.reporting.drawing.sketch import Arrow, Cluster, Sketch, SketchBox

from support import ROOT, f32, load_json, parse, run, save

SVG = "{http://www.w3.org/2000/svg}"
CHAIN = """g (float[n,4] x) => (float[n,4] y) {
    [zero] a = Add(x, w)
    two = Constant<value = float {2}>()
    [one] b = Pow(a, two)
    [two] c = Neg(b)
    [three] d = Exp(c)
    [four] y = Mul(d, a)
}"""
LOOP = """g (float[2] x, bool flag) => (float[?] y) {
    trips = Constant<value = int64 {3}>()
    [loop] y = Loop(trips, flag, x) <body = b (int64 i, bool go, float[?] s) => (bool again, float[?] t) {
        [keep] again = Identity(go)
        [choose] t = If(go) <then_branch = p () => (float[?] u) { [grow] u = Concat<axis = 0>(s, x) },
                             else_branch = q () => (float[?] v) { [stay] v = Neg(s) }>
    }>
}"""


class Drawn:
    """A .dot file as rendered: each box and edge is the list of its lines."""

    def __init__(self, source):
        jobs = json.dumps([[source, ["drawn.svg", "drawn.dot_json"]]]).encode()
        subprocess.run(
            [sys.executable, "-P", ROOT / "lar_plugins/reporting/drawing/graphviz_job.py"],
            input=jobs,
            check=True,
        )
        self.objects = json.loads(Path("drawn.dot_json").read_bytes())["objects"]
        self.svg = ElementTree.parse("drawn.svg")

    def having(self, *classes):
        groups = (g for g in self.svg.iter(f"{SVG}g") if set(classes) <= set(g.get("class", "").split()))
        return [[t.text for t in g.iter(f"{SVG}text") if t.text.strip()] for g in groups]

    def places(self):
        return {lines[2]: lines[0] for lines in self.having("operator")}


def draw(model=CHAIN, **flags):
    model = parse(model, w=f32([1, 2, 3, 4])) if isinstance(model, str) and "=>" in model else model
    report = run(model, **{"dot": "out", "dot_graph": "original", **flags})
    return Drawn(Path(report["dot"]["files"][0]).read_text("utf-8"))


def test_kinds_are_told_apart_and_edges_have_real_shapes():
    drawn = draw(dim="n=3")
    assert drawn.places() == {"zero": "0", "one": "1", "two": "2", "three": "3", "four": "4"}
    assert (drawn.having("input"), drawn.having("output")) == ([["x"]], [["y"]])
    assert drawn.having("weight") == [["w", "float32 {4}", "= [1, 2, 3, 4]"]]
    assert drawn.having("constant") == [["two", "float32 {}", "= 2"]]
    labels = sorted([line.strip() for line in lines] for lines in drawn.having("edge") if lines)
    assert labels == [[name, "float32 {3,4}"] for name in "aabcdxy"]


def test_the_schedule_is_the_one_that_plain_onnxruntime_runs():
    path = ROOT / "examples/block.onnx"
    options = onnxruntime.SessionOptions()
    options.enable_profiling = True
    session = onnxruntime.InferenceSession(path, options)
    session.run(None, {"features": np.ones((1, 16), np.float32)})
    events = json.loads(Path(session.end_profiling()).read_text())
    ran = [event["args"]["op_name"] for event in events if event["name"].endswith("_kernel_time")]

    boxes = sorted(draw(path, dot_graph="optimized").having("operator"), key=lambda lines: int(lines[0]))
    assert [lines[1] for lines in boxes] == ran
    assert len(ran) < len(onnx.load(path).graph.node)
    for node in onnx.load(path).graph.node:
        assert node.op_type == "Constant" or any(node.name in line for lines in boxes for line in lines)


def test_a_range_is_half_open_and_cut_edges_are_stubs():
    drawn = draw(start_op=1, end_op=3)
    assert drawn.places() == {"one": "1", "two": "2"}
    assert sorted(drawn.having("stub")) == [["from 0 Add"], ["to 3 Exp"]]
    assert drawn.having("input") == drawn.having("output") == []
    assert set(draw(start_op=3, end_op=99).places()) == {"three", "four"}


@pytest.mark.parametrize(
    ("name", "radius", "near"),
    [("two", 0, {"two"}), ("c", 1, {"one", "two", "three"}), ("w", 1, {"zero", "one", "four"})],
)
def test_a_neighbourhood(name, radius, near):
    assert set(draw(dot_around=name, dot_radius=radius).places()) == near


@pytest.mark.parametrize("name", ["product", "p"])
def test_a_fused_node_leads_to_its_kernel(name):
    model = (
        "g (float[4,4] x) => (float[4,4] y) { [product] p = MatMul(x, x) [bias] q = Add(p, w) y = Sin(q) }"
    )
    drawn = draw(model, dot_graph="optimized", dot_around=name, dot_radius=0)
    ((_, op_type, _, *fused),) = drawn.having("operator")
    assert (op_type, [line.split() for line in fused]) == ("Gemm", [["MatMul", "product"], ["Add", "bias"]])


def test_subgraphs_are_nested_clusters():
    drawn = draw(LOOP)
    assert drawn.places() == {"loop": "0", "keep": "0.0", "choose": "0.1", "grow": "0.1.0", "stay": "0.1.1"}
    (body,) = (cluster for cluster in drawn.objects if "subgraphs" in cluster)
    assert [len(drawn.objects[branch]["nodes"]) for branch in body["subgraphs"]] == [1, 1]
    assert ["body of 0 Loop"] in drawn.having("cluster")
    edges = [[line.strip() for line in lines] for lines in drawn.having("edge")]
    assert ["u", "float32 {≤8}"] in edges
    assert ["y", "float32 {8}"] in edges


def test_ports_without_operators():
    drawn = draw("g (float[2] x, float[2] idle) => (float[2] x, float[4] w) {}")
    assert sorted(drawn.having("input")) == [["idle"], ["x"]]
    assert sorted(drawn.having("output")) == [["w"], ["x"]]
    assert len(drawn.having("edge")) == 2


@pytest.mark.parametrize("graph", ["original", "optimized"])
def test_the_offender_is_marked(graph):
    drawn = draw(dot_graph=graph, range=20, input={"x": f32([[0, 0, 0, 1]])})
    ((_, op_type, name, remark),) = drawn.having("operator", "offender")
    assert (op_type, name, remark) == ("Pow", "one", "range check failed")
    assert [[line.strip() for line in lines] for lines in drawn.having("edge", "offender")] == [
        ["b", "float32 {1,4}", "1 to 25"]
    ]
    assert [lines[0].strip() for lines in drawn.having("edge", "warning")] == ["c"]


@pytest.mark.parametrize("graph", ["original", "optimized"])
def test_colour_shows_time(graph):
    """The profile says which is slower, as a busy machine can hold up either."""
    model = "g (float[n,n] x) => (int64 y) { [product] p = MatMul(x, x) [size] y = Size(p) }"
    drawn = draw(model, dot_graph=graph, dim="n=400", profile="p.json", iter=3)
    spent = {entry["name"]: entry["typical_us"] for entry in load_json("p.json")["operators"]}
    fills = {
        re.search(r">(product|size)<", box["label"])[1]: box["fillcolor"]
        for box in drawn.objects
        if box["class"] == "operator"
    }
    quicker, slower = sorted(spent, key=spent.get)
    assert fills[slower] == "#fda458"
    assert fills[quicker] > fills[slower] or spent[quicker] > 0.9 * spent[slower]  # Paler, unless as slow.
    assert int(fills[quicker][5:], 16) > 200 or spent[quicker] > 0.2 * spent[slower]
    shares = {lines[-2]: float(lines[-1].split()[-1].rstrip("%")) for lines in drawn.having("operator")}
    assert shares == pytest.approx({name: 100 * spent[name] / sum(spent.values()) for name in spent}, abs=0.1)


@pytest.mark.parametrize("graph", ["original", "optimized"])
def test_fallbacks_are_marked(webgpu, graph):
    model = "g (float[2,2] x) => (float y) { [stays] a = Exp(x) [falls] y = Det(a) }"
    drawn = draw(model, dot_graph=graph, device=webgpu)
    assert [lines[2:] for lines in drawn.having("fallback")] == [["falls", "fell back to CPU"]]


@pytest.mark.parametrize("graph", ["original", "optimized"])
def test_the_phases_of_training_are_told_apart(graph):
    model = "g (float[n,4] x) => (float[n,4] y) { [shift] a = Add(x, w) [soft] y = Softmax(a) }"
    drawn = draw(model, nll=True, dot_graph=graph)
    phases = {phase: drawn.having("operator", phase) for phase in ("forward", "loss", "backward", "update")}
    assert sorted(lines[3] for lines in phases["forward"]) == ["shift", "soft"]
    assert all(phases.values())
    assert {lines[0] for lines in drawn.having("weight")} == {"w"}
    assert len({box["fillcolor"] for box in drawn.objects if "operator" in box["class"]}) == 4


def test_the_devices_of_a_pipeline_are_clusters():
    drawn = draw(pipeline=2, dot_graph="optimized")
    assert sorted(drawn.having("cluster")) == [["device 0"], ["device 1"]]
    inside = [drawn.objects[box]["class"] for cluster in drawn.objects for box in cluster.get("nodes", ())]
    assert inside.count("operator") == 5


def test_a_model_that_fails_is_drawn_as_written(cli):
    path = save(
        "g (float[3] x) => (float[?,?] y) { s = Constant<value_ints = [2, -1]>() [fine] a = Neg(x) n = NonZero(a) [bad] r = Reshape(n, s) y = Cast<to = 1>(r) }"
    )
    cli(path, "--dot", "out").refused("failed while running")
    drawn = Drawn(Path("out/model.dot").read_text())
    assert [lines[2:] for lines in drawn.having("offender")] == [["bad", "failed while running"]]
    assert [" a", " float32 {3}"] in drawn.having("edge")

    path = save("g (float[3] x) => (float[3] y) { y = nowhere.Odd(x) }", domains=["nowhere"])
    cli(path, "--dot", "out").refused("cannot load")
    assert Drawn(Path("out/model.dot").read_text()).having("operator")[0][1] == "Odd"


def test_an_unnamed_node_that_fails_is_marked(cli):
    cli(
        save("g (float[3] x, float[n] z) => (y) { a = Neg(x) y = Add(a, z) }"), "--dim", "n=2", "--dot", "."
    ).refused()
    assert [lines[2] for lines in Drawn(Path("model.dot").read_text()).having("offender")] == ["Add_1"]


def test_namesakes_have_their_own_ranges():
    model = """g (float[1] x) => (float[1] y) { h = f.F(x) y = f.F(h) }
        <domain: "f", opset_import: ["": 21]> F (a) => (b) { h = Add(a, a) b = Neg(h) }"""
    drawn = draw(parse(model, domains=["f"]), range=3, input="[1]")
    ranges = {lines[0].strip(): lines[2].strip() for lines in drawn.having("edge")}
    assert ranges == {"x": "1", "F_0/h": "2", "h": "-2", "F_1/h": "-4", "y": "4"}
    assert [lines[0].strip() for lines in drawn.having("edge", "warning")] == ["y"]
    assert list(drawn.places()) == ["F_0/Add_0", "F_0/Neg_1", "F_1/Add_0", "F_1/Neg_1"]


def test_rendering(cli):
    result = cli(save(), "--dot", "a/b", "--compile_pdf", "--compile_svg")
    assert (result.code, "Fontconfig" in result.err) == (0, False)
    assert Path("a/b/model.pdf").read_bytes().startswith(b"%PDF")
    assert "double" in [element.text for element in ElementTree.parse("a/b/model.svg").iter()]


@pytest.mark.parametrize(
    ("limit", "value", "words"), [("MAX_BOXES", 2, "too large"), ("MAX_SECONDS", 1e-3, "too tangled")]
)
def test_a_layout_past_the_limits_gets_advice(cli, monkeypatch, limit, value, words):
    monkeypatch.setattr(layout, limit, value)
    cli(save(), "--dot", ".", "--compile_svg").refused(words, "--end_op", "--dot_around")
    assert Path("model.dot").exists()
    assert not Path("model.svg").exists()


def test_only_rendering_needs_the_extra(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    assert cli(save(), "--dot", ".").code == 0
    cli(save(), "--dot", ".", "--compile_pdf").refused("--compile_pdf needs pygraphviz", "pip install")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--compile_svg", "does nothing without --dot"),
        ("--dot . --start_op 1", "the schedule has 1 operator"),
        ("--dot . --start_op 2 --end_op 2", "must be above"),
        ("--dot . --dot_around duble", "Did you mean double?"),
        ("--dot . --dot_around x --end_op 1", "excludes"),
        ("--dot . --dot_radius 1", "does nothing without --dot_around"),
        ("--dot . --lite", "--dot needs the mdl flavour"),
        ("--dot . --report model.dot", "both write"),
        ("--dot model.onnx", "is a file"),
    ],
)
def test_bad_flags(cli, arguments, words):
    cli(save(), *arguments.split()).refused(words)


def test_a_model_without_outputs(cli):
    cli(save("g (float[2] x) => () { y = Neg(x) }"), "--dot", ".").refused("has no outputs")


@settings(max_examples=15)
@given(
    st.text(
        st.sampled_from("\\\"'<>&;#NGElnr{}|-]/ \n\0\x1b日ש😀\ufffe") | st.characters(),
        min_size=4,
        max_size=8,
    )
)
@example("<b>&amp;\\N")
@example("--> ]]>\\")
def test_any_name_stays_text(name):
    boxes = [
        SketchBox("operator", name, [name], 0, "the place", [name]),
        SketchBox("weight", name),
        SketchBox("output", name),
    ]
    sketch = Sketch(name, name, boxes, [Arrow(0, 2, [name]), Arrow(1, 0)], [Cluster("subgraph", name, None)])
    drawn = Drawn(to_dot(sketch))
    assert (len(drawn.having("node")), len(drawn.having("edge"))) == (3, 2)
    shown = [(element.text or "").replace("\xa0", " ").strip() for element in drawn.svg.iter(f"{SVG}text")]
    assert not name.strip() or shown.count(text.printable(name).strip()) == 9
