"""Each pair of options works, but for those that are pinned here as refused with a reason."""

import contextlib
import itertools
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import lar

from support import f32, load_json, parse

MODEL = """g (float[batch,2] x, float[batch,2] h) => (float[batch,2] y) {
    ["/first/MatMul"] a = MatMul(x, w)
    ["/first/Add"] b = Add(a, h)
    ["/second/Tanh"] y = Tanh(b)
}"""
# Each option, and the key of the report that shows it at work.
OPTIONS = {
    "--lite": None,
    "--baseline before.json --max_regression 1e9%": "baseline",
    "--benchmark --export_csv o.csv": "benchmark",
    "--bin_io_dump tensors": "bin_io_dump",
    "--binaries x.npy --batch_size 1": "feed",
    "--check_all": "checks",
    "--check_batch": "check_batch",
    "--check_dims": "check_dims",
    "--check_dispatch": "check_dispatch",
    "--check_var_value 1": "check_var_value",
    "--compare unoptimized": "compare",
    "--compare unoptimized --outputs_only --max_kl 100": "compare",
    "--compare other.onnx --outputs_only --max_kl 100 --blame": "blame",
    "--convert float16 --convert_output half.onnx --max_kl 100": "convert",
    "--cycle batch=1,2": "cycle",
    "--device cpu": None,
    "--disable_assert_throw": None,
    "--dot pictures": "dot",
    "--expect y:[[0.97,0.99]] --atol 2": "expect",
    "--export_markdown o.md --export_junit o.xml": None,
    "--fail_on_skipped": None,
    "--feed x:x.npy": "feed",
    "--fitting": "fitting",
    "--get_static_mem_info plan": "static_memory",
    "--html o.html": "history",
    "--input h:h.csv --columns h:b,a": "inputs",
    "--io_dump o.txt": "io_dump",
    "--model_data_file model.data": None,
    "--model_dump o.onnx": "model_dump",
    "--model_info": "model_info",
    "--multithread 2": None,
    "--opt_level none": None,
    "--output_folder out": "checkpoints",
    "--pipeline 2": "pipeline",
    "--print_output": "print_output",
    "--profile o.json --profile_host host.json": "profile",
    "--range 1e4 --range_harmful --range_graph optimized": "range",
    "--range 1e-3 --repro case": "range",
    "--rate 100": "serving",
    "--repair fixed.onnx": "repair",
    "--feed x:x.npy --scheduler ADDRESS": "cluster",
    "--speed_up fast.onnx": "speed_up",
    "--state y:h": None,
    "--strict_float16": None,
    "--sweep batch=1,2": "sweep",
    "--thread 2": None,
    "--train --accumulate 2 --save_model trained.onnx": "train",
    "--versus model.onnx": "versus",
}
REFUSED = {
    "baseline": "scheduler",
    "benchmark": "scheduler",
    "bin_io_dump": "scheduler",
    "binaries": "expect feed scheduler sweep",
    "blame": "scheduler train",
    "check_batch": "scheduler train",
    "check_dims": "scheduler train",
    "check_dispatch": "scheduler",
    "convert": "scheduler train",
    "cycle": "pipeline scheduler train",
    "expect": "feed scheduler state",
    "feed": "scheduler sweep",
    "fitting": "pipeline scheduler",
    "get_static_mem_info": "pipeline scheduler",
    "input": "sweep",
    "io_dump": "scheduler",
    "lite": "speed_up bin_io_dump blame convert strict_float16 check_batch check_dims check_dispatch check_var_value compare disable_assert_throw dot get_static_mem_info io_dump max_kl pipeline range repro train",
    "pipeline": "rate scheduler state sweep thread versus",
    "print_output": "scheduler",
    "profile": "scheduler",
    "rate": "scheduler state train",
    "repro": "scheduler",
    "scheduler": "speed_up state sweep thread train versus",
    "speed_up": "train",
    "state": "thread",
    "thread": "train",
}
"""For each option, those after it that it is refused with."""
COMMON = "model.onnx --iter 2 --max_time 0.02 --report r.json"
UNPAIRED = {"timing", "wait_gdb", "generate", "cache", "device_io"}
"""The first is in every run, the second reads the terminal, two need a language model, and the last a device."""


def name_of(option):
    return next(
        (flag for flag in ("scheduler", "repro", "blame", "convert", "max_kl") if flag in option),
        option.split()[0][2:],
    )


@pytest.fixture
def attempt(cli, cluster):
    """Run in a fresh folder, and return the report, or None after a proper refusal."""
    Path("stock").mkdir()
    onnx.save(
        parse(MODEL, w=f32([[1, 2], [3, 4]])),
        "stock/model.onnx",
        save_as_external_data=True,
        location="model.data",
        size_threshold=0,
    )
    onnx.save(parse(MODEL, w=f32([[1, 2], [3, 4.1]])), "stock/other.onnx")
    np.save("stock/x.npy", np.ones((2, 2), np.float32))
    Path("stock/h.csv").write_text("a,b\n2,1\n")
    lar.run("stock/model.onnx", report="stock/before.json", quiet=True)
    numbers = itertools.count()

    def run(*options):
        with contextlib.chdir(shutil.copytree("stock", f"run{next(numbers)}")):
            words = shlex.split(" ".join([COMMON, *dict.fromkeys(options)]).replace("ADDRESS", cluster))
            is_search = "--convert" in words or "--speed_up" in words  # The limit bounds that whole job.
            result = cli(*words, *["--max_time=5"] * is_search)
            assert result.code in (0, 1, 2), (options, result.err)
            if result.code == 2:
                result.refused()
                assert "the model failed" not in result.err, (options, result.err)
                assert re.search(r"--\w+|given twice", result.err.partition("lar: ")[2]), (
                    options,
                    result.err,
                )
                return None
            # The time limit may cut a feed short.
            may_fail = re.search("--range 1e-3|--fail_on_skipped", " ".join(options))
            assert result.code == 0 or may_fail, (options, result.out)
            return load_json("r.json")

    return run


def test_every_plugin_with_flags_takes_part(cli):
    sections = re.findall(r"^(\w+):\n(.*?)\n\n", cli("--helpfull").out, re.MULTILINE | re.DOTALL)
    used = set(" ".join(OPTIONS).split())
    absent = {
        name for name, flags in sections if used.isdisjoint(re.findall(r"^  (--\w+)", flags, re.MULTILINE))
    }
    assert absent == UNPAIRED


@pytest.mark.slow
@pytest.mark.parametrize("first", OPTIONS)
def test_pairs(attempt, first):
    assert attempt(first), "it must work alone"
    refused = set()
    for second in list(OPTIONS)[list(OPTIONS).index(first) + 1 :]:
        if not (report := attempt(first, second)):
            refused.add(name_of(second))
        elif report["exit_code"] == 0:
            assert {OPTIONS[first], OPTIONS[second]} - {None} <= report.keys(), second
    assert refused == set(REFUSED.get(name_of(first), "").split())
