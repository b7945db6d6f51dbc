"""--sweep with checks, and with sizes that fail."""

import pytest

import lar

from decoders import export
from support import errors, load_json, run, save

TOTAL = "g (float[batch,4] x) => (float total) { total = ReduceSum<keepdims=0>(x) }"
FOURTH_ROW = "g (float[rows,2] x) => (y) <int64[1] i = {3}> { [pick] y = Gather(x, i) }"


class RowLimit:
    """A plugin's check, which has a flag of its own."""

    def __init__(self):
        self.rows = set()

    def lar_add_flags(self, flags):
        flags.add_value("most_rows", "Fail on more.", parse=int)

    def lar_after_iteration(self, run, iteration):
        self.rows.add(rows := len(iteration.inputs["x"]))
        if rows > (run.flags["most_rows"] or rows):
            run.add_finding(lar.Finding("rows", "error", f"{rows} rows are too many"))


def failed_sizes(report):
    return [entry["size"] for entry in report["sweep"]["failed"]]


@pytest.mark.parametrize("check", ["range", "compare", "rows", "output_shape"])
def test_a_check_covers_every_size(check):
    model = save("g (float[batch,4] x) => (y) { total = ReduceSum<keepdims=0>(x) y = Mul(x, total) }")
    clipped = (
        "g (float[batch,4] x) => (y) { t = ReduceSum<keepdims=0>(x) total = Min(t, m) y = Mul(x, total) }"
    )
    flags = {
        "range": {"range": 100},
        "compare": {"compare": save(clipped, "other.onnx", m=100.0)},
        "rows": {"most_rows": 9, "plugins": [RowLimit()]},
        "output_shape": {"output_shape": "y:2,4"},
    }[check]
    assert run(model, sweep="batch=2", iter=2, **flags)["exit_code"] == 0
    report = run(model, sweep="batch=2,500,900", iter=2, **flags)
    assert (report["exit_code"], failed_sizes(report), report["sweep"]["main_size"]) == (1, [500, 900], 500)
    assert [finding.get("sweep_size") for finding in errors(report)] == [None, 900]
    assert [point["size"] for point in report["sweep"]["points"]] == [2]
    assert "FAILED at batch=500, batch=900" in [result["summary"] for result in report["results"]]


def test_repeatability_is_checked_at_every_size(custom_ops):
    text = """g (float[n] x) => (float[n] y) <int64 two = {2}> { size = Size(x) many = Greater(size, two)
        y = If(many) <then_branch = a () => (float[n] p) { p = ai.onnx.contrib.Drift(x) },
                      else_branch = b () => (float[n] q) { q = Neg(x) }> }"""
    model = save(text, domains=["ai.onnx.contrib"])
    report = run(model, sweep="n=1,3", check_var_value=2, c_opr_lib=custom_ops, iter=1)
    assert (report["exit_code"], failed_sizes(report)) == (1, [3])


def test_only_the_sizes_asked_for_are_run():
    spy = RowLimit()
    assert run(FOURTH_ROW, sweep="rows=8,5", plugins=[spy], iter=1)["exit_code"] == 0
    assert spy.rows == {5, 8}


@pytest.mark.parametrize(("name", "sizes"), [("threads", {3, 4}), ("callers", {2, 3})])
def test_only_the_settings_asked_for_are_run(name, sizes):
    seen = set()

    class Spy:
        def lar_after_iteration(self, run):
            seen.add(run.engine.threads if name == "threads" else run.pace.callers)

    run(TOTAL, sweep=f"{name}={','.join(map(str, sizes))}", plugins=[Spy()], iter=1)
    assert seen == sizes


@pytest.mark.parametrize("sizes", ["2,8,5", "8,5,2"])
def test_the_table_has_every_size_whichever_fails(cli, sizes):
    result = cli(save(FOURTH_ROW), "--sweep", f"rows={sizes}", "--iter=7", "--report=r.json", "--repro=case")
    result.refused("--sweep rows=2", "pick (Gather)", "{2,2}")
    rows = [line.split()[:2] for line in result.out.partition("runs/s")[2].splitlines()[1:4]]
    assert rows == [[size, "-" if size == "2" else "7"] for size in sizes.split(",")]
    assert failed_sizes(report := load_json("r.json")) == [2] and report["repro"]["confirmed"]


def test_the_failing_size_is_reproduced():
    report = run(TOTAL, sweep="batch=1,900", range=100, repro="case", iter=1)
    assert report["repro"]["confirmed"]


def test_failures_that_end_nothing_keep_their_figures():
    report = run(TOTAL, sweep="batch=1,900", range=100, disable_assert_throw=True, iter=3)
    assert (report["exit_code"], failed_sizes(report), len(report["sweep"]["points"])) == (0, [900], 2)


def test_a_plugin_that_needs_its_file_is_left_out_with_a_warning():
    class Logger(RowLimit):
        def lar_add_flags(self, flags):
            super().lar_add_flags(flags)
            flags.add_output("rows_file", "Write them.")

        def lar_create_option(self, flags):
            if flags["most_rows"] and not flags["rows_file"]:
                raise lar.UsageError("--most_rows does nothing without --rows_file")

    report = run(TOTAL, sweep="batch=1,9", plugins=[Logger()], most_rows=5, rows_file="rows.txt", iter=1)
    assert any("without --most_rows" in finding["message"] for finding in report["findings"])
    assert len(report["sweep"]["points"]) == 2


def test_stored_values_check_one_size_of_a_dimension_and_say_so():
    report = run(TOTAL, sweep="batch=1,9", expect="total:2", atol=2, iter=1)
    assert report["exit_code"] == 0 and "no other size" in report["findings"][0]["message"]
    assert run(TOTAL, sweep="batch=1,9", expect="total:50", iter=1)["exit_code"] == 1
    assert failed_sizes(run(TOTAL, sweep="threads=1,2", expect="total:50", iter=1)) == [1, 2]


@pytest.mark.parametrize("rows", [1, 2])
def test_tokens_a_second_follow_from_the_median_step(rows):
    report = run(export("genai")[0], generate=4, batch_size=rows, sweep="prompt_tokens=2,5", iter=1)
    (table,) = next(result["blocks"] for result in report["results"] if result["name"] == "sweep")
    shown = {column["title"]: column["values"] for column in table["columns"]}
    assert shown["tokens/s"] == pytest.approx([rows * 1e3 / step_ms for step_ms in shown["each token"]])
