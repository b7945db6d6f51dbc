import os
import subprocess
import sys

import numpy as np
import pytest

from support import SCALE, extents, f32, failure, load_json, run, save, save_ort, spawn, warnings


def providers(model, **flags):
    run(model, profile="p.json", **flags)
    return {entry["provider"] for entry in load_json("p.json")["operators"]}


@pytest.mark.parametrize("name", ["cpu", "CPU", "cpu:0", "CPUExecutionProvider", "cpuexecutionprovider:0"])
def test_names_of_the_cpu(name):
    assert providers(SCALE, device=name) == {"CPUExecutionProvider"}


@pytest.mark.parametrize(
    ("name", "make"), [("webgpu", save), ("WebGPU:0", save_ort), ("WebGpuExecutionProvider", save)]
)
def test_a_plugin_provider_is_found_and_used(webgpu, name, make):
    assert providers(make(), device=name) == {"WebGpuExecutionProvider"}


def test_numbers_are_those_of_the_list(cli):
    rows = [line.split() for line in cli("--list_devices").out.splitlines() if line[0].isdecimal()]
    assert "cpu" in [row[1] for row in rows]
    for number, name, *_ in rows:
        assert run(SCALE, device=number)["environment"]["device"] == name
    assert cli(save(), "--device", -1).err.startswith(f"note: --device -1 is {rows[0][1]}\n")
    cli(save(), "--device", len(rows)).refused(f"no device number {len(rows)}", "--list_devices")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("cuda", ["cuda is not installed", "onnxruntime-gpu"]),
        ("CUDAExecutionProvider:1", ["cuda is not installed"]),
        ("DirectML", ["onnxruntime-directml"]),
        ("cdua", ["unknown device", "Did you mean cuda?"]),
        ("cpu:1", ["no cpu:1"]),
        ("cpu:x", ["not a device"]),
        ("-2", ["unknown device"]),
    ],
)
def test_a_missing_device_is_never_a_cpu_run(cli, name, words):
    result = cli(save(), f"--device={name}")
    result.refused(*words)
    assert result.out == ""


def test_a_provider_without_an_adapter(webgpu):
    hidden = {
        "VK_DRIVER_FILES": "none",
        "VK_ICD_FILENAMES": "none",
        "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "0",
    }
    spawn(save(), "--device", webgpu, env=os.environ | hidden).refused("the device webgpu", "Vulkan")


def test_provider_options_reach_the_provider(cli, webgpu):
    model = save("g (float[1,2,4,4] x) => (y) { y = Conv(x, w) }", w=np.ones((2, 2, 3, 3), np.float32))
    for layout, has_transposes in (("NHWC", True), ("NCHW", False)):
        run(model, device=webgpu, provider_option=f"preferredLayout={layout}", profile="p.json")
        assert (
            "Transpose" in [entry["op_type"] for entry in load_json("p.json")["operators"]]
        ) == has_transposes
    refused = cli(model, "--device", webgpu, "--provider_option", "preferredLayout=X")
    refused.refused("webgpu fails to load", "--provider_option")
    cli(model, "--provider_option", "layout").refused("KEY=VALUE")


def test_a_device_that_takes_no_node_is_pointed_out(webgpu):
    (warning,) = warnings(run("g (float[2] x) => (y) { y = Softsign(x) }", device=webgpu))
    assert "all of it ran on the CPU" in warning["message"]


def test_results_are_on_the_host_when_an_iteration_ends(webgpu, iterations):
    (iteration,) = iterations(save(), device=webgpu, input={"x": f32([1, 2])})
    assert isinstance(iteration.outputs["y"], np.ndarray)
    assert iteration.outputs["y"].tolist() == [2, 4]


@pytest.mark.parametrize(
    ("graph", "index", "bad", "shown"),
    [
        ("original", (0, 0, 0), -1, "NaN"),
        ("optimized", (0, 1, 3), -1, "NaN"),
        ("original", (1, 2, 69), -1, "NaN"),
        ("optimized", (1, 2, 69), 0, "-Infinity"),
    ],
)
def test_range_catches_nan_anywhere(webgpu, graph, index, bad, shown):
    x = np.ones((2, 3, 70), np.float32)
    x[index] = bad
    model = "g (float[2,3,70] x) => (y) { log = Log(x) y = Relu(log) }"
    finding = failure(model, input={"x": x}, device=webgpu, range="inf", range_graph=graph)
    assert (finding["tensor"], finding["value"], finding["index"]) == ("log", shown, list(index))


def test_a_plain_run_looks_for_no_provider():
    code = f"import lar, sys; lar.run({save()!r}, device='cpu'); assert 'onnxruntime_ep_webgpu' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_range_with_an_empty_tensor(webgpu):
    model = "g (float[1,n,4] past, float[1,1,4] x) => (y) { old = Neg(past) y = Concat<axis=1>(old, x) }"
    report = run(model, device=webgpu, dim="n=0", input={"x": np.ones((1, 1, 4), np.float32)}, range=10)
    assert extents(report) == {"past": None, "old": None, "x": (1, 1), "y": (1, 1)}
