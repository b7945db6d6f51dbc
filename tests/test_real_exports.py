"""The export checks against PyTorch: on planted faults with both exporters, and on healthy real models."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest

from lar.testing import Result

import exports
import real
from models import provide
from support import ROOT, errors, failure, load_json, run, save, warnings

pytestmark = real.MARKS

REFERENCES = ROOT / "benchmarks/torch_references.py"
BLAMED = {
    **dict.fromkeys(("healthy", "healthy_convolutions", "healthy_awkward")),
    **dict.fromkeys(("int", "int_slice", "float", "branch_on_length", "branch_not_taken"), "layers.1"),
    "dropout": "layers.1.drop",
    "weight": "layers.1.up",
    "epsilon": "layers.1.norm",
    "conv_weight": "0.1.conv2",
    "norm_epsilon": "0.1.bn1",
    "weight_in_a_tuple": "split.both",
    "second_fault": "layers.0.down",
}


def with_torch(script, *arguments):
    done = subprocess.run(
        [*exports.python_with_torch(real.FOLDER), script, *map(str, arguments)],
        capture_output=True,
        encoding="utf-8",
    )
    return Result(done.returncode, done.stdout, done.stderr)


def lar_with_torch(*arguments):
    return with_torch(ROOT / "lar/__main__.py", *arguments)


def test_planted_faults_are_named_at_their_modules():
    result = with_torch(ROOT / "tests/torch_cases.py")
    assert result.code == 0, result.err[-3000:]
    reports = load_json("reports.json")
    blamed = {path: [finding["module"] for finding in report["findings"]] for path, report in reports.items()}
    assert blamed == {
        f"{name}_{kind}.onnx": [module] * bool(module)
        for name, module in BLAMED.items()
        for kind in ("traced", "dynamo")
    }
    for path, report in reports.items():
        if path.startswith("healthy"):
            assert {module["status"] for module in report["compare"]["modules"]} <= {"matched", "folded"}
    assert errors(reports["second_fault_dynamo.onnx"])[0]["other_modules"] == ["layers.2.down"]
    file, line = errors(reports["weight_dynamo.onnx"])[0]["source"].rsplit(":", 1)
    assert "self.up(" in Path(file).read_text("utf-8").splitlines()[int(line) - 1]

    for name in ("healthy", "healthy_awkward", "healthy_convolutions"):
        assert errors(run(f"{name}_traced.onnx", compare=f"{name}_dynamo.onnx")) == []
    assert (
        failure("weight_traced.onnx", compare="healthy_dynamo.onnx", opt_level="none")["module"]
        == "layers.1.up"
    )
    for kind in ("traced", "dynamo"):
        finding = failure(f"int_{kind}.onnx", check_dims=True)
        assert (finding["module"], finding["frozen_size"], finding["constant_values"]) == (
            "layers.1",
            16,
            [-1, 16, 3, 4],
        )
        assert run(f"healthy_{kind}.onnx", check_dims=True, check_batch=True)["findings"] == []
        assert run(f"reordered_{kind}.onnx", compare=f"ordered_{kind}.onnx")["findings"] == []
        given = {"input": "pictures.npy", "expect": "activations.npz"}
        assert errors(run(f"healthy_convolutions_{kind}.onnx", **given)) == []
        assert failure(f"norm_epsilon_{kind}.onnx", **given)["module"] == "0.1.bn1"


MISTAKES = """
import sys, json, torch, lar
def training(): return torch.nn.Sequential(torch.nn.Dropout(0.5), torch.nn.ReLU())
def nothing(): return None
def raising(): return 1 / 0
def unfit(): return torch.nn.Bilinear(2, 2, 2).eval()
def breaking(): return torch.nn.Linear(7, 7).eval()
class InPlace(torch.nn.Module):
    def forward(self, other=None, x=None): return {"more": x + 1, "y": x.relu_()}
def in_place(): return InPlace().eval()
if __name__ == "__main__":
    reports = {}
    for name in "training nothing raising unfit breaking in_place trainig".split():
        try:
            reports[name] = lar.run("model.onnx", compare=f"torch:{__file__}:{name}", iter=1, quiet=True)
        except lar.LarError as error:
            reports[name] = [int(error.exit_code), str(error)]
    print(json.dumps(reports))
"""


def test_what_users_get_wrong(cli):
    save("g (float[n,2] x) => (float[n,2] y) { y = Relu(x) }")
    Path("mine.py").write_text(MISTAKES)
    reports = json.loads(with_torch("mine.py").out)
    assert (reports["training"]["exit_code"], reports["in_place"]["findings"]) == (0, [])
    assert "training mode" in warnings(reports["training"])[0]["message"]
    assert any("more" in note for note in reports["in_place"]["notes"])
    said = {
        "nothing": "returns a NoneType",
        "raising": "ZeroDivisionError.*mine.py:5",
        "unfit": r"forward\(input1, input2\) does not fit",
        "breaking": "shapes cannot be multiplied",
        "trainig": "Did you mean training",
    }
    for name, pattern in said.items():
        assert reports[name][0] == 2 and re.search(pattern, reports[name][1], re.DOTALL), reports[name]
    cli("model.onnx", "--compare", "torch:mine.py:training").refused("cannot import torch", "--expect")


@pytest.mark.parametrize(
    ("name", "function", "flags"),
    [
        ("sst2", "sst2", []),
        ("resnet18", "resnet18", []),
        ("smol_optimum", "smol", ["--input", "input_ids:[[504,3575,282,4649,314]]"]),
    ],
)
def test_a_healthy_export_raises_no_alarm(name, function, flags):
    model = real.export(name) / "model.onnx"
    result = lar_with_torch(
        model, "--compare", f"torch:{REFERENCES}:{function}", "--iter", 1, "--report", "r.json", *flags
    )
    report = load_json("r.json")
    assert (result.code, report["findings"]) == (0, []), result
    leaves = [module["status"] != "unmatched" for module in report["compare"]["modules"] if module["is_leaf"]]
    assert len(leaves) > 50 and np.mean(leaves) >= 0.9


def test_batches_and_dimensions_of_real_models():
    finding = failure(provide(real.FOLDER, "minilm_int8"), check_batch=True)
    assert (finding["op_type"], finding["max_abs_error"] > 0.01) == ("DynamicQuantizeLinear", True)
    for model in (provide(real.FOLDER, "minilm"), real.export("sst2") / "model.onnx"):
        report = run(model, check_batch=True, check_dims=True)
        assert (report["findings"], list(report["check_batch"]["effects"])) == ([], ["neighbours", "padding"])
        assert [dim["greatest"] for dim in report["check_dims"]["dims"]] == [None, 512]


ORACLE = """
import embedder, numpy, onnxruntime, torch
ids = torch.randint(1000, 9000, (2, 23), generator=torch.Generator().manual_seed(0))
mask = (torch.arange(23) < torch.tensor([[23], [7]])).long()
exported = onnxruntime.InferenceSession("model.onnx").run(None, {"input_ids": ids.numpy(), "attention_mask": mask.numpy()})[0]
alone = embedder.build().encoder(ids[1:, :7]).last_hidden_state.mean(1).detach().numpy()
numpy.testing.assert_allclose(exported[1:], alone, atol=1e-4)
"""


def test_the_guide():
    guide, script = (ROOT / "docs/guides/check-an-export.md").read_text("utf-8"), Path("embedder.py")
    for language, block in re.findall(r"```(python3|shellsession)\n(.*?)```", guide, re.DOTALL):
        if language == "python3":
            old = script.read_text() if script.exists() else ""
            script.write_text(re.sub(r" +return hidden.*\n", block, old) if old else block)
            assert with_torch(script).code == 0
        else:
            command, *shown = block.removeprefix("$ lar ").splitlines()
            result = lar_with_torch(*shlex.split(command), "--iter", 1)
            assert result.code == ("FAILED" in block) and real.shows(result, shown), result
    real.run_oracle(ORACLE)
