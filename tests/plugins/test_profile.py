import numpy as np
import pytest

import lar
from lar.timing import profile_plan
from lar_plugins.performance.profile import option

from support import f32, load_json, save, save_ort, spawn_on_full_disk, warnings

KEYS = {"name", "op_type", "provider", "source_nodes", "calls", "mean_us", "percent", "macs", "output_bytes"}
LOOP = """g (float[n] x, int64 trips) => (float[n] y) {
    a = Cos(x)
    y = Loop(trips, "", a) <body = b (int64 i, bool go, float[n] s) => (bool more, float[n] t) {
        u = Cos(s) t = Sin(u) more = Identity(go) }>
}"""


def profile(model, **flags):
    report = lar.run(model, profile="p.json", quiet=True, **flags)
    return load_json("p.json"), report


def spans(written, category):
    return [event for event in written["traceEvents"] if event.get("cat") == category]


@pytest.mark.parametrize("flavour", ["mdl", "lite", "ort"])
def test_the_format_and_that_warm_up_is_left_out(flavour):
    model = save_ort() if flavour == "ort" else save()
    written, report = profile(model, lite=flavour == "lite", iter=4, warmup_iter=3, dim="n=6")
    (entry,) = written["operators"]
    assert entry.keys() >= KEYS
    assert entry.items() >= {
        "name": "double", "op_type": "Add", "provider": "CPUExecutionProvider", "source_nodes": ["double"],
        "calls": 4, "percent": 100, "output_bytes": 24, "input_shapes": [[6], [6]], "output_shapes": [[6]],
    }.items()  # fmt: skip
    assert entry["mean_us"] == np.mean([event["dur"] for event in spans(written, "Node")])
    assert (len(spans(written, "Run")), written["truncated"]) == (4, False)
    assert report["profile"]["operators"] == written["operators"]


@pytest.mark.parametrize("lite", [False, True])
def test_a_loop_is_not_counted_twice_and_unnamed_nodes_stay_apart(lite):
    written, _ = profile(save(LOOP), lite=lite, input={"trips": 20}, dim="n=20000", iter=2)
    calls = sorted(
        (entry["op_type"], entry["calls"]) for entry in written["operators"] if entry["op_type"] != "Identity"
    )
    assert calls == [("Cos", 2), ("Cos", 40), ("Loop", 2), ("Sin", 40)]
    total = sum(entry["mean_us"] * entry["calls"] for entry in written["operators"])
    outermost = [e for e in spans(written, "Node") if e["args"]["op_type"] == "Loop"]
    first_cos = next(e for e in written["operators"] if e["op_type"] == "Cos" and e["calls"] == 2)
    assert total == pytest.approx(sum(event["dur"] for event in outermost) + first_cos["total_us"])
    assert sum(entry["percent"] for entry in written["operators"]) == pytest.approx(100)


def test_the_ten_slowest_are_shown(cli):
    chain = " ".join(f"[step{i}] t{i + 1} = Sin(t{i})" for i in range(14))
    result = cli(save(f"g (float[9] t0) => (float[9] t14) {{ {chain} }}"), "--profile", "p.json")
    shown = [line.split()[-1] for line in result.out.splitlines() if " step" in line]
    assert shown == [entry["name"] for entry in load_json("p.json")["operators"][:10]]


def test_it_is_written_when_a_check_fails():
    written, report = profile(save(), range=1, input={"x": f32([3])})
    assert (report["exit_code"], written["operators"][0]["name"]) == (1, "double")


@pytest.mark.slow
def test_the_engines_real_event_cap_is_reported():
    written, report = profile(
        save(LOOP), input={"trips": 260_000}, iter=1, warmup_iter=0, multithread=1, lite=True
    )
    assert written["truncated"]
    assert "1,000,000 events" in warnings(report)[0]["message"]


def test_iterations_beyond_the_event_budget_are_reported(monkeypatch):
    monkeypatch.setattr(option, "MAX_EVENTS", 30)
    written, report = profile(save(), iter=20)
    assert (written["profiled_runs"], written["truncated"]) == (8, True)
    assert "first 8 of 20 iterations" in warnings(report)[0]["message"]


def test_constants_in_nested_subgraphs_keep_the_users_names():
    written, report = profile(
        save("""g (float[1] x, bool c) => (float[1] y) { y = If(c) <
            else_branch = e () => (float[1] o) { o = Neg(x) },
            then_branch = t () => (float[1] o) { o = If(c) <
                else_branch = e () => (float[1] p) { p = Neg(x) },
                then_branch = t () => (float[1] p) { k = Constant<value = float[1] {2}>() [deep] p = Pow(k, x) }> }> }""")
    )
    assert not warnings(report)
    assert ["deep"] in [entry["source_nodes"] for entry in written["operators"]]


def test_without_room_for_the_saved_graph_the_profile_has_the_engines_names():
    text = "g (float[1,400] x) => (float[1,400] y) { [product] y = MatMul(x, w) }"
    result = spawn_on_full_disk(200_000, save(text, w=np.ones((400, 400), np.float32)), "--profile=p.json")
    assert (result.code, "has the engine's names" in result.err) == (0, True)
    assert load_json("p.json")["operators"][0]["name"] == "product"


@pytest.mark.parametrize("lite", [False, True])
def test_the_host_profile(cli, lite):
    result = cli(save(), "--profile_host", "h.json", "--iter=3", f"--lite={lite}")
    written = load_json("h.json")
    assert [stage["name"] for stage in written["stages"]] == [
        "before_load", "load", "after_load", "before_outspec", "compile", "after_outspec", "execute", "after_run",
    ]  # fmt: skip
    assert "inputs: lar_after_load" in [plugin["name"] for plugin in written["plugins"]]
    work = {entry["name"]: entry["calls"] for entry in written["work"]}
    assert work.items() >= {"prepare inputs": 1, "warm-up": 1, "inference": 3}.items()
    assert sum(stage["total_ms"] for stage in written["stages"]) <= written["total_ms"]
    engine = written["engine"]
    assert engine["outside_kernels_ms"] == pytest.approx(engine["run_ms"] - engine["kernel_ms"])
    assert len([event for event in spans(written, "run") if event["name"] == "inference"]) == 3
    assert "outside kernels" in result.out


def test_one_slow_call_does_not_lead_the_ranking():
    class Spike:
        def lar_before_iteration(self, iteration):
            iteration.inputs["x"] = np.ones(20_000_000 if iteration.index == 2 else 2, np.float32)

    text = "g (float[n] x, float[40000] z) => (y, s) { [join] y = Concat<axis=0>(x, x) [steady] s = Sin(z) }"
    written, report = profile(save(text), plugins=[Spike()], iter=5, benchmark=True)
    assert [entry["name"] for entry in written["operators"]] == ["steady", "join"]
    for entry in written["operators"]:
        durations = [event["dur"] for event in spans(written, "Node") if event["name"] == entry["name"]]
        assert (entry["typical_us"], entry["total_us"]) == (np.median(durations), sum(durations))
        assert entry["percent"] == pytest.approx(100 * sum(durations) / written["kernel_us"])
    assert any(note.startswith("join took") for note in report["notes"])
    assert [group["name"] for group in report["benchmark"]["types"]] == ["Sin", "Concat"]


@pytest.mark.parametrize("iterations", [1, 2])
def test_a_profile_of_one_run_says_so(iterations):
    written, report = profile(save(), iter=iterations)
    assert ["rests on one run" in found["message"] for found in warnings(report)] == [True] * (
        iterations == 1
    )
    assert not written["truncated"]


@pytest.fixture
def small_budget(monkeypatch):
    monkeypatch.setattr(profile_plan, "MAX_LOOPED_EVENTS", 1200)


def test_a_loop_leaves_room_for_fewer_runs(small_budget):
    written, report = profile(save(LOOP), input={"trips": 50})
    assert (written["profiled_runs"], written["truncated"]) == (4, True)
    assert "first 4 of 10 runs" in warnings(report)[0]["message"]


NESTED = """g (float[1] x, int64 trips) => (float[1] y) <int64 two = {2}> {
    z = Loop(two, "", x) <body = a (int64 j, bool on, float[1] r) => (bool on, float[1] q) {
        [inner] q = Loop(trips, "", r) <body = b (int64 i, bool go, float[1] s) => (bool go, float[1] t) { t = Sin(s) }> }>
    [last] y = Tan(z) }"""
WHILE = """g (float[1] x, int64 trips) => (float[1] y) <bool yes = {1}, int64 one = {1}> {
    [inner] z = Loop("", yes, x) <body = b (int64 i, bool go, float[1] s) => (bool more, float[1] t) {
        t = Sin(s) next = Add(i, one) more = Less(next, trips) }>
    [last] y = Tan(z) }"""


@pytest.mark.parametrize(("text", "calls"), [(NESTED, 10_000), (WHILE, 5000)])
def test_a_long_loop_is_cut_short_and_scaled_up(small_budget, text, calls):
    written, report = profile(save(text), input={"trips": 5000})
    entries = {entry["op_type"]: entry for entry in written["operators"]}
    assert len(spans(written, "Node")) < 1200 and "Where" not in entries and "Tan" in entries
    durations = sorted(e["dur"] for e in spans(written, "Node") if e["args"]["op_type"] == "Sin")
    assert entries["Sin"]["typical_us"] == pytest.approx(durations[(len(durations) - 1) // 2] * calls)
    assert written["truncated"] and "ends inner after" in warnings(report)[0]["message"]


def test_the_macs_of_a_loop_that_is_cut_short_are_scaled_like_its_time(small_budget):
    text = """g (float[1,8] x, int64 trips) => (float[1,8] y) { y = Loop(trips, "", x) <
        body = b (int64 i, bool go, float[1,8] s) => (bool go, float[1,8] t) { t = MatMul(s, w) }> }"""
    model = save(text, w=np.eye(8, dtype=np.float32))
    report = lar.run(model, benchmark=True, iter=2, input={"trips": 5000}, quiet=True)
    assert report["benchmark"]["macs"] == 5000 * 8 * 8


def test_a_loop_whose_every_trip_is_needed_runs_whole(small_budget):
    text = """g (float[1] x, int64 trips) => (y) <int64[2] shape = {2, 500}> {
        all = Loop(trips, "") <body = b (int64 i, bool go) => (bool go, float[1] t) { t = Sin(x) }>
        y = Reshape(all, shape) }"""
    written, _ = profile(save(text), input={"trips": 1000})
    assert {entry["op_type"]: entry["calls"] for entry in written["operators"]}["Reshape"] == 1
