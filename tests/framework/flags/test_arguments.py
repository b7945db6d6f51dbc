import re
from pathlib import Path

import pytest
from absl.flags import FLAGS
from hypothesis import given
from hypothesis import strategies as st

import lar
from lar.flags import split_pairs

from support import ROOT, load_json, save


@pytest.mark.parametrize(
    "words", ["--warmup_iter 3", "--warmup-iter=3", "-warmup_iter 3", "--warmup_iter 7 --warmup_iter 3e0"]
)
def test_spellings(cli, words):
    cli(*words.split(), save(), "--report", "r.json")
    assert load_json("r.json")["timing"]["warmup_iterations"] == 3


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        ("--model-info", True),
        ("--model_info --nomodel_info", False),
        ("--no-model-info", False),
        ("--model_info=0", False),
    ],
)
def test_switches(cli, words, shown):
    assert ("Runtime Model Info" in cli(save(), *words.split()).out) == shown


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("model.onnx --rnage 1", "Did you mean --range?"),
        ("model.onnx --profile --verbose=false", "the flag --verbose=false follows"),
        ("model.onnx --profile -h", "the flag -h follows"),
        ("model.onnx --profile", "needs a value"),
        ("model.onnx --profile=", "expected a value"),
        ("model.onnx --strict false", "takes no value"),
        ("model.onnx --strict=perhaps", "true or false"),
        ("model.onnx extra", "stray argument 'extra'"),
        ("extra model.onnx", "stray argument 'extra'"),
        ("model.onnx –iter=3", "Did you mean --iter"),
        ("model.onnx --iter 0", "at least 1"),
        ("model.onnx --iter 2.5", "whole number"),
        ("model.onnx --iter nan", "whole number"),
        ("model.onnx --warmup_iter -1", "at least 0"),
        ("model.onnx --multithread 100000", "from 1 to 1024"),
        ("--profile model.onnx", "--profile took model.onnx"),
        ("", "no model given"),
    ],
)
def test_bad_usage(cli, words, message):
    save()
    cli(*words.split()).refused(message)


def test_help_is_short_and_helpfull_is_grouped(cli):
    short, full = cli("--help").out.splitlines(), cli("--helpfull").out.splitlines()
    assert len(short) <= 56
    assert ["--check_all" in short[4], "--range" in short[6], "--profile" in short[8]] == [True] * 3
    assert max(map(len, short + full)) <= 80
    for job in ("Find the node that broke the numbers", "Check an export", "Get a verified smaller model"):
        assert short[short.index(f"{job}:") + 1].startswith("  lar ") and job in full
    assert full.index("Check an export") < full.index("dims:") < full.index("See where the time goes")
    assert "Other plugins" not in full, "each built-in plugin with flags belongs in lar_plugins.JOBS"
    assert set(re.findall(r"--\w+", " ".join(short))) <= set(re.findall(r"--\w+", " ".join(full)))
    assert full[full.index("range:") + 1].startswith("  --range R")
    assert cli("--version").out.startswith(f"lar {lar.__version__} ")


def test_keywords_are_checked_like_flags():
    with pytest.raises(lar.UsageError, match="Did you mean --iter"):
        lar.run(save(), itr=3)
    with pytest.raises(lar.UsageError, match="at least 1"):
        lar.run(save(), iter=0)


def test_a_plugins_flags_stay_out_of_absls_own():
    class Plugin:
        def lar_add_flags(self, flags):
            flags.add_value("is_parsed", "A method of absl's has this name.", parse=len, default="no number")
            flags.add_value("broken", "Its parser has a bug.", parse=abs)

        def lar_configure(self, run):
            run.report["value"] = run.flags["is_parsed"]

    assert lar.run(save(), plugins=[Plugin()], is_parsed="abc")["value"] == 3
    assert lar.run(save(), plugins=[Plugin()])["value"] == "no number" and "is_parsed" not in FLAGS
    with pytest.raises(TypeError):
        lar.run(save(), plugins=[Plugin()], broken=1)


def test_two_plugins_cannot_declare_one_flag():
    class Rival:
        @lar.hookimpl
        def lar_add_flags(self, flags):
            flags.add_switch("range", "Mine.")

    with pytest.raises(lar.Fault, match="range and Rival both declare --range"):
        lar.run(save(), plugins=[Rival()])


@given(
    st.lists(st.text("ab:;/.я ", min_size=1, max_size=6).map(str.strip).filter(bool), min_size=1, unique=True)
)
def test_names_may_hold_anything(names):
    pairs = [(name, f"file{number}.npy") for number, name in enumerate(names)]
    assert list(split_pairs([";".join(map(":".join, pairs))], names)) == pairs


@pytest.mark.parametrize(
    "content",
    [
        "--iter=3\n--report=my #1.json".replace("my #1.json", '"my #1.json"'),
        "\ufeff# it's a comment\r\n\r\n  --iter 3  # so is this\r\n--report 'my #1.json'\r\n",
        '// also a comment\n--iter\t3 --report "my #1.json"',
        "--iter \\\n  3 \\\n--report 'my #1.json'\n",
        "# lar flag file, version 1\r--iter\u00a03\r--report=my' #1'.json",
    ],
)
def test_flag_files_as_people_write_them(cli, content):
    Path("my.flags").write_bytes(content.encode())
    assert cli(save(), "--flagfile", "my.flags").code == 0
    assert load_json("my #1.json")["timing"]["iterations"] == 3


def test_backslashes_in_a_flag_file_are_kept():
    Path("my.flags").write_text(r"--range 9 --range_ignore ^\d+\.w$")
    assert r"--range_ignore ^\d+\.w$ matches no tensor" in lar.run(save(), flagfile="my.flags")["notes"]


def test_flag_files_nest_and_later_flags_win(cli):
    Path("team").mkdir()
    Path("team/base.flags").write_text("--iter 2 --warmup_iter 5")
    Path("team/ci.flags").write_text("--flagfile base.flags\n--report r.json\nmodel.onnx")
    save()
    cli("--flagfile=team/ci.flags", "--iter=4")
    assert load_json("r.json")["timing"].items() >= {"iterations": 4, "warmup_iterations": 5}.items()
    assert lar.run("model.onnx", iter=4, flagfile="team/base.flags")["timing"]["iterations"] == 4


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"--iter 3\n--itre 4", "my.flags, line 2: unknown flag --itre"),
        (b"\n\n--report 'r.json", "line 3: the quote ' is never closed"),
        (b"iter=3", "Did you mean --iter"),
        (b"--report my report.json", "Quote a value"),
        (b"--flagfile my.flags", "includes itself"),
        (b"--flagfile other.flags", "cannot read the flag file other.flags"),
        (b"# lar flag file, version 2", "newer lar"),
        ("--iter 3".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_bad_flag_files(cli, content, message):
    Path("my.flags").write_bytes(content)
    cli(save(), "--flagfile", "my.flags").refused(message)


def test_a_flag_at_the_end_of_a_file_does_not_swallow_the_model(cli):
    Path("my.flags").write_text("--report")
    cli("--flagfile", "my.flags", save()).refused("needs a value")


@pytest.mark.parametrize("config", sorted((ROOT / "configs").glob("*.flags")), ids=lambda path: path.stem)
def test_the_ready_configs_run(cli, config):
    assert cli(save(), "--flagfile", config).code == 0
