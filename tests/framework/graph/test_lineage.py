from pathlib import Path
from types import SimpleNamespace

import numpy as np

import lar
from lar.engine import Part
from lar.profiling.graphs import trace_parts

from support import save


def sources(text, **options):
    report = lar.run(save(text, **options), profile="p.json", iter=1, quiet=True)
    return sorted(entry["source_nodes"] for entry in report["profile"]["operators"] if entry["source_nodes"])


def weights(*shape):
    return np.random.default_rng(sum(shape)).uniform(0.5, 1, shape).astype(np.float32)


def test_a_residual_block_accounts_for_each_node_once():
    found = sources(
        """g (float[1,32,8,8] x) => (float[1,32,4,4] y) {
            [stem] s = Conv(x, u) [stem_relu] r = Relu(s)
            [conv1] a = Conv(r, v) [norm1] b = BatchNormalization(a, k, k, k, k) [relu1] c = Relu(b)
            [conv2] d = Conv(c, w) [norm2] e = BatchNormalization(d, k, k, k, k)
            [join] f = Add(e, r) [relu2] h = Relu(f)
            [pool] y = MaxPool<kernel_shape = [2,2], strides = [2,2]>(h) }""",
        u=weights(32, 32, 1, 1), v=2 * weights(32, 32, 1, 1), w=3 * weights(32, 32, 1, 1), k=weights(32),
    )  # fmt: skip
    assert found == [
        ["conv1", "norm1", "relu1"],
        ["conv2", "norm2", "join", "relu2"],
        ["pool"],
        ["stem", "stem_relu"],
    ]


def test_tensor_names_that_end_like_the_engines_own():
    found = sources(
        """g (float[1,16,4,4] x) => (float[1,16,4,4] y) {
            [conv] c = Conv(x, w) [norm] c_bn = BatchNormalization(c, k, k, k, k) [last] y = Conv(c_bn, v) }""",
        w=weights(16, 16, 1, 1), v=2 * weights(16, 16, 1, 1), k=weights(16),
    )  # fmt: skip
    assert found == [["conv", "norm"], ["last"]]


def test_a_fused_pattern_lists_its_nodes_but_not_its_constants():
    assert sources("""g (float[2,4] x) => (float[2,4] y) {
        [pre] v = Sin(x)
        root = Constant<value = float {1.4142135}>() one = Constant<value = float {1}>()
        half = Constant<value = float {0.5}>()
        [div] a = Div(v, root) [erf] b = Erf(a) [add] c = Add(b, one) [mul] d = Mul(v, c) [halve] y = Mul(d, half)
    }""") == [["div", "erf", "add", "mul", "halve"], ["pre"]]


def test_a_repeated_computation_belongs_to_the_kernel_that_does_it():
    text = "g (float[2] x) => (float[2] y) { [one] a = Exp(x) [two] b = Exp(x) [sum] y = Sub(a, b) }"
    assert sources(text) == [["one", "two"], ["sum"]]


def test_casts_that_the_engine_adds_stand_for_no_node():
    text = "g (float16[2] x) => (float16[2] y) { [first] a = Erf(x) [second] y = Sin(a) }"
    assert sources(text) == [["first"], ["second"]]


def test_an_operator_that_the_engine_splits_is_behind_all_its_parts():
    assert sources("g (float[2] x) => (float[2] y) { [mish] y = Mish(x) }") == [["mish"]] * 3


def test_a_function_is_named_by_its_call_and_its_node():
    text = """g (float[2] x) => (float[2] y) { [first] a = local.F(x) [second] y = local.F(a) }
        <domain: "local", opset_import: ["": 21]> F (v) => (r) { [sine] r = Sin(v) }"""
    assert sources(text, domains=["local"]) == [["first", "sine"], ["second", "sine"]]


def test_a_branch_that_the_engine_inlines():
    assert sources("""g (float[2] x) => (float[2] y) <bool always = {1}> { [choice] y = If(always) <
        then_branch = t () => (float[2] o) { [exp] q = Exp(x) [neg] o = Neg(q) },
        else_branch = e () => (float[2] o) { [sin] o = Sin(x) }> }""") == [["choice", "neg"], ["exp"]]


def test_quantisation_nodes_go_into_the_integer_kernel():
    found = sources(
        """g (uint8[2,4] x) => (uint8[2,4] y) <float s = {0.1}, uint8 z = {0}> {
            [dx] a = DequantizeLinear(x, s, z) [dw] b = DequantizeLinear(w, s, z)
            [product] c = MatMul(a, b) [q] y = QuantizeLinear(c, s, z) }""",
        w=np.ones((4, 4), np.uint8),
    )
    assert found == [["dx", "dw", "product", "q"]]


def test_the_transposes_around_an_integer_convolution_stand_for_no_node():
    found = sources(
        """g (uint8[1,4,8,8] x) => (uint8[1,4,8,8] y) <float s = {0.1}, uint8 z = {0}> {
            [dx] a = DequantizeLinear(x, s, z) [dw] b = DequantizeLinear(w, s, z)
            [conv] c = Conv(a, b) [q] y = QuantizeLinear(c, s, z) }""",
        w=np.ones((4, 4, 1, 1), np.uint8),
    )
    assert found == [["dx", "dw", "conv", "q"]]


def test_gathers_that_become_one_split():
    found = sources("""g (float[3] x) => (float y) <int64 i = {0}, int64 j = {1}, int64 k = {2}> {
        [a] p = Gather(x, i) [b] q = Gather(x, j) [c] r = Gather(x, k) [sum] y = Sum(p, q, r) }""")
    assert ["a", "b", "c"] in found


def test_the_parts_of_a_compiling_provider():
    """The names and their order are as the OpenVINO provider gives them, which cannot be installed beside."""
    text = "g (float[4] x) => (y) { [a] s = Exp(x) [b] t = Tanh(s) [odd] u = Softsign(t) [c] y = Sin(u) }"
    model = lar.GraphModel(Path(save(text)))
    model.load(lar.Engine(), lar.Timeline())
    vino, cpu = "OpenVINOExecutionProvider", "CPUExecutionProvider"
    first, second = f"{vino}_OpenVINO-EP-subgraph_1_0", f"{vino}_OpenVINO-EP-subgraph_2_1"
    calls = [
        SimpleNamespace(name=name, provider=by) for name, by in ((first, vino), ("odd", cpu), (second, vino))
    ]
    parts = [Part(vino, ["a", "b"]), Part(vino, ["c"]), Part(cpu, ["odd"])]
    lineage = trace_parts(model.optimized_graph, parts, calls)
    model.close()
    found = {kernel: [node.name for node in nodes] for kernel, (nodes, _) in lineage.items()}
    assert found == {first: ["a", "b"], second: ["c"], "odd": ["odd"]}
