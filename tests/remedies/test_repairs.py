"""The remedies for structure, versions and opsets, each on a model with a sound twin."""

import copy

import numpy as np
import onnx
import pytest
from onnx import helper
from repairing import FIXED, assert_gives, model, refusal, repair, repaired

from remedying import noise
from support import f32, parse

BODY = "[first] a = Tanh(x)  [second] b = LeakyRelu<alpha=2.0>(a)  [third] y = Add(b, w)"
CUBE = "g (float[n,3,4] x) => (float[n,3,4] y)"
BRANCHES = """t = Tanh(x)  y = If(c) <then_branch = one () => (float[n,4] p) { %s },
                                      else_branch = two () => (float[n,4] q) { q = Abs(t) }>"""
SWITCHED = "g (float[n,4] x) => (float[n,4] y) <bool c = {1}>"


def sound():
    return model(BODY, w=noise(4))


def shaped(name, *dims):
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, dims)


def redeclare(port, *dims):
    port.CopyFrom(shaped(port.name, *dims))


def set_alpha(m, value):
    m.graph.node[1].attribute[0].CopyFrom(helper.make_attribute("alpha", value))


DAMAGES = {
    "ir-version": [lambda m: setattr(m, "ir_version", 99), lambda m: setattr(m, "ir_version", 3)],
    "opset-too-new": [
        lambda m: setattr(m.opset_import[0], "version", 99),
        lambda m: m.opset_import.add(domain="ai.onnx.ml", version=99),
        lambda m: m.opset_import.add(domain="com.microsoft", version=17),
    ],
    "opset-too-old": [lambda m: setattr(m.opset_import[0], "version", 6)],
    "opset-imports": [lambda m: m.opset_import.pop(), lambda m: m.opset_import.add(domain="", version=0)],
    "operator-domain": [lambda m: setattr(m.graph.node[0], "domain", "ai.onnx.ml")],
    "unnamed-graph": [lambda m: m.graph.ClearField("name")],
    "clashing-node-names": [lambda m: setattr(m.graph.node[2], "name", "first")],
    "repeated-declarations": [
        lambda m: m.graph.input.append(m.graph.input[0]),
        lambda m: m.graph.initializer.append(m.graph.initializer[0]),
        lambda m: m.metadata_props.extend([onnx.StringStringEntryProto(key="a", value="b")] * 2),
    ],
    "repeated-nodes": [
        lambda m: m.graph.node.append(helper.make_node("Tanh", ["x"], ["a"])),
        lambda m: m.graph.node.append(helper.make_node("Constant", [], ["w"], value=m.graph.initializer[0])),
    ],
    "refused-dead-nodes": [lambda m: m.graph.node.append(helper.make_node("Det", ["w"], ["idle"]))],
    "stale-weight-inputs": [lambda m: m.graph.input.append(shaped("w", 9))],
    "idle-declarations": [
        lambda m: m.graph.input.add(name="cut"),
        lambda m: m.graph.initializer.append(onnx.numpy_helper.from_array(noise(2))),
    ],
    "empty-inputs": [lambda m: m.graph.node[0].input.append("")],
    "weights-in-wrong-field": [lambda m: m.graph.initializer[0].float_data.extend(noise(4))],
    "unsorted-nodes": [lambda m: m.graph.node.reverse()],
    "dead-nodes": [
        lambda m: m.graph.node.append(helper.make_node("Neg", ["gone"], ["idle"])),
        lambda m: m.graph.node.append(helper.make_node("Print", ["a"], ["idle"])),
    ],
    "unknown-attributes": [lambda m: m.graph.node[0].attribute.append(helper.make_attribute("Tidx", 3))],
    "mistyped-attributes": [
        lambda m: set_alpha(m, 2),
        lambda m: set_alpha(m, [2.0]),
        lambda m: m.graph.node[1].attribute[0].ClearField("type"),
        lambda m: m.graph.node[1].attribute.append(m.graph.node[1].attribute[0]),
    ],
    "stale-shapes": [
        lambda m: m.graph.value_info.append(shaped("a", "n", 5)),
        lambda m: m.graph.value_info.append(shaped("b", "n", 4, 1)),
    ],
    "wrong-output-shapes": [
        lambda m: redeclare(m.graph.output[0], "n", 7),
        lambda m: redeclare(m.graph.output[0], 4),
        lambda m: m.graph.output[0].ClearField("type"),
    ],
    "outputs-not-as-declared": [lambda m: m.graph.output[0].type.tensor_type.ClearField("shape")],
}


@pytest.mark.parametrize(
    ("remedy", "damage"), [(name, damage) for name, damages in DAMAGES.items() for damage in damages]
)
def test_one_fault_gets_one_remedy(remedy, damage):
    damage(broken := sound())
    assert repaired(broken, sound()) == [remedy]
    assert list(onnx.load(FIXED).graph.output) == list(sound().graph.output)


def test_every_fault_is_found():
    broken = sound()
    names = ["ir-version", "clashing-node-names", "unknown-attributes", "stale-shapes", "opset-too-new"]
    names += ["dead-nodes", "unsorted-nodes", "wrong-output-shapes", "unnamed-graph"]
    for name in names:
        DAMAGES[name][0](broken)
    assert sorted(repaired(broken, sound())) == sorted(names)


@pytest.mark.parametrize(
    ("body", "own", "stated"),
    [
        (
            "u = Unsqueeze<axes=[1]>(x)  s = Softmax<axis=-1>(u)  y = ReduceSum<axes=[1], keepdims=0>(s)",
            11,
            13,
        ),
        ("m = ReduceMean<axes=[1]>(x)  y = Sub(x, m)", 17, 18),
        ("m = ReduceMean(x, one)  y = Sub(x, m)", 18, 13),
        ("y = Clip<min=0.5>(x)", 9, 17),
        ("s = Shape(x)  y = Reshape<allowzero=0>(x, s)", 14, 11),
        ("a, b = Split<axis=1>(x)  y = Concat<axis=1>(b, a)", 13, 18),
        ("i = Cast<to=7>(x)  m = Min(i, one)  y = Cast<to=1>(m)", 12, 11),
        ("y = Gelu(x)", 20, 17),
        ("y = Affine<alpha=2.0, beta=1.0>(x)", 9, 13),
        ("u = Upsample(x, ones)  y = Neg(u)", 9, 13),
    ],
)
def test_nodes_of_another_opset(body, own, stated):
    broken, twin = (model(body, opset, one=np.array([1]), ones=f32([1, 1])) for opset in (stated, own))
    assert repaired(broken, twin) == ["nodes-of-another-opset"]


def test_a_mix_of_opsets_is_converted():
    tail = "  m = ReduceMean(c, one)  y = Sub(x, m)"
    twin = model("c = Clip(x, low)" + tail, 18, one=np.array([1]), low=f32(0.5))
    assert repaired(model("c = Clip<min=0.5>(x)" + tail, 13, one=np.array([1])), twin)


def test_a_softmax_whose_meaning_depends_on_the_opset_is_a_choice():
    body = "u = Unsqueeze<axes=[0]>(x)  s = Squeeze<axes=[0]>(u)  [soft] y = Softmax(s)"
    words = refusal(model(body, 13, CUBE))
    assert "Either soft is meant as in opset 12" in words
    assert "Or soft is meant as in opset 13" in words
    assert repaired(model(body, 13), model(body, 11))  # On two axes, both mean the same.


def test_a_missing_import_is_a_choice_if_it_matters():
    broken = model("y = Softmax<axis=1>(x)", 13, CUBE)
    broken.opset_import.pop()
    assert "Softmax gives other numbers" in refusal(broken)


def test_an_operator_of_the_engine_gets_its_domain_and_its_import():
    twin = model("y = com.microsoft.QuickGelu(x)", domains=("com.microsoft",))
    assert repaired(model("y = QuickGelu(x)"), twin) == ["operator-domain", "opset-imports"]


def test_a_function_is_repaired_and_stays_one():
    def with_function(opset, nodes):
        function = f'<domain: "local", opset_import: ["": {opset}]> F (p) => (q) {{ {nodes} }}'
        return parse(
            "g (float[n,4] x) => (float[n,4] y) { y = local.F(x) }" + function, domains=("local",), opset=18
        )

    twin = with_function(18, "one = Constant<value_ints=[1]>()  m = ReduceMax(p, one)  q = Sub(p, m)")
    broken = with_function(13, "q = Sub(p, m)  m = ReduceMax<axes=[1]>(p)")
    assert repaired(broken, twin) == ["unsorted-nodes", "function-opsets"]
    assert len(onnx.load(FIXED).functions) == 1


def test_a_name_that_is_used_again_means_the_last_tensor():
    twin = model("a = Tanh(x)  b = Exp(a)  c = Neg(b)  y = Add(c, x)")
    assert repaired(model("a = Tanh(x)  a = Exp(a)  y = Neg(a)  y = Add(y, x)"), twin) == [
        "clashing-tensor-names"
    ]


@pytest.mark.parametrize(
    "body",
    ["a = Tanh(x)  a = Exp(x)  y = Neg(a)", "a = Tanh(x)  b = Exp(a)  a = Neg(b)  c = Abs(a)  y = Add(c, a)"],
)
def test_a_name_that_may_mean_either_tensor_is_a_choice(body):
    assert "two different tensors have the name a" in refusal(model(body))


def test_two_weights_of_one_name_are_a_choice():
    broken = sound()
    broken.graph.initializer.append(onnx.numpy_helper.from_array(noise(4, seed=1), "w"))
    assert "the weight w twice" in refusal(broken)


@pytest.mark.parametrize(
    ("inner", "sound_inner", "remedy"),
    [
        ("t = Neg(t)  p = Mul(t, t)", "u = Neg(t)  p = Mul(u, u)", "clashing-tensor-names"),
        ("p = Exp(u)  u = Neg(t)", "u = Neg(t)  p = Exp(u)", "unsorted-nodes"),
        (
            "p = Clip<max=0.1>(t)",
            "m = Constant<value_float=0.1>()  p = Clip(t, , m)",
            "nodes-of-another-opset",
        ),
    ],
)
def test_subgraphs_are_repaired(inner, sound_inner, remedy):
    broken, twin = (model(BRANCHES % nodes, head=SWITCHED) for nodes in (inner, sound_inner))
    assert repaired(broken, twin) == [remedy]


def test_a_branch_that_returns_an_outer_tensor():
    twin = model(BRANCHES % "p = Identity(t)", head=SWITCHED)
    broken = copy.deepcopy(twin)
    branch = broken.graph.node[1].attribute[0].g
    branch.node.pop()
    branch.output[0].name = "t"
    assert repaired(broken, twin) == ["outer-tensor-as-result"]


PICTURE = "g (float[1,2,4,4] x) => (float[?,?,?,?] y)"


@pytest.mark.parametrize(
    ("wrong", "right", "opset", "remedy"),
    [
        ("y = Transpose<perm=[0,-1,1,2]>(x)", "y = Transpose<perm=[0,3,1,2]>(x)", 17, "attribute-spelling"),
        (
            'y = Resize<mode="bilinear">(x, , up)',
            'y = Resize<mode="linear">(x, , up)',
            17,
            "attribute-spelling",
        ),
        ("y = Resize(x, , up)", "y = Resize(x, up, up)", 11, "nodes-of-another-opset"),
        ('y = Conv<auto_pad="VALID", pads=[0,0,0,0]>(x, w)', "y = Conv(x, w)", 17, "two-paddings"),
        (
            "y = ReduceMean<axes=[2], noop_with_empty_axes=0>(x)",
            "y = ReduceMean<axes=[2]>(x)",
            17,
            "leftover-attributes",
        ),
        ("y = ReduceSum<axes=[2]>(x, pair)", "y = ReduceSum(x, pair)", 17, "leftover-attributes"),
        ("y = ReduceSum(x, two)", "y = ReduceSum(x, pair)", 17, "misshapen-vector"),
        ("y = Resize(x, , up, large)", "y = Resize(x, , up)", 17, "scales-and-sizes"),
        ("y = Resize(x, , large)", "y = Resize(x, , up)", 17, "sizes-as-scales"),
        ("y = Resize(x, , twice)", "y = Resize(x, , up)", 17, "contradicting-types"),
        ("y = Conv<kernel_shape=[1,1]>(x, w)", "y = Conv(x, w)", 17, "convolution-attributes"),
        (
            "y = Conv<pads=[1,1], strides=[2]>(x, w)",
            "y = Conv<pads=[1,1,1,1], strides=[2,2]>(x, w)",
            17,
            "convolution-attributes",
        ),
        ("y = Conv<group=4>(x, depthwise)", "y = Conv<group=2>(x, depthwise)", 17, "convolution-attributes"),
        ("y = Add<alpha=1.0>(x, x)", "y = Add(x, x)", 17, "unknown-attributes"),
        ("y, i = TopK(x, two)", "y, i = TopK(x, pair)", 17, "scalar-or-vector"),
        (
            "y = BatchNormalization<spatial=0>(x, c, c, c, c)",
            "y = BatchNormalization(x, c, c, c, c)",
            8,
            "spatial-batch-norm",
        ),
    ],
)
def test_what_exporters_get_wrong(wrong, right, opset, remedy):
    weights = {"up": f32([1, 1, 2, 2]), "w": noise(2, 2, 3, 3), "two": 2, "pair": [2], "c": f32([1, 2])}
    weights |= {"large": [1, 2, 8, 8], "twice": [1, 1, 2, 2], "depthwise": noise(2, 1, 3, 3)}
    broken, twin = (model(body, opset, PICTURE, **weights) for body in (wrong, right))
    assert repaired(broken, twin) == [remedy]


def test_a_weight_that_contradicts_both_the_kernel_and_its_pads_is_a_choice():
    broken = model("y = Conv<kernel_shape=[5,5], pads=[2,2,2,2]>(x, w)", 17, PICTURE, w=noise(2, 2, 3, 3))
    assert "Or the node has the wrong weight" in refusal(broken)


def test_two_paddings_that_differ_are_a_choice():
    broken = model('y = Conv<auto_pad="SAME_UPPER", pads=[0,0,0,0]>(x, w)', head=PICTURE, w=noise(2, 2, 3, 3))
    assert "both auto_pad and pads" in refusal(broken)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("y = Resize(x, , up, large)", "both scales and sizes"),
        ("s = Shape(x)  t = Add(s, s)  y = Resize(x, , t)", "integers in the place of its scales"),
    ],
)
def test_a_resize_with_two_readings_is_a_choice(body, words):
    assert words in refusal(model(body, head=PICTURE, up=f32([1, 1, 2, 2]), large=[1, 2, 6, 6]))


@pytest.mark.parametrize("body", ["MatMul<transB=1>(x, w)", "Relu<alpha=0.1>(x)", "Add<alpha=2.0>(x, x)"])
def test_an_unknown_attribute_that_would_change_the_numbers_is_a_choice(body):
    assert "meant to honour it" in refusal(model(f"y = {body}", w=noise(4, 4)))


def test_an_operator_before_its_opset_raises_the_opset_and_keeps_what_the_others_mean():
    twin = model("a = LayerNormalization(x, w, w)  y = Softmax<axis=1>(a)", 11, CUBE, w=noise(4))
    assert repaired(twin, twin) == ["operator-before-its-opset"]


@pytest.mark.parametrize(
    ("inputs", "remedy"),
    [
        ("int64 i, bool go, float[n,5] v", "stale-shapes"),
        ("int64[] i, bool[] go, float[n,4] v", "loop-counter-shapes"),
        ("i, go, float[n,4] v", "loop-counter-shapes"),
    ],
)
def test_what_the_body_of_a_loop_declares(inputs, remedy):
    body = (
        "y = Loop(k, , x) <body = step (%s) => (bool on, float[n,4] u) { on = Identity(go)  u = Add(v, x) }>"
    )
    twin = model(body % "int64 i, bool go, float[n,4] v", k=3)
    assert repaired(model(body % inputs, k=3), twin) == [remedy]


def test_a_condition_that_a_loop_is_given_needs_no_shape():
    body = "y = Loop(k, t, x) <body = step (int64 i, go, v) => (on, u) { on = Identity(go)  u = Add(v, x) }>"
    twin = model(body, k=3, t=True)
    assert repaired(twin, twin) == []


def test_sizes_of_minus_one():
    twin = model("y = Concat<axis=0>(x, x)", head="g (float[?,4] x) => (float[?,4] y)")
    broken = model("y = Concat<axis=0>(x, x)", head="g (float[-1,4] x) => (float[-1,4] y)")
    assert repaired(broken, twin) == ["negative-sizes"]


@pytest.mark.parametrize("size", [8, 20_000])
def test_a_weight_that_does_not_fill_its_shape_is_not_cut_to_fit(size):
    broken = sound()
    broken.graph.initializer[0].raw_data = noise(size).tobytes()
    assert "the weight w has" in refusal(broken)


def test_a_misspelt_attribute_is_a_choice():
    assert "it stands for alpha" in refusal(model("y = LeakyRelu<alhpa=0.3>(x)"))
    assert "activation" in refusal(model('y = Gemm<activation="Relu">(x, w)', w=noise(4, 4)))


def test_a_value_that_does_not_fit_its_attribute_is_not_rounded():
    assert "axis of soft must be int" in refusal(model("[soft] y = Softmax<axis=0.5>(x)"))


def test_pytorchs_fallback_for_a_layer_normalisation():
    aten = 'y = ATen<operator="layer_norm", normalized_shape=[4], eps=0.1>(x, w, w)'
    twin = model("y = LayerNormalization<epsilon=0.1>(x, w, w)", w=noise(4))
    assert repaired(model(aten, w=noise(4)), twin) == ["aten-operators"]


def test_shapes_that_hold_for_one_size_only():
    head = "g (float[2,length] x) => (float[2,length] y)"
    twin = model("a = Tanh(x)  s = Shape(a)  one = ConstantOfShape(s)  y = Concat<axis=1>(one)", head=head)
    broken = copy.deepcopy(twin)
    broken.graph.value_info.append(shaped("a", 2, 8))
    assert repaired(broken, twin) == ["shapes-of-one-size"]


def test_an_optimiser_that_fails_is_kept_from_that_place_alone():
    head = "g (double[n,4] x) => (double[n,4] y)"
    body = "a = Neg(x)  [rectify] r = Relu(a)  c = Clip(r, low, high)  s = Sub(c, x)  y = Relu(s)"
    twin = model(body, head=head, low=np.float64(0.5), high=np.float64(1))
    report = repair(twin)["repair"]
    assert_gives(twin)
    if not report["changed"]:
        pytest.skip("this engine's optimiser takes a Clip in float64")
    ((change,),) = (remedy["changes"] for remedy in report["remedies"])
    assert change == {"nodes": ["rectify"], "detail": "FuseReluClip fails after rectify (Relu)."}
    assert "unoptimised-engine" in report["verified_by"]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("y = Add(x, lost)", "reads lost, which nothing makes"),
        ("z = Neg(x)", "it has the output y, which nothing makes"),
        ("y = Neg(old)", "Nothing reads x"),
        ("a = Add(x, y)  y = Neg(a)", "form a circle"),
        ("a = my.Fancy(x)  y = my.Other(a)", "no operator my.Fancy"),
        ("y = MatMul(x, w)", "Incompatible dimensions"),
    ],
)
def test_what_has_no_cure_gets_its_cause(body, words):
    assert words in refusal(model(body, w=noise(5, 4)))
