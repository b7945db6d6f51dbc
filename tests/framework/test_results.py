"""A Result in each of the five formats, read back by parsers that know nothing of lar."""

import math
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from junitparser import Error, Failure, JUnitXml, Skipped
from markdown_it import MarkdownIt

import lar
from lar import Finding, Result, Verdict
from lar.results import Chart, Column, Coverage, Facts, Figure, Series, Table, Verbatim, markdown, terminal

from support import ROOT, errors, load_json, run, save

EXAMPLE = ROOT / "examples/check_response.py"
FROZEN = "g (float[n,2] x, float[n,2] frozen) => (float[n,2] y) { y = Exp(x) }"
FILES = {"report": "r.json", "html": "r.html", "export_markdown": "r.md", "export_junit": "r.xml"}
FLAGS = [f"--{flag}={file}" for flag, file in FILES.items()]
NASTY = "</td><img src=x onerror=a> | `a` ``` *b* _c_ [d](e) ![f](g) $h$ @i #1 &amp; \\ www.j.org http://k.org ]]> \x1b[31m\x00"


class Adds:
    def __init__(self, *results):
        self.results = results

    def lar_add_results(self, run):
        for result in self.results:
            run.add_result(result)


def read_markdown(source):
    html = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(source)
    return ElementTree.fromstring(f"<body>{html.replace('<br>', '<br/>')}</body>")


def rows_of(tree):
    return [["".join(cell.itertext()) for cell in row] for row in tree.iter("tr")]


def read_cases():
    (suite,) = JUnitXml.fromfile("r.xml")
    return {case.name: case for case in suite}


def outcomes():
    return {name: [type(entry) for entry in case.result] for name, case in read_cases().items()}


def test_a_plugins_table_and_chart_are_in_all_five_formats(cli):
    assert len(EXAMPLE.read_text("utf-8").splitlines()) <= 44
    shown = cli(save(FROZEN), "--plugin", EXAMPLE, "--check_response", *FLAGS)
    assert shown.code == 1 and "check_response check failed: no output depends on frozen" in shown.out
    for lines in (shown.out, read_cases()["check_response"].system_out):
        assert re.search(r"x +100%\n +frozen +0%\n\nResponse by input\n +share +█▁ +0 to 1\n", lines), lines
    assert read_cases()["check_response"].result[0].message == "no output depends on frozen"

    (stored,) = (result for result in load_json("r.json")["results"] if result["name"] == "check_response")
    table, chart = stored["blocks"]
    assert (stored["verdict"], table["columns"][1]["values"], chart["series"][0]["y"]) == (
        "failed",
        [1, 0],
        [1, 0],
    )

    source = Path("r.md").read_text("utf-8")
    assert "no output depends on frozen" in source
    assert {("x", "100%"), ("frozen", "0%"), ("share", "█▁", "0 to 1")} <= set(
        map(tuple, rows_of(read_markdown(source)))
    )

    section = (
        Path("r.html").read_text("utf-8").partition('data-key="check_response"')[2].partition("</section>")[0]
    )
    assert 'data-value="1">100%<' in section and 'class="bars' in section

    # The stored report needs no plugin.
    before = {file: Path(file).read_bytes() for file in FILES.values()}
    for file in ("r.html", "r.md", "r.xml"):
        Path(file).unlink()
    assert cli("r.json", *FLAGS[1:]).code == 0
    assert {file: Path(file).read_bytes() for file in FILES.values()} == before


def test_the_example_passes_a_sound_model_and_refuses_one_without_floats(cli):
    shown = cli(ROOT / "examples/block.onnx", "--plugin", EXAMPLE, "--check_response")
    assert (shown.code, "check_response: passed, 0 ignored" in shown.out) == (0, True)
    model = save("g (int64[2] x) => (int64[2] y) { y = Neg(x) }")
    cli(model, "--plugin", EXAMPLE, "--check_response").refused(
        "--check_response: the model has no float input"
    )


GAP = Finding("own", "warning", "skipped one", data={"gap": True})


@pytest.mark.parametrize(
    ("fields", "verdict", "code", "junit", "headline"),
    [
        ({"verdict": Verdict.PASSED}, "passed", 0, [], "own: passed, so"),
        ({"verdict": Verdict.FAILED}, "failed", 1, [Failure], "own: FAILED, so"),
        ({"verdict": Verdict.PASSED, "findings": [Finding("own", "error", "no")]}, "failed", 1, [Failure], "own: FAILED, so"),
        ({"findings": [Finding("own", "error", "no")]}, "failed", 1, [Failure], "own: FAILED, so"),
        ({"verdict": Verdict.PASSED, "findings": [GAP]}, "partial", 0, [], "own: passed in part, so"),
        ({"verdict": Verdict.PASSED, "coverage": Coverage(4, 5, "item", 0, [])}, "partial", 0, [], "own: passed on 4 of 5 items, so"),
        ({"verdict": Verdict.PASSED, "coverage": Coverage(0, 5, "item", 0, [])}, "stopped", 0, [Skipped], "own: stopped, so"),
        ({"verdict": Verdict.UNDECIDED}, "undecided", 0, [Skipped], "own: undecided, so"),
        ({"verdict": Verdict.NOT_APPLICABLE}, "not_applicable", 0, [Skipped], "own: not applicable, so"),
        ({}, None, 0, None, "own: so"),
    ],
)  # fmt: skip
def test_every_format_has_the_same_verdict(capsys, fields, verdict, code, junit, headline):
    report = run(save(), plugins=[Adds(Result("own", "Own", "so", **fields))], quiet=False, **FILES)
    assert (report["results"][-1]["verdict"], report["exit_code"], len(errors(report))) == (
        verdict,
        code,
        code,
    )
    assert outcomes().get("own") == junit
    assert headline in capsys.readouterr().out.splitlines()
    assert headline in Path("r.md").read_text("utf-8") and headline in Path("r.html").read_text("utf-8")


def test_a_failure_after_the_result_or_without_one_fails_its_test_case():
    class Late(Adds):
        def lar_after_run(self, run):
            run.report["listed"] = {"passed": False}
            for check in ("own", "bare"):
                run.add_finding(Finding(check, "error", "too late"))

    report = run(save(), plugins=[Late(Result("own", "Own", "so", verdict=Verdict.PASSED))], **FILES)
    assert report["results"][-1]["verdict"] == "failed"
    assert outcomes() == {"run": [], "own": [Failure], "bare": [Failure], "listed": [Failure]}
    (suite,) = JUnitXml.fromfile("r.xml")
    assert (suite.tests, suite.failures, suite.errors) == (4, 3, 0)


class Counts(lar.Check):
    name, title, obstacle, is_required = "counts", "Counts", None, False

    def lar_create_option(self):
        self.seen = []
        return self

    def why_not(self, run):
        return self.obstacle

    def check(self, run, iteration):
        self.seen.append(iteration.inputs["x"].item())

    def result(self, run):
        return Result(self.name, self.title, "", data=self.seen)


@pytest.mark.parametrize(
    ("iterations", "seen", "verdict"), [(None, [0, 1, 2], "passed"), (2, [0, 1], "partial")]
)
def test_a_check_is_given_each_item_and_its_coverage_is_measured(iterations, seen, verdict):
    report = run(save(), plugins=[Counts()], feed={"x": np.arange(3, dtype="f")}, iter=iterations)
    assert (report["counts"], report["results"][-1]["verdict"]) == (seen, verdict)


def test_a_check_that_does_not_apply_is_not_run():
    (check := Counts()).obstacle = "no luck"
    result = run(save(), plugins=[check])["results"][-1]
    assert (check.seen, result["verdict"], result["summary"]) == ([], "not_applicable", "no luck")


def test_a_check_that_cannot_merge_its_state_refuses_workers():
    with pytest.raises(lar.UsageError, match="excludes --workers"):
        run(save(), plugins=[Counts()], workers=2)


@pytest.mark.parametrize("arguments", [["--input=absent.npy"], ["--no_such_flag"]])
def test_a_run_that_did_not_finish_leaves_no_earlier_pass(cli, arguments):
    assert cli(save(), "--range=9", *FLAGS).code == 0
    assert outcomes() == {"run": [], "range": []}
    assert cli(save(), "--range=9", *FLAGS, *arguments).code == 2
    assert outcomes() == {"run": [Error]}
    assert "Did not finish" in Path("r.md").read_text("utf-8") and "Passed" not in Path("r.md").read_text(
        "utf-8"
    )


def test_a_document_that_replaces_an_earlier_one_has_the_real_error(cli):
    cli(save(), *FLAGS)
    cli("absent.onnx", *FLAGS).refused("absent.onnx")
    assert "no such model" in read_cases()["run"].result[0].message


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_late_error_reaches_the_documents_that_are_already_written(cli):
    cli(save(), "--range=9", *FLAGS, "--html=/dev/full").refused("/dev/full")
    assert (outcomes()["run"], load_json("r.json")["exit_code"]) == ([Error], 2)


def test_the_example_takes_no_nan_for_a_change(cli):
    model = save("g (float[2] x, float[2] unused) => (float[2] y) { a = Neg(x) y = Sqrt(a) }")
    assert "no output depends on unused" in cli(model, "--plugin", EXAMPLE, "--check_response").out


def test_a_file_of_the_users_survives_faulty_flags(cli):
    Path("r.md").write_text("# Notes")
    cli(save(), "--export_markdown=r.md", "--no_such_flag").refused()
    assert Path("r.md").read_text() == "# Notes"


def test_text_stays_text(capsys):
    chart = Chart(NASTY, [Series(NASTY, [0], [1])], x_title=NASTY)
    blocks = [
        NASTY,
        Facts({NASTY: NASTY}, NASTY),
        Table([NASTY], [[NASTY]]),
        chart,
        Verbatim(f"a\n  {NASTY}"),
    ]
    findings = [Finding(NASTY, "error", NASTY, details=[NASTY])]
    run(save(), plugins=[Adds(Result(NASTY, NASTY, NASTY, blocks, findings=findings))], quiet=False, **FILES)
    printable = lar.text.printable(NASTY)
    assert "\x1b" not in capsys.readouterr().out
    assert read_cases()[printable].result[0].message == printable
    tree = read_markdown(Path("r.md").read_text("utf-8"))
    assert {element.tag for element in tree.iter()}.isdisjoint({"a", "img", "em", "s"})
    assert [printable, printable] in rows_of(tree)
    assert f"a\n  {printable}\n" in [code.text for code in tree.iter("code")]
    assert "<img" not in Path("r.html").read_text("utf-8")


@given(st.text("ab1 .)-+=*_#>|`\\:~[]!<&", min_size=1, max_size=8).map(str.strip).filter(bool))
def test_any_paragraph_reads_back_from_markdown(words):
    (paragraph,) = read_markdown(markdown._escaped(words))
    assert (paragraph.tag, paragraph.text, len(paragraph)) == ("p", words, 0)


def test_cells_keep_their_numbers():
    rows = [(np.float32(1500), Figure(3, "three"), None), (math.inf, None, None), (2.5, np.int64(1000), None)]
    table = Table([Column("time", lar.text.duration), "count", "empty"], rows, brief=2)
    result = Result("own", "Own", "", [table])
    assert terminal.render(result) == [
        "    time  count",
        "  1.50 s  three",
        "   inf s      -",
        "  and 1 more; --report lists all",
    ]
    times, counts = run(save(), plugins=[Adds(result)])["results"][-1]["blocks"][0]["columns"]
    assert (times["values"], counts["values"], counts["words"]) == (
        [1500, "Infinity", 2.5],
        [3, None, 1000],
        ["three", "", "1,000"],
    )


@given(st.lists(st.floats(), min_size=1, max_size=200), st.booleans())
def test_any_series_has_a_sparkline_that_fits(values, is_log):
    ((_, bars, extent),) = terminal.sparklines(
        Chart("c", [Series("s", range(len(values)), values)], is_log=is_log)
    )
    assert len(bars) <= terminal.SPARKLINE_WIDTH
    assert ("not finite" in extent) == (not np.isfinite(values).all())


def test_a_result_that_cannot_be_stored_is_a_fault_of_its_plugin():
    with pytest.raises(lar.Fault, match=r"plugin .*lar_add_results.*a Result cannot hold"):
        run(save(), plugins=[Adds(Result("own", "Own", "", details=[[1, 2]]))])


def test_the_reports_results_are_lars_own():
    with pytest.raises(lar.Fault, match="wrote the report's results"):
        run(save(), plugins=[Adds(Result("results", "Own", "", data=[1]))])


def test_figures_of_an_interrupted_run_fail_no_check():
    class Interrupts(Adds):
        def lar_after_iteration(self):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(save(), plugins=[Interrupts(Result("own", "Own", "so", verdict=Verdict.FAILED))], **FILES)
    assert (outcomes(), load_json("r.json")["findings"]) == ({"run": [Error], "own": [Skipped]}, [])


def test_a_gate_that_was_not_reached_is_skipped():
    run(save(), range=1e-3, versus="unoptimized", max_regression="5%", **FILES)
    assert outcomes() == {"run": [], "range": [Failure], "versus": [Skipped]}
