import csv
import json
from pathlib import Path

import numpy as np
import pytest
from speeding import Clinic

from support import ROOT, errors, load_json, parse, run, save, save_ort, warnings

BLOCK = ROOT / "examples" / "block.onnx"
CONV = """g (float[1,3,9,9] x) => (y) { ["/stem/conv/Conv"] c = Conv<strides=[2,1], pads=[1,0,1,0]>(x, w) ["/stem/Exp"] y = Exp(c) }"""
FILTER = np.ones((4, 3, 3, 3), np.float32)
TITLES = {
    "summary": "benchmark of",
    "time": "slowest operators",
    "type": "time by type",
    "modules": "time by module",
    "run_order": "operators in run order",
    "memory": "operators with the largest outputs",
    "flops": "multiply-accumulates a run",
}
QUICK = {"iter": 20, "max_time": 0.2}


def tables(result):
    return {name for name, title in TITLES.items() if f"\n{title}" in result.out}


def test_the_figures(cli):
    shown = cli(BLOCK, "--benchmark", "--benchmark_name", "nightly").out
    for words in (
        "100 runs",
        "first run",
        "95% interval",
        "p90",
        "p99",
        "runs/s",
        "CPU use",
        "peak memory",
        "nightly",
    ):
        assert words in shown
    shown = cli(BLOCK, "--benchmark", "--iter", 5).out
    assert not any(words in shown for words in ("interval", "p90", "p99"))


def test_which_tables_are_shown(cli):
    usual = {"summary", "time", "type", "modules"}
    assert tables(cli(BLOCK)) == set()
    assert tables(cli(BLOCK, "--benchmark")) == usual
    assert tables(cli(BLOCK, "--show_flops", "--run_order_limit", 2)) == usual | {"flops", "run_order"}
    assert tables(cli(BLOCK, "--show_memory", "--show_time=false")) == usual - {"time"} | {"memory"}


def test_sums_by_type_and_module():
    found = run(BLOCK, benchmark=True, dim="batch=3", iter=5)["benchmark"]
    assert (found["profiled_runs"], found["macs"]) == (5, 3 * (16 * 32 + 32 * 4))
    assert {group["name"]: group["kernels"] for group in found["modules"]} == {
        "/hidden": 1,
        "/norm": 7,
        "/head": 2,
    }
    for groups in (found["operators"], found["types"], found["modules"]):
        assert sum(group["percent"] for group in groups) == pytest.approx(100)
        assert sum(group["run_us"] for group in groups) == pytest.approx(found["kernel_us"])
    assert {"Softmax", "Pow"} <= {group["name"] for group in found["without_macs"]}
    assert [entry["main_node"] for entry in found["operators"]][-2:] == ["/head/MatMul", "/head/Softmax"]


@pytest.mark.parametrize(
    ("make", "flags"), [(save, []), (save, ["--lite", "--opt_level", "basic"]), (save_ort, [])]
)
def test_a_convolutions_row(cli, make, flags):
    shown = cli(make(CONV, w=FILTER), "--export_csv", "t.csv", "--show_run_order", "--iter", 3, *flags).out
    assert "{4,3,3,3} 2,1 1,0,1,0 /stem/conv/Conv" in " ".join(shown.split())
    with open("t.csv", newline="") as file:
        (row,) = (row for row in csv.DictReader(file) if row["type"] == "Conv")
    assert (row["name"], row["module"], row["macs"]) == ("/stem/conv/Conv", "/stem/conv", str(4 * 5 * 7 * 27))
    assert (row["filter_shape"], row["stride"], row["pad"]) == ("{4,3,3,3}", "{2,1}", "{1,0,1,0}")


def test_a_large_model_with_long_names_stays_short_and_narrow(cli):
    path = "/model/" + "very_long_module_name_" * 5
    body = " ".join(
        f'["{path}{n}/Op"] t{n + 1} = {("Sin", "Cos", "Softsign")[n % 3]}(t{n})' for n in range(600)
    )
    model = save(f"g (float[64,64] t0) => (t600) {{ {body} }}")
    lines = cli(model, "--iter", 6, *(f"--show_{name}" for name in TITLES)).out.splitlines()
    assert len(lines) < 135
    assert max(len(line.partition("/model/")[0]) for line in lines if "/model/" in line) < 70
    assert max(len(line) for line in lines if "/model/" not in line) <= 110


def test_the_rate_agrees_with_the_typical_time():
    """Without warm-up the first call is slow, so the mean is another time."""
    model = save("g (float[1,64] x) => (y) { y = MatMul(x, w) }", w=np.eye(64, dtype=np.float32))
    found = run(model, benchmark=True, iter=5, warmup_iter=0)["benchmark"]
    for entry in (*found["operators"], *found["types"]):
        assert entry["gmacs_per_second"] == pytest.approx(64 * 64 / (entry["typical_us"] * 1e-6) / 1e9)


def test_the_tables_appear_once_beside_a_profile():
    def titles(**flags):
        results = run(BLOCK, profile="p.json", iter=3, **flags)["results"]
        return [block.get("title") for one in results for block in (*one["blocks"], *one["details"])]

    for found in (titles(), titles(benchmark=True)):
        assert [found.count(TITLES[name]) for name in ("time", "type", "modules")] == [1, 1, 1]


def test_names_stay_text_in_the_exports(cli):
    model = parse("g (float[2] x) => (y) { t = Sin(x) y = Cos(t) }")
    model.graph.node[0].name, model.graph.node[1].name = '=SUM(A1),"x"', "a|b\n<img src=x> *c*\x1b"
    result = cli(save(model), "--export_csv", "t.csv", "--benchmark_name", "<b>")
    assert "\x1b" not in result.out
    with open("t.csv", newline="") as file:
        assert [row["name"] for row in csv.DictReader(file)] == [
            '\'=SUM(A1),"x"',
            "a|b\\n<img src=x> *c*\\x1b",
        ]


def heavy(layers, path):
    body = " ".join(f"[layer{n}] t{n + 1} = MatMul(t{n}, w)" for n in range(layers))
    return save(f"g (float[64,64] t0) => (t{layers}) {{ {body} }}", path, w=np.eye(64, dtype=np.float32))


def priced(model, **flags):
    """Run on the real engine, with a clock that charges 1 ms for a run and 1 ms for each product."""
    return run(model, plugins=[Clinic([], {"MatMul": 1}, tick_ms=2)], **{**QUICK, "multithread": 1, **flags})


@pytest.mark.parametrize("is_benchmark", [True, False])
def test_a_baseline(is_benchmark):
    small, large = heavy(1, "small.onnx"), heavy(5, "large.onnx")
    priced(small, report="small.json", benchmark=is_benchmark)
    report = priced(large, baseline="small.json", report="large.json")
    assert (report["exit_code"], errors(report)[0]["check"]) == (1, "baseline")
    assert (report["baseline"]["ratio"], report["baseline"]["differences"]) == (pytest.approx(3), {})
    assert len(report["baseline"]["operators"]) == 5 * is_benchmark
    assert priced(large, baseline="small.json", max_regression="250%")["exit_code"] == 0

    report = priced(small, baseline="large.json", multithread=2)
    assert (report["exit_code"], report["baseline"]["differences"]) == (0, {"threads": [1, 2]})
    assert any("other settings" in warning["message"] for warning in warnings(report))


def test_a_baseline_as_an_editor_saves_it():
    priced(BLOCK, report="r.json")
    stored = load_json("r.json")
    stored["timing"]["median_ms"] /= 2
    Path("r.json").write_text(json.dumps(stored, indent=4), "utf-8-sig", newline="\r\n")
    assert priced(BLOCK, baseline="r.json")["baseline"]["ratio"] == pytest.approx(2)


@pytest.mark.parametrize(
    "content", [b"", b"[]", b"{}", b"\xff\xfe", b'{"schema": 1, "timing": 3}', b'{"schema": 2}']
)
def test_what_is_no_baseline_is_refused_before_loading(cli, content):
    Path("r.json").write_bytes(content)
    cli("missing.onnx", "--baseline", "r.json").refused("--baseline", "r.json")
    assert Path("r.json").read_bytes() == content


def test_other_refusals_of_a_baseline(cli):
    cli(BLOCK, "--baseline", "none.json").refused("cannot read")
    cli(BLOCK, "--max_regression", "5%").refused("without --baseline")
    run(BLOCK, report="r.json", profile="p.json")
    cli(BLOCK, "--baseline", "p.json").refused("not a report")
    cli(BLOCK, "--baseline", "r.json", "--report", "r.json").refused("which this run reads")


def test_versus(cli):
    small, large = heavy(1, "small.onnx"), heavy(5, "large.onnx")
    found = priced(large, versus=small)["versus"]
    assert (found["verdict"], found["ratio"]) == ("slower", pytest.approx(3))
    assert found["model"]["iterations"] == found["other"]["iterations"] == 20
    summaries = [result["summary"] for result in priced(small, versus=large)["results"]]
    assert "small.onnx is 3.00 times faster than large.onnx" in summaries
    assert "too few runs" in cli(small, "--versus", large, "--iter", 2).out
    cli(small, "--versus", save("g (float[2] t0) => (y) { y = Neg(t0) }")).refused(
        "--versus model.onnx", "{2}"
    )


def test_a_sweep_runs_each_size(cli):
    model = "g (float[rows,2] x) => (y) <int64[1] i = {3}> { y = Gather(x, i) }"
    result = cli(save(model), "--dim", "rows=4", "--sweep", "rows=8,5,2", "--iter", 7)
    result.refused("--sweep rows=2", "Gather")
    assert [line.split()[:2] for line in result.out.splitlines()[-3:]] == [["8", "7"], ["5", "7"], ["2", "-"]]
    cli("model.onnx", "--sweep", "row=1,2").refused("Did you mean rows?")

    points = run("model.onnx", dim="rows=4", sweep="callers=1,3", iter=None)["sweep"]["points"]
    assert [(point["callers"], point["iterations"]) for point in points] == [(1, 100), (3, 300)]
    (point,) = run(BLOCK, sweep="batch=8")["sweep"]["points"]
    assert point["items_per_second"] == 8 * point["runs_per_second"]


def test_a_sweep_passes_on_the_setup_of_any_plugin():
    seen = []

    class Tuner:
        def lar_add_flags(self, flags):
            flags.add_value("tile", "Changes the run.", setup=True)
            flags.add_switch("chatty", "Does not.")

        def lar_before_load(self, run):
            seen.append((run.flags["multithread"], run.flags["tile"], run.flags["chatty"]))

    report = run(BLOCK, plugins=[Tuner()], sweep="threads=2,3", tile="8", chatty=True, range=1e4, iter=1)
    assert seen == [(2, "8", True), (2, "8", False), (3, "8", False)]
    assert report["sweep"]["checks"] == ["--range"]
