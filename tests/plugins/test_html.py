"""The page, in a real browser."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

import lar
from lar import text
from lar.page import Chart, Column, Facts, Section, Series, Table

from pages import chart, column, values_of
from support import ROOT, f32, load_json, parse, run, save

BLOCK = ROOT / "examples/block.onnx"
NASTY = "</script><img src=x onerror=\"window.hit=1\">\\N&amp; $$x$$ @label '日本' <!--"


def test_a_failed_run_with_everything(show):
    flags = {
        "range": 1e4,
        "input_range": "0,100",
        "compare": "unoptimized",
        "maxerr": 1e-9,
        "profile": "p.json",
    }
    report = run(
        BLOCK, **flags, iter=20, disable_assert_throw=True, get_static_mem_info=".", html="page.html"
    )
    page = show()
    assert page.locator(".verdict").first.inner_text().startswith("Failed")
    assert page.locator("h2").all_inner_texts()[:3] == ["Findings", "Where in the graph", "Model and inputs"]
    assert "squared is not within ±1e+04" in " ".join(page.locator(".finding.error").all_inner_texts())
    assert "/norm/Pow" in " ".join(page.locator("figure .operator.offender").all_text_contents())
    assert "--range 10000.0 --input_range 0,100" in page.locator(".command").text_content()
    assert report["environment"]["onnxruntime"] in page.locator("[data-key=environment]").inner_text()
    assert "/norm" in column(page.locator("[data-key=profile] table").last, "module")

    ranges = chart(page, "range")
    assert ranges.locator(".level").all_text_contents() == ["the limit, 10000", "float16's maximum, 65504"]
    (squared,) = (tensor for tensor in report["range"]["tensors"] if tensor["name"] == "squared")
    assert f"squared: {squared['min']:.6g} to {squared['max']:.6g}" in values_of(ranges)
    latencies = report["history"]["latency"]["median_ms"]
    assert values_of(chart(page, "timing")) == [
        f"iteration {n}: {text.duration(ms)}" for n, ms in enumerate(latencies)
    ]


def test_the_error_along_the_graph(show):
    source = "g (float[1] x) => (float[1] y) { [add] a = Add(x, w) [square] y = Mul(a, a) }"
    run(
        parse(source, w=f32([1])),
        compare=save(source, "other.onnx", w=f32([1.5])),
        input="[1]",
        maxerr=1e-4,
        html="page.html",
    )
    page = show()
    errors, section = chart(page, "compare"), page.locator("[data-key=compare]")
    assert values_of(errors) == ["a: 0.25", "y, an output: 0.562"]
    line, frame = errors.locator(".level line").bounding_box(), errors.locator(".frame").bounding_box()
    assert frame["y"] < line["y"] < frame["y"] + frame["height"], "the limit lies below all the points"
    ranking, tensors = (
        section.locator("table", has_text=heading) for heading in ("SNR in", "in the finding")
    )
    assert column(ranking, "node") == ["add", "square"]
    assert column(tensors, "role") == ["in the finding", "output"]
    assert "in the finding" in section.locator(".legend").inner_text()


def test_sorting_and_searching(show):
    nodes = " ".join(f'["/layer.{n}/op"] t{n + 1} = {("Sin", "Cos", "Abs")[n % 3]}(t{n})' for n in range(30))
    run(f"g (float[9] t0) => (float[9] t30) {{ {nodes} }}", benchmark=True, html="page.html")
    table = show().locator("[data-key=benchmark] .table").first
    assert len(column(table, "node")) == 12
    table.get_by_text("Show more").click()
    table.get_by_role("button", name="start").click()
    assert column(table, "node") == [f"/layer.{n}/op" for n in reversed(range(30))]
    table.get_by_role("button", name="node").click()
    assert column(table, "node") == [f"/layer.{n}/op" for n in range(30)]
    table.get_by_role("button", name="node").click()
    table.get_by_role("searchbox").fill("cos LAYER.")
    assert column(table, "node") == [f"/layer.{n}/op" for n in range(28, 0, -3)]
    table.get_by_role("searchbox").fill("layer.1")
    assert column(table, "node") == ["/layer.1/op"]


def test_names_stay_text(show, cli):
    model = parse("g (float[1] x) => (float[1] y) { y = Log(x) }")
    node, graph = model.graph.node[0], model.graph
    node.name = node.output[0] = graph.output[0].name = NASTY
    node.input[0] = graph.input[0].name = f"in {NASTY}\x1b[31m"
    path = save(model, "<i onclick='a'>&.onnx")
    result = cli(
        path, "--input", "[-1]", "--range", "inf", "--profile", "p.json", "--html", "page.html", "--dot", "."
    )
    assert (result.code, NASTY in result.out, "\x1b" in result.out + result.err) == (1, True, False)

    page = show()
    assert page.locator("h1").inner_text() == path
    for place in (
        ".verdict",
        ".finding",
        "figure",
        "[data-key=model]",
        "[data-key=profile]",
        "[data-key=range]",
    ):
        assert NASTY in page.locator(place).first.text_content().replace("\xa0", " "), place
    assert f"{NASTY}: NaN" in values_of(chart(page, "range"))
    assert page.locator("img").count() == 0
    assert page.evaluate("window.hit") is None


class Guest:
    @lar.hookimpl
    def lar_after_run(self, run):
        run.report["guest"] = {"scores": [3, float("nan"), 5, float("-inf")]}
        run.report["stranger"] = {"is_known": False, "parts": [{"part_name": "<b>", "size": 1234}]}

    @lar.hookimpl
    def lar_page_sections(self, report):
        scores = report["guest"]["scores"]
        scored = Chart("Scores", [Series("score", range(4), scores)], y_title="points")
        blocks = [
            "<b>plain</b>",
            Facts({"best": 5}),
            Table([Column("score", bar=True)], [[score] for score in scores]),
            scored,
        ]
        return [Section("guest", "A guest", blocks, rank=1)]


def test_a_plugin_adds_a_section_and_nothing_is_left_out(show):
    run(save(), plugins=[Guest()], html="page.html")
    page = show()
    guest = page.locator("section").first
    assert guest.inner_text().split("\n")[:3] == ["A guest", "", "<b>plain</b>"]
    guest.get_by_role("button", name="score").click()
    assert column(guest, "score") == ["NaN", "5", "3", "-Infinity"]
    assert "2 off the scale or not finite" in guest.inner_text()
    stranger = page.locator("[data-key=stranger]")
    assert (column(stranger, "part name"), column(stranger, "size")) == (["<b>"], ["1,234"])


def test_a_stored_report_gives_the_same_page(cli):
    model = Path(save(parse("g (float[1] x) => (float[1] y) { [log] y = Log(x) }")))
    assert (
        cli(model, "--input", "[0]", "--range", "inf", "--report", "r.json", "--html", "now.html").code == 1
    )
    model.unlink()
    Path("r.json").write_text(json.dumps(load_json("r.json")), "utf-8-sig")
    assert cli("r.json", "--html", "later.html").code == 0
    assert Path("later.html").read_bytes() == Path("now.html").read_bytes()
    assert "operator offender" in Path("later.html").read_text("utf-8")


def test_a_run_that_broke_has_a_page(show, cli):
    cli(save(), "--input", "x:absent.npy", "--html", "page.html").refused("absent.npy")
    assert "absent.npy" in show().locator(".verdict.error").inner_text()


def test_without_graphviz_the_page_says_what_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    run(BLOCK, range=1e-3, html="page.html")
    assert "pip install pygraphviz" in Path("page.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("change", "arguments", "words"),
    [
        ({}, "", "Add --html"),
        ({}, "--html page.html --range 1", "--range needs a run"),
        ({}, "--html r.json", "would overwrite"),
        ({}, "--html model.onnx", "would overwrite the model"),
        ({"schema": 2}, "--html page.html", "needs a newer lar"),
        ({"schema": None}, "--html page.html", "not a report"),
        ({"findings": 7}, "--html page.html", "damaged"),
        ({"results": [{}]}, "--html page.html", "damaged"),
    ],
)
def test_bad_reports(cli, change, arguments, words):
    Path("r.json").write_text(json.dumps(run(save()) | change))
    cli("r.json", *arguments.split()).refused(words)
    assert not Path("page.html").exists()


def test_a_long_history_is_bounded_and_keeps_its_spike():
    class Spike:
        @lar.hookimpl
        def lar_after_iteration(self, iteration):
            iteration.latency_ns = 10**9 if iteration.index == 4321 else 1000 + iteration.index % 7

    history = run(save(), plugins=[Spike()], iter=5000, report="r.json")["history"]
    latency = history["latency"]
    assert (len(latency["iteration"]), latency["stretch"]) == (1000, 5)
    assert (latency["iteration"][np.argmax(latency["max_ms"])], max(latency["max_ms"])) == (4320, 1000)
    assert latency["slowest"][np.argmax(latency["max_ms"])] == 4321
    assert (sum(history["histogram"]["counts"]), history["histogram"]["slower"]) == (4999, 1)


def test_memory_over_time_sees_what_the_run_holds():
    class Hog:
        @lar.hookimpl
        def lar_after_iteration(self):
            self.held = np.ones(10**8, np.uint8)

    sizes = run(save(), plugins=[Hog()], report="r.json")["history"]["memory"]["resident_bytes"]
    assert sizes[-1] - sizes[0] > 0.8e8


def test_the_command_repeats_the_run(cli):
    Path("f.flags").write_text("--dim n=3 --noverbose")
    cli(save(), "--flagfile", "f.flags", "--input_range=-5,5", "--range", "3", "--report", "r.json")
    first = load_json("r.json")
    Path("f.flags").unlink()
    assert cli(*first["command"][1:]).code == first["exit_code"] == 1
    assert load_json("r.json")["findings"] == first["findings"]
    assert run(save(), input={"x": f32([1])})["command"][-2:] == ["--input", "x:<ndarray>"]
