"""Have a release write each kind of file that users keep: `python tests/promises/store.py COMMIT`.

The files go into stored/COMMIT.tar.xz, a folder for each case. Run it once for each release.
"""

import contextlib
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

import decoders
from support import ROOT, save

RECURRENT = """g (float[batch,2] x, float[batch,2] noise, float[batch,2] h, int64[batch] i) => (float[batch,2] y) {
    row = Gather(w, i)  a = MatMul(x, w)  b = Sum(a, noise, h, row)  y = Tanh(b) }"""
EMBEDDINGS = """g (int64[batch,5] ids, int64[batch,5] position_ids) => (float[batch,5,4] y) {
    a = Gather(words, ids)  b = Gather(places, position_ids)  y = Mul(a, b) }"""
PICTURE = "g (float[n,3,height,width] image) => (float[] y) { y = Neg(image) }"
LENGTHS = (
    'g (float[5,2,2] x, int32[2] lengths) => (float[] y) { y = RNN<hidden_size=2>(x, w, w, "", lengths) }'
)
SCALED = "g (float[n,2] x) => (float[n,2] y) { [scale] a = Mul(x, w) [squash] y = Tanh(a) }"
COUNTER = """
import lar, numpy as np
class Total(lar.Option):
    total = np.zeros(2)
    def lar_after_iteration(self, iteration):
        self.total = self.total + iteration.outputs["y"].sum(0)
    def lar_save_state(self):
        return {"total": self.total}
    def lar_restore_state(self, states):
        self.total = states["total"]
    def lar_after_run(self, run):
        run.report["total"] = self.total
def lar_create_option():
    return Total()
"""
RECURRENT_JOB = "recurrent.onnx --plugin total.py --seed 7"
JOBS = {
    "checks": f"{RECURRENT_JOB} --state y:h --range 9 --compare unoptimized --check_var_value 1",
    "feed": f"{RECURRENT_JOB} --feed x:x.npy --batch_size 2 --output_shape y:?,2",
    "training": f"{RECURRENT_JOB} --feed x:x.npy --train --accumulate 3 --learning_rate 0.1 --range inf",
    "pipeline": f"{RECURRENT_JOB} --train --pipeline 2",
}
JOBS_ON_OLD_RULES = {
    "indices": "embeddings.onnx --train",
    "frozen_indices": "embeddings.onnx --train --freeze words",
    "accumulated_indices": "embeddings.onnx --train --accumulate 2 --batch_size 3",
    "picture": "picture.onnx",
    "lengths": "lengths.onnx",
    "subfolders": "model.onnx --feed x:data",
    "years": "model.onnx --feed x:years.csv",
    "gaps": "model.onnx --feed x:gaps.csv",
}
"""The jobs whose inputs a new run makes or reads otherwise."""
RESUMED_AT, ITERATIONS = 2, 4
REPORTS = {
    "plain": "model.onnx --iter 2500 --model_info",
    "range": "block.onnx --range 1e4 --input_range 0,100 --repro case",
    "checks": "block.onnx --range 1e4 --compare unoptimized --check_var_value 2 --check_dispatch",
    "benchmark": "block.onnx --benchmark --iter 20 --profile p.json --get_static_mem_info plan",
    "baseline": "block.onnx --baseline benchmark.json --max_regression 1e9% --iter 20",
    "compare": "model.onnx --compare other.onnx",
    "expect": "model.onnx --expect y:[[0.5,0.5]] --output_shape y:1,2 --disable_assert_throw",
    "versus": "model.onnx --versus other.onnx --iter 8",
    "sweep": "model.onnx --sweep n=1,4 --iter 8",
    "fitting": "model.onnx --fitting_output fitted.flags --max_time 0.1 --opt_level basic",
    "train": "model.onnx --train --accumulate 2 --pipeline 2",
    "error": "model.onnx --input absent.npy",
    "blame": "model.onnx --compare other.onnx --min_snr 90 --blame",
    "export": "model.onnx --check_dims --check_batch --cycle n=1,4 --iter 8",
    "convert": "model.onnx --convert float16 --convert_output half.onnx",
    "generate": "export --generate 4 --prompt cat --check_cache --benchmark --iter 3",
    "quality": "export --generate 4 --prompt cat --compare unoptimized --iter 1",
}


def write_models(*names):
    """Write those of the models and of the data that a case's flags name."""
    rng, weights = np.random.default_rng(0), np.float32([[0.5, -0.25], [0.125, 1]])
    makers = {
        "recurrent.onnx": lambda path: save(RECURRENT, path, w=weights),
        "embeddings.onnx": lambda path: save(EMBEDDINGS, path, words=rng.random((50, 4), "f"), places=rng.random((9, 4), "f")),
        "picture.onnx": lambda path: save(PICTURE, path),
        "lengths.onnx": lambda path: save(LENGTHS, path, w=np.full((1, 2, 2), 0.5, "f")),
        "model.onnx": lambda path: save(SCALED, path, w=[3.0, 4.0]),
        "other.onnx": lambda path: save(SCALED, path, w=[3.0, 4.5]),
        "block.onnx": lambda path: Path(path).write_bytes((ROOT / "examples/block.onnx").read_bytes()),
        "total.py": lambda path: Path(path).write_text(COUNTER),
        "x:x.npy": lambda _: np.save("x.npy", rng.normal(size=(18, 2)).astype("f")),
        "x:years.csv": lambda _: Path("years.csv").write_text("2020,2021\n" + "".join(f"0.{n},0.25\n" for n in range(5))),
        "x:gaps.csv": lambda _: Path("gaps.csv").write_text("a,b\n.1,.2\n,\n.3,.4\n.5,.6\n.7,.8\n"),
        "x:data": lambda _: write_items(),
        "export": lambda _: decoders.export(),
    }  # fmt: skip
    for name in makers.keys() & names:
        makers[name](name)


def write_items():
    Path("data/2").mkdir(parents=True)
    for number, name in enumerate(("1", "2/1", "3", "4", "5", "6")):
        np.save(f"data/{name}.npy", np.full((1, 2), number / 10, np.float32))


def write_cases(lar):
    """`lar` runs the release, and returns whether that took the flags."""
    for name, job in (JOBS | JOBS_ON_OLD_RULES).items():
        with case(name):
            write_models(*job.split())
            if lar(f"{job} --iter {ITERATIONS} --output_folder unbroken --report unbroken.json"):
                lar(f"{job} --iter {RESUMED_AT} --output_folder resumed")
            else:
                subprocess.run(["rm", "-r", Path.cwd()], check=True)
    with case("reports"):
        write_models(*" ".join(REPORTS.values()).split())
        for name, flags in REPORTS.items():
            if not lar(f"{flags} --report {name}.json") and name != "error":
                Path(f"{name}.json").unlink(missing_ok=True)
        lar("model.onnx --flagfile fitted.flags --report fitted.json")
    with case("dumps"):
        write_models("block.onnx")
        lar("block.onnx --seed 3 --bin_io_dump bin_io_dump --bin_out_dump bin_out_dump --io_dump io_dump.txt")


def case(name):
    Path(name).mkdir()
    return contextlib.chdir(name)


def store(commit, scratch):
    tree, site, cases = (scratch / name for name in ("tree", "site", "cases"))
    subprocess.run(["git", "clone", "--quiet", "--no-checkout", ROOT, tree], check=True)
    subprocess.run(["git", "-C", tree, "checkout", "--quiet", commit], check=True)
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", site, tree], check=True)

    def lar(words):
        command = [sys.executable, "-P", "-m", "lar", *words.split(), "--quiet", "--multithread", "1"]
        return subprocess.run(command, env=os.environ | {"PYTHONPATH": str(site)}).returncode in (0, 1)

    cases.mkdir()
    with contextlib.chdir(cases):
        write_cases(lar)
    with tarfile.open(ROOT / f"tests/promises/stored/{commit}.tar.xz", "w:xz") as archive:
        for folder in sorted(cases.iterdir()):
            archive.add(folder, folder.name, filter=without_owner)


def without_owner(member):
    return None if "__pycache__" in member.name else member.replace(uname="", gname="", deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        store(sys.argv[1], Path(folder))
