import itertools
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lar.engine.versions import MEASURES_ARENA
from lar_plugins.performance.memory_plan.lifetimes import Allocation, pack

from generated import Generated
from support import fetch_every_tensor, load_json, parse, run, save, warnings


def study(model, **flags):
    run(model, get_static_mem_info="deep/plan", **flags)
    return load_json("deep/plan/StaticMemoryInfo.json")


def assert_apart(tensors):
    for one, other in itertools.combinations(tensors, 2):
        at_once = max(one["first_step"], other["first_step"]) <= min(one["last_step"], other["last_step"])
        ends = [tensor["offset"] + tensor["size"] for tensor in (one, other)]
        assert not (at_once and max(one["offset"], other["offset"]) < min(ends))


def test_a_plan_worked_out_by_hand(cli):
    model = """g (float[n,16] x) => (y) { [wide] a = MatMul(x, w) [act] b = Sin(a) [join] c = Concat<axis=1>(b, x)
        [sum] y = ReduceSum(c) }"""
    info = study(save(model, w=np.ones((16, 64), np.float32)), dim="n=4")
    found = {t["name"]: (t["kind"], t["size"], t["first_step"], t["last_step"]) for t in info["tensors"]}
    assert found == {
        "w": ("weight", 4096, 0, 3),
        "x": ("activation", 256, 0, 2),
        "a": ("activation", 1024, 0, 1),
        "b": ("activation", 1024, 1, 2),
        "c": ("activation", 1280, 2, 3),
        "y": ("activation", 4, 3, 3),
    }
    assert [(s["name"], s["live_bytes"]) for s in info["steps"]] == [
        ("wide", 1280),
        ("act", 2304),
        ("join", 2560),
        ("sum", 1284),
    ]
    assert (info["schema"], info["plan"]["peak_step"], info["plan"]["packed_bytes"]) == (1, 2, 2560)
    peak = info["measured"]["arena_peak_bytes"]
    assert peak >= 2304 if MEASURES_ARENA else peak is None
    shown = cli("model.onnx", "--get_static_mem_info", ".").out
    assert all(words in shown for words in ("lar's plan", "measured", "step 2, join (Concat)"))


@pytest.mark.parametrize("seed", range(3))
def test_sizes_are_those_of_the_real_tensors(seed):
    graph = Generated(seed)
    truth = fetch_every_tensor(graph.model(), graph.inputs)
    sizes = {tensor["name"]: tensor["size"] for tensor in study(graph.model(), opt_level="none")["tensors"]}
    assert {name: sizes[name] for name in truth} == {name: value.nbytes for name, value in truth.items()}
    assert_apart(study(graph.model())["tensors"])


@given(
    st.lists(st.tuples(st.integers(0, 999), st.integers(0, 9), st.integers(0, 9), st.booleans()), max_size=30)
)
def test_no_two_blocks_that_live_at_once_overlap(shapes):
    blocks = [
        Allocation("", "weight" if is_weight else "activation", size, *sorted(ends))
        for size, *ends, is_weight in shapes
    ]
    total = pack(blocks, 10)
    assert_apart([{name: getattr(block, name) for name in Allocation.__slots__} for block in blocks])
    assert total <= sum(block.size + 63 for block in blocks if block.kind == "activation")


def test_what_a_subgraph_reads_lives_until_it_has_run():
    model = """g (float[4] x, bool flag) => (y) { a = Sin(x) b = Cos(a) [choice] y = If(flag) <
        then_branch = yes () => (float[4] p) { p = Add(a, b) }, else_branch = no () => (float[4] q) { q = Neg(b) }> }"""
    report = run(model, get_static_mem_info=".")
    lasts = {tensor["name"]: tensor["last_step"] for tensor in load_json("StaticMemoryInfo.json")["tensors"]}
    assert lasts["a"] == lasts["b"] == 2
    assert "2 tensors (in a subgraph)" in warnings(report)[0]["message"]


def test_names_stay_text_in_the_picture():
    model = parse("g (float[4] x) => (y) { t = Sin(x) y = Cos(t) }")
    model.graph.node[0].output[0] = model.graph.node[1].input[0] = model.graph.node[0].name = "<script>&\x01"
    study(model)
    picture = ElementTree.fromstring(Path("deep/plan/StaticMemoryInfo.svg").read_bytes())
    assert "<script>&\\x01: 16 B" in list(picture.itertext())
    assert not [element for element in picture.iter() if "script" in element.tag]


def test_lite_is_refused(cli):
    cli(save(), "--lite", "--get_static_mem_info", "plan").refused("--get_static_mem_info")
