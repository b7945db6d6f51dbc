"""--blame, on models that onnxruntime's own tools have made, held to the models that they make of one part."""

import ast
from pathlib import Path

import numpy as np
import onnx
import pytest
from converting import WIDTH, layers, normal, snr_of
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.transformers.float16 import convert_float_to_float16

from lar_plugins.checks.blame.result import describe

from decoders import export
from generated import Generated, quantise
from support import parse, run, save, warnings

INPUTS = {"t0": normal(40, WIDTH)}


def blame(model, other, inputs=INPUTS, **flags):
    return run(
        model, compare=other, input=inputs, blame=True, **{"outputs_only": True, "min_snr": -50, **flags}
    )


def nodes(report):
    return [part["nodes"] for part in report["blame"]["parts"]]


def test_each_figure_is_that_of_quantising_that_node_alone(cli):
    model = layers(outlier=2)
    quantize_dynamic(save(model), "int8.onnx", per_channel=True, reduce_range=True)
    report = blame("model.onnx", "int8.onnx")
    assert (nodes(report)[0], len(nodes(report)), report["findings"]) == (["/layer.3/MatMul"], 6, [])
    for part in report["blame"]["parts"]:
        quantize_dynamic(
            "model.onnx", "one.onnx", per_channel=True, reduce_range=True, nodes_to_quantize=part["nodes"]
        )
        assert part["snr_db"] == pytest.approx(snr_of("one.onnx", model, INPUTS), abs=0.3)
    table, worst = describe(report["blame"]).blocks[1], report["blame"]["parts"][0]
    alone, share, others, name = table.rows[0]
    assert (alone.value, share, name) == (worst["snr_db"], worst["share"], "/layer.3/MatMul")
    quantize_dynamic("model.onnx", "one.onnx", per_channel=True, reduce_range=True, nodes_to_exclude=[name])
    assert others.value == pytest.approx(snr_of("one.onnx", model, INPUTS), abs=0.3)

    np.save("x.npy", INPUTS["t0"])
    result = cli("model.onnx", "--compare", "int8.onnx", "--input", "x.npy", "--blame")
    excluded = ast.literal_eval(result.out.partition("nodes_to_exclude=")[2].splitlines()[0])
    quantize_dynamic(
        "model.onnx", "rest.onnx", per_channel=True, reduce_range=True, nodes_to_exclude=excluded
    )
    assert (result.code, excluded[0]) == (1, "/layer.3/MatMul")
    promised = report["blame"]["without_those"]["snr_db"]
    assert snr_of("rest.onnx", model, INPUTS) == pytest.approx(promised, abs=0.3)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_clamp_that_the_quantiser_dropped_is_not_blamed(form):
    lines = (f"[conv{n}] c{n} = Conv(r{n}, w{n}) [relu{n}] r{n + 1} = Relu(c{n})" for n in range(4))
    weights = {f"w{n}": normal(8, 8, 1, 1, seed=n, scale=0.5) for n in range(4)}
    weights["w2"][0, 0] = -300  # It costs the other weights their digits, and the Relu hides its own result.
    source = f"g (float[1,8,9,9] r0) => (float[1,8,9,9] y) {{ {' '.join(lines)} [soft] y = Softsign(r4) }}"
    model, inputs = parse(source, **weights), {"r0": normal(1, 8, 9, 9)}
    report = blame(model, quantise(model, inputs, form, "int8.onnx"), inputs)
    worst, second, *_ = report["blame"]["parts"]
    assert (worst["nodes"][0], report["findings"]) in (("conv2", []), ("relu2", []))
    assert "conv2" in worst["nodes"] and second["snr_db"] > worst["snr_db"] + 15
    assert ["soft"] not in nodes(report)


@pytest.mark.parametrize("seed", range(5))
def test_a_planted_fault_is_the_only_part(seed):
    graph = Generated(seed)
    other = save(graph.model("{t} = Mul({right}, k)", k=np.float32(1.2)), "other.onnx")
    report = blame(graph.model(), other, graph.inputs)
    assert (nodes(report), report["findings"]) == ([[f"n{graph.victim}"]], [])


def test_float16_is_blamed_on_the_node_that_loses_digits_and_not_on_those_that_move_them():
    source = """g (float[n,64] t0) => (float[64,n] y) { [product] a = MatMul(t0, w) [shift] b = Add(a, k)
        [turn] c = Transpose(b) [back] d = Sub(c, k) [last] y = Tanh(d) }"""
    model = parse(source, w=normal(64, 64, scale=0.1), k=np.float32(500))
    half = save(convert_float_to_float16(onnx.load(save(model)), keep_io_types=True), "half.onnx")
    order = nodes(blame(model, half, strict_float16=True))
    assert sorted(order[:2]) == [["back"], ["shift"]] and ["turn"] not in order


def test_parts_that_only_work_together_are_not_blamed():
    """One model has moved a factor from a weight to the next, as SmoothQuant does."""
    other = layers(4)
    for stored, factor in zip(other.graph.initializer, (8, 1 / 8, 1, 1.01), strict=True):
        stored.CopyFrom(
            onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(stored) * factor, stored.name)
        )
    report = blame(layers(4), save(other, "other.onnx"))
    assert nodes(report) == [["/layer.3/MatMul"]] == [report["blame"]["nodes_to_exclude"]]
    assert "work only with others" in warnings(report)[0]["message"]


def test_a_difference_that_no_part_holds_is_said():
    source = "g (float[n,64] t0) => (float[n,64] {0}) {{ {0} = {1}(t0) }}"
    report = blame(source.format("y", "Relu"), save(source.format("z", "Abs"), "other.onnx"))
    assert "finds no part" in warnings(report)[0]["message"] and not nodes(report)


def test_many_parts_go_from_coarse_to_fine_and_within_the_time():
    quantize_dynamic(save(layers(80, outlier=50)), "int8.onnx", per_channel=True, reduce_range=True)
    section = blame("model.onnx", "int8.onnx")["blame"]
    assert (section["parts"][0]["nodes"], section["complete"]) == (["/layer.51/MatMul"], True)
    assert len({name for part in section["parts"] for name in part["nodes"]}) == 80
    hurried = blame("model.onnx", "int8.onnx", max_time=1e-6)
    assert not hurried["blame"]["complete"] and hurried["blame"]["trials"] < 4


@pytest.mark.parametrize("convention", ["genai", "encoder, merged"])
def test_a_language_model(convention):
    folder, _ = export(convention)
    file = next(Path(export(convention, "other")[0]).glob("*model_merged.onnx"), Path("other/model.onnx"))
    model = onnx.load(file)
    (stored,) = (stored for stored in model.graph.initializer if stored.name.endswith("down1"))
    stored.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(stored) * 1.2, stored.name))
    onnx.save(model, file)
    report = run(folder, compare="other", prompt="the cat sat", generate=4, max_kl=99, blame=True)
    ((first, *_),) = nodes(report)
    assert "layers.1/mlp/down_proj" in first and not report["findings"]


def test_what_cannot_be_blamed(cli):
    model = save(layers(2))
    cli(model, "--blame").refused("needs --compare with another")
    cli(model, "--blame", "--compare", "unoptimized").refused("needs --compare with another")
    cli(quantise(layers(2), INPUTS, "QDQ", "q.onnx"), "--blame", "--compare", model).refused(
        "float model first"
    )
