"""What --compare and --versus take, each side's provider options, and a provider's shortcut in precision."""

from pathlib import Path

import numpy as np
import pytest
from speeding import Clinic

import lar
from lar import Alternative
from lar.engine import providers
from lar.timing.transfers import DeviceTimes
from lar_plugins.performance.benchmark import device as benchmark

from support import SCALE, errors, f32, run, save, warnings

SINE = "g (float[2] x) => (y) { a = Neg(x) [sine] y = Sin(a) }"
FAR = {"x": f32([3e9, 1])}
"""WebGPU loses the sine of the first."""
ON_CPU = "forceCpuNodeNames=sine"


@pytest.mark.parametrize(
    ("spec", "key", "value", "label"),
    [
        ("unoptimized", "opt_level", "none", "model.onnx at --opt_level none"),
        ("lite:model.onnx", "flavour", "lite", "model.onnx as lite"),
        ("mdl:other.onnx", "flavour", "mdl", "other.onnx"),
    ],
)
def test_both_flags_take_the_same_references(spec, key, value, label):
    save(path="other.onnx")
    report = run(SCALE, versus=spec, compare=spec, iter=2)
    other = report["versus"]["other"]
    assert (other["engine"][key], other["label"], report["compare"]["reference_engine"][key]) == (
        value,
        label,
        value,
    )
    assert other["engine"]["session_options"] == report["versus"]["model"]["engine"]["session_options"] == {}


@pytest.mark.parametrize("flag", ["--compare", "--versus"])
def test_a_reference_that_cannot_be_had(cli, flag):
    model = save()
    cli(model, flag, "litert:model.onnx").refused("no plugin opens model.onnx as litert", "--list_plugins")
    cli(model, flag, "cdua").refused(flag, "Did you mean cuda?")
    cli(model, flag, "lite:absent.onnx").refused("absent.onnx")
    cli(model, f"{flag}_provider_option", "a=1").refused(f"needs {flag}")


def test_a_reference_answers_in_the_models_names_and_is_closed_with_its_block():
    closed = []

    class Other(lar.GraphModel):
        def close(self):
            closed.append(self.path.name)
            super().close()

    class Job:
        def lar_run_job(self, run):
            with lar.ReferenceModel(run, Other(Path(negating))) as other, lar.ReferenceModel(run) as copy:
                self.found = [side.outputs_for({"x": f32([3])})["y"].tolist() for side in (other, copy)]
            with pytest.raises(lar.UsageError, match=r"^mine: it has inputs"):
                lar.ReferenceModel(run, Other(Path(unfit)), label="mine").__enter__()
            self.closed = list(closed)

    negating = save("g (float[n] data) => (result) { result = Neg(data) }", "other.onnx")
    unfit = save("g (float[n] x, float[n] z) => (y) { y = Add(x, z) }", "unfit.onnx")
    run("g (float[n] x) => (y) { y = Add(x, x) }", plugins=[job := Job()])
    assert (job.found, job.closed) == ([[-3], [6]], ["other.onnx", "unfit.onnx"])


class ByEnding:
    class Flavour(lar.GraphModel):
        flavour = "own"

    def lar_open_model(self, path):
        return self.Flavour(path) if path.suffix == ".own" else None


def test_a_plugin_that_goes_by_the_ending_is_given_the_file_without_the_flavour():
    Path(save(path="other.onnx")).rename("other.own")
    report = run(SCALE, compare="own:other.own", plugins=[ByEnding()])
    assert (report["compare"]["passed"], report["compare"]["reference_engine"]["flavour"]) == (True, "own")
    with pytest.raises(lar.UsageError, match=r"no plugin opens other\.own as litert"):
        run(SCALE, compare="litert:other.own", plugins=[ByEnding()])


@pytest.mark.parametrize("flag", ["--device_io", "--graph_capture"])
def test_the_cpu_has_no_copies_to_leave_out(cli, flag):
    cli(save(), flag).refused(flag, "cpu is none", "cuda")


def test_each_side_has_its_own_provider_options(webgpu):
    assert run(SINE, input=FAR, compare=webgpu)["exit_code"] == 1
    assert run(SINE, input=FAR, compare=webgpu, compare_provider_option=ON_CPU)["exit_code"] == 0
    report = run(SINE, input=FAR, device=webgpu, provider_option=ON_CPU, compare=webgpu, repro="case")
    assert (errors(report)[0]["node"], warnings(report)) == ("sine", [])
    report = run(
        SINE, input=FAR, device=webgpu, compare=webgpu, compare_provider_option=ON_CPU, repro="other"
    )
    assert f"--compare_provider_option {ON_CPU}" in report["repro"]["command"]
    sides = run(SINE, device=webgpu, versus=webgpu, versus_provider_option=ON_CPU, iter=2)["versus"]
    assert [sides[side]["engine"]["provider_options"] for side in ("model", "other")] == [
        {},
        {"forceCpuNodeNames": "sine"},
    ]


@pytest.fixture
def shortcut(webgpu, monkeypatch):
    """WebGPU's sine stands in for TF32: an error of the device's own, which an option turns off."""

    def declare(**options):
        found = providers.Shortcut("TF32", "It rounds.", options, "NO_TF32")
        monkeypatch.setitem(
            providers.FACTS, webgpu, providers.FACTS[webgpu]._replace(shortcut=found, emulates="")
        )

    declare(forceCpuNodeNames="sine")
    return declare


def said(model=SINE, **flags):
    return " ".join(errors(run(model, input=FAR, **flags))[0]["details"])


def test_a_shortcut_is_named_when_an_experiment_shows_it(shortcut):
    cause = f"TF32 is the cause: with --provider_option {ON_CPU}, the outputs agree."
    assert cause in said(device="webgpu", compare="cpu")
    assert cause in said(device="webgpu", expect={"y": np.sin(-FAR["x"])})
    assert cause.replace("--provider", "--compare_provider") in said(compare="webgpu")


def test_a_shortcut_is_not_blamed_for_another_fault(shortcut):
    assert "differ with --provider_option" in said(device="webgpu", expect={"y": f32([5, 5])})
    assert "TF32" not in said(SCALE, device="webgpu", expect={"y": f32([5, 5])})
    assert "TF32" not in said(device="webgpu", provider_option=ON_CPU, expect={"y": f32([5, 5])})


def test_a_shortcut_without_an_option_is_only_suggested(shortcut, monkeypatch):
    shortcut()
    assert "To rule TF32 out, run lar with NO_TF32=0 in the environment." in said(
        device="webgpu", compare="cpu"
    )
    monkeypatch.setenv("NO_TF32", "0")
    assert "TF32" not in said(device="webgpu", compare="cpu")


def test_fitting_tries_a_device_without_its_shortcut(shortcut):
    report = run(SINE, input=FAR, fitting=True, max_time=0.5, plugins=[Clinic([], {})])
    with_it, without = report["fitting"]["trials"][:2]
    assert with_it["result"] == "rejected" and with_it["reason"].endswith("with TF32 on")
    assert without["flags"] == [f"--device webgpu --provider_option {ON_CPU}"] and "ratio" in without


def test_one_devices_options_do_not_pass_to_the_next():
    engine = lar.Engine(provider_options={"use_tf32": "0"})
    assert Alternative([("device", "x")], {"provider_options": {}}).apply(engine).provider_options == {}


@pytest.mark.parametrize(
    ("times", "flags", "kinds"),
    [
        ((1, 10, 1, 2), {}, []),
        ((6, 10, 5, 2), {}, ["copies"]),
        ((6, 10, 5, 2), {"device_io": True}, []),
        ((1, 10, 1, 9), {}, ["launching"]),
    ],
)
def test_a_warning_when_copies_or_launches_dominate(webgpu, monkeypatch, times, flags, kinds):
    monkeypatch.setattr(benchmark, "split_latency", lambda run, sets: DeviceTimes(1, *times, 8, 8))
    found = [
        each.get("kind") for each in warnings(run(SCALE, device=webgpu, benchmark=True, iter=2, **flags))
    ]
    assert [kind for kind in found if kind in ("copies", "launching")] == kinds
