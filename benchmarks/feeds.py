"""Long runs: a feed's throughput and memory in each format, two workers, and random kills."""

import shutil
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import orjson

import lar

from measure import SCRIPTS, Cost, row, run_process
from models import provide

KILLS = 100


def sentences(folder: Path, count: int) -> dict[str, Path]:
    """Of 128 tokens, for MiniLM."""
    ids = np.random.default_rng(0).integers(1000, 30000, (count, 128))
    columns = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    for name, column in columns.items():
        np.save(folder / f"{name}{count}.npy", column)
    return {name: folder / f"{name}{count}.npy" for name in columns}


def fresh(folder: Path) -> Path:
    shutil.rmtree(path := folder / "results", ignore_errors=True)
    return path


def feed(folder: Path) -> None:
    class Timer:
        @lar.hookimpl
        def lar_after_run(self, run: lar.Run) -> None:
            run.report["seconds"] = run.progress.stopwatch.wall_ns / 1e9  # With the wait for the last write.

    model, count = provide(folder, "minilm"), 150
    files = sentences(folder, count)

    def bare() -> float:
        session = onnxruntime.InferenceSession(model)
        columns = {name: np.load(path) for name, path in files.items()}
        items = [{name: column[n : n + 1] for name, column in columns.items()} for n in range(count)]
        session.run(None, items[0])
        start = time.perf_counter()
        for inputs in items:
            session.run(None, inputs)
        return time.perf_counter() - start

    for work, keeps in (("a feed", False), ("a feed with --output_folder", True)):
        pairs = [
            (
                lar.run(
                    model,
                    feed=files,
                    output_folder=fresh(folder) if keeps else None,
                    plugins=[Timer()],
                    quiet=True,
                )["seconds"],
                bare(),
            )
            for _ in range(15)
        ]
        ours, theirs = (
            f"{count / statistics.median(times):.1f} items/s" for times in zip(*pairs, strict=True)
        )
        share = statistics.median(plain / fed for fed, plain in pairs)
        row(f"minilm: {work}, throughput", ours, f"bare {theirs}", share, "≥ 0.95", share >= 0.95)

    model = _write(folder, "wide", "g (float[65536] x) => (float[65536] y) { y = Neg(x) }")
    peaks = []
    for items in (400, 4000):
        np.lib.format.open_memmap(data := folder / "wide.npy", "w+", np.float32, (items, 65536)).flush()
        command = [SCRIPTS / "lar", model, "--feed", data, "--range", 1, "--output_folder", fresh(folder)]
        peaks.append(run_process([*command, "--ckpt_frequency", 200]).megabytes)
    data.unlink()
    fresh(folder)
    growth = peaks[1] / peaks[0]
    row(
        "memory at a feed of 1 GB",
        f"{peaks[1]:.0f} MB",
        f"a tenth: {peaks[0]:.0f} MB",
        growth,
        "≤ 1.1",
        growth <= 1.1,
    )
    formats(folder)


def formats(folder: Path) -> None:
    """A feed of ten times the rows, and two files that claim to be huge."""
    rng = np.random.default_rng(0)
    numbers = _write(folder, "rows", "g (float[n,64] x) => (float[n,64] y) { y = Neg(x) }")
    words = _write(folder, "words", "g (int64[n,t] input_ids) => (int64[n,t] y) { y = Neg(input_ids) }")
    vocabulary = {f"word{id}": id for id in range(1000)}
    tokenizer = {"type": "WordLevel", "vocab": vocabulary, "unk_token": "word0"}
    content = {"version": "1.0", "model": tokenizer, "pre_tokenizer": {"type": "Whitespace"}}
    (tokens := folder / "words.json").write_bytes(orjson.dumps(content))

    table, lines = [numbers, "--feed"], [words, "--tokenizer", tokens, "--text"]
    ways = {
        "rows.csv": (table, 30_000, lambda path, rows: np.savetxt(path, rows / 8, "%g", ",")),
        "lines.txt": (lines, 30_000, lambda path, rows: np.savetxt(path, rows[:, :32], "word%d")),
        "plain.npz": (table, 200_000, lambda path, rows: np.savez(path, x=np.float32(rows))),
        "compressed.npz": (table, 200_000, lambda path, rows: np.savez_compressed(path, x=np.float32(rows))),
    }
    for name, (arguments, count, write) in ways.items():
        peaks, path = [], folder / name
        for rows in (count, 10 * count):
            write(path, np.resize(rng.integers(0, 1000, (1000, 64), np.int16), (rows, 64)))
            peaks.append(run_process([SCRIPTS / "lar", *arguments, path, "--batch_size", 256]).megabytes)
        work, growth = f"memory at a feed of {rows:,} rows in {name}", peaks[1] / peaks[0]
        row(work, f"{peaks[1]:.0f} MB", f"a tenth: {peaks[0]:.0f} MB", growth, "≤ 1.1", growth <= 1.1)
        path.unlink()

    np.savez_compressed(bomb := folder / "bomb.npz", x=np.broadcast_to(np.float32(0), (325_000, 1000)))
    with (cut := folder / "cut.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (6_250_000_000, 64)}
        np.lib.format.write_array_header_1_0(file, header)
    plain = run_process([SCRIPTS / "lar", numbers])
    for what, path in (("a .npz that inflates to 1.3 GB", bomb), ("a cut .npy that claims 1.6 TB", cut)):
        costs = [run_process([SCRIPTS / "lar", numbers, flag, path], (2,)) for flag in ("--input", "--feed")]
        worst = Cost(*map(max, zip(*costs, strict=True)))
        ours, peer = (f"{cost.megabytes:.0f} MB, {cost.seconds:.2f} s" for cost in (worst, plain))
        growth = worst.megabytes / plain.megabytes
        row(f"memory to refuse {what}", ours, f"a plain run: {peer}", growth, "≤ 1.1", growth <= 1.1)


def workers(folder: Path) -> None:
    model = provide(folder, "minilm")
    feeds = ";".join(f"{name}:{path}" for name, path in sentences(folder, 400).items())

    def rate(job: str, *more: object) -> float:
        (own := folder / job).mkdir(exist_ok=True)
        files = ["--output_folder", fresh(own), "--report", report := own / "report.json"]
        run_process([SCRIPTS / "lar", model, "--feed", feeds, "--multithread", 1, *files, *more])
        return orjson.loads(report.read_bytes())["timing"]["runs_per_second"]

    def side_by_side() -> float:
        """All that the machine gives two processes."""
        with ThreadPoolExecutor(2) as pool:
            return sum(pool.map(rate, ("left", "right")))

    rounds = np.array([(rate("left"), rate("left", "--workers", 2), side_by_side()) for _ in range(7)])
    one, two, apart = (f"{rate:.1f} items/s" for rate in np.median(rounds, axis=0))
    _, gain, ceiling = np.median(rounds / rounds[:, :1], axis=0)
    peer = f"one process {one}; two unrelated ones {apart}, or {ceiling:.2f} times"
    row("minilm: two one-thread workers", two, peer, gain, "≥ 1.7", gain >= 1.7)


def kills(folder: Path) -> None:
    model = _write(
        folder, "rnn", "g (float[64] x, float[64] h) => (float[64] y) { a = Add(h, x) y = Sin(a) }"
    )
    rng = np.random.default_rng(0)
    np.save(data := folder / "rnn.npy", rng.normal(size=(30_000, 64)).astype(np.float32))
    session, state = onnxruntime.InferenceSession(model), np.zeros(64, np.float32)
    expected = [(state := session.run(None, {"x": x, "h": state})[0]).tobytes() for x in np.load(data)]

    results, killed, jobs, wrong = fresh(folder), 0, 0, 0
    flags = ["--feed", f"x:{data}", "--state", "y:h", "--ckpt_frequency", 50, "--ckpt_keep", 2]
    command = list(
        map(str, [SCRIPTS / "lar", model, *flags, "--output_folder", results, "--ckpt", results, "--quiet"])
    )
    while killed < KILLS or results.exists():
        try:
            subprocess.run(command, check=True, timeout=rng.uniform(0.2, 0.8) if killed < KILLS else None)
        except subprocess.TimeoutExpired:  # It has been sent SIGKILL.
            killed += 1
            continue
        jobs += 1
        wrong += [outputs["y"].tobytes() for outputs in lar.read_outputs(results)] != expected
        fresh(folder)
    row(f"{KILLS} random kills: jobs with other outputs", f"{wrong} of {jobs}", "", wrong, "0", not wrong)


def _write(folder: Path, name: str, graph: str) -> Path:
    onnx.save(
        onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}'),
        path := folder / f"{name}.onnx",
    )
    return path
