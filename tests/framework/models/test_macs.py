"""The oracle is the operator itself: on ones, and without padding, each product adds 1 to the output."""

import numpy as np
import pytest

from support import load_json, parse, run, save, save_ort, unoptimized_session


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def counted(model, inputs, **flags):
    run(model, input=inputs, profile="p.json", **flags)
    entries = [entry for entry in load_json("p.json")["operators"] if entry["macs"] is not None]
    return sum(entry["macs"] * entry["calls"] for entry in entries) if entries else None


def declare(inputs):
    names = {"float32": "float"}
    return ", ".join(f"{names.get(v.dtype.name, v.dtype.name)}{list(v.shape)} {k}" for k, v in inputs.items())


U8 = {"dtype": np.uint8}
SUMS_OF_PRODUCTS = [
    ("Conv(x, w)", ones(2, 3, 9, 9), ones(20, 3, 3, 3)),
    ("Conv<strides=[2,1], dilations=[1,2]>(x, w)", ones(1, 20, 9, 9), ones(12, 20, 3, 2)),
    ("Conv<group=2>(x, w)", ones(1, 32, 6, 6), ones(64, 16, 3, 3)),
    ("Conv<group=20>(x, w)", ones(1, 20, 6, 6), ones(20, 1, 3, 3)),
    ("Conv(x, w)", ones(1, 2, 11), ones(5, 2, 4)),
    ("Conv(x, w)", ones(1, 2, 4, 5, 6), ones(3, 2, 2, 2, 2)),
    ("ConvTranspose<strides=[2,2], group=2>(x, w)", ones(2, 4, 3, 5), ones(4, 3, 3, 3)),
    ("ConvInteger(x, w)", ones(1, 3, 5, 5, **U8), ones(4, 3, 2, 2, **U8)),
    ("QLinearConv(x, s, z, w, s, z, s, z)", ones(1, 3, 5, 5, **U8), ones(4, 3, 2, 2, **U8)),
    ("MatMul(x, w)", ones(2, 1, 3, 5), ones(4, 5, 7)),
    ("MatMul(x, w)", ones(3, 5), ones(5, 7)),
    ("MatMul(x, w)", ones(5), ones(5, 7)),
    ("MatMul(x, w)", ones(3, 5), ones(5)),
    ("MatMulInteger(x, w)", ones(3, 5, **U8), ones(5, 7, **U8)),
    ("QLinearMatMul(x, s, z, w, s, z, s, z)", ones(3, 5, **U8), ones(5, 7, **U8)),
    ("com.microsoft.FusedMatMul<transA=1>(x, w)", ones(2, 5, 3), ones(5, 7)),
    ("com.microsoft.FusedMatMul<transA=1, transBatchA=1>(x, w)", ones(5, 2, 3), ones(2, 5, 7)),
    ("Gemm<transA=1, transB=1>(x, w)", ones(5, 3), ones(7, 5)),
    ('Einsum<equation="bij,bjk->bik">(x, w)', ones(2, 3, 5), ones(2, 5, 7)),
    ('Einsum<equation="...ij, ...kj -> ...ik">(x, w)', ones(4, 1, 3, 5), ones(1, 2, 7, 5)),
    ('Einsum<equation="i,j">(x, w)', ones(3), ones(5)),
]


@pytest.mark.parametrize(("node", "x", "w"), SUMS_OF_PRODUCTS)
@pytest.mark.parametrize("form", ["mdl", "lite", "ort"])
def test_sums_of_products(node, x, w, form):
    text = f"g ({declare({'x': x})}) => (y) {{ y = {node} }}"
    extra = {"s": np.float32(1), "z": np.uint8(0)} if "QLinear" in node else {}
    options = {"w": w, "domains": ["com.microsoft"], **extra}
    products = int(unoptimized_session(parse(text, **options)).run(None, {"x": x})[0].sum())
    # On lite, the padding of a blocked layout cannot be told from the user's channels.
    flags = {"lite": {"lite": True, "opt_level": "extended"}}.get(form, {})
    assert counted((save_ort if form == "ort" else save)(text, **options), {"x": x}, **flags) == products


def test_fusions_count_as_the_nodes_that_they_replace():
    text = """g (float[1,20,6,6] x) => (y) { c = Conv(x, w) r = Relu(c) p = MaxPool<kernel_shape=[1,1]>(r)
        n = BatchNormalization(p, b, b, b, b) f = Flatten(n) m = MatMul(f, v) a = Add(m, d) y = Relu(a) }"""
    model = save(text, w=ones(20, 20, 3, 3), b=ones(20), v=ones(320, 7), d=ones(7))
    expected = 4 * 4 * 20 * 20 * 9 + 320 * 7
    assert [counted(model, None, opt_level=level) for level in ("none", "all")] == [expected] * 2


BATCH, QUERIES, KEYS, HEADS, WIDTH = 2, 3, 5, 4, 8
HIDDEN = HEADS * WIDTH
ATTENTION = 2 * BATCH * HEADS * QUERIES * KEYS * WIDTH  # Q K^T, and its product with V.
Q, KV = ones(BATCH, QUERIES, HIDDEN), ones(BATCH, KEYS, HIDDEN)
PAST = ones(BATCH, 2, KEYS - QUERIES, WIDTH)
NEW = ones(BATCH, QUERIES, 2 * WIDTH)


@pytest.mark.parametrize(
    ("node", "inputs", "weights", "expected"),
    [
        ("y = Attention<q_num_heads=4, kv_num_heads=4>(q, k, k)", {"q": Q, "k": KV}, {}, ATTENTION),
        (
            'y, a, b = Attention<q_num_heads=4, kv_num_heads=2>(q, k, k, "", p, p)',
            {"q": Q, "k": NEW, "p": PAST},
            {},
            ATTENTION,
        ),
        ("y = com.microsoft.MultiHeadAttention<num_heads=4>(q, k, k)", {"q": Q, "k": KV}, {}, ATTENTION),
        (
            "y, a, b = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2>(q, k, k, p, p, n, t)",
            {"q": Q[:1], "k": NEW[:1], "p": PAST[:1]},
            {"n": np.int32([KEYS - 1]), "t": np.int32(KEYS)},
            ATTENTION // BATCH,
        ),
        (
            "y = com.microsoft.Attention<num_heads=4>(q, w, b)",
            {"q": KV},
            {"w": ones(HIDDEN, 3 * HIDDEN), "b": ones(3 * HIDDEN)},
            3 * BATCH * KEYS * HIDDEN**2 + ATTENTION // QUERIES * KEYS,
        ),
        (
            'y = LSTM<hidden_size=6, direction="bidirectional">(x, w, r)',
            {"x": ones(7, 2, 5)},
            {"w": ones(2, 24, 5), "r": ones(2, 24, 6)},
            7 * 2 * 2 * 4 * 6 * (5 + 6),
        ),
        (
            "y = GRU<hidden_size=6>(x, w, r)",
            {"x": ones(7, 2, 5)},
            {"w": ones(1, 18, 5), "r": ones(1, 18, 6)},
            7 * 2 * 3 * 6 * 11,
        ),
        (
            'y = Einsum<equation="ij,jk,kl->il">(x, a, b)',
            {"x": ones(2, 3)},
            {"a": ones(3, 5), "b": ones(5, 7)},
            2 * 3 * 5 + 2 * 5 * 7,
        ),
        (
            "y = com.microsoft.MatMulNBits<K=32, N=7, bits=4, block_size=32>(x, w, s)",
            {"x": ones(3, 32)},
            {"w": ones(7, 1, 16, **U8), "s": ones(7)},
            3 * 32 * 7,
        ),
        ("y = MatMul(x, w)", {"x": ones(0, 5)}, {"w": ones(5, 7)}, 0),
        ("y = Softmax(x)", {"x": ones(3, 5)}, {}, None),
    ],
)
@pytest.mark.parametrize("lite", [False, True])
def test_other_formulas(node, inputs, weights, expected, lite):
    model = save(f"g ({declare(inputs)}) => (y) {{ {node} }}", opset=23, domains=["com.microsoft"], **weights)
    assert counted(model, inputs, lite=lite) == expected


@pytest.mark.parametrize("lite", [False, True])
def test_shapes_that_grow_in_a_loop(lite):
    model = """g (float[n,4] x) => (y) <int64 trips = {3}> { y = Loop(trips, "", x) <body = b (int64 i, bool c, float[m,4] s)
        => (bool c, float[k,4] t) { p = MatMul(s, w) t = Concat<axis=0>(s, p) }> }"""
    assert counted(save(model, w=ones(4, 4)), {"x": ones(3, 4)}, lite=lite) == (3 + 6 + 12) * 16
