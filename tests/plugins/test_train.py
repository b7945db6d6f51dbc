"""--train: losses, labels, updates and the saved model, against numpy."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest

from gradients import first_iteration, gradients, weights_of
from support import ROOT, errors, f32, parse, run, save, unoptimized_session, warnings

RNG = np.random.default_rng(0)
X, W, BIAS, TARGET = (f32(RNG.normal(0, 1, shape)) for shape in ((6, 3), (3, 4), (4,), (6, 4)))
CLASSES = np.array([0, 3, 1, 1, 2, 3])
LINEAR = "g (float[n,3] x) => (float[n,4] y) { [product] p = MatMul(x, w) [shift] y = Add(p, bias) }"
BLOCK = ROOT / "examples/block.onnx"


def linear(ending="", **options):
    text = LINEAR.replace("y = Add(p, bias)", f"z = Add(p, bias) {ending}") if ending else LINEAR
    return parse(text, w=W, bias=BIAS, **options)


def softmax(z):
    powers = np.exp(z - z.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def trained(model, **flags):
    report = run(model, **{"train": True, "save_model": "out.onnx", "iter": None, **flags})
    return report, weights_of("out.onnx")


@pytest.mark.parametrize("reduction", ["sum", "mean"])
@pytest.mark.parametrize("loss", ["nll", "mse", "l1", "l1 without a label"])
def test_steps_are_those_of_sgd(loss, reduction):
    label = {"nll": CLASSES, "mse": TARGET, "l1": TARGET}.get(loss)
    feed = {"x": X} | ({} if label is None else {"label": label})
    flags = {"loss": loss.split()[0], "loss_reduction": reduction, "loss_scale": 0.5, "learning_rate": 0.1}
    report, weights = trained(
        linear(), feed=feed, batch_size=4, warmup_iter=3, range="inf", profile="p.json", **flags
    )

    w, bias, losses = W.astype(float), BIAS.astype(float), []
    for rows in (slice(0, 4), slice(4, 6)):
        y = X[rows] @ w + bias
        if loss == "nll":
            hot = np.eye(4)[label[rows]]
            terms, slopes = -np.log((softmax(y) * hot).sum(1)), softmax(y) - hot
        else:
            error = y if label is None else y - label[rows]
            terms, slopes = (error**2, 2 * error) if loss == "mse" else (abs(error), np.sign(error))
        scale = 0.5 / (terms.size if reduction == "mean" else 1)
        losses.append([len(losses), scale * terms.sum()])
        w, bias = w - 0.1 * scale * X[rows].T @ slopes, bias - 0.1 * scale * slopes.sum(0)
    np.testing.assert_allclose(report["train"]["losses"], losses, rtol=1e-5)
    np.testing.assert_allclose(weights["w"], w, atol=1e-5)
    np.testing.assert_allclose(weights["bias"], bias, atol=1e-5)


@pytest.mark.parametrize("opset", [9, 21])
@pytest.mark.parametrize(
    ("ending", "scores"),
    [
        ("y = Identity(z)", "logits"),
        ("y = Softmax(z)", "probabilities"),
        ("s = Softmax(z) d = Dropout(s) y = Flatten(d)", "probabilities"),
        ("y = LogSoftmax(z)", "log-probabilities"),
    ],
)
def test_scores_are_told_apart_and_do_not_underflow(ending, scores, opset):
    inputs = {"x": X * 500, "label": CLASSES}
    report, iteration = first_iteration(linear(ending, opset=opset), nll=True, input=inputs)
    z = (X * 500).astype(float) @ W + BIAS
    assert report["train"]["scores"] == scores
    assert report["train"]["first_loss"] == pytest.approx((z.max(1) - z[range(6), CLASSES]).sum(), rel=1e-5)
    np.testing.assert_allclose(
        iteration.outputs["bias.next"], BIAS - 0.01 * (softmax(z) - np.eye(4)[CLASSES]).sum(0), atol=1e-6
    )


def test_probabilities_that_are_made_by_hand_get_a_warning():
    report = run(linear("e = Exp(z) y = LpNormalization<p=1>(e)"), nll=True)
    assert "look like probabilities" in warnings(report)[0]["message"]


@pytest.mark.parametrize(
    ("shape", "ending", "axis", "label"),
    [
        ((2, 3, 5), "Identity", 2, (2, 3)),
        ((2, 3, 5), "Softmax<axis=1>", 1, (2, 5)),
        ((2, 3, 4, 5), "Identity", 1, (2, 4, 5)),
        ((2, 3, 1, 1), "Identity", 1, (2,)),
        ((3,), "Identity", 0, ()),
    ],
)
def test_the_axis_of_the_classes(shape, ending, axis, label):
    z = f32(RNG.normal(0, 1, shape))
    report, iteration = first_iteration(parse(f"g () => (y) {{ y = {ending}(z) }}", z=z), nll=True)
    classes = iteration.inputs["label"]
    assert classes.shape == label
    rows = softmax(np.moveaxis(z, axis, -1)).reshape(-1, shape[axis])
    assert report["train"]["first_loss"] == pytest.approx(
        -np.log(rows[range(len(rows)), classes.ravel()]).sum(), rel=1e-5
    )


def test_generated_labels_follow_the_feed_and_an_undeclared_output(iterations):
    model = parse("g (float[n,3] x) => (y) { p = MatMul(x, w) y = Concat<axis=0>(p, p) }", w=W)
    seen = iterations(save(model), nll=True, feed={"x": np.tile(X, (6, 1))}, batch_size=32, iter=None)
    assert [iteration.inputs["label"].shape for iteration in seen] == [(64,), (8,)]
    assert set(seen[0].inputs["label"]) == {0, 1, 2, 3}


def test_a_free_dimension_may_turn_out_to_be_broadcast():
    model = parse("g (float[a] x, float[b] other) => (y) { p = Mul(x, w) y = Add(p, other) }", w=f32([2]))
    for x in (f32([3]), f32([1, 2, 3])):
        found = gradients(model, loss="l1", input={"x": x, "other": f32([1, 1, 1])})
        assert found["w"] == np.broadcast_to(x, 3).sum()


def test_a_shared_weight_and_an_output_that_is_read_again():
    model = parse(
        "g (float[2] x) => (float[2] a, float[2] b, int64[1] s) { a = Mul(x, w) b = Mul(a, w) s = Shape(b) }",
        w=f32([2, 3]),
    )
    assert gradients(model, loss="l1", input="[1,5]")["w"].tolist() == [1 + 2 * 2, 5 + 2 * 15]


@pytest.mark.parametrize(
    ("dtype", "name", "tolerance"), [(np.float16, "float16", 1e-2), (np.float64, "double", 1e-12)]
)
def test_other_precisions(dtype, name, tolerance):
    text = f"g (int64[3] i) => ({name}[3,4] y) {{ r = Gather(w, i) y = Tanh(r) }}"
    found = gradients(parse(text, w=W.astype(dtype)), loss="l1", input="[2,0,2]")["w"]
    y = np.tanh(W.astype(float))
    assert found.dtype == dtype
    np.testing.assert_allclose(found, np.sign(y) * (1 - y**2) * [[1], [0], [2]], atol=tolerance)


def test_dropout_in_training_mode_passes_the_gradient_of_what_it_kept():
    text = "g () => (y) <float r = {0.25}, bool t = {1}> { y, kept = Dropout(w, r, t) }"
    _, iteration = first_iteration(
        parse(text, w=np.ones(64, np.float32)), train=True, loss="l1", learning_rate=1
    )
    assert 0 < np.count_nonzero(iteration.outputs["y"]) < 64
    np.testing.assert_allclose(1 - iteration.outputs["w.next"], iteration.outputs["y"], atol=1e-6)


def test_two_branches():
    layers = " ".join(f"{s}{n + 1} = Add({s}_w{n}, {s}{n})" for s in "lr" for n in range(10))
    weights = {f"{s}_w{n}": np.zeros((3, 3), np.float32) for s in "lr" for n in range(10)}
    text = f"g (float[4,3,3] l0, float[4,3,3] r0) => (float[4,3,3] out) {{ {layers} out = Add(l10, r10) }}"
    feed = f32(np.random.default_rng(1).choice([-100, 100], (1200, 4, 3, 3)))
    report, found = trained(
        parse(text, opset=9, ir=7, **weights), loss="l1", loss_scale=0.1, feed={"l0": feed, "r0": feed}
    )
    assert found.keys() == weights.keys()
    assert sum(abs(value + 0.001 * np.sign(feed).sum((0, 1))).sum() for value in found.values()) < 1e-5
    indices = [index for index, _ in report["train"]["losses"]]
    assert indices == [*range(0, 1200, 2), 1199]


def test_a_small_cnn_learns_the_direction_of_stripes():
    rng = np.random.default_rng(2)

    def pictures(count):
        labels, (rows, columns) = rng.integers(0, 4, count), np.mgrid[:8, :8]
        waves = np.stack([rows, columns, rows + columns, rows - columns])[labels]
        return f32(np.sin(1.5 * waves + rng.uniform(0, 7, (count, 1, 1))) + rng.normal(0, 0.5, waves.shape))[
            :, None
        ], labels

    text = """g (float[n,1,8,8] x) => (float[n,4] y) {
        a = Conv<pads=[1,1,1,1]>(x, first) b = BatchNormalization(a, scale, shift, mean, variance) c = Relu(b)
        d = MaxPool<kernel_shape=[3,3], strides=[2,2]>(c) e = Conv(d, second) f = Relu(e) g = GlobalAveragePool(f)
        h = Flatten(g) z = Gemm<transB=1>(h, head) y = Softmax(z) }"""
    shapes = {"first": (8, 1, 3, 3), "second": (8, 8, 2, 2), "head": (4, 8)}
    weights = {name: f32(rng.normal(0, 0.3, shape)) for name, shape in shapes.items()}
    weights |= {"scale": f32([1] * 8), "shift": f32([0] * 8), "mean": f32([0] * 8), "variance": f32([1] * 8)}
    model, (x, label), (unseen, truth) = parse(text, opset=13, **weights), pictures(4800), pictures(400)
    _, found = trained(
        model,
        loss="nll",
        loss_reduction="mean",
        learning_rate=0.1,
        feed={"x": x, "label": label},
        batch_size=16,
        multithread=1,
    )

    def accuracy(model):
        return (unoptimized_session(model).run(None, {"x": unseen})[0].argmax(1) == truth).mean()

    assert accuracy(model) < 0.5 < 0.95 < accuracy(onnx.load("out.onnx"))
    assert [name for name in weights if (found[name] == weights[name]).all()] == ["mean", "variance"]


@pytest.mark.parametrize("reduction", ["sum", "mean"])
def test_accumulating_equals_a_larger_batch_with_a_short_last_one(reduction):
    flags = {"feed": {"x": X, "label": TARGET}, "loss_reduction": reduction}
    _, expected = trained(linear(), batch_size=4, **flags)
    report, found = trained(linear(), accumulate=4, **flags)
    assert (report["train"]["updates"], report["train"]["pending_steps"]) == (1, 2)
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, atol=1e-6)


def test_frozen_weights_and_constants_stay():
    report, found = trained(BLOCK, nll=True, freeze=["^head", "nothing"])
    assert [name for name, value in weights_of(BLOCK).items() if (found[name] != value).any()] == [
        "hidden_weights",
        "hidden_bias",
    ]
    assert report["train"]["frozen"] == ["head_weights"]
    assert {"--freeze nothing matches no weight", "taken for constants, and not trained: two, epsilon"} <= {
        *report["notes"]
    }


def test_a_scalar_is_trained_unless_it_is_part_of_gelu():
    text = """g (float[3] x) => (y) <float gain = {2}, float root = {1.414}, float one = {1}, float half = {0.5}> {
        h = Mul(x, gain) a = Div(h, root) e = Erf(a) b = Add(e, one) c = Mul(h, b) y = Mul(c, half) }"""
    assert run(text, train=True)["train"]["weights"] == ["gain"]


def test_weights_without_a_gradient_are_named():
    model = parse("g () => (y) { [label] r = Round(w) [loss] y = Add(r, bias) }", w=W, bias=BIAS)
    report, iteration = first_iteration(model, train=True)
    assert "no gradient reaches these weights, so they stay as they are: w" in report["notes"]
    assert list(iteration.outputs) == ["y", "loss", "bias.next"]


def test_a_frozen_weight_is_saved_as_it_was_given():
    model = parse(LINEAR.replace(" x)", " x, float[4] bias)", 1), w=W, bias=BIAS)
    assert trained(model, freeze="bias", input="bias:[1,2,3,4]")[1]["bias"].tolist() == [1, 2, 3, 4]


def test_the_saved_model_differs_only_in_its_weights():
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 15, "own": 1], doc_string: "mine">
        g (float[n,2] x, float[2] "w:0") => (float[n,2] loss) <float[2] "w:0" = {1, 2}> { loss = own.Scale(x, "w:0") }
        <domain: "own", opset_import: ["": 15]> Scale (a, b) => (c) { c = Mul(a, b) }""")
    inputs = {"x": f32([[1, 1]]), "w:0": f32([5, -5])}
    _, found = trained(model, loss="l1", input=inputs, learning_rate=1, iter=2)
    assert found["w:0"].tolist() == [3, -3]
    saved = onnx.load("out.onnx")
    del saved.graph.initializer[:], model.graph.initializer[:]
    assert saved == model


def test_external_data_is_saved_beside_the_model(cli):
    large = {name: f32(RNG.normal(0, 0.1, (100, 100))) for name in ("first", "second")}
    model = parse(
        "g (float[1,100] x) => (float[1,100] y) { h = MatMul(x, first) y = MatMul(h, second) }", **large
    )
    _, expected = trained(model, freeze="first")
    os.mkdir("apart")
    onnx.save(model, "apart/model.onnx", save_as_external_data=True, location="out.onnx.data")
    arguments = ["apart/model.onnx", "--train", "--freeze", "first", "--save_model"]
    cli(*arguments, "apart/out.onnx").refused("would overwrite", "out.onnx.data")
    assert cli(*arguments, "out.onnx").code == 0
    os.remove("apart/out.onnx.data")
    assert os.path.getsize("out.onnx") < 1000
    np.testing.assert_equal(weights_of("out.onnx"), expected)
    assert (expected["first"] == large["first"]).all() and (expected["second"] != large["second"]).any()


def test_the_loss_is_shown_as_it_goes(cli):
    result = cli(BLOCK, "--nll", "--iter", "100")
    shown = [int(line.split()[1][:-1]) for line in result.err.splitlines() if ": loss " in line]
    assert shown == [0, *range(9, 100, 10)]
    assert "train: loss from 1.037" in result.out


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"learning_rate": 1e6, "iter": 20}, "the loss is "),
        ({"learning_rate": 3e38, "loss_scale": 1000, "iter": 1}, "NaN or infinities in"),
        ({"learning_rate": 30, "iter": 5}, "the loss has grown"),
        ({"learning_rate": 30, "feed": {"x": X, "label": TARGET}}, "the loss has grown"),
        ({"learning_rate": 1e6, "iter": 1}, "the loss has grown"),
        ({"learning_rate": 1e6, "iter": 3, "accumulate": 8}, "the loss has grown"),
        (
            {"freeze": "bias", "feed": {"x": 90 * X * (np.arange(6) > 0)[:, None].astype("f")}},
            "the loss has grown",
        ),
        ({"learning_rate": 1e6, "iter": 20, "disable_assert_throw": True}, "the loss is "),
    ],
)
def test_training_that_diverges_fails_and_saves_nothing(flags, words):
    Path("out.onnx").write_text("a good model")
    report = run(linear(), **{"train": True, "loss": "mse", "save_model": "out.onnx", "iter": None, **flags})
    (finding,) = errors(report)
    assert report["train"]["diverged"] and words in finding["message"]
    assert report["exit_code"] == ("disable_assert_throw" not in flags)
    assert Path("out.onnx").read_text() == "a good model"


def test_a_hard_last_item_is_no_divergence():
    labels = np.concatenate([X[:5] @ W + BIAS, 300 + TARGET[5:]])
    report, weights = trained(linear(), loss="mse", feed={"x": X, "label": labels}, learning_rate=1e-4)
    assert report["train"]["last_loss"] > 1e4 and report["exit_code"] == 0
    assert np.abs(weights["w"] - W).max() < 1


def test_generated_indices_stay_as_they_were_drawn(iterations):
    table = f32(RNG.normal(size=(50, 4)))
    model = save("g (int64[1,5] ids) => (float[1,5,4] y) { y = Gather(table, ids) }", table=table)
    drawn = [
        each.inputs["ids"].tolist() for each in iterations(model, train=True, iter=3, save_model="out.onnx")
    ]
    assert drawn == drawn[:1] * 3 and len(set(drawn[0][0])) > 1
    assert set(np.flatnonzero((weights_of("out.onnx")["table"] != table).any(1))) == set(drawn[0][0])
