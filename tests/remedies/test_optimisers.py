"""The optimisers of other libraries, in the cases where they are not exact by themselves."""

import sys

import numpy as np

from lar.remedies.speed.optimisers.onnxscript_rules import OnnxscriptOptimiser
from lar.remedies.speed.optimisers.transformer_fusions import TransformerFusions

from remedying import build, cured, left_alone, noise, op_types


def test_onnxscript_merges_equal_nodes_and_keeps_a_tiny_epsilon():
    body = "a = Abs(x)  b = Abs(x)  d = Add(a, tiny)  y = Div(b, d)"
    model = build(f"g (float[n] x) => (float[n] y) <float tiny = {{1e-12}}> {{ {body} }}")
    after = cured(OnnxscriptOptimiser, model, {"x": np.float32([0, 1e-12, 2])})
    assert op_types(after) == ["Abs", "Add", "Div"]
    assert left_alone(OnnxscriptOptimiser, after)


def test_onnxscript_folds_no_weight_that_can_be_fed():
    body = "a = Neg(w)  b = Neg(w)  c = Mul(a, b)  y = Add(x, c)"
    model = build(f"g (float[2] x, float[2] w) => (float[2] y) {{ {body} }}", w=noise(2))
    cured(OnnxscriptOptimiser, model, {"x": noise(2)}, {"x": noise(2), "w": noise(2, seed=1)})


def bert_layer():
    orders = {"q": [0, 2, 1, 3], "k": [0, 2, 3, 1], "v": [0, 2, 1, 3]}
    heads = "  ".join(
        f"{n}1 = MatMul(h, w{n})  {n}2 = Add({n}1, b)  {n}3 = Reshape({n}2, split)  {n} = Transpose<perm={order}>({n}3)"
        for n, order in orders.items()
    )
    body = f"""h = LayerNormalization<axis=-1, epsilon=1e-5>(x, g, b)  {heads}
        m1 = Unsqueeze(mask, second)  m2 = Unsqueeze(m1, third)  m3 = Cast<to=1>(m2)  m4 = Sub(one, m3)
        m = Mul(m4, lowest)  s1 = MatMul(q, k)  s2 = Div(s1, four)  s = Add(s2, m)  p = Softmax<axis=3>(s)
        o1 = MatMul(p, v)  o2 = Transpose<perm=[0,2,1,3]>(o1)  o3 = Reshape(o2, joined)  o4 = MatMul(o3, wo)
        o = Add(o4, b)  r = Add(o, h)  y = LayerNormalization<axis=-1, epsilon=1e-5>(r, g, b)"""
    constants = """<float one={1}, float four={4}, int64[1] second={1}, int64[1] third={2},
        int64[4] split={0,0,2,16}, int64[3] joined={0,0,32}>"""
    weights = {f"w{name}": 0.2 * noise(32, 32, seed=seed) for seed, name in enumerate("qkvo")}
    weights |= {"g": noise(32), "b": noise(32, seed=1), "lowest": np.finfo(np.float32).min}
    return build(
        f"g (float[n,t,32] x, int64[n,t] mask) => (float[n,t,32] y) {constants} {{ {body} }}", **weights
    )


def test_onnxruntimes_attention_keeps_the_inputs_and_the_meaning_of_any_mask():
    mask = np.array([[1, 1, 1, 0], [0, 0, 1, 1], [1, 0, 1, 0], [0, 0, 0, 0]])
    after = cured(TransformerFusions, model := bert_layer(), {"x": noise(4, 4, 32), "mask": mask})
    assert "Softmax" not in op_types(after) and after.graph.input == model.graph.input
    assert left_alone(TransformerFusions, after)


def test_onnxruntimes_fusions_are_not_portable_and_may_be_missing(monkeypatch):
    assert left_alone(TransformerFusions, bert_layer(), is_portable=True)
    monkeypatch.setitem(sys.modules, "onnxruntime.transformers.optimizer", None)
    assert left_alone(TransformerFusions, bert_layer())
