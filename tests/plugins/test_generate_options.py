"""The other options, on a model that generates."""

import csv
import json
import re
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest
from speeding import Clinic

import lar
from lar.context.clock import Clock
from lar.generation.cache import HostCache
from lar.generation.model import LanguageModel

import decoders
from decoders import WORDS, export, ids_of
from support import errors, failure, load_json, run, save

PROMPTS = ["the cat sat on the mat", "a dog", "it was very red and", "not big", "the rug"]


def overflowing(convention, position):
    """The model overflows as soon as it meets this position."""
    folder, decoder = export(convention, eos_token_id=[])
    for path in Path(folder).glob("*.onnx"):
        model = onnx.load(path)
        for weight in (
            w for w in model.graph.initializer if w.name == "places" and "encoder" not in path.name
        ):
            places = onnx.numpy_helper.to_array(weight).copy()
            places[position, 0] = 1e6
            weight.CopyFrom(onnx.numpy_helper.from_array(places, "places"))
        onnx.save(model, path)
    return folder, decoder


@pytest.mark.parametrize("convention", ["optimum", "merged", "encoder, merged", "encoder, paired"])
def test_the_range_check_names_the_step_and_the_token_and_saves_them(convention, cli):
    folder, decoder = overflowing(convention, 4)
    step, flags = 4 if decoder.has_encoder else 3, {"prompt": "a dog", "range": 1e5, "range_ignore": "mask/"}
    assert run(folder, generate=step, **flags)["range"]["passed"]

    report = run(folder, generate=8, repro="case", **flags)
    (finding,), token = errors(report), decoder.greedy(ids_of("a dog"), 8, ())[step - 1]
    assert [finding[key] for key in ("node", "call", "step", "token")] == [
        "/model/places",
        "decode",
        step,
        token,
    ]
    assert f"step {step} (decode), on the token {token} '{WORDS[token]}'" in finding["details"][-1]
    for command in (report["repro"]["command"], report["repro"]["step"]["command"]):
        result = cli(*shlex.split(command)[1:])
        assert (result.code, "/model/places" in result.out) == (1, True)


def test_the_range_check_sees_the_encoder_and_passes_over_masks():
    folder, _ = export("encoder, paired")
    finding = failure(folder, generate=3, prompt="a dog", range=1)
    assert (finding["call"], finding["scope"]) == ("encode", ["encoder_model.onnx"])
    report = run(folder, generate=3, prompt=PROMPTS[:2], range=1e4, range_harmful=True, check_var_value=1)
    assert (report["exit_code"], report["range"]["passes"], report["range"]["coverage"]["complete"]) == (
        0,
        4,
        True,
    )


@pytest.mark.parametrize(("convention", "labels"), [("genai", []), ("encoder, merged", ["encode"]), ("encoder, paired", ["encode"])])  # fmt: skip
def test_profiles_keep_the_phases_apart_and_sum_the_layers(convention, labels, cli):
    folder, _ = export(convention, eos_token_id=[])
    result = cli(folder, "--generate", 5, "--prompt", PROMPTS[0], "--profile", "p.json", "--report", "r.json", "--export_csv", "p.csv", "--iter", 2)  # fmt: skip
    report, labels, down = (
        lar.read_report("r.json"),
        [*labels, "prefill", "decode"],
        "/model/layers.*/mlp/down_proj",
    )
    assert (result.code, "layers.*" in result.out, down in json.dumps(report["results"])) == (0, True, True)
    for section in (load_json("p.json"), report["benchmark"]):
        assert list(section["phases"]) == labels
        for label, length in (("prefill", 1 if "encode" in labels else 6), ("decode", 1)):
            kernels = [e for e in section["operators"] if (e["phase"], e["layer"]) == (label, down)]
            (summed,) = (layer for layer in section["phases"][label]["layers"] if layer["name"] == down)
            assert [kernel["output_shapes"] for kernel in kernels] == [[[1, length, 32]]] * 2
            assert summed["typical_us"] == pytest.approx(sum(kernel["typical_us"] for kernel in kernels))
    runs = [event for event in load_json("p.json")["traceEvents"] if event.get("cat") == "Run"]
    assert (
        list(dict.fromkeys(event["name"].split()[0] for event in sorted(runs, key=lambda e: e["ts"])))
        == labels
    )
    assert {row["phase"] for row in csv.DictReader(Path("p.csv").read_text().splitlines())} == set(labels)


@pytest.fixture
def slowed(monkeypatch):
    """A plugin with a clock on which a call takes 2 ms, but 20 ms for the phase that its folder names."""
    call, now_ns = HostCache.call, [0]

    def wait(seconds):
        now_ns[0] += round(seconds * 1e9)

    def call_slowly(self, part, inputs, describe):
        slow = "slow_steps" if describe(inputs).label == "decode" else "slow_start"
        wait(0.02 if part.model.path.parent.name == slow else 0.002)
        return call(self, part, inputs, describe)

    class Slowed:
        def lar_configure(self, run):
            run.pace.clock = Clock(lambda: now_ns[0], wait)

    monkeypatch.setattr(HostCache, "call", call_slowly)
    monkeypatch.setattr(lar.Engine, "_now_ns", lambda _: now_ns[0])
    return Slowed()


def test_versus_and_baselines_go_by_the_time_of_a_token_and_not_by_the_length_of_a_text(slowed, cli):
    for name in ("model", "slow_start"):
        export(folder=name, eos_token_id=[])
    export(folder="slow_steps", eos_token_id=decoders.Decoder().greedy(ids_of("a dog"), 2, ())[1])
    job = {"prompt": "a dog", "iter": 6, "warmup_iter": 0, "plugins": [slowed]}
    section = run("slow_steps", generate=3, versus="model", **job)["versus"]
    rates = [section[side]["tokens_per_second"] for side in ("model", "other")]
    assert (section["verdict"], rates) == ("slower", [50, 500])

    run("model", generate=5, report="base.json", **job)
    for name, each, first in (("slow_steps", 10, 1), ("slow_start", 1, 10)):
        report = run(name, generate=5, baseline="base.json", **job)
        assert report["baseline"]["ratios"] == pytest.approx({"each_token": each, "first_token": first})
        assert report["exit_code"] == 1
    cli("model/model.onnx", "--baseline", "base.json", "--max_time", 0.01).refused(
        "only one", "is a generation"
    )


def test_a_text_keeps_its_lines_and_its_indentation(monkeypatch, cli):
    code = "def f():\n    return 1"
    monkeypatch.setattr(LanguageModel, "text_of", lambda *_, **__: code)
    shown = cli(
        export()[0], "--generate", 2, "--prompt", "a dog", "--report", "r.json", "--html", "p.html"
    ).out
    (result,) = (one for one in load_json("r.json")["results"] if one["name"] == "generation")
    assert result["blocks"][-1] == {"type": "verbatim", "text": code, "title": "text"}
    assert "\ntext\n  def f():\n      return 1\n" in shown
    assert re.search(f"<pre[^>]*>\\s*{re.escape(code)}</pre>", Path("p.html").read_text("utf-8"))


def test_fitting(capfd):
    job = {"generate": 3, "fitting": True, "max_time": 0.5, "plugins": [Clinic([], {})], "quiet": False}
    report = run(export("genai")[0], **job)
    shown = capfd.readouterr().out
    assert (report["exit_code"], "time a token" in shown, "differs" in shown) == (0, True, False)


@pytest.mark.parametrize(("axis", "tokens"), [("prompt_tokens", [1 * 4, 1 * 7]), ("batch", [2 * 18, 5 * 18])])
def test_a_sweep(axis, tokens, cli):
    result = cli(
        export("genai")[0], "--generate", 3, "--sweep", f"{axis}=2,5", "--iter", 1, "--report", "r.json"
    )
    points = lar.read_report("r.json")["sweep"]["points"]
    assert [point["cache_bytes"] for point in points] == [count * 2 * 2 * 32 * 4 for count in tokens]
    assert (result.code, "tokens/s" in result.out.partition("sweep over")[2]) == (0, True)


def test_a_data_set_of_prompts_resumes_and_runs_on_workers_and_threads(cluster):
    folder, decoder = export("genai")
    Path("prompts.txt").write_text("\n".join(PROMPTS))
    job, expected = {"text": "prompts.txt", "generate": 6, "batch_size": 2}, [decoder.greedy(ids_of(p), 6) for p in PROMPTS]  # fmt: skip
    assert run(folder, **job, output_folder="out", iter=1)["generation"]["tokens"] == expected[:2]
    with pytest.raises(lar.UsageError, match="a change in --generate"):
        run(folder, **job | {"generate": 7}, ckpt="out")
    for way in ({"ckpt": "out"}, {"scheduler": cluster}, {"thread": 2}):
        assert run(folder, **job, **way)["generation"]["tokens"] == expected
    stored = [row[row >= 0].tolist() for outputs in lar.read_outputs("out") for row in outputs["tokens"]]
    assert stored == expected


def test_expect_holds_the_tokens():
    folder, decoder = export(eos_token_id=[])
    made = decoder.greedy(ids_of("a dog"), 4, ())
    for tokens, code in ((made, 0), ([*made[:3], made[3] + 1], 1)):
        flags = {"expect": f"tokens:{json.dumps([tokens])}", "compare_ignore": "token_logits"}
        assert run(folder, generate=4, prompt="a dog", **flags)["exit_code"] == code


@pytest.mark.parametrize("convention", ["genai", "encoder, paired"])
def test_a_plugins_rewrite_reaches_every_file(convention):
    class Negate(lar.graph.Pass):
        name = "negate"

        def rewrite(self, model):
            for weight in (w for w in model.graph.initializer if w.name == "head"):
                weight.CopyFrom(onnx.numpy_helper.from_array(-decoders.W["head"], "head"))

        def lar_rewrite(self, run):
            run.graph_model.apply(self)

    folder, decoder = export(convention, eos_token_id=[])
    report = run(folder, generate=2, prompt="a dog", plugins=[Negate()], compare="unoptimized", min_snr=60)
    text, source = ([decoders.START], ids_of("a dog")) if decoder.has_encoder else (ids_of("a dog"), None)
    for _ in range(2):
        text.append(int(decoder.logits(text, source)[-1].argmin()))
    assert (report["generation"]["tokens"], report["model"]["passes"], report["exit_code"]) == (
        [text[-2:]],
        ["negate"],
        0,
    )


def test_packed_weights_count_as_parameters():
    model = """g (float[1,40] x, int64[1] i) => (float[1,3] y, float[1,32] e) {
        y = com.microsoft.MatMulNBits<K=40, N=3, bits=4, block_size=32>(x, w, scales)
        e = com.microsoft.GatherBlockQuantized<bits=4, block_size=32>(table, i, steps) }"""
    weights = {"w": np.zeros((3, 2, 16), np.uint8), "scales": np.ones(6, np.float32)}
    weights |= {"table": np.zeros((5, 16), np.uint8), "steps": np.ones((5, 1), np.float32)}
    info = run(save(model, domains=("com.microsoft",), **weights), model_info=True)["model_info"]
    assert (info["parameters"], info["parameter_bytes"]) == (40 * 3 + 5 * 32, 96 + 24 + 80 + 20)
