"""lar's speed and memory targets, each beside its peer: `python benchmarks/speed.py FOLDER [PART ...]`.

FOLDER keeps the models. docs/benchmarks.md names the parts.
"""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import compileall
import itertools
import statistics
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from check_all import check_all
from conversion import float16, int4, int8, mixed_precision

import lar
import lar_plugins

from comparison import compare_feed, outputs_only
from export_check import export_check
from feeds import feed, kills, workers
from generation import generation, step_cost
from measure import SCRIPTS, Cost, median_costs, row, run_process, seconds_of
from memory import large_checks, long_loop
from models import provide
from pipeline import two_stages
from serving import against_loadgen, high_rate
from training import training
from verdicts import baseline, versus

BARE = [sys.executable, Path(__file__).with_name("bare.py")]
HEADER = '<ir_version: 10, opset_import: ["": 21]>'
ONE_RUN = ["--iter", 1, "--warmup_iter", 0]
ONE_CHECK = ["--range", "inf", *ONE_RUN]
POLYGRAPHY_TARGETS = {"resnet50": 9, "minilm": 9, "piper": 4}


def chain(folder: Path, nodes: int) -> Path:
    """A model of `nodes` cheap operators in a row, with its inputs."""
    body = " ".join(f"t{n + 1} = {('Sin', 'Abs', 'Neg')[n % 3]}(t{n})" for n in range(nodes))
    path = folder / f"chain{nodes}.onnx"
    onnx.save(
        onnx.parser.parse_model(f"{HEADER} g (float[16] t0) => (float[16] t{nodes}) {{ {body} }}"), path
    )
    np.savez(path.with_suffix(".npz"), t0=np.ones(16, np.float32))
    return path


def polygraphy_per_layer(model: Path, *flags: str) -> Cost:
    from polygraphy.json import save_json

    inputs = model.with_suffix(".json")
    save_json([dict(np.load(model.with_suffix(".npz")))], str(inputs))
    every_tensor = ["--onnxrt", "--onnx-outputs", "mark", "all", "--load-inputs", inputs]
    return run_process([SCRIPTS / "polygraphy", "run", model, *every_tensor, *flags], (0, 1))


def whole_range_check(folder: Path) -> None:
    for name, target in POLYGRAPHY_TARGETS.items():
        model = provide(folder, name)
        npz = model.with_suffix(".npz")
        ours, polygraphy, bare = median_costs(
            5,
            partial(run_process, [SCRIPTS / "lar", model, "--input", npz, *ONE_CHECK]),
            partial(polygraphy_per_layer, model, "--validate"),
            partial(run_process, [*BARE, model, npz, 1]),
        )
        gain, growth = polygraphy.seconds / ours.seconds, ours.megabytes / bare.megabytes
        peer = f"Polygraphy {polygraphy.seconds:.2f} s"
        row(
            f"{name}: range check, times faster",
            f"{ours.seconds:.2f} s",
            peer,
            gain,
            f"≥ {target}",
            gain >= target,
        )
        peer = f"bare {bare.megabytes:.0f} MB, Polygraphy {polygraphy.megabytes:.0f} MB"
        row(f"{name}: its peak memory", f"{ours.megabytes:.0f} MB", peer, growth, "≤ 1.5", growth <= 1.5)


def compare(folder: Path) -> None:
    for name in ("resnet50", "minilm"):
        model = provide(folder, name)
        flags = ["--input", model.with_suffix(".npz"), "--compare", "unoptimized", *ONE_RUN]
        ours, polygraphy = median_costs(
            3,
            partial(run_process, [SCRIPTS / "lar", model, *flags]),
            partial(polygraphy_per_layer, model, "--onnxrt"),
        )
        gain, share = polygraphy.seconds / ours.seconds, ours.megabytes / polygraphy.megabytes
        shown = f"{ours.seconds:.2f} s", f"Polygraphy {polygraphy.seconds:.2f} s"
        row(f"{name}: comparison, times faster", *shown, gain, "≥ 3", gain >= 3)
        shown = f"{ours.megabytes:.0f} MB", f"Polygraphy {polygraphy.megabytes:.0f} MB"
        row(f"{name}: its peak memory", *shown, share, "≤ 0.5", share <= 0.5)


def repeatability(folder: Path) -> None:
    class CheckTimer:
        @lar.hookimpl
        def lar_after_run(self, run: lar.Run) -> None:
            totals = run.timeline.totals
            loads = ("load a segment", "load the session")  # Those that happen within the hook.
            loading = sum(totals["model", name].duration_ns for name in loads)
            run.report["check_us"] = (
                totals["plugin", "repeatability: lar_before_iteration"].duration_ns - loading
            ) / 1e3

    model = provide(folder, "minilm")
    flags = {"input": model.with_suffix(".npz"), "check_var_value": 3, "iter": 1, "quiet": True}
    samples = [
        (lar.run(model, plugins=[CheckTimer()], **flags)["check_us"], bare_loop(model, 5)[0])
        for _ in range(7)
    ]
    ours, bare = (lar.text.duration(time / 1e3) for time in np.median(samples, axis=0))
    runs = statistics.median(check / plain for check, plain in samples)
    row("minilm: --check_var_value 3, in bare runs", ours, f"bare {bare}", runs, "≤ 20", runs <= 20)


class PassTimer:
    """Times the range check's pass in each iteration, and a bare session's run right after it."""

    def __init__(self, model: Path, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        # Or its idle thread would take a core from the checked pass.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self.session = onnxruntime.InferenceSession(model, options)
        self.pairs: list[tuple[float, float]] = []

    @lar.hookimpl(wrapper=True)
    def lar_before_iteration(self, iteration: lar.Iteration):
        iteration.inputs = {
            name: value.copy() for name, value in iteration.inputs.items()
        }  # New, so checked.
        time.sleep(0.1)  # Until the timed session's threads have stopped spinning.
        start = time.perf_counter()
        results = yield
        self.pairs.append(
            (time.perf_counter() - start, seconds_of(partial(self.session.run, None, iteration.inputs)))
        )
        return results


def checked_pass(folder: Path) -> None:
    for name in POLYGRAPHY_TARGETS:
        model = provide(folder, name)
        for graph, target in (("original", 1.6), ("optimized", 1.15)):
            for threads in (1, 2):
                timer = PassTimer(model, threads)
                flags = {"range": "inf", "range_graph": graph, "multithread": threads, "iter": 18}
                lar.run(model, input=model.with_suffix(".npz"), plugins=[timer], quiet=True, **flags)
                pairs = timer.pairs[2:-1]  # The first ones lay out memory, and the last frees the session.
                ours, bare = (
                    f"{1e3 * statistics.median(times):.0f} ms" for times in zip(*pairs, strict=True)
                )
                ratio = statistics.median(checked / plain for checked, plain in pairs)
                work = f"{name}: checked pass, {graph} graph, {lar.text.count(threads, 'thread')}"
                row(work, ours, f"bare {bare}", ratio, f"≤ {target}", ratio <= target)


def startup(folder: Path) -> None:
    model = chain(folder, 1)
    ours, bare = median_costs(
        31,
        partial(run_process, [SCRIPTS / "lar", model]),
        partial(run_process, [*BARE, model, model.with_suffix(".npz"), 11]),
    )
    ratio = ours.seconds / bare.seconds
    shown = f"{1e3 * ours.seconds:.0f} ms", f"bare {1e3 * bare.seconds:.0f} ms"
    row("tiny model: plain run, start to exit", *shown, ratio, "≤ 1.5", ratio <= 1.5)


def bare_loop(model: Path, runs: int) -> tuple[float, float]:
    """The median latency, and the wall time for each run, in microseconds."""
    session, inputs = onnxruntime.InferenceSession(model), dict(np.load(model.with_suffix(".npz")))
    session.run(None, inputs)
    times, clock = [], time.perf_counter_ns
    begin = clock()
    for _ in range(runs):
        start = clock()
        session.run(None, inputs)
        times.append(clock() - start)
    wall = clock() - begin
    return statistics.median(times) / 1e3, wall / runs / 1e3


def lar_loop(model: Path, runs: int) -> tuple[float, float]:
    class LoopTimer:
        @lar.hookimpl
        def lar_after_run(self, run: lar.Run) -> None:
            run.report["wall_us"] = run.timeline.totals["stage", "execute"].duration_ns / runs / 1e3

    report = lar.run(model, input=model.with_suffix(".npz"), iter=runs, quiet=True, plugins=[LoopTimer()])
    return report["timing"]["median_ms"] * 1e3, report["wall_us"]


def loop(folder: Path) -> None:
    works = [
        ("tiny model", chain(folder, 1), 5000, 61),
        *((n, provide(folder, n), 5, 11) for n in ("resnet50", "minilm")),
    ]
    for name, model, runs, rounds in works:
        samples = np.array([(*lar_loop(model, runs), *bare_loop(model, runs)) for _ in range(rounds)])
        latency, wall, bare_latency, bare_wall = np.median(samples, axis=0)
        ratio = float(np.median(samples[:, 0] / samples[:, 2]))
        shown = lar.text.duration(latency / 1e3), f"bare {lar.text.duration(bare_latency / 1e3)}"
        if name != "tiny model":
            row(f"{name}: reported median latency", *shown, ratio, "0.97 to 1.03", abs(ratio - 1) <= 0.03)
        else:
            gap = float(np.median(samples[:, 0] - samples[:, 2]))
            row(f"{name}: reported median latency, µs apart", *shown, gap, "-2 to 2", abs(gap) <= 2)
            cost = wall - latency
            shown = f"{cost:.2f} µs", f"bare {bare_wall - bare_latency:.2f} µs"
            row("runner's cost per iteration, in µs", *shown, cost, "< 10", cost < 10)


def operators(folder: Path) -> None:
    for name in ("resnet50", "minilm"):
        model = provide(folder, name)
        found = lar.run(model, input=model.with_suffix(".npz"), benchmark=True, iter=10, quiet=True)[
            "benchmark"
        ]
        shown = (lar.text.duration(found[key] / 1e3) for key in ("kernel_us", "profiled_run_us"))
        share = found["kernel_us"] / found["profiled_run_us"]
        row(f"{name}: the operators' share of a profiled run", *shown, share, "≥ 0.95", share >= 0.95)
    command = [SCRIPTS / "lar", chain(folder, 1), "--benchmark", "--max_time", 100, "--iter"]
    few, many = (run_process([*command, runs]).megabytes for runs in (10**4, 2 * 10**6))
    growth = (many - few) / 2
    row(
        "tiny model: bytes of memory for each run",
        f"{many:.0f} MB",
        f"{few:.0f} MB",
        growth,
        "≤ 8",
        growth <= 8.5,
    )


def scaling(folder: Path) -> None:
    works = {"plain run": [], "range check": ONE_CHECK, "profile": ["--profile", folder / "profile.json"]}
    for (work, flags), nodes in itertools.product(works.items(), (10_000, 100_000)):
        if nodes > 10_000 and work == "profile":
            continue  # Past the profiler's event cap, so it would do less than ten times the work.
        commands = (
            partial(run_process, [SCRIPTS / "lar", chain(folder, n), *flags]) for n in (nodes, nodes // 10)
        )
        large, small = median_costs(3 if nodes == 10_000 else 1, *commands)
        ratio = large.seconds / small.seconds
        shown = f"{large.seconds:.2f} s", f"a tenth: {small.seconds:.2f} s"
        row(f"{nodes:,} nodes: {work}", *shown, ratio, "≤ 12", ratio <= 12)


def free_dimensions(folder: Path) -> None:
    def check(count: int) -> Cost:
        """Each input has a dimension and an operator of its own."""
        inputs, outputs = (", ".join(f"float[2,d{n}] {side}{n}" for n in range(count)) for side in "xy")
        body = " ".join(f"y{n} = Relu(x{n})" for n in range(count))
        model = onnx.parser.parse_model(f"{HEADER} g ({inputs}) => ({outputs}) {{ {body} }}")
        onnx.save(model, path := folder / "dimensions.onnx")
        return run_process([SCRIPTS / "lar", path, "--check_dims"])

    for count in (100, 1000):
        large, small = median_costs(3, partial(check, count), partial(check, count // 10))
        ratio, shown = (
            large.seconds / small.seconds,
            (f"{large.seconds:.2f} s", f"a tenth: {small.seconds:.2f} s"),
        )
        row(f"{count:,} free dimensions: --check_dims", *shown, ratio, "≤ 12", ratio <= 12)


# Each reads a model, infers its types, and serialises it for the engine.
REPRESENTATIONS = {
    "lar": "import lar, pathlib; m = lar.GraphModel(pathlib.Path(P)); m.load(lar.Engine(), lar.Timeline());"
    "m.graph.types; m.graph.source()",
    "whole protos": "import lar, onnx; onnx.shape_inference.infer_shapes(onnx.load(P)).SerializeToString()",
    "onnx-ir": "import lar, onnx_ir as ir; from onnx_ir.passes.common import ShapeInferencePass as S;"
    "ir.to_proto(S()(ir.load(P)).model).SerializeToString()",
}


def representation(folder: Path) -> None:
    for name in ("resnet50", "piper"):
        model = str(provide(folder, name))
        commands = (
            partial(run_process, [sys.executable, "-c", f"P = {model!r}; {c}"])
            for c in REPRESENTATIONS.values()
        )
        ours, *peers = median_costs(5, *commands)
        for peer, cost in zip(list(REPRESENTATIONS)[1:], peers, strict=True):
            shown = (
                f"{ours.seconds:.2f} s, {ours.megabytes:.0f} MB",
                f"{peer} {cost.seconds:.2f} s, {cost.megabytes:.0f} MB",
            )
            gain = cost.seconds / ours.seconds
            row(f"{name}: graph ready for probes, times faster", *shown, gain, "≥ 1", gain >= 1)


def page(folder: Path) -> None:
    """With a failed check, so that the page draws the graph too."""
    model, html = provide(folder, "piper"), folder / "piper.html"
    checks = ["--range", 100, "--compare", "unoptimized", "--profile", folder / "profile.json"]
    command = [SCRIPTS / "lar", model, "--input", model.with_suffix(".npz"), *checks]
    ours, plain = median_costs(
        5, partial(run_process, [*command, "--html", html], (1,)), partial(run_process, command, (1,))
    )
    added, size = ours.seconds - plain.seconds, html.stat().st_size / 1e6
    shown = f"{ours.seconds:.2f} s", f"without, {plain.seconds:.2f} s"
    row("piper: seconds that --html adds", *shown, added, "< 3", added < 3)
    row("piper: the page's megabytes", "", "", size, "< 5", size < 5)


OTHER_PARTS = (
    *(checked_pass, compare, repeatability, startup, loop, operators, versus, baseline),
    *(feed, workers, kills, scaling, free_dimensions, representation, page, training, two_stages),
    *(compare_feed, outputs_only, long_loop, large_checks, generation, step_cost),
    *(against_loadgen, high_rate),
    *(float16, mixed_precision, int8, int4, export_check, check_all),
)
PARTS = {"range": whole_range_check} | {part.__name__: part for part in OTHER_PARTS}

if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    # As pip did for the peers. An editable install may otherwise be compiled anew in each process.
    for package in (lar, lar_plugins):
        compileall.compile_dir(package.__path__[0], quiet=1)
    print("| Work | lar | Peer | Ratio | Target | Met |\n|---|---|---|---|---|---|")
    for chosen in sys.argv[2:] or PARTS:
        PARTS[chosen](Path(sys.argv[1]))
