"""The forms in which remedies are written."""

from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

import lar
from lar.experiment.drafts import WeightStore
from lar.remedies import GraphRemedy, PatternRemedy, WorkingCopy

from remedying import applied, build, cured, left_alone, noise, op_types
from support import unoptimized_session

X = {"x": noise(2, 128)}


class ScaledProduct(PatternRemedy):
    def pattern(self, op, x, weight, scale):
        return op.Mul(op.MatMul(x, weight), scale)

    def replacement(self, editor, x, weight, scale):
        weight, scale = editor.constant(weight), editor.constant(scale)
        return None if weight is None or scale is None else editor.op.MatMul(x, weight * scale)


class Swish(GraphRemedy):
    def rewrite(self, editor):
        for node in editor.nodes("Mul"):
            if editor.reaches_opset(14):
                yield editor.replace(node.outputs[0], editor.op.HardSwish(node.inputs[0]))


def product(body, outputs="float[n,128] y"):
    return build(f"g (float[n,128] x) => ({outputs}) <float two = {{2}}> {{ {body} }}", w=noise(128, 128))


def test_a_pattern_is_replaced_and_its_nodes_are_named():
    model = product("[layer] p = MatMul(x, w)  y = Mul(two, p)")
    model.doc_string = "kept"
    after = cured(ScaledProduct, model, X)
    assert (op_types(after), len(after.graph.initializer), after.doc_string) == (["MatMul"], 1, "kept")
    assert [change.nodes for change in applied(ScaledProduct, model)[0]] == [["layer", "Mul_1"]]


def test_a_second_reader_and_a_weight_that_can_be_fed_stop_a_match():
    body = "p = MatMul(x, w)  y = Mul(p, two)"
    assert left_alone(ScaledProduct, product(body, "float[n,128] y, float[n,128] p"))
    (model := product(body)).graph.input.append(onnx.helper.make_tensor_value_info("w", 1, [128, 128]))
    assert left_alone(ScaledProduct, model)


def test_a_pattern_is_found_in_a_subgraph():
    branch = "b () => (float[n,128] z) { p = MatMul(x, w)  z = Mul(p, two) }"
    body = f"c = Constant<value=bool {{1}}>()  y = If<then_branch={branch}, else_branch={branch}>(c)"
    after = cured(ScaledProduct, product(body), X)
    assert [[node.op_type for node in a.g.node] for a in after.graph.node[-1].attribute] == [["MatMul"]] * 2


def test_the_opset_is_raised_only_if_the_model_need_not_be_portable():
    text = "g (float[n,128] x) => (float[n,128] y) { s = HardSigmoid<alpha=0.16666667>(x)  y = Mul(x, s) }"
    assert cured(Swish, build(text, 11), X).opset_import[0].version == 14
    assert left_alone(Swish, build(text, 11), is_portable=True)


class Doubled(GraphRemedy):
    """Replaces `x + x` by a product, with one weight for all places."""

    def rewrite(self, editor):
        two = None
        for node in editor.nodes("Add"):
            if node.inputs[0] is node.inputs[1]:
                two = two or editor.store(np.float32(2))
                yield editor.replace(node.outputs[0], editor.op.Mul(node.inputs[0], two))


def seen_by_a_remedy(model):
    """Return the shape of each node's result, as a remedy is told it."""
    shapes = {}

    class Looking(GraphRemedy):
        def rewrite(self, editor):
            for value in (
                value for node in editor.nodes() for value in (*node.inputs, *node.outputs) if value
            ):
                shapes[value.name] = value.shape and [d if isinstance(d, int) else None for d in value.shape]
            return ()

    applied(Looking, model)
    return shapes


def test_remedies_that_do_not_match_share_one_editor_until_the_model_changes():
    editors = []

    class Looking(GraphRemedy):
        def rewrite(self, editor):
            editors.append(editor)
            return ()

    class Careless(GraphRemedy):
        def rewrite(self, editor):
            editor.op.Neg(next(editor.nodes()).outputs[0])
            return ()

    onnx.save(product("p = MatMul(x, w)  y = Mul(p, two)"), "model.onnx")
    copy = WorkingCopy.read(Path("model.onnx"), Path, lar.Engine(), WeightStore(Path("weights")))
    for remedy in (Looking, Doubled, Looking, Careless, Looking):
        assert not remedy().apply(copy.copy())
    assert ScaledProduct().apply(copy) and not Looking().apply(copy)
    assert editors[0] is editors[1] and len(set(editors)) == 3


def test_a_long_chain_of_new_nodes_meets_no_limit_of_recursion():
    class Chain(GraphRemedy):
        def rewrite(self, editor):
            (node,) = editor.nodes()
            value = node.inputs[0]
            for _ in range(1200):
                value = editor.op.Neg(value)
            yield editor.replace(node.outputs[0], value)

    model = build("g (float[n,128] x) => (float[n,128] y) { y = Identity(x) }")
    assert len(cured(Chain, model, X).graph.node) == 1200


def test_sparse_tensors_come_through():
    def sparse(name):
        values = onnx.numpy_helper.from_array(np.float32([3]), name)
        return onnx.helper.make_sparse_tensor(values, onnx.numpy_helper.from_array(np.int64([5])), [128])

    model = build("g (float[n,128] x) => (float[n,128] y) { a = Add(x, x)  b = Add(a, s)  y = Sub(b, c) }")
    model.graph.sparse_initializer.append(sparse("s"))
    model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["c"], sparse_value=sparse("c")))
    changes, after = applied(Doubled, model)
    assert changes and list(after.graph.sparse_initializer) == [sparse("s")]
    np.testing.assert_allclose(unoptimized_session(after).run(None, X)[0], 2 * X["x"], atol=1e-5)


def test_the_listed_weights_of_an_old_file_are_constants():
    model = product("p = MatMul(x, w)  y = Mul(p, two)")
    model.ir_version, model.opset_import[0].version = 3, 8
    for stored in model.graph.initializer:
        model.graph.input.append(onnx.helper.make_tensor_value_info(stored.name, 1, stored.dims))
    after = cured(ScaledProduct, model, X)
    assert (after.ir_version, [info.name for info in after.graph.input]) == (4, ["x"])


def test_a_function_is_edited_and_imports_the_domain_of_a_new_node():
    class Fused(GraphRemedy):
        def rewrite(self, editor):
            for node in editor.nodes("Gelu"):
                biased = editor.op.Add(node.inputs[0], np.float32(0))
                yield editor.replace(node.outputs[0], editor.op.Gelu(biased, _domain="com.microsoft"))

    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 20, "own" : 1]>
        g (float[n,128] x) => (float[n,128] y) { y = own.layer<kind="tanh">(x) }
        <domain: "own", opset_import: ["" : 20]>
        layer <kind> (a) => (c) { b = Gelu(a)  c = Gelu<approximate: string = @kind>(b) }""")
    (function,) = cured(Fused, model, X).functions
    assert [node.domain for node in function.node] == ["", "", "com.microsoft", ""]


def test_namesake_branches_keep_their_own_declarations_and_can_share_a_new_weight():
    first = "b () => (float[n,128] z) { z = Add(x, x) }"
    second = "b () => (float[n,256] z) { j = Concat<axis=1>(x, x)  z = Add(j, j) }"
    body = f"y = If<then_branch={first}, else_branch={second}>(c)"
    model = build(f"g (float[n,128] x, bool c) => (float[n,m] y) {{ {body} }}")
    after = cured(Doubled, model, X | {"c": np.array(True)}, X | {"c": np.array(False)})
    assert [a.g.output for a in after.graph.node[0].attribute] == [
        a.g.output for a in model.graph.node[0].attribute
    ]


def test_a_removed_subgraph_frees_what_only_it_has_read():
    class Bypass(GraphRemedy):
        def rewrite(self, editor):
            for node in editor.nodes("If"):
                yield editor.replace(node.outputs[0], editor.model.graph.inputs[0])

    branch = "b () => (float[n,128] z) { z = Neg(m) }"
    body = (
        f"m = Neg(x)  c = Constant<value=bool {{1}}>()  y = If<then_branch={branch}, else_branch={branch}>(c)"
    )
    assert op_types(cured(Bypass, build(f"g (float[n,128] x) => (float[n,128] y) {{ {body} }}"), X)) == [
        "Identity"
    ]


def test_notes_and_annotations_stay_but_for_those_that_an_edit_has_made_wrong():
    class Widened(GraphRemedy):
        def rewrite(self, editor):
            first = next(editor.nodes("Cast"))
            first.attributes["to"] = ir.AttrInt64("to", 11)
            first.outputs[0].type = ir.TensorType(ir.DataType.DOUBLE)
            yield from Doubled().rewrite(editor)

    notes = "<float[n,128] a, float[n,128] b, float[n,128] c>"
    body = "a = Cast<to=1>(x)  b = Cast<to=1>(a)  c = Add(b, b)  y = Neg(c)"
    model = build(f"g (float[n,128] x) => (float[n,128] y) {notes} {{ {body} }}")
    model.graph.node[2].metadata_props.add(key="namespace", value="block")
    after = cured(Widened, model, X)
    assert after.graph.value_info[:] == model.graph.value_info[1:]
    assert after.graph.node[2].metadata_props == model.graph.node[2].metadata_props


def test_no_shape_follows_from_a_default_an_annotation_or_a_size_of_minus_one():
    text = """g (float[-1,128] x, int64[2] size) => (float[2,128] a, float[2,128] b) <float[128] w> {
        a = Add(x, w)  b = Reshape(x, size) }"""
    shapes = seen_by_a_remedy(build(text, size=np.int64([2, 128]), w=noise(128)))
    assert (shapes["a"], shapes["w"]) == ([None, 128], [128]) and not any(shapes["b"] or ())


def test_a_loops_body_has_only_the_sizes_that_hold_on_every_trip():
    body = """b (int64 i, bool go, float[1,4] grown, float[1,4] kept) => (bool on, float[2,4] more, float[1,4] same) {
        on = Identity(go)  more = Concat<axis=0>(grown, kept)  same = Neg(kept) }"""
    text = (
        f"g (float[1,4] x, int64 n) => (float[m,4] y, float[1,4] z) {{ y, z = Loop<body={body}>(n, , x, x) }}"
    )
    shapes = seen_by_a_remedy(build(text))
    assert (shapes["grown"], shapes["kept"]) == ([None, 4], [1, 4])
