"""Today's kinds of model, exported by their makers' tools: `python benchmarks/exports.py FOLDER [NAME ...]`.

Each becomes the folder FOLDER/exports/NAME. The exporters need different versions of transformers, so each
has an environment of its own. Tests run their oracles there too, which keeps PyTorch out of lar's.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from filelock import FileLock

# uv compiles nothing that it installs. Without bytecode, each process would take 10 s longer to import torch.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

SHARED_PACKAGES = ["torch", "onnxscript", "onnxruntime", "ml_dtypes!=0.7.0"]
PACKAGES = {
    "optimum": [*SHARED_PACKAGES, "optimum-onnx==0.1.0", "sentencepiece", "timm", "accelerate"],
    "genai": [*SHARED_PACKAGES, "onnxruntime-genai==0.18.0", "transformers>=5", "tqdm", "requests", "pillow"],
}
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FLAN_T5, WHISPER = "google/flan-t5-small", "openai/whisper-tiny"
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"

OPTIMUM = ["-m", "optimum.commands.optimum_cli", "export", "onnx"]
GENAI = ["-m", "onnxruntime_genai.models.builder", "-e", "cpu", "--extra_options", "hf_token=false"]
DYNAMO = [str(Path(__file__).resolve().with_name("export_with_dynamo.py"))]
AT_ONE = [str(Path(__file__).resolve().with_name("export_at_one.py"))]
RECIPES = {
    "smol_optimum": ("optimum", [*OPTIMUM, "-m", SMOL, "--task", "text-generation-with-past"]),
    "smol_genai_fp32": ("genai", [*GENAI, "-m", SMOL, "-p", "fp32", "-o"]),
    "smol_genai_int4": ("genai", [*GENAI, "-m", SMOL, "-p", "int4", "-o"]),
    "flan_t5": ("optimum", [*OPTIMUM, "-m", FLAN_T5, "--task", "text2text-generation-with-past"]),
    "whisper": ("optimum", [*OPTIMUM, "-m", WHISPER, "--task", "automatic-speech-recognition-with-past"]),
    "sst2": ("optimum", [*DYNAMO, SST2]),
    "resnet18": ("optimum", [*DYNAMO, "timm/resnet18.a1_in1k"]),
    "resnet18_at_one": ("optimum", [*AT_ONE, "timm/resnet18.a1_in1k"]),
    "distilbert_at_one": ("optimum", [*AT_ONE, SST2]),
    "vit_at_one": ("optimum", [*AT_ONE, "google/vit-base-patch16-224"]),
}
"""For each export, its tool, and Python's arguments before the folder to write."""


def python_of(folder: Path, tool: str) -> Path:
    """Return the interpreter of a tool's environment, which is made on first use."""
    home = folder / "exports/.tools" / tool
    python, uv = home / "bin/python", [sys.executable, "-m", "uv", "--quiet"]
    with FileLock(home.with_suffix(".lock")):
        if not (home / "ready").exists():
            subprocess.check_call([*uv, "venv", "--clear", "--python", sys.executable, home])
            subprocess.check_call([*uv, "pip", "install", "--python", python, *PACKAGES[tool]])
            (home / "ready").touch()
    return python


def python_with_torch(folder: Path) -> list[object]:
    """Return the command that runs a script where PyTorch is, with lar added from this environment."""
    start = "site.addsitedir(sys.argv[1]); del sys.argv[:2]; sys.path.append(os.path.dirname(sys.argv[0]))"
    code = f"import os, runpy, site, sys; {start}; runpy.run_path(sys.argv[0], run_name='__main__')"
    return [python_of(folder.resolve(), "optimum"), "-P", "-c", code, sysconfig.get_path("purelib")]


def provide(folder: Path, name: str) -> Path:
    """Return the export's folder. An export that is there already is kept."""
    export = folder.resolve() / "exports" / name
    with FileLock(export.with_suffix(".lock")):
        if not export.exists():
            tool, arguments = RECIPES[name]
            scratch = export.with_suffix(".partial")
            shutil.rmtree(scratch, ignore_errors=True)
            (scratch / name).mkdir(parents=True)
            command = [python_of(folder.resolve(), tool), *arguments, scratch / name]
            done = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
            if done.returncode:
                raise OSError(f"could not export {name}:\n{done.stderr[-2000:]}")
            (scratch / name).rename(export)
            shutil.rmtree(scratch)
    return export


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    for wanted in sys.argv[2:] or RECIPES:
        print(provide(Path(sys.argv[1]), wanted))
