from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.numpy_helper import to_array

from generated import Generated
from support import f32, failure, fetch_every_tensor, load_json, parse, run, save, save_ort, warnings

CHAIN = "g (float[3] x) => (y) { [first] t = Neg(x) [second] y = Exp(t) }"
LOOP = """g (float[1] x) => (y) <int64 n = {3}> {
    [loop] y = Loop(n, "", x) <body = b (int64 i, bool c, float[1] s) => (bool c, float[1] t) { [step] t = Add(s, s) }> }"""


def stored(folder):
    tensors = map(onnx.load_tensor, Path(folder).glob("test_data_set_0/*.pb"))
    return {tensor.name: to_array(tensor) for tensor in tensors}


def test_every_tensor_is_saved_as_plain_onnxruntime_computes_it():
    graph = Generated(0)
    run(graph.model(), input=graph.inputs, bin_io_dump="deep/dump", tensor_budget=0.01)
    truth, found = graph.inputs | fetch_every_tensor(graph.model(), graph.inputs), stored("deep/dump")
    assert found.keys() == truth.keys()
    for name, value in truth.items():
        np.testing.assert_allclose(found[name], value, atol=1e-5)
    index = load_json("deep/dump/lar.json")
    assert (index["schema"], {entry["name"] for entry in index["files"]}) == (1, truth.keys())


@pytest.mark.parametrize("flag", ["bin_io_dump", "bin_out_dump"])
@pytest.mark.parametrize(
    "model",
    [
        LOOP,
        "g (string[2] s, bool b, float[0] none) => (t, c, e) { t = Identity(s) c = Not(b) e = Neg(none) }",
        "g (float16[2] x) => (y) { wide = Cast<to=16>(x) y = Cast<to=17>(wide) }",
        "g (seq(float[2]) xs, optional(float[2]) o) => (n, has, more) { n = SequenceLength(xs) has = OptionalHasElement(o) a = ConcatFromSequence<axis=0>(xs) more = SequenceConstruct(a, a) }",
    ],
)
def test_dumps_are_read_back(model, flag):
    run(model, seed=1, **{flag: "dump"})
    report = run(model, seed=2, input="dump", expect="dump", maxerr=0, strict=True)
    assert report["expect"]["passed"]
    assert report["expect"]["outputs_not_checked"] == []


def test_a_classifier_with_maps_is_read_back():
    model = parse(
        'g (float[1,2] x) => (y) { y = ai.onnx.ml.ZipMap<classlabels_strings=["a","b"]>(x) }',
        domains=["ai.onnx.ml"],
    )
    run(model, bin_out_dump="dump")
    assert run(model, input="dump", expect="dump")["expect"]["passed"]
    assert failure(model, seed=5, expect="dump")["index"][0] == 0


def test_each_trip_is_saved_and_checked():
    run(LOOP, input="x:[1]", bin_io_dump="dump", io_dump="log.txt")
    path = "dump/test_data_set_0/tensor_0_trip_1.pb"
    assert to_array(onnx.load_tensor(path)).tolist() == [4]
    assert (
        "step (Add) in body of loop (Loop), trip 2: s float32 {1}, s float32 {1} -> t"
        in Path("log.txt").read_text()
    )
    onnx.save_tensor(onnx.numpy_helper.from_array(f32([5]), "t"), path)
    assert failure(LOOP, input="dump", expect="dump")["trips"] == [1]


def test_a_line_for_each_operator():
    run(CHAIN, input="x:[0,NaN,-1000]", io_dump="log.txt", iter=3)
    assert Path("log.txt").read_text().splitlines() == [
        "# lar io dump, version 1",
        "# iteration 0",
        "input -> x float32 {3} min=-1000 max=0 mean=-500 nan=1 [0, NaN, -1000]",
        "first (Neg): x float32 {3} -> t float32 {3} min=-0 max=1000 mean=500 nan=1 [-0, NaN, 1000]",
        "second (Exp): t float32 {3} -> y float32 {3} min=1 max=1 mean=1 nan=1 inf=1 [1, NaN, inf]",
    ]


def test_a_failing_model_is_dumped_as_far_as_it_gets(cli):
    model = save("g (float[3] x, int64[1] i) => (y) { [fine] t = Neg(x) [bad] y = Gather(t, i) }")
    cli(model, "--input", "i:[7]", "--io_dump", "log.txt").refused("bad")
    *_, fine, last = Path("log.txt").read_text().splitlines()
    assert fine.startswith("fine (Neg)")
    assert last.startswith("# the model failed here")


def test_the_filter(cli):
    run(CHAIN, bin_io_dump="dump", io_dump="log.txt", dump_filter="^fir")
    assert stored("dump").keys() == {"x", "t"}
    assert "second" not in Path("log.txt").read_text()
    assert "matches no tensor" in warnings(run(CHAIN, io_dump="log.txt", dump_filter="nothing"))[0]["message"]
    cli("model.onnx", "--dump_filter", "t").refused("does nothing without")
    cli("model.onnx", "--print_output", "--dump_filter", "(").refused("--dump_filter")


def test_names_stay_text(cli, tmp_path):
    model = parse(CHAIN)
    model.graph.node[0].output[0] = model.graph.node[1].input[0] = "../../up\n\x1b[2J"
    model.graph.node[1].output[0] = model.graph.output[0].name = "/abs\x1b[0m"
    result = cli(save(model), "--bin_io_dump", "a/dump", "--io_dump", "log.txt", "--print_output")
    assert "\x1b" not in result.out + Path("log.txt").read_text()
    assert len(Path("log.txt").read_text().splitlines()) == 5
    assert {path.name for path in tmp_path.rglob("*.pb")} == {"input_0.pb", "tensor_0.pb", "output_0.pb"}
    assert run("model.onnx", input="a/dump", expect="a/dump")["expect"]["passed"]


@pytest.mark.parametrize("make", [save, save_ort])
def test_print_output(cli, make):
    assert "  y: float32 {2}\n    [2, 5]\n" in cli(make(), "--input", "x:[1,2.5]", "--print_output").out
    np.save("x.npy", np.arange(1000, dtype=np.float32))
    shown = cli(make(), "--input", "x.npy", "--print_output").out
    assert shown.count("min=0 max=1998 mean=999\n    [0, 2, 4, 6, 8, 10, ...]") == 1


def test_a_folder_loses_only_what_lar_wrote_there(cli):
    run(CHAIN, bin_io_dump="dump")
    Path("dump/notes.txt").write_text("mine")
    run(CHAIN, bin_out_dump="dump")
    assert stored("dump").keys() == {"x", "y"}
    assert Path("dump/notes.txt").read_text() == "mine"
    cli("model.onnx", "--input", "dump", "--bin_out_dump", "dump").refused("which this run reads")
    Path("dump/test_data_set_0/input_9.pb").write_text("mine")
    cli("model.onnx", "--bin_out_dump", "dump").refused("input_9.pb", "will not replace")
    cli("model.onnx", "--bin_out_dump", "model.onnx").refused("name a folder")
