"""Which rows of a table are items, and which columns are checked."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given as for_all
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from lar.tensors.tables.headers import judge_first_row
from lar.tensors.tables.totals import ColumnSums

from support import errors, f32, run, save, warnings

VALUES = np.random.default_rng(0).random((6, 3)).round(3)
SCORES = """g (float[n,2] x) => (int64[n] label, float[n,2] probabilities) {
    label = ArgMax<axis=1, keepdims=0>(x) probabilities = Identity(x) }"""
CHANCES = f32([[0.25, 0.75], [0.875, 0.125]])


def rows(items, declared="float[n,3]", **flags):
    return np.concatenate(items(declared, "t.csv", **flags))


@pytest.mark.parametrize(
    "years", [[2019, 2020, 2021], [2020, 2010, 2000], [1990, 2005, 2023], [2019.0, 2020.0, 2021.0]]
)
@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ","}])
def test_a_header_of_years(items, years, options):
    pd.DataFrame(VALUES, columns=years).to_csv("t.csv", index=False, **options)
    assert_array_equal(rows(items, decimal="comma" if options else "point"), f32(VALUES))


@pytest.mark.parametrize(
    "content",
    [
        "2019,2020,2021\n2001,2002,2003\n",
        "2001,2002,2003\n2002,2004,2005\n2004,2005,2007\n",
        "1999,3,1.5\n2004,4,2.5\n",
        "1,2,3\n4,5,6\n7,8,9\n",
        "1850,1900,2100\n1820,1990,2050\n",
    ],
)
def test_a_first_row_like_the_others_is_an_item(items, content):
    Path("t.csv").write_text(content)
    assert_array_equal(rows(items), np.loadtxt("t.csv", np.float32, delimiter=","))


def test_a_first_row_that_may_be_either_is_refused_until_it_is_marked(cli, echo, items):
    pd.DataFrame(VALUES, columns=[400, 450, 500]).to_csv("t.csv", index=False)
    cli(echo("float[n,3]"), "--feed", "t.csv").refused("line 1", "may be a header or a row of values")
    Path("t.csv").write_text("#" + Path("t.csv").read_text())
    assert_array_equal(rows(items), f32(VALUES))


@pytest.mark.parametrize("row", [0, 2, 5])
@pytest.mark.parametrize("options", [{"index": False}, {}, {"index": False, "sep": "\t"}])
def test_a_row_of_nan_is_an_item(items, row, options):
    values = VALUES.copy()
    values[row] = np.nan
    pd.DataFrame(values, columns=list("abc")).to_csv("t.csv", **options)
    assert_array_equal(rows(items), f32(values))


def test_a_row_of_nan_in_one_column(items):
    pd.DataFrame({"x": [1.5, np.nan, 2.5, np.nan]}).to_csv("t.csv", index=False)
    assert_array_equal(rows(items, "float[n]"), f32([1.5, np.nan, 2.5, np.nan]))


def test_empty_cells_that_cannot_be_an_item_count_against_coverage(echo):
    Path("t.csv").write_text("a,b\n1,2\n,\n3,4\n")
    report = run(echo("int64[n,2]"), feed="t.csv", compare="unoptimized", fail_on_skipped=True)
    assert (report["exit_code"], "line 3" in warnings(report)[0]["message"]) == (1, True)


@pytest.mark.parametrize("label", ["Total", "Gesamt", "Итого", "合計", ""])
@pytest.mark.parametrize("place", ["first", "last"])
def test_a_row_of_totals_in_any_language(cli, echo, label, place):
    table = pd.DataFrame(VALUES, columns=list("abc"), index=pd.Index(list("uvwxyz"), name="id"))
    total = table.sum().round(3).to_frame(label).T.rename_axis("id")
    pd.concat([total, table] if place == "first" else [table, total]).to_csv("t.csv")
    result = cli(echo("float[n,3]"), "--feed", "t.csv", "--columns", "a,b,c")
    result.refused(f"line {2 if place == 'first' else 8}, looks like a row of totals")


@pytest.mark.parametrize(
    "content", ["id,x\na,120\nb,45\nSumme,165\n", "id,x,y\na,12,1.5\nb,45,2\nc,31,3\nSumme,88,2.17\n"]
)
def test_a_small_table_with_totals(cli, echo, content):
    Path("t.csv").write_text(content)
    columns = content.partition("\n")[0].removeprefix("id,")
    cli(echo("float[n,m]"), "--feed", "t.csv", "--columns", columns).refused("a row of totals")


@pytest.mark.parametrize("length", [10, 30, 100])
@pytest.mark.parametrize("choices", [[-1, 1], [-1, 0, 1], np.arange(-20, 20) / 10])
def test_values_that_cancel_are_no_total(choices, length):
    for column in np.random.default_rng(0).choice(choices, (50, length, 1)).astype(str).tolist():
        sums = ColumnSums([0])
        for row in column:
            sums.add(row, ".")
        assert not sums.is_total(column[-1], ".", ["a name"])


def test_a_blank_line_in_a_single_column_counts_against_coverage(echo):
    job = {"feed": "t.csv", "range": 9, "fail_on_skipped": True}
    Path("t.csv").write_text("x\n1.5\n\n3.5\n")
    assert "line 3" in warnings(run(echo("float[n]"), **job))[0]["message"]
    Path("t.csv").write_text("x\n\n1.5\n3.5\n\n\n")
    assert run(echo("float[n]"), **job)["exit_code"] == 0


@for_all(st.integers(0, 2**32), st.integers(2, 12), st.integers(2, 6), st.sampled_from([2, 3, 10, 100, 0]))
def test_ordinary_rows_are_neither_header_nor_total(seed, length, width, most):
    rng = np.random.default_rng(seed)
    values = rng.integers(0, most, (length, width)) if most else rng.normal(size=(length, width)).round(2)
    cells, sums = values.astype(str).tolist(), ColumnSums(range(width))
    for row in cells:
        sums.add(row, ".")
    assert not sums.is_total(cells[-1], ".", [])
    assert judge_first_row(cells[0], cells[1:]) == "values"


def test_a_finding_gives_the_line_of_its_item(cli, echo):
    Path("t.csv").write_text("# made today\na,b\n1,2\n\n3,4\n5,60\n7,8\n")
    assert "item 2: t.csv, line 6" in cli(echo("float[n,2]"), "--feed", "t.csv", "--range", 10).out
    assert "t.csv, lines 6 to 7" in cli("model.onnx", "--feed", "t.csv", "--range", 10, "--batch_size", 2).out


@pytest.mark.parametrize("headings", ["p_0,p_1", "prob0,prob1", "Score 0,Score 1"])
@pytest.mark.parametrize("way", ["input", "feed"])
def test_the_columns_of_classes_are_checked(headings, way):
    job = {way: {"x": CHANCES}, "expect": "t.csv", "fail_on_skipped": True}
    Path("t.csv").write_text(f"id,label,{headings}\n7,1,0.25,0.75\n8,0,0.875,0.125\n")
    assert run(SCORES, **job)["exit_code"] == 0
    Path("t.csv").write_text(f"id,label,{headings}\n7,1,0.25,0.75\n8,0,0.625,0.375\n")
    assert errors(run(SCORES, **job))[0]["tensor"] == "probabilities"


def test_columns_that_cannot_be_placed_never_pass_in_silence(cli):
    np.save("x.npy", CHANCES)
    job = save(SCORES), "--input", "x.npy", "--fail_on_skipped"
    Path("t.csv").write_text("label,stays,leaves\n1,0.25,0.75\n0,0.875,0.125\n")
    cli(*job, "--expect", "t.csv").refused("nothing takes stays, leaves", "--columns probabilities:A,B")
    assert cli(*job, "--expect", "t.csv", "--columns", "probabilities:stays,leaves").code == 0
    assert cli(*job, "--expect", "label:t.csv").code == 0

    Path("t.csv").write_text("class_id,p_0,p_1\n0,0.25,0.75\n1,0.875,0.125\n")
    cli(*job, "--expect", "t.csv").refused("no column for label", "class_id")

    Path("t.csv").write_text("label,confidence\n1,0.1\n0,0.1\n")
    result = cli(*job, "--expect", "t.csv")
    assert (result.code, "no output takes confidence" in result.err) == (1, True)


def test_one_table_holds_the_inputs_and_what_is_expected():
    Path("t.csv").write_text("a,b,label\n0.25,0.75,1\n0.875,0.125,0\n")
    report = run(SCORES, feed="t.csv", columns="x:a,b", expect="t.csv", fail_on_skipped=True)
    assert (report["exit_code"], report["findings"]) == (0, [])
