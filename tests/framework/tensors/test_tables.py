"""CSV and TSV files. pandas and numpy write them, or they are spelled as a spreadsheet saves them."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import lar

from support import f32, run, save

VALUES = np.random.default_rng(0).normal(size=(5, 3)) * [1, 1e4, 1e-7]
FRAME = pd.DataFrame(VALUES, columns=["a", "b", "c"])
PEOPLE = """g (float[n,1] age, int64[n,1] visits, string[n,1] home_town) => (float[n,1] y, string[n,1] town)
    { v = Cast<to=1>(visits) y = Add(age, v) town = Identity(home_town) }"""
CLASSIFIER = """g (float[n,3] x) => (int64[n] label, seq(map(string, float)) chances) {
    label = ArgMax<axis=1, keepdims=0>(x)
    chances = ai.onnx.ml.ZipMap<classlabels_strings=["owl", "cat", "dog"]>(x)
}"""
CHANCES = f32([[0.5, 0.25, 0.25], [0.125, 0.125, 0.75]])


def write(content, name="t.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


WRITERS = {
    "pandas": lambda path: FRAME.to_csv(path, index=False),
    "index": lambda path: FRAME.to_csv(path),
    "index saved twice": lambda path: (FRAME.to_csv(path), pd.read_csv(path).to_csv(path)),
    "no header": lambda path: FRAME.to_csv(path, index=False, header=False),
    "numbered": lambda path: pd.DataFrame(VALUES).to_csv(path, index=False),
    "numbered with index": lambda path: pd.DataFrame(VALUES).to_csv(path),
    "tabs": lambda path: FRAME.to_csv(path, sep="\t", index=False),
    "german": lambda path: FRAME.to_csv(path, sep=";", decimal=",", index=False, encoding="utf-8-sig"),
    "quoted commas": lambda path: FRAME.to_csv(path, decimal=",", index=False, lineterminator="\r\n"),
    "all quoted": lambda path: FRAME.to_csv(path, quoting=csv.QUOTE_ALL),
    "numpy": lambda path: np.savetxt(path, VALUES),
    "numpy's header": lambda path: np.savetxt(path, VALUES, delimiter=",", header="a,b,c"),
    "numpy's comment": lambda path: np.savetxt(path, VALUES, header="made today\nby me"),
    "spaced": lambda path: np.savetxt(path, VALUES, delimiter=", "),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_matrix_as_it_is_saved(given, items, meets, writer):
    WRITERS[writer]("t.csv")
    assert_array_equal(given("float[n,3]", "t.csv"), f32(VALUES), strict=True)
    assert_array_equal(np.concatenate(items("float[n,m]", "t.csv", batch_size=2)), f32(VALUES), strict=True)
    assert meets("float[n,3]", f32(VALUES), "t.csv")


@pytest.mark.parametrize(
    "content",
    [
        'age,visits,home_town\n1250.5,3,"Ayr, UK"\n,1000,NA\n',
        "\ufeffHome Town;VISITS; Age \r\nAyr, UK;3;1250,5\r\n\r\n;;\r\nNA;1000;\r\n;;\r\n",
        "sep=;\nage;visits;home_town\n1.250,5;3;Ayr, UK\n#N/A;1.000;NA\n",
        'Patients,,,\n,,,\nage,visits,home_town,\n"1,250.5",3.0,"Ayr, UK",\nNaN,1e3,NA,\n',
        'id\tage\tvisits\thome_town\tnote\na\t1250.5\t3\tAyr, UK\t"two\nlines"\nb\tnull\t1000\tNA\t\n',
        'age, visits, home_town\r1250.5, 3, "Ayr, UK"\rnan, 1000, NA',
    ],
)
def test_a_column_for_each_input(fed, content):
    inputs = fed(save(PEOPLE), input=write(content))
    assert_array_equal(inputs["age"], f32([[1250.5], [np.nan]]), strict=True)
    assert inputs["visits"].tolist() == [[3], [1000]]
    assert inputs["home_town"].tolist() == [["Ayr, UK"], ["NA"]]


@pytest.mark.parametrize(
    ("declared", "content", "flags", "expected"),
    [
        ("float[n]", "x\n1,5\n2\n", {}, [1.5, 2]),
        ("float[n,1]", "1,5\n2,5\n", {"decimal": "comma"}, [[1.5], [2.5]]),
        ("float[n,2]", "1,5\n2,5\n", {}, [[1, 5], [2, 5]]),
        ("float[n,1]", 'x\n1\n""\n3\n', {}, [[1], [np.nan], [3]]),
        ("float[n,2]", "1,\n2,\n", {}, [[1, np.nan], [2, np.nan]]),
        ("float[n,2]", "1,250;2\n3;4\n", {"decimal": "point"}, [[1250, 2], [3, 4]]),
        ("float[n,2]", "1,250;2\n3;4\n", {"decimal": "comma"}, [[1.25, 2], [3, 4]]),
        ("float[n,2]", "-inf,\u22122\n1\u00a0000.5,+.5\n", {}, [[-np.inf, -2], [1000.5, 0.5]]),
        ("float[3]", "1,2,3\n", {}, [1, 2, 3]),
        ("float[1,3]", "1\n2\n3\n", {}, [[1, 2, 3]]),
        ("float[1,1,2,2]", "1,2\n3,4\n", {}, [[[[1, 2], [3, 4]]]]),
        ("float[n,2,2]", "1,2,3,4\n", {}, [[[1, 2], [3, 4]]]),
        ("float[n,2]", "label,x_1,x_0\n7,1,2\n", {}, [[2, 1]]),
        ("float[n,2]", "id,b,a\nk,1,2\n", {"columns": "A,b"}, [[2, 1]]),
        ("float[n,2]", "7,1,2\n", {"columns": "x:2-3"}, [[1, 2]]),
        ("int64[n,2]", "0,1\n9007199254740993,-1\n", {}, [[0, 1], [2**53 + 1, -1]]),
        ("bool[n,2]", "a,b\nTRUE,False\n0,1\n", {}, [[True, False], [False, True]]),
        ("string[n]", "x\n007\nyes, please\n", {}, ["007", "yes, please"]),
        ("string[n]", "x\n# one\ntwo\n", {}, ["# one", "two"]),
    ],
)
def test_cells_and_shapes(given, declared, content, flags, expected):
    value = given(declared, write(content), **flags)
    assert_array_equal(value, np.array(expected, value.dtype), strict=True)


@pytest.mark.parametrize(
    ("declared", "content", "words"),
    [
        ("float[n,2]", "", "has no rows"),
        ("float[n,2]", "a,b\n", "a header, and no rows"),
        ("float[n,2]", "a,b\n1,2\n3\n", "line 3, has 1 cell, but its header 2"),
        ("float[n,2]", "a,b\n1,2\n3,4,5\n", "line 3, has 3 cells"),
        ("float[n,2]", "a,b\n1,2\n3,4%\n", "line 3, has '4%' in b, which is not a number"),
        ("float[n,2]", "1,oops\n3,4\n", "line 1, has 'oops'"),
        ("float[n,2]", "#DIV/0!,#DIV/0!\n3,4\n", "line 1, has '#DIV/0!'"),
        ("float[n,2]", "#DIV/0!,\n3,4\n", "line 1, has '#DIV/0!'"),
        ("float[n,2]", "1,2\n3,4\n# the end\n", "A comment may stand only above"),
        ("float[n,2]", "a;b\n1,250;2\n", "may mark decimals or thousands"),
        ("float[n,2]", "a;b\n1.250;2\n", "may mark decimals or thousands"),
        ("float[n,2]", "a;b\n1,5;2\n2.5;3\n", "with a decimal point, but line 2 has '1,5'"),
        ("float[n,2]", 'a,b\n1,"2\n3,4\n', "A quote may be left open"),
        ("float[n,2]", "a,b\n1,1e39\n", "does not fit the float32"),
        ("float[n,2]", "a,b,c\n1,2,3\n", "--columns x:A,B"),
        ("float[n,1]", "1,5\n2,5\n", "--decimal comma"),
        ("float[n,1]", "id,x\na,1\nb,2\nTotal,3\n", "line 4, looks like a row of totals"),
        ("float[n,1]", "x,x\n1,2\n", "several columns named like x"),
        ("float[n,3]", "1\n2\n3\n", "3 rows and 1 column"),
        ("float[1,2]", "1,2\n3,4\n", "--feed gives the rows"),
        ("int64[n,2]", "a,b\n1,2.5\n", "'2.5' in b, which does not fit the int64"),
        ("int64[n,2]", "a,b\n1,\n", "does not fit the int64"),
        ("uint8[n,1]", "256\n", "does not fit the uint8"),
        ("bool[n,1]", "2\n", "does not fit the bool"),
        ("string[n]", "good\nbad\n", "only its name can show the header"),
        ("float[n,2]", "é,b\n1,2\n".encode("cp1252"), "not UTF-8"),
        ("float[n,2]", "a,b\n1,2\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_refusals(cli, echo, declared, content, words):
    cli(echo(declared), "--input", write(content)).refused("t.csv", words)


def test_a_slip_in_a_header_is_not_made_up_for(cli):
    model, table = save(PEOPLE), write("age,vists,home_town\n1,2,Ayr\n")
    cli(model, "--feed", table).refused("no column for visits", "nothing takes vists")
    assert cli(model, "--feed", table, "--columns", "visits:vists").code == 0
    cli(model, "--feed", table, "--columns", "visits:vist").refused("no column 'vist'")
    cli(model, "--columns", "visits:vists").refused("which no table gives")


def test_what_is_passed_over_is_said(cli, echo):
    table = write("Report\n\nid;x\na;1,5\n\nb;\nc;1.000\n")
    notes = cli(echo("float[n]"), "--input", table, "--iter", 1).err
    for words in ("3 rows of x, with decimal commas", "1 row above", "over id", "1 empty row", "thousands"):
        assert words in notes
    assert "1 missing value for NaN, the first in line 6" in notes


@pytest.mark.parametrize(
    ("content", "words"), [("0,1\n2,3\n", "for values"), ("0,1\n2.5,3.0\n", "for pandas' header")]
)
def test_a_first_row_that_counts_from_zero_gets_a_note(cli, echo, content, words):
    assert words in cli(echo("float[n,2]"), "--input", write(content), "--iter", 1).err


def test_every_row_of_a_long_table(iterations):
    """Rows are read in blocks, whose edges may fall anywhere among line breaks and wide characters."""
    numbers = np.arange(3000)
    towns = [f'é "{n}"' + "\r\n" * (n % 3) + "," for n in numbers]
    frame = pd.DataFrame({"age": numbers / 8, "visits": numbers, "home_town": towns})
    frame.to_csv("t.csv", index=False, encoding="utf-8-sig")
    seen = iterations(save(PEOPLE), feed="t.csv", batch_size=700, iter=None)
    for name in frame:
        assert np.concatenate([each.inputs[name] for each in seen]).ravel().tolist() == frame[name].tolist()


def test_a_fault_far_down_is_refused_before_the_run(cli, echo):
    cli(echo("float[n,2]"), "--feed", write("1,2\n" * 2000 + "3,x\n")).refused("line 2001")


@pytest.mark.parametrize("way", ["input", "feed"])
@pytest.mark.parametrize(
    ("content", "passes"),
    [
        ("1,2\n3,4\n5,6\n", True),
        ("y_1;y_0\n2;1\n4;3\n6,0;5\n", True),
        ("1,2\n3,4\n5,7\n", False),
        ("1,2\n3,4\n5,\n", False),
        ("1,2\n5,6\n3,4\n", False),
        ("y_1,y_0\n1,2\n3,4\n5,6\n", False),
        ("1\n3\n5\n", False),
        ("1,2,0\n3,4,0\n5,6,0\n", False),
    ],
)
def test_expected_values(meets, way, content, passes):
    flags = {"batch_size": 2} if way == "feed" else {}
    assert meets("float[n,2]", f32([[1, 2], [3, 4], [5, 6]]), write(content), way, **flags) == passes


@pytest.mark.parametrize("content", ["1,2\n3,4\n", "1,2\n3,4\n5,6\n7,8\n", "1,2,3\n4,5,6\n", "1,2,3,4,5,6\n"])
def test_other_rows_never_pass(meets, content):
    values = f32([[1, 2], [3, 4], [5, 6]])
    assert not meets("float[n,m]", values, write(content))
    with pytest.raises(lar.UsageError, match="and the feed has 3"):
        meets("float[n,m]", values, "t.csv", "feed")


@pytest.mark.parametrize(("taken", "made"), [("[n]", "[n]"), ("[n,1]", "[n,1]"), ("[n]", "[]")])
@pytest.mark.parametrize("batch_size", [1, 2])
def test_a_column_is_expected_of_a_vector(taken, made, batch_size):
    model = save(f"g (float{taken} x) => (float{made} y) {{ y = Neg(x) }}")
    for last, passes in ((-3, True), (3, False)):
        table = write(f"x,y\n1,-1\n2,-2\n3,{last}\n")
        assert run(model, feed=table, expect=table, batch_size=batch_size)["expect"]["passed"] == passes


def test_expected_text_and_a_misspelt_output(cli):
    model, people = save(PEOPLE), write("age,visits,home_town\n1,2,Ayr\n3,4,Ely\n", "people.csv")
    assert cli(model, "--feed", people, "--expect", write("Town,Y\nAyr,3\nEly,7\n")).code == 0
    assert cli(model, "--feed", people, "--expect", write("town,y\nAyr,3\nely,7\n")).code == 1
    cli(model, "--feed", people, "--expect", write("towns,y\nAyr,3\nEly,7\n")).refused("no column for town")
    assert "no value was given for town" in cli(model, "--feed", people, "--expect", write("y\n3\n7\n")).out


@pytest.mark.parametrize("way", ["input", "feed"])
@pytest.mark.parametrize(
    ("source", "content", "passes"),
    [
        ("t.csv", "label,cat,dog,owl\n0,0.25,0.25,0.5\n2,0.125,0.75,0.125\n", True),
        ("t.csv", "label,owl,cat,dog\n0,0.25,0.25,0.5\n2,0.125,0.75,0.125\n", False),
        ("t.csv", "label,cat,dog,owl\n0,0.25,0.25,0.5\n1,0.125,0.75,0.125\n", False),
        ("chances:t.csv", "0.5,0.25,0.25\n0.125,0.125,0.75\n", True),
        ("chances:t.csv", "0.5,0.25,0.25\n0.125,0.75,0.125\n", False),
        ("chances:t.csv", "p_dog,p_cat,p_owl\n0.25,0.25,0.5\n0.75,0.125,0.125\n", True),
        ("chances:t.csv", "p_dog,p_cat,p_owl\n0.5,0.25,0.25\n0.125,0.125,0.75\n", False),
        ("chances:right.npy", "", True),
        ("chances:wrong.npy", "", False),
    ],
)
def test_probabilities_are_expected_of_a_zipmap(way, source, content, passes):
    write(content)
    np.save("right.npy", CHANCES)
    np.save("wrong.npy", CHANCES[:, ::-1])
    report = run(save(CLASSIFIER, domains=("ai.onnx.ml",)), **{way: {"x": CHANCES}}, expect=source)
    assert report["expect"]["passed"] == passes


@pytest.mark.parametrize(
    ("source", "header", "words"),
    [
        ("chances:t.csv", "cat,owl,wolf", "no column for the class dog"),
        ("t.csv", "label,owl,cat", "no column for the class dog"),
    ],
)
def test_a_header_that_contradicts_the_classes(source, header, words):
    write(f"{header}\n0.5,0.25,0.25\n0.125,0.125,0.75\n")
    with pytest.raises(lar.UsageError, match=words):
        run(save(CLASSIFIER, domains=("ai.onnx.ml",)), input={"x": CHANCES}, expect=source)


def test_a_resume_needs_the_same_columns(cli, echo):
    command = [echo("float[n,1]"), "--feed", write("a,b\n1,2\n3,4\n"), "--output_folder", "o", "--ckpt", "o"]
    assert cli(*command, "--columns", "a", "--iter", 1).code == 0
    cli(*command, "--columns", "b").refused("the feed for x")
    assert cli(*command, "--columns", "a").code == 0
    assert [outputs["y"].item() for outputs in lar.read_outputs("o")] == [1, 3]


def test_among_binaries_an_array_goes_before_its_table(echo, fed):
    model = echo("float[1,2]")
    Path("job").mkdir()
    write("1,2\n", "job/x.csv")
    assert fed(model, binaries="job")["x"].tolist() == [[1, 2]]
    np.save("job/x.npy", f32([[3, 4]]))
    assert fed(model, binaries="job")["x"].tolist() == [[3, 4]]


def test_a_table_on_a_cluster(echo, cluster):
    FRAME.to_csv("t.csv", sep=";", decimal=",")
    flags = {"columns": "c,a", "scheduler": cluster, "output_folder": "out", "expect": "y:y.csv"}
    FRAME[["c", "a"]].to_csv("y.csv")
    assert run(echo("float[n,2]"), feed="t.csv", iter=None, **flags)["expect"]["passed"]
    assert_array_equal([outputs["y"][0] for outputs in lar.read_outputs("out")], f32(VALUES[:, [2, 0]]))
