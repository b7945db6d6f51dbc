"""The page that says which options combine. lar is asked about each pair, on tiny models."""

import contextlib
import re
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
import onnx.parser

import lar

HEADER = '<ir_version: 10, opset_import: ["": 21]>'
PLAIN = """g (float[batch,2] x, float[batch,2] h) => (float[batch,2] y) <float[2,2] w = {1, 2, 3, 4}> {
    a = MatMul(x, w)  b = Add(a, h)  y = Tanh(b) }"""
DECODER = """g (int64[batch,seq] input_ids) => (float[batch,seq,2] logits) <float[2,2] w = {1, 2, 3, 4}> {
    rows = Gather(w, input_ids)  logits = MatMul(rows, w) }"""
RECURRENT = """g (int64[batch,seq] input_ids, float[batch,2] h)
    => (float[batch,seq,2] logits, float[batch,2] y) <float[2,2] w = {1, 2, 3, 4}> {
    logits = Gather(w, input_ids)  y = Tanh(h) }"""
CONFLICT = re.compile("excludes|flavour|cannot be set against")
INTRODUCTION = """# Which options combine

Checks, measurements and outputs can be asked for together in one run. The options that change how the model
is run rule some of them out, and lar then gives the reason before it starts. In this table, `--lite` also
stands for an `.ort` file, `--generate` for any language model, and `--workers` for `--scheduler`.

Under `--check_all`, a check that such an option rules out is not applicable.

Two rules are not in the table. `--device_io` and `--graph_capture` exclude generation, pipelines, workers,
`--thread` and `--rate`. `--strict` excludes the options that generate inputs of their own, such as
`--check_dims`."""

Keywords = dict[str, Any]

WAYS: dict[str, Keywords] = {
    "--lite": {"lite": True},
    "--generate": {"generate": 2},
    "--feed": {"feed": "data.npz"},
    "--state": {"state": "y:h"},
    "--thread": {"thread": 2},
    "--rate": {"rate": 100},
    "--train": {"train": True},
    "--pipeline": {"pipeline": 2},
    "--pipeline_devices": {"pipeline_devices": "cpu,cpu"},
    "--workers": {"workers": 2, "feed": "data.npz"},
}
"""The options that change how a model is run."""

JOBS: dict[str, Keywords] = {
    "--check_all": {"check_all": True},
    "--range": {"range": 1e4},
    "--check_var_value": {"check_var_value": 1},
    "--compare DEVICE": {"compare": "cpu"},
    "--compare FILE": {"compare": "other.onnx"},
    "--blame": {"compare": "other.onnx", "blame": True},
    "--repro": {"range": 1e4, "repro": "case"},
    "--check_dims": {"check_dims": True},
    "--check_batch": {"check_batch": True},
    "--check_dispatch": {"check_dispatch": True},
    "--strict_float16": {"strict_float16": True},
    "--convert": {"convert": "float16", "convert_output": "half.onnx"},
    "--repair": {"repair": "fixed.onnx"},
    "--speed_up": {"speed_up": "fast.onnx"},
    "--benchmark": {"benchmark": True},
    "--profile": {"profile": "profile.json"},
    "--versus DEVICE": {"versus": "cpu"},
    "--versus FILE": {"versus": "other.onnx"},
    "--sweep": {"sweep": "batch=1,2"},
    "--cycle": {"cycle": "batch=1,2"},
    "--fitting": {"fitting": True},
    "--get_static_mem_info": {"get_static_mem_info": "plan"},
    "--io_dump": {"io_dump": "dump.txt"},
    "--bin_io_dump": {"bin_io_dump": "tensors"},
    "--bin_out_dump": {"bin_out_dump": "tensors"},
    "--print_output": {"print_output": True},
    "--model_dump": {"model_dump": "optimised.onnx"},
    "--dot": {"dot": "pictures"},
    "--output_folder": {"output_folder": "out"},
    "--html": {"html": "page.html"},
}


class Accepted(BaseException):
    """Ends a run that has got past every refusal."""


class StopBeforeRunning:
    @lar.hookimpl(tryfirst=True)
    def lar_execute(self) -> None:
        raise Accepted


def write_files(keywords: Keywords) -> None:
    if "generate" in keywords:
        source, data = RECURRENT if "state" in keywords else DECODER, {"input_ids": np.ones((4, 2), np.int64)}
    else:
        source, data = PLAIN, {"x": np.ones((4, 2), np.float32)}
    for name in ("model.onnx", "other.onnx"):
        onnx.save(onnx.parser.parse_model(HEADER + source), name)
    np.savez("data.npz", **data)


def is_accepted(keywords: Keywords) -> bool:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_files(keywords)
        try:
            lar.run("model.onnx", plugins=[StopBeforeRunning()], quiet=True, **keywords)
        except Accepted:
            return True
        except lar.UsageError as error:
            if not CONFLICT.search(str(error)):  # The tiny model is at fault, and not the pair.
                raise
            return False
    raise AssertionError(f"the run with {keywords} was neither refused nor stopped")


def page() -> Iterator[str]:
    yield INTRODUCTION
    yield from ("", f"| | {' | '.join(f'`{way}`' for way in WAYS)} |", "|---" * (len(WAYS) + 1) + "|")
    for name, keywords in (JOBS | WAYS).items():
        cells = (
            "" if name == way else "yes" if is_accepted(keywords | other) else "**no**"
            for way, other in WAYS.items()
        )
        yield f"| `{name}` | {' | '.join(cells)} |"
