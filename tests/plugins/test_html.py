"""The page, in a real browser."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

import lar
from lar.page import Chart, Column, Facts, Section, Series, Table

from support import ROOT, f32, load_json, parse, run, save

BLOCK = ROOT / "examples/block.onnx"
NASTY = "</script><img src=x onerror=\"window.hit=1\">\\N&amp; $$x$$ @label '日本' <!--"
CHARTS = """() => Bokeh.documents.map(doc => doc.roots()[0]).map(plot => ({
    y: plot.left[0].axis_label.text,
    scale: plot.y_scale.type,
    levels: plot.center.filter(one => one.type == "Span").map(one => one.location),
    series: plot.renderers.map(one => ({y: [...one.data_source.data.y], labels: one.data_source.data.label})),
}))"""


@pytest.fixture
def show(browser):
    """Open a page. In the end, it must have made no request and no complaint."""
    pages, requests, complaints = [], [], []

    def open_page(path="page.html"):
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        pages.append(page)
        address = Path(path).resolve().as_uri()
        page.on("request", lambda request: request.url == address or requests.append(request.url))
        page.on("console", lambda m: m.type in ("error", "warning") and complaints.append(m.text))
        page.on("pageerror", lambda error: complaints.append(error))
        page.goto(address)
        for chart in page.locator(".chart").all():
            chart.locator("canvas").first.wait_for(state="attached")
        return page

    yield open_page
    for page in pages:
        page.close()
    assert requests == complaints == []


def charts(page):
    return {chart["y"]: chart for chart in reversed(page.evaluate(CHARTS))}


def column(table, title):
    index = table.locator("th").all_inner_texts().index(title)
    return table.locator(f"td:nth-child({index + 1})").all_text_contents()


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

    drawn = charts(page)
    assert (drawn["magnitude"]["scale"], drawn["magnitude"]["levels"]) == ("LogScale", [1e4, 65504])
    (squared,) = (tensor for tensor in report["range"]["tensors"] if tensor["name"] == "squared")
    assert drawn["magnitude"]["series"][-1]["y"] == [squared["max"]]
    assert drawn["ms"]["series"][0]["y"] == report["history"]["latency"]["median_ms"]
    assert sum(drawn["runs"]["series"][0]["y"]) + report["history"]["histogram"]["slower"] == 20
    assert len(page.evaluate(CHARTS)) == 5 + ("greatest relative error" in drawn)


def test_the_error_along_the_graph(show):
    text = "g (float[1] x) => (float[1] y) { a = Add(x, w) y = Mul(a, a) }"
    run(
        parse(text, w=f32([1])), compare=save(text, "other.onnx", w=f32([1.5])), input="[1]", html="page.html"
    )
    errors = charts(show())["greatest relative error"]
    assert errors["series"] == [{"y": [0.5 / 2, 2.25 / 4], "labels": ["a: 0.25", "y: 0.562"]}]
    assert errors["levels"] == [1e-4]


def test_sorting_and_searching(show):
    nodes = " ".join(f'["/layer.{n}/op"] t{n + 1} = {("Sin", "Cos", "Abs")[n % 3]}(t{n})' for n in range(30))
    run(f"g (float[9] t0) => (float[9] t30) {{ {nodes} }}", benchmark=True, html="page.html")
    table = show().locator("[data-key=benchmark] .table").first
    assert len(column(table, "node")) == 12
    table.get_by_text("Show more").click()
    table.get_by_role("button", name="order").click()
    assert column(table, "order") == [str(n) for n in reversed(range(30))]
    table.get_by_role("button", name="node").click()
    assert column(table, "node") == [f"/layer.{n}/op" for n in range(30)]
    table.get_by_role("button", name="node").click()
    table.get_by_role("searchbox").fill("cos LAYER.2")
    assert column(table, "node") == ["/layer.28/op", "/layer.25/op", "/layer.22/op"]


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
    page.locator("[data-key=range] .chart").scroll_into_view_if_needed()
    x, y = page.evaluate("""() => {
        const view = [...Bokeh.index].find(one => one.model.y_scale.type == "LogScale");
        const {x, y} = view.model.renderers.at(-1).data_source.data, box = view.el.getBoundingClientRect();
        return [box.left + view.frame.x_scale.compute(x[0]), box.top + view.frame.y_scale.compute(y[0])];
    }""")
    page.mouse.move(x - 1, y)
    page.mouse.move(x, y)
    page.locator(".bk-Tooltip", has_text=f"{NASTY}: NaN").wait_for(timeout=5000)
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
        chart = Chart("Scores", [Series("score", range(4), scores)], y_title="points")
        blocks = [
            "<b>plain</b>",
            Facts({"best": 5}),
            Table([Column("score", bar=True)], [[score] for score in scores]),
            chart,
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

    def content(path):
        return [line for line in Path(path).read_text("utf-8").splitlines() if 'class="chart"' not in line]

    assert content("later.html") == content("now.html")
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
        ({"range": {}}, "--html page.html", "damaged"),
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
