"""The forms in which remedies are written."""

import onnx

from lar.remedies import GraphRemedy, PatternRemedy

from remedying import applied, build, cured, left_alone, noise, op_types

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
