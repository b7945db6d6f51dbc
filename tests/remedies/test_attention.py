"""Attention, grouped heads and rotary embeddings, against the graphs that spell them out."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnxruntime import InferenceSession

from lar.remedies.speed.attention.fused import FusedAttention
from lar.remedies.speed.attention.multi_head import MultiHeadAttention
from lar.remedies.speed.attention.repeated_heads import RepeatedHeads
from lar.remedies.speed.attention.rotary import RotaryEmbedding
from lar.remedies.speed.attention.rotary_pairs import RotaryPairs

from remedying import build, cured, left_alone, noise, op_types

CONSTANTS = """float half={0.5}, float three={3}, float one={1}, float zero={0}, float billion={-1e9},
    float mild={-3}, int64[4] split={0,0,4,8}, int64[3] joined={0,0,32}, int64[2] inner={1,2}, int64[1] third={2},
    int64[1] first={0}, int64[1] second={1}, int64[1] last={-1}, int64[1] four={4}, int64[1] eight={8},
    int64[5] twice={1,1,2,1,1}, int64[4] tiled={1,2,1,1}"""
EXTREMES = {"lowest": np.finfo(np.float32).min, "never": np.float32(-np.inf)}
HEADS = """q4 = Reshape(q, split)  qh = Transpose<perm=[0,2,1,3]>(q4)  k4 = Reshape(k, split)
    v4 = Reshape(v, split)  vh = Transpose<perm=[0,2,1,3]>(v4)  m4 = Unsqueeze(mask, inner)"""
KEYS = [
    "kt = Transpose<perm=[0,2,3,1]>(k4)",
    "kh = Transpose<perm=[0,2,1,3]>(k4)  kt = Transpose<perm=[0,1,3,2]>(kh)",
]
PRODUCTS = [
    "s = MatMul(qh, kt)",
    "raw = MatMul(qh, kt)  s = Div(raw, three)",
    "qs = Mul(half, qh)  ks = Mul(kt, half)  s = MatMul(qs, ks)",
]
ADDED = "f = Cast<to=1>(m4)  hidden = Sub(one, f)  bias = Mul(hidden, lowest)"
MASKS = [
    "p = Softmax(s)",
    f"{ADDED}  z = Add(bias, s)  p = Softmax<axis=3>(z)",
    "z = Where(m4, s, billion)  p = Softmax(z)",
    "n = Not(m4)  size = Shape(s)  all = Expand(n, size)  z = Where(all, lowest, s)  p = Softmax(z)",
    "f = Cast<to=1>(m4)  t = Add(s, f)  z = Where(m4, t, lowest)  p = Softmax(z)",
    "bias = Where(m4, zero, never)  z = Add(s, bias)  u = Softmax(z)  bad = IsNaN(u)  p = Where(bad, zero, u)",
]
END = "o = MatMul(p, vh)  back = Transpose<perm=[0,2,1,3]>(o)  y = Reshape(back, joined)"


def attention(*steps, queries="n", more=""):
    ports = f"float[{queries},s,32] q, float[n,t,32] k, float[n,t,32] v, bool[n,t] mask"
    body = "  ".join([HEADS, *steps, END])
    return build(f"g ({ports}) => (float[n,s,32] y{more}) <{CONSTANTS}> {{ {body} }}", **EXTREMES)


def masks(tokens):
    """Padding at the end and at the start, holes, and nothing but padding."""
    places = np.arange(tokens)
    return np.stack([places < 2, places > 1, places % 2 == 0, places < 0])


def inputs(queries, keys):
    memory = {"k": noise(4, keys, 32, seed=1), "v": noise(4, keys, 32, seed=2)}
    return {"q": noise(4, queries, 32), **memory, "mask": masks(keys)}


@pytest.mark.parametrize("mask", MASKS)
@settings(max_examples=5)
@given(
    st.sampled_from(KEYS), st.sampled_from(PRODUCTS), st.sampled_from([FusedAttention, MultiHeadAttention])
)
def test_attention_is_fused_and_exact_for_every_mask(mask, keys, product, remedy):
    after = cured(remedy, attention(keys, product, mask), inputs(5, 7), inputs(1, 3))
    assert not {"MatMul", "Softmax", "Transpose"} & set(op_types(after))
    assert left_alone(remedy, after)


@pytest.mark.parametrize(
    "model",
    [
        attention(KEYS[0], PRODUCTS[0], "p = Softmax<axis=2>(s)"),
        attention(KEYS[0], PRODUCTS[0], "z = Where(m4, s, mild)  p = Softmax(z)"),
        attention(KEYS[0], PRODUCTS[0], "z = Tanh(s)  p = Softmax(z)"),
        attention(KEYS[0], PRODUCTS[0], f"{ADDED}  z = Add(s, bias)  w = Mul(z, half)  p = Softmax(w)"),
        attention(KEYS[0], PRODUCTS[0], MASKS[0], more=", float[n,4,s,t] p"),
        attention(KEYS[0], PRODUCTS[0], MASKS[0], queries="1"),
    ],
    ids=["other axis", "mild fill", "capped scores", "scaled mask", "second reader", "shared queries"],
)
def test_what_the_kernel_would_compute_otherwise_is_left_alone(model):
    assert left_alone(FusedAttention, model) and left_alone(MultiHeadAttention, model)


def test_a_scale_that_is_worked_out_from_the_heads_goes_into_the_node():
    product = """size = Shape(qh)  d = Gather(size, last)  real = Cast<to=1>(d)  root = Sqrt(real)
        scale = Div(one, root)  qs = Mul(qh, scale)  s = MatMul(qs, kt)"""
    after = cured(FusedAttention, attention(KEYS[0], product, MASKS[0]), inputs(5, 7))
    assert not {"Mul", "Sqrt"} & set(op_types(after))


def test_the_engine_optimises_the_result_and_layers_share_their_mask():
    second = "again = MatMul(qh, kt)  z2 = Add(again, bias)  p = Softmax(z2)"
    first = MASKS[1].replace("p = Softmax<axis=3>(z)", "p1 = Softmax(z)  first_result = MatMul(p1, vh)")
    model = attention(KEYS[0], PRODUCTS[0], first, second, more=", float[n,4,s,8] first_result")
    after = cured(FusedAttention, model, values := inputs(5, 7))
    assert [op_types(after).count(op_type) for op_type in ("Attention", "ConstantOfShape")] == [2, 1]
    results = [InferenceSession(each.SerializeToString()).run(None, values)[0] for each in (model, after)]
    np.testing.assert_allclose(*results, atol=1e-4)


def test_a_portable_model_keeps_its_attention():
    model = attention(KEYS[0], PRODUCTS[0], MASKS[0])
    assert all(left_alone(remedy, model, is_portable=True) for remedy in (FusedAttention, MultiHeadAttention))


def grouped(repeat):
    body = f"""{repeat.replace("$", "k")}  {repeat.replace("$", "v")}  kt = Transpose<perm=[0,1,3,2]>(kr)
        ks = Mul(kt, half)  s = MatMul(q, ks)  p = Softmax(s)  y = MatMul(p, vr)  size = Shape(kr)"""
    ports = "float[n,4,s,8] q, float[n,2,t,8] k, float[n,2,t,8] v"
    return build(f"g ({ports}) => (float[n,4,s,8] y, int64[4] size) <{CONSTANTS}> {{ {body} }}")


TARGET = "$n = Shape<end=1>($)  $rest = Shape<start=2>($)  $size = Concat<axis=0>($n, four, $rest)"
GROUPED = {"q": noise(2, 4, 3, 8), "k": noise(2, 2, 5, 8, seed=1), "v": noise(2, 2, 5, 8, seed=2)}


@pytest.mark.parametrize("copy", ["Expand", "Tile"])
@pytest.mark.parametrize("remedy", [FusedAttention, RepeatedHeads])
def test_shared_keys_and_values_are_not_copied(remedy, copy):
    model = grouped(f"{TARGET}  $u = Unsqueeze($, third)  $e = {copy}($u, twice)  $r = Reshape($e, $size)")
    assert copy not in op_types(cured(remedy, model, GROUPED, is_portable=remedy is RepeatedHeads))


def test_heads_that_repeat_in_another_order_are_still_copied():
    model = grouped("$r = Tile($, tiled)")
    assert left_alone(RepeatedHeads, model)
    assert "Tile" in op_types(cured(FusedAttention, model, GROUPED))


ROTARY = """both = Concat<axis=-1>(angles, angles)  wide = Unsqueeze(both, second)  cos = Cos(wide)  sin = Sin(wide)
    low = Slice(x, first, four, last)  high = Slice(x, four, eight, last)  minus = Neg(high)
    turned = Concat<axis=-1>(minus, low)  a = Mul(x, cos)  b = Mul(sin, turned)  y = Add(b, a)"""
SLICES = "low = Slice(x, first, four, last)  high = Slice(x, four, eight, last)"


def rotary(body, batch="n"):
    ports = f"float[n,3,s,8] x, float[{batch},s,4] angles"
    return build(f"g ({ports}) => (float[n,3,s,8] y) <{CONSTANTS}> {{ {body} }}")


@settings(max_examples=6)
@given(
    st.sampled_from([SLICES, "low, high = Split<axis=3>(x)"]), st.sampled_from(["n", 1]), st.integers(1, 5)
)
def test_a_rotary_embedding_becomes_one_node(halves, batch, tokens):
    values = {"x": noise(2, 3, tokens, 8), "angles": noise(2 if batch == "n" else 1, tokens, 4)}
    after = cured(RotaryEmbedding, rotary(ROTARY.replace(SLICES, halves), batch), values)
    assert "Neg" not in op_types(after)


@pytest.mark.parametrize(
    "right, wrong",
    [
        (
            "both = Concat<axis=-1>(angles, angles)",
            "more = Abs(angles)  both = Concat<axis=-1>(angles, more)",
        ),
        ("(minus, low)", "(low, minus)"),
        ("Slice(x, four, eight, last)", "Slice(x, first, four, last)"),
        ("a = Mul(x, cos)", "other = Abs(x)  a = Mul(other, cos)"),
    ],
)
def test_another_rotation_is_left_alone(right, wrong):
    assert right in ROTARY and left_alone(RotaryEmbedding, rotary(ROTARY.replace(right, wrong)))


PAIRS = "a = Slice(x, first, eight, last, third)  b = Slice(x, second, eight, last, third)"
PRODUCT = """cos = Cos(angles)  sin = Sin(angles)  ac = Mul(a, cos)  bs = Mul(sin, b)  re = Sub(ac, bs)
    bc = Mul(b, cos)  as = Mul(a, sin)  im = Add(bc, as)"""
WOVEN = "u = Unsqueeze(re, last)  v = Unsqueeze(im, last)  uv = Concat<axis=-1>(u, v)  z = Reshape(uv, heads)"
ROTATIONS = [
    f"a, b = Split<axis=3>(x)  {PRODUCT}  y = Concat<axis=3>(re, im)",
    f"{PAIRS}  {PRODUCT}  {WOVEN}  y = Identity(z)",
    f"{PAIRS}  re = Neg(b)  im = Identity(a)  {WOVEN}  p = Mul(x, twice_cos)  q = Mul(z, twice_sin)  y = Add(p, q)",
]


def rotation(body):
    text = f"g (float[n,3,5,8] x, float[5,4] angles) => (float[n,3,5,8] y) <{CONSTANTS}> {{ {body} }}"
    tables = {"twice_cos": noise(5, 4).repeat(2, 1), "twice_sin": noise(5, 4, seed=1).repeat(2, 1)}
    return build(text, heads=np.array([0, 3, 5, 8]), unpaired=noise(5, 8), **tables)


@pytest.mark.parametrize("body", ROTATIONS)
def test_a_rotation_of_pairs_becomes_one_node(body):
    after = cured(RotaryPairs, rotation(body), {"x": noise(2, 3, 5, 8), "angles": noise(5, 4)})
    assert "RotaryEmbedding" in op_types(after)


@pytest.mark.parametrize(
    "form, right, wrong",
    [
        (0, "Sub(ac, bs)", "Sub(bs, ac)"),
        (0, "a, b = Split<axis=3>(x)", PAIRS),
        (1, PAIRS, "a, b = Split<axis=3>(x)"),
        (1, "Mul(b, cos)", "Mul(b, sin)"),
        (2, "twice_sin", "unpaired"),
        (2, "Neg(b)  im = Identity(a)", "Neg(a)  im = Identity(b)"),
    ],
)
def test_another_mixture_of_pairs_is_left_alone(form, right, wrong):
    assert right in ROTATIONS[form] and left_alone(
        RotaryPairs, rotation(ROTATIONS[form].replace(right, wrong))
    )
