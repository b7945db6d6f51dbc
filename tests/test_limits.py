"""Past each stated limit, the command refuses within a cap on memory and on processor time."""

import os
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from support import f32, parse, save, spawn

resource = pytest.importorskip("resource")


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (1500 * 10**6,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


def sparse_file(name, size):
    Path(name).touch()
    os.truncate(name, size)
    return name


def nested_subgraphs():
    body = "y0 = Neg(x)"
    for n in range(31):
        other = f"e () => (float[1] z{n}) {{ z{n} = Abs(x) }}"
        body = f"y{n + 1} = If(c) <then_branch = t () => (float[1] y{n}) {{ {body} }}, else_branch = {other}>"
    return [save(f"g (float[1] x, bool c) => (float[1] y31) {{ {body} }}"), "--range", "1"]


def functions(depth, calls):
    """Each calls the one before it so many times."""
    head = '<domain: "f", opset_import: ["": 21, "f": 1]>'
    bodies = [
        "t1 = Neg(t0)" if not n else " ".join(f"t{c + 1} = f.F{n - 1}(t{c})" for c in range(calls))
        for n in range(depth)
    ]
    defined = " ".join(
        f"{head} F{n} (t0) => (t{calls if n else 1}) {{ {body} }}" for n, body in enumerate(bodies)
    )
    return save(f"g (float[1] x) => (float[1] y) {{ y = f.F{depth - 1}(x) }} {defined}", domains=["f"])


def flag_files():
    for n in range(30):
        Path(f"{n}.flags").write_text(f"--flagfile {n + 1}.flags\n" * 2)
    Path("30.flags").touch()
    return [save(), "--flagfile", "0.flags"]


def deep_json():
    Path("deep.json").write_text("[" * 10**6)
    return [save(), "--input", "deep.json"]


def boastful_array(archive=False):
    with open("x.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (10**12,)}
        )
    with zipfile.ZipFile("x.npz", "w") as packed:
        packed.write("x.npy")
    return [save(), "--input", "x.npz" if archive else "x.npy"]


CASES = {
    "subgraphs": (nested_subgraphs, "30 deep"),
    "function depth": (lambda: [functions(102, 1), "--range", "1"], "100 deep"),
    "inlined nodes": (lambda: [functions(40, 2), "--range", "1"], "2,000,000"),
    "inlined nodes in a plain run": (lambda: [functions(40, 2)], "2,000,000"),
    "generated inputs": (lambda: [save(), "--dim", "n=2000000001"], "8"),
    "flag files": (flag_files, "100 flag files"),
    "flag file size": (lambda: [save(), "--flagfile", sparse_file("big.flags", 10**10)], "10 MB"),
    "endless flag file": (lambda: [save(), "--flagfile", "/dev/zero"], "10 MB"),
    "report": (lambda: [sparse_file("big.json", 10**10), "--html", "page.html"], "1 GB"),
    "baseline": (lambda: [save(), "--baseline", sparse_file("big.json", 10**10)], "1 GB"),
    "JSON size": (lambda: [save(), "--input", sparse_file("big.json", 10**10)], "1 GB"),
    "JSON depth": (deep_json, "deep.json"),
    "protobuf input": (lambda: [save(), "--input", sparse_file("big.pb", 10**10)], "2 GB"),
    "array header": (boastful_array, "x.npy"),
    "array header in an archive": (lambda: boastful_array(archive=True), "x.npz"),
    "threads": (lambda: [save(), "--multithread", "1025"], "1024"),
    "callers": (lambda: [save(), "--thread", "1025"], "1024"),
    "workers": (lambda: [save(), "--workers", "1025"], "1024"),
    "devices": (lambda: [save(), "--pipeline", "257"], "256"),
    "sweep": (lambda: [save(), "--sweep", "n=" + ",".join(map(str, range(1, 102)))], "100"),
}


@pytest.mark.parametrize("case", CASES)
def test_refusal(case):
    prepare, words = CASES[case]
    spawn(*prepare(), preexec_fn=capped, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"}).refused(words)


@pytest.mark.parametrize(
    "location",
    [
        "w.bin",
        "sub/w.bin",
        "sub/../w.bin",
        "../w.bin",
        "../export/w.bin",
        "in.bin",
        "out.bin",
        "door/w.bin",
        "../export2/w.bin",
        "ABSOLUTE",
    ],
)
def test_external_data_reaches_no_further_than_in_the_engine(cli, location):
    for folder in (".", "export", "export/sub", "export2"):
        Path(folder).mkdir(exist_ok=True)
        f32([1, 2]).tofile(f"{folder}/w.bin")
    for link, target in {"in.bin": "sub/w.bin", "out.bin": "../w.bin", "door": ".."}.items():
        os.symlink(target, f"export/{link}")
    model = parse("g (float[2] x) => (float[2] y) { y = Add(x, w) }", w=f32([0, 0]))
    onnx.external_data_helper.set_external_data(weight := model.graph.initializer[0], "w.bin")
    weight.external_data[0].value = location.replace("ABSOLUTE", os.path.abspath("export/w.bin"))
    weight.ClearField("raw_data")
    Path(path := "export/model.onnx").write_bytes(model.SerializeToString())
    try:
        expected = 0 if onnxruntime.InferenceSession(path) else None
    except Exception:
        expected = 2
    for flags in (
        "",
        "--range inf",
        "--dot . --dot_graph original",
        "--train --save_model t.onnx",
        "--bin_io_dump d",
    ):
        assert cli(path, "--iter", 1, *flags.split()).code == expected, flags
