"""Tiny models, and running lar on them."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import lar
from lar.devices import inventory
from lar.testing import Result, Tester, tiny_model

ROOT = Path(__file__).parent.parent
LAR = [sys.executable, "-m", "lar"]
SCALE = "g (float[n] x) => (float[n] y) { [double] y = Add(x, x) }"


parse, run = tiny_model, Tester.run


def save(model=SCALE, path="model.onnx", **options):
    return Tester.save(model, path, **options)


def save_ort(text=SCALE, path="model.ort", **options):
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    settings.optimized_model_filepath = path
    onnxruntime.InferenceSession(parse(text, **options).SerializeToString(), settings)
    return path


def require_webgpu():
    if not any(device.name == "webgpu" for device in inventory(lar.Engine()).devices):
        pytest.skip("needs the WebGPU provider and an adapter: see docs/architecture.md")


def failure(model, **flags):
    """The first error of a run that must fail."""
    report = run(model, **flags)
    assert report["exit_code"] == 1, report["findings"]
    return errors(report)[0]


def f32(values):
    return np.array(values, np.float32)


def load_json(path):
    def refuse(word):
        raise AssertionError(f"{word} is not strict JSON")

    return json.loads(Path(path).read_text("utf-8"), parse_constant=refuse)


def contents(folder="."):
    """The bytes of each file in a folder and below it."""
    return {
        path: path.read_bytes()
        for path in Path(folder).rglob("*")
        if path.is_file() and path.suffix != ".pyc"
    }


def fetch_every_tensor(model, inputs):
    """The oracle: make each value of the main graph an output, and let plain onnxruntime compute it."""
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    known = {info.name for info in model.graph.output}
    made = (name for node in model.graph.node for name in node.output)
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in made if name and name not in known)
    session = unoptimized_session(exposed)
    return dict(zip([info.name for info in session.get_outputs()], session.run(None, inputs), strict=True))


def unoptimized_session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def errors(report):
    return [finding for finding in report["findings"] if finding["severity"] == "error"]


def warnings(report):
    return [finding for finding in report["findings"] if finding["severity"] == "warning"]


def extents(report):
    """Each tensor's (min, max) by name, with None for an empty one."""
    entries = report["range"]["tensors"]
    return {t["name"]: None if t["min"] is None else (float(t["min"]), float(t["max"])) for t in entries}


def spawn(*arguments, **options):
    done = subprocess.run([*LAR, *arguments], capture_output=True, encoding="utf-8", timeout=120, **options)
    return Result(done.returncode, done.stdout, done.stderr)


def spawn_on_full_disk(most_bytes, *arguments):
    """Run lar where no file can grow beyond a size."""
    import resource

    # Python would cut a module's cache short at that size, and every later process would fail to import it.
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    return spawn(
        *arguments,
        env=env,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes)),
    )


@contextmanager
def start_cluster(folder, workers):
    """Yield the address and the process of a Dask scheduler on loopback."""
    # An idle cluster that watches itself takes a tenth of a core from all later tests.
    calm = {
        "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
        "DASK_DISTRIBUTED__WORKER__MEMORY__MONITOR_INTERVAL": "10s",
        "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "10s",
        "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "1s",
    }
    dask = [sys.executable, "-m", "dask"]
    quiet = {"cwd": folder, "stderr": subprocess.DEVNULL, "env": os.environ | calm}
    loopback = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        "s.json",
    ]
    processes = [subprocess.Popen([*dask, "scheduler", "--port", "0", *loopback], **quiet)]
    processes.append(
        subprocess.Popen([*dask, "worker", "--nworkers", str(workers), "--nthreads", "2", *loopback], **quiet)
    )
    try:
        while not ((file := folder / "s.json").exists() and file.read_text().endswith("}")):
            assert processes[0].poll() is None
            time.sleep(0.1)
        yield json.loads(file.read_text())["address"], processes[0]
    finally:
        for process in reversed(processes):
            process.terminate()
            process.wait()
