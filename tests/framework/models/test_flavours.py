import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import lar

from support import save, save_ort


@pytest.mark.parametrize("flag", ["--range=1", "--check_var_value=2"])
def test_lite_refuses_what_needs_the_graph_before_loading(cli, flag):
    cli(save_ort(), flag).refused(flag.partition("=")[0], "lite", ".onnx file")
    cli("absent.onnx", "--lite", flag).refused(flag.partition("=")[0], "Leave out --lite")


def test_the_flavour_follows_the_file_unless_a_flag_says_otherwise(cli):
    def flavour(model, **flags):
        return lar.run(model, **flags)["model"]["flavour"]

    assert [flavour(save()), flavour(save(), lite=True), flavour(save_ort())] == ["mdl", "lite", "lite"]
    cli("model.ort", "--mdl").refused("--mdl needs an ONNX graph")
    cli("model.onnx", "--mdl", "--lite").refused("exclude")


def test_an_ort_file_tells_a_scalar_from_an_unknown_rank():
    model = save_ort("g (float scalar, float[] any) => (float[] y) { y = Mul(scalar, any) }")
    assert [port["shape"] for port in lar.run(model)["model"]["inputs"]] == [[], None]


def test_a_plain_run_imports_nothing_heavy():
    save("g (int64[n] i) => (float[n] y) <float[2] t = {1, 2}> { y = Gather(t, i) }")
    heavy = "{'onnx', 'google.protobuf', 'PIL', 'tqdm', 'ml_dtypes'}"
    script = f"import lar, sys; lar.run('model.onnx', model_info=True); assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("bfloat16", ml_dtypes.bfloat16), ("float8e5m2", ml_dtypes.float8_e5m2), ("int4", ml_dtypes.int4)],
)
def test_inputs_and_outputs_of_types_that_numpy_lacks(iterations, name, dtype):
    text = f"g ({name}[3] x) => (float[3] wide, {name}[3] back) {{ wide = Cast<to=1>(x) back = CastLike(wide, x) }}"
    (iteration,) = iterations(save(text, opset=23, ir=11), input="[1, -2, 4]", range="inf")
    assert iteration.outputs["wide"].tolist() == [1, -2, 4]
    np.testing.assert_array_equal(iteration.outputs["back"], np.array([1, -2, 4], dtype), strict=True)
    assert lar.run("model.onnx")["exit_code"] == 0


def test_a_plugin_can_add_a_flavour(iterations):
    class Doubler(lar.Model):
        flavour = "doubler"

        def read(self):
            port = lar.tensors.Port("v", lar.tensors.DTYPES["float32"], (2,))
            return lar.Signature([port], [port])

        def inference(self):
            return lambda inputs: [inputs["v"] * 2]

    class Plugin:
        @lar.hookimpl
        def lar_open_model(self, path):
            return Doubler(path)

    assert lar.run("any.thing", plugins=[Plugin()])["timing"]["iterations"] == 10
    with pytest.raises(lar.UsageError, match="--range needs the mdl flavour"):
        lar.run("any.thing", plugins=[Plugin()], range=1)
