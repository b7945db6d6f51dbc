"""What the page shows of Results, in a real browser."""

import re
import shlex

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lar
from lar.page import Chart, Series
from lar.results import Table, Verbatim
from lar.results.charts import layout, svg
from lar.results.document import Document

from pages import chart, column, values_of
from support import ROOT, f32, load_json, parse, run, save

BLOCK = str(ROOT / "examples/block.onnx")
SCALED = "g (float[n,2] x) => (float[n,2] y) { [scale] a = Mul(x, w) [squash] y = Tanh(a) }"


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        ("--range 1 --repro case --compare other.onnx --min_snr 90 --blame --disable_assert_throw", "range compare blame"),
        ("--check_dims --check_batch --check_var_value 2 --check_dispatch --get_static_mem_info plan", "check_dims check_batch check_var_value check_dispatch static_memory"),
        ("--expect y:[[0.5,0.5]] --atol 1 --output_shape y:1,2 --baseline before.json --max_regression 1e4%", "expect output_shape baseline"),
        ("--versus other.onnx --cycle n=1,4 --sweep n=1,4 --fitting", "versus cycle sweep fitting"),
        ("--train --accumulate 2 --pipeline 2", "train pipeline"),
        ("--convert float16 --convert_output half.onnx", "convert"),
    ],
)  # fmt: skip
def test_the_first_screen_has_the_first_line_of_each_result(cli, show, flags, names):
    model = save(SCALED, w=f32([3, 4]))
    save(SCALED, "other.onnx", w=f32([3, 4.5]))
    run(model, report="before.json", iter=8)
    limit = "--max_time=9" if "convert" in names else "--max_time=0.2"
    result = cli(model, *shlex.split(flags), "--iter=8", limit, "--html=page.html", "--report=r.json")
    assert result.code in (0, 1), result.err
    page = show()
    links = {link.get_attribute("href"): link for link in page.locator(".overview a").all()}
    for name in names.split():
        link = links["#" + page.locator(f"[data-key={name}]").get_attribute("id")]
        assert link.text_content() in result.out.splitlines() and link.bounding_box()["y"] < 800
    assert Document(load_json("r.json")).listed == [], "a Result shows each key of a built-in"


class Plugin:
    def __init__(self, results=None, findings=()):
        self.results, self.findings = results, findings

    def lar_after_run(self, run):
        run.report.update({"own": self.results} if self.results else {})
        for finding in self.findings:
            run.add_finding(finding)


@pytest.mark.parametrize(
    ("flags", "word", "checks"),
    [
        ({}, "Ran", []),
        ({"benchmark": True, "versus": "unoptimized"}, "Ran", []),
        ({"range": 9, "compare": "unoptimized"}, "Passed", ["Passed", "Passed"]),
        ({"range": 9, "compare": "cpu"}, "Passed in part", ["In part", "Passed"]),
        ({"range": 0.01, "check_var_value": 1, "disable_assert_throw": True}, "Failed", ["Failed", "Passed"]),
        ({"plugins": [Plugin({"passed": True})]}, "Passed", ["Passed"]),
        ({"plugins": [Plugin({"passed": False})]}, "Failed", ["Failed"]),
        ({"plugins": [Plugin({"passed": None})]}, "Passed in part", ["Undecided"]),
        (
            {"range": 9, "plugins": [Plugin(findings=[lar.Finding("own", "error", "no")])]},
            "Failed",
            ["Failed", "Passed"],
        ),
    ],
)
def test_the_first_screen_has_every_verdict(show, flags, word, checks):
    report = run(save(), html="page.html", **flags)
    page = show(width=390)
    assert page.locator("header .verdict b").inner_text() == word
    assert ("No check was asked for" in page.locator("header").inner_text()) == (not checks)
    assert page.locator(".check b").all_inner_texts() == checks
    assert all(row.bounding_box()["y"] < 800 for row in page.locator(".check").all())
    summary = page.locator(".summary").inner_text()
    assert report["history"]["started"][:10] in summary
    assert sum(map(int, re.findall(r"(\d+) (?:error|warning)", summary))) == len(report["findings"])


def test_like_findings_fold_into_one(show):
    like = [lar.Finding("own", "warning", f"t{n} is {n / 7:.3f} too high", f"t{n}") for n in range(30)]
    run(
        save(), plugins=[Plugin(findings=[*like, lar.Finding("own", "warning", "another")])], html="page.html"
    )
    page = show()
    assert page.locator(".finding:visible").count() == 2
    page.get_by_text("29 more like it").click()
    assert page.locator(".finding:visible").count() == 31


def test_a_sweep_has_charts(show):
    points = run(save(), sweep="n=1,64", iter=3, html="page.html")["sweep"]["points"]
    assert values_of(chart(show(), "sweep")) == [
        f"n {p['size']}: {lar.text.duration(p['median_ms'])}" for p in points
    ]


def test_a_sweeps_table_sorts_by_number(show):
    run(save(), sweep="n=9,1000,80", iter=3, html="page.html")
    table = show().locator("[data-key=sweep] table")
    table.get_by_role("button", name="n", exact=True).click()
    assert column(table, "n") == ["1,000", "80", "9"]


class Adds:
    def __init__(self, *blocks):
        self.blocks = blocks

    def lar_add_results(self, run):
        run.add_result(lar.Result("own", "Own", "", self.blocks))


def test_pointing_names_the_bar_under_the_pointer_at_any_height(show):
    bars = Series("runs", range(60), [99, 1] * 30, style="bars")
    run(save(), plugins=[Adds(Chart("Bars", [bars]))], html="page.html")
    thin = show().locator("[data-key=own] .chart").last
    thin.scroll_into_view_if_needed()
    box = thin.locator(".bars").bounding_box()
    for bar, height in ((0, 0.95), (31, 0.05), (31, 0.95), (58, 0.95)):
        thin.page.mouse.move(box["x"] + box["width"] * (bar + 0.5) / 60, box["y"] + box["height"] * height)
        assert thin.locator("output").inner_text() == f"{bar}: {1 if bar % 2 else 99}"


@pytest.mark.parametrize(
    ("settings", "media", "rows"),
    [({}, "screen", 12), ({}, "print", 40), ({"java_script_enabled": False}, "screen", 40)],
)
def test_a_table_is_whole_in_print_and_without_scripts(show, settings, media, rows):
    long = Table(["row", "words"], [(number, "a/very/long/name" * 20) for number in range(40)])
    run(save(), plugins=[Adds(long, Verbatim("def f():\n    return 1"))], html="page.html")
    page = show(width=794, **settings)
    page.emulate_media(media=media)
    assert page.locator("[data-key=own] tbody tr:visible").count() == rows
    assert page.locator("[data-key=own] table").bounding_box()["width"] < 794
    assert page.locator("[data-key=own] pre").inner_text() == "def f():\n    return 1"


def test_the_slow_iteration_of_a_long_run_is_named(show):
    class Spike:
        def lar_after_iteration(self, iteration):
            iteration.latency_ns = 10**9 if iteration.index == 4321 else 1000

    run(save(), plugins=[Spike()], iter=5000, html="page.html")
    assert "iteration 4,321: 1.00 s" in values_of(chart(show(), "timing"))


def test_macs_are_those_of_a_whole_run(show):
    source = """g (float[8,8] x) => (y) <int64 n = {50}> {
        y = Loop(n, "", x) <body = b (int64 i, bool go, float[8,8] s) => (bool go, float[8,8] t) { [product] t = MatMul(s, x) }> }"""
    run(source, profile="p.json", iter=3, html="page.html")
    table = show().locator("[data-key=profile] table").first
    assert dict(zip(column(table, "node"), column(table, "MACs"), strict=True))["product"] == "25.6 k"


def test_range_shows_a_blamed_weight_and_what_is_ignored(show):
    source = "g (float[2] x) => (y) { [scale] a = Mul(x, w) [grow] y = Mul(a, a) }"
    run(parse(source, w=f32([1, 5e4])), range=1e4, range_ignore="^y$", input="[1,1]", html="page.html")
    page = show()
    assert {"w: 1 to 50000", "y: 1 to 2.5e+09 (ignored)"} <= set(values_of(chart(page, "range")))
    table = page.locator("[data-key=range] table").last
    states = dict(zip(column(table, "tensor"), column(table, "state"), strict=True))
    assert states == {"y": "ignored", "a": "out of range", "w": "out of range", "x": ""}
    assert not re.search(r"\d", " ".join(page.locator("figure .operator text").all_text_contents()))


def test_axes_and_values_are_in_a_readers_units(show):
    run(BLOCK, iter=3, get_static_mem_info="plan", html="page.html")
    page = show()
    assert all(
        re.fullmatch(r"0|[\d.]+ k?B", tick)
        for tick in chart(page, "static_memory").locator(".y-tick").all_text_contents()
    )
    histogram = page.locator("[data-key=timing] .chart").last
    assert all(tick.isdecimal() for tick in histogram.locator(".y-tick").all_text_contents())
    assert all("_" not in value for value in values_of(chart(page, "history")))
    peak = load_json("plan/StaticMemoryInfo.json")["plan"]["largest_at_peak"]
    assert column(page.locator("[data-key=static_memory] table").nth(1), "tensor") == [
        t["name"] for t in peak
    ]


def test_each_operator_has_its_stage(show):
    run(SCALED.replace("w)", "x)"), pipeline=2, profile="p.json", iter=4, html="page.html")
    table = show().locator("[data-key=profile] table").first
    assert dict(zip(column(table, "node"), column(table, "stage"), strict=True)) == {
        "scale": "0",
        "squash": "1",
    }


values = st.floats(allow_nan=True, allow_infinity=True)


@given(
    st.lists(values, min_size=1, max_size=6),
    st.sampled_from(["dots", "line", "bars", "rings"]),
    st.booleans(),
    values,
)
def test_any_values_lie_within_the_chart(ys, style, is_log, level):
    placed = layout.lay_out(
        Chart("c", [Series("s", range(len(ys)), ys, style=style)], is_log=is_log, levels={"l": level})
    )
    shares = [*placed.levels.values(), *(share for point in placed.points for share in point[:2])]
    assert all(0 <= share <= 1 for share in shares) and "nan" not in svg.plot(placed)
    assert len(placed.points) == sum(not (is_log and y <= 0) for y in np.array(ys))
