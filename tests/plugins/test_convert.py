"""--convert: the quantising kinds, and what all kinds have in common. Plain onnxruntime judges the files."""

import os
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import pytest
from converting import WIDTH, convert, kept, layers, normal, plain_outputs, result_of, snr, snr_of

import lar
from lar.context.clock import Clock
from lar_plugins.transform.convert import option
from lar_plugins.transform.convert.verifier import Verifier

from decoders import export, ids_of
from generated import Generated
from support import contents, errors, load_json, parse, run, save, warnings

pytestmark = pytest.mark.usefixtures("no_built_in_remedies")

DATA, UNSEEN = normal(30, WIDTH), {"t0": normal(200, WIDTH, seed=9)}
PROMPTS = ["the cat sat on the mat", "a dog", "it was very red and"]
HALVING = {"prompt": PROMPTS[0], "generate": 2, "convert": "float16", "convert_output": "half"}


@pytest.fixture(autouse=True)
def short_race(monkeypatch):
    """The fewest turns that give a verdict will do."""
    monkeypatch.setattr(option, "RACE_SECONDS", 0.002)


def operators(path="out.onnx"):
    return {node.op_type for node in onnx.load(path).graph.node}


@pytest.mark.parametrize(
    ("kind", "bound", "operator", "precision"),
    [
        ("int8", 25, "MatMulInteger", "float32"),
        ("int8_static", 24, "QuantizeLinear", "float32"),
    ],
)
def test_only_the_node_that_hurts_is_kept(kind, bound, operator, precision):
    model = layers(outlier=2)
    report = convert(model, kind, DATA, min_snr=bound)
    section = report["convert"]
    assert [(e["node"], e["precision"]) for e in section["kept"]] == [("/layer.3/MatMul", precision)]
    assert snr_of("out.onnx", model, UNSEEN) > bound - 1 and operator in operators()
    assert section["bytes"] == os.path.getsize("out.onnx") < 0.5 * section["original_bytes"]

    everything = convert(model, kind, DATA, min_snr=-20, min_agreement=0)["convert"]
    assert (everything["kept"], everything["verifications"], everything["is_independent"]) == ([], 1, True)
    assert snr_of("out.onnx", model, UNSEEN) < bound - 2


def test_the_result_has_highlights_and_explains_the_nodes_that_were_kept():
    report = convert(layers(outlier=2), "int8", DATA, min_snr=25)
    result, section = result_of(report, "convert"), report["convert"]
    verdict, _, but = result["summary"].partition(", but it is ")
    assert (result["verdict"], verdict) == ("passed", "wrote out.onnx, within --min_snr 25")
    assert but.endswith("times slower than the original") == (section["speed"]["verdict"] == "slower")
    size, accuracy, *_ = result["highlights"]
    assert (size["value"], accuracy["words"]) == (
        os.path.getsize("out.onnx"),
        section["held_back"]["summary"],
    )
    *_, sentence, table, _ = result["blocks"]
    assert "accuracy with only those nodes converted" in sentence["text"]
    assert {column["title"]: column["values"] for column in table["columns"]} == {
        "kept in": ["float32"],
        "node": ["/layer.3/MatMul"],
        "why it is not in int8": [kept(report)["/layer.3/MatMul"]],
    }


def test_a_failed_check_stops_the_job():
    report = convert(layers(2), "int8", DATA, range=0.1)
    assert (result_of(report, "convert")["verdict"], os.path.exists("out.onnx")) == ("stopped", False)


def test_the_figure_is_that_of_the_saved_file():
    model, inputs = layers(), {"t0": DATA}
    section = convert(model, "int8", input=inputs)["convert"]
    (output,) = section["searched"]["outputs"]
    assert output["snr_db"] == pytest.approx(snr_of("out.onnx", model, inputs), abs=0.05)
    assert (section["gates"], section["held_back"]) == ({"min_snr": 20, "min_agreement": 99}, None)


@pytest.mark.parametrize("kind", ["int8", "int8_static"])
@pytest.mark.parametrize("seed", range(4))
def test_generated_graphs(kind, seed):
    graph = Generated(seed)
    data = normal(12, *graph.shape[1:])
    assert convert(graph.model(), kind, data, min_snr=15)["convert"]["passed"]
    assert snr_of("out.onnx", graph.model(), {"x": data[:1]}) > 11


@pytest.mark.parametrize("kind", ["int8", "int8_static", "int4"])
def test_a_tied_embedding_and_a_gemm(kind):
    source = """g (int64[n] ids) => (float[n,200] y) {
        e = Gather(table, ids)  h = Gemm<transB = 1>(e, w, b)  t = Transpose(table)  y = MatMul(h, t) }"""
    model = parse(source, table=normal(200, WIDTH), w=normal(96, WIDTH)[:WIDTH], b=normal(WIDTH))
    section = convert(model, kind, np.arange(30), min_snr=3, min_agreement=0)["convert"]
    assert (section["kept"], section["converted_nodes"]) == ([], 3)
    assert snr_of("out.onnx", model, {"ids": np.arange(200)}) > 14
    assert section["bytes"] < (0.22 if kind == "int4" else 0.55) * section["original_bytes"]


@pytest.mark.parametrize("kind", ["int8", "int4"])
def test_a_branch_that_never_ran_is_not_changed_unseen(kind):
    source = """g (float[n,64] x) => (float[n,64] y) { size = Size(x) has_items = Cast<to=9>(size) y = If<
        then_branch = t () => (float[n,64] a) { [busy] a = MatMul(x, w) },
        else_branch = e () => (float[n,64] b) { [idle] b = MatMul(x, v) }>(has_items) }"""
    report = convert(parse(source, w=normal(64, 64), v=normal(64, 64, seed=1)), kind, DATA, min_snr=10)
    assert (kept(report), report["convert"]["converted_nodes"]) == (
        {"idle": "it did not run on these inputs"},
        1,
    )


@pytest.mark.parametrize("kind", ["float16", "int8", "int8_static", "int4"])
def test_a_bound_that_no_model_meets(kind):
    Path("out.onnx").write_text("older")
    report = convert(layers(2), kind, DATA[:6], min_snr=150)
    assert report["exit_code"] == 1 and "the best has" in errors(report)[0]["message"]
    assert 20 < report["convert"]["searched"]["snr_db"] < 150
    assert (result_of(report, "convert")["verdict"], len(errors(report))) == ("failed", 1)
    assert (Path("out.onnx").read_text(), sorted(os.listdir())) == (
        "older",
        ["data.npy", "model.onnx", "out.onnx"],
    )


def test_items_that_are_held_back_steer_only_after_they_have_failed_and_then_do_not_count():
    endings = []
    for large in range(4):  # A calibration without the large item fails on it.
        data = np.stack([DATA[0] * (100 if number == large else 1 + number / 99) for number in range(4)])
        report = convert(layers(1), "int8_static", data, min_snr=10, convert_hold_back=50)
        section, facts = report["convert"], str(result_of(report, "convert")["blocks"][0])
        assert snr_of("out.onnx", layers(1), {"t0": data[large : large + 1]}) > 10
        assert ("have steered the search" in facts) != section["is_independent"]
        endings.append(
            (section["items"].get("spent"), section["items"]["held_back"], section["is_independent"])
        )
    assert {(1, 1, True), (2, 2, False)} <= set(endings)


def test_a_regression_is_not_judged_as_classes_by_its_name():
    source = "g (float[n,64] x) => (float[n,3] predictions) { predictions = MatMul(x, w) }"
    model = parse(source, w=normal(64, 3) * np.float32([1, 1e-3, 1e-3]))
    section = convert(model, "int8", DATA)["convert"]
    (expected,), (actual,) = (plain_outputs(each, {"x": UNSEEN["t0"]}) for each in (model, "out.onnx"))
    assert (section["task"]["name"], "max_kl" in section["gates"]) == ("regression", False)
    assert section["task"]["agreement"] > 0.99 and min(map(snr, expected.T, actual.T)) > 20


def test_nothing_is_verified_on_outputs_that_could_not_show_a_fault():
    source = "g (float[n,64] x) => (float[n,64] y) { a = MatMul(x, w) y = Relu(a) }"
    report = convert(parse(source, w=-abs(normal(64, 64))), "int8", abs(DATA))
    assert "could not have seen a fault" in errors(report)[0]["message"]
    assert (result_of(report, "convert")["verdict"], os.path.exists("out.onnx")) == ("failed", False)


@pytest.mark.parametrize("kind", ["float16", "int8", "int8_static", "int4"])
def test_names_and_metadata_stay(kind):
    model = layers(2)
    model.doc_string, model.producer_name, model.graph.node[0].doc_string = "what it is", "maker", "first"
    onnx.helper.set_model_props(model, {"licence": "MIT"})
    model.graph.node[0].metadata_props.add(key="namespace", value="layer.0")
    convert(model, kind, DATA[:3])
    saved = onnx.load("out.onnx")
    assert (saved.doc_string, saved.producer_name, saved.graph.name) == ("what it is", "maker", "g")
    assert list(saved.metadata_props) == list(model.metadata_props)
    assert (list(saved.graph.input), list(saved.graph.output)) == (
        list(model.graph.input),
        list(model.graph.output),
    )
    (first,) = (node for node in saved.graph.node if node.doc_string == "first")
    assert first.name.startswith("/layer.0/MatMul") and first.metadata_props[0].value == "layer.0"


def test_the_same_seed_gives_the_same_file_with_its_weights_apart():
    onnx.save(layers(outlier=2), "model.onnx", save_as_external_data=True, location="weights")
    contents = []
    for _ in range(2):
        assert convert("model.onnx", "int8", DATA, min_snr=25)["convert"]["files"][0] == "out.onnx.data"
        contents.append([Path(name).read_bytes() for name in ("out.onnx", "out.onnx.data")])
    assert contents[0] == contents[1]
    assert snr_of("out.onnx", layers(outlier=2), UNSEEN) > 24


@pytest.mark.parametrize("has_one", [False, True])
def test_ctrl_c_keeps_the_best_verified_model(has_one, monkeypatch, cli):
    verify = Verifier.verify

    def verify_and_stop(self, proposal):
        result = verify(self, proposal)
        if result.passed or not has_one:
            raise KeyboardInterrupt
        return result

    monkeypatch.setattr(Verifier, "verify", verify_and_stop)
    np.save("data.npy", DATA)
    flags = ["--feed", "data.npy", "--min_snr", 25, "--convert_output", "out.onnx", "--report", "r.json"]
    result = cli(save(layers(outlier=2)), "--convert", "int8", *flags)
    assert (result.code, load_json("r.json")["convert"]["complete"], "stopped early" in result.out) == (
        130,
        False,
        True,
    )
    assert set(os.listdir()) - {"data.npy", "model.onnx", "r.json"} == ({"out.onnx"} if has_one else set())
    assert not has_one or snr_of("out.onnx", layers(outlier=2), UNSEEN) > 24


def test_what_the_data_cannot_show_is_said(cli):
    assert "prove little" in warnings(convert(layers(2), "int8"))[0]["message"]
    assert "nothing to hold back" in warnings(convert(layers(2), "int8", input={"t0": DATA}))[0]["message"]
    assert convert(layers(2), "int8", np.tile(DATA[:3], (9, 1)))["convert"]["items"] == {
        "searched": 2,
        "held_back": 1,
    }
    assert convert(layers(2), "int8", fail_on_skipped=True)["exit_code"] == 1


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--convert int8", "needs --convert_output"),
        ("--convert_output o.onnx", "does nothing without --convert"),
        ("--convert int8 --convert_output o.onnx --headroom 2", "does nothing without --convert float16"),
        ("--convert int9 --convert_output o.onnx", "int8_static"),
        ("--convert int8 --convert_output model.onnx", "would overwrite"),
        ("--convert int8 --convert_output o.ort", "must name an .onnx file"),
        ("--convert int8 --convert_output folder", "must name an .onnx file"),
        ("--convert int8 --convert_output no/o.onnx", "does not exist"),
        ("--convert int8 --convert_output o.onnx --compare_ignore .", "nothing to measure"),
        ("--convert int8 --convert_output o.onnx --input_range 3e38,3e38", "gives NaN"),
    ],
)
def test_bad_flags(flags, words, cli):
    cli(save(layers(3)), *flags.split()).refused(words)
    assert os.listdir() == ["model.onnx"]


def test_a_random_model_cannot_be_judged(cli):
    source = "g (float[n,64] x) => (float[n,64] y) { a = MatMul(x, w) r = RandomNormalLike(a) y = Add(a, r) }"
    model = save(parse(source, w=normal(64, 64, scale=0.1)))
    cli(model, "--convert", "int8", "--convert_output", "o.onnx").refused("own runs differ")


@pytest.mark.parametrize(
    "convention", ["optimum", "genai", "hybrid", "paired", "encoder, merged", "encoder, paired"]
)
def test_a_language_model_becomes_a_folder_that_says_the_same(convention):
    folder, decoder = export(convention)
    Path("prompts.txt").write_text("\n".join(PROMPTS))
    section = run(folder, text="prompts.txt", generate=6, convert="float16", convert_output="half", iter=3)[
        "convert"
    ]
    assert section["held_back"]["top1_agreement"] == 1
    assert set(os.listdir("half")) == {*os.listdir(folder), ".lar-converted.json"}
    report = run("half", prompt=PROMPTS, generate=6, strict_float16=True, check_cache=True)
    assert report["generation"]["tokens"] == [decoder.greedy(ids_of(prompt), 6) for prompt in PROMPTS]
    assert not errors(report)


@pytest.mark.parametrize("convention", ["genai", "merged"])
def test_a_language_model_is_searched_on_a_text(convention):
    folder, _ = export(convention)
    Path("text.txt").write_text(" ".join(PROMPTS * 8))
    job = {"text": "text.txt", "window": 20, "iter": None, "max_kl": 0.05}
    section = run(folder, convert="int4", convert_output="small", **job)["convert"]
    assert section["trials"] and not any("did not run" in entry["reason"] for entry in section["kept"])
    assert run(folder, compare="small", **job)["exit_code"] == 0


def test_only_what_the_model_needs_goes_into_the_folder():
    folder, _ = export()
    for name in ("hf_token.txt", "my_config.json", "vocab_notes.txt", "tokenizer_config.json"):
        Path(folder, name).write_text("{}")
    assert run(folder, **HALVING)["exit_code"] == 0
    needed = {"model.onnx", "tokenizer.json", "tokenizer_config.json", "generation_config.json"}
    assert {name for name in os.listdir("half") if name[0] != "."} == needed


def test_a_folder_is_replaced_only_where_lar_wrote_it(cli):
    job = [export("paired")[0], *(f"--{flag}={value}" for flag, value in HALVING.items())]
    other, _ = export("genai", "half")
    before = contents(other)
    cli(*job).refused("half holds", "which lar did not write")
    assert contents(other) == before

    shutil.rmtree("half")
    assert cli(*job).code == 0
    Path("half/README.md").write_text("mine")
    assert run(export("genai", "single")[0], **HALVING)["exit_code"] == 0
    assert {name for name in os.listdir("half") if name[0] != "."} == {*os.listdir("single"), "README.md"}

    Path("half/generation_config.json").write_text('{"eos_token_id": 3}')
    before = contents("half")
    cli(*job).refused("generation_config.json, which has changed since lar wrote it")
    assert contents("half") == before


@pytest.mark.parametrize("seconds", [20, 60, 120])
def test_max_time_bounds_the_whole_job(seconds):
    """On this clock, each run of a model takes one second."""
    now = [0]

    class Slow:
        def lar_configure(self, run):
            run.pace.clock = Clock(lambda: now[0] * 10**9)

    def run_slowly(*arguments):
        now[0] += 1
        return plain(*arguments)

    plain = onnxruntime.InferenceSession.run
    with mock.patch.object(onnxruntime.InferenceSession, "run", run_slowly):
        report = convert(layers(24, outlier=2), "int8", DATA, min_snr=25, max_time=seconds, plugins=[Slow()])
    assert now[0] <= seconds + 2 and not report["convert"]["complete"]
    assert report["convert"]["passed"] == os.path.exists("out.onnx") == (report["exit_code"] == 0)


def test_a_folder_is_not_written_over_its_original(cli):
    folder, _ = export("encoder, merged")
    cli(folder, "--convert", "float16", "--convert_output", folder).refused("would overwrite")
    cli(folder, "--convert", "float16", "--convert_output", "one.onnx").refused("must name a folder")


def test_a_plugin_that_fails_the_run_at_its_end_keeps_the_model_from_being_written():
    class Veto:
        @lar.hookimpl(tryfirst=True)
        def lar_after_run(self, run):
            run.add_finding(lar.Finding("veto", "error", "no"))

    convert(layers(2), "int8", DATA, plugins=[Veto()])
    run(layers(2), train=True, iter=2, save_model="trained.onnx", plugins=[Veto()])
    assert {path.name for path in Path().iterdir()} == {"data.npy", "model.onnx"}
