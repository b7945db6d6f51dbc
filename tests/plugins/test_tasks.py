"""Models are judged by their tasks. The oracle is plain onnxruntime, with each figure computed anew."""

import itertools
import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import lar

from support import errors, f32, run, save, unoptimized_session, warnings

EXAMPLES = Path(__file__).parents[2] / "examples"
ITEMS, TOKENS, WORDS = 40, 6, 30
TEXT = "int64[n,t] input_ids, int64[n,t] attention_mask"


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def texts():
    rng = np.random.default_rng(4)
    mask = np.arange(TOKENS) < rng.integers(3, TOKENS + 1, (ITEMS, 1))
    return {
        "input_ids": rng.integers(1, WORDS, (ITEMS, TOKENS)) * mask,
        "attention_mask": mask.astype(np.int64),
    }


def pair(source, w, change, inputs, **fixed):
    """Write a model, a copy with another `w`, and a feed. Return what each of the two gives for the feed."""
    save(source, w=f32(w), **fixed)
    save(source, "other.onnx", w=f32(w + change), **fixed)
    np.savez("items.npz", **inputs)
    return [
        unoptimized_session(onnx.load(path)).run(None, inputs)[0] for path in ("model.onnx", "other.onnx")
    ]


def compare(**flags):
    flags = {"compare": "other.onnx", "batch_size": 8, "outputs_only": True, **flags}
    return lar.run("model.onnx", feed="items.npz", quiet=True, **flags)


def configure(**config):
    Path("config.json").write_text(json.dumps(config))


def classifier(size=0.3):
    source = "g (float[n,6] x) => (float[n,5] y) { s = MatMul(x, w)  y = Softmax(s) }"
    was, now = pair(source, noise(6, 5), noise(6, 5, seed=1) * size, {"x": noise(ITEMS, 6, seed=2)})
    return np.mean(was.argmax(1) == now.argmax(1))


def classes_before_positions():
    source = "g (float[n,6,7] x) => (float[n,5,7] y) { s = MatMul(w, x)  y = Softmax<axis=1>(s) }"
    was, now = pair(source, noise(5, 6), noise(5, 6, seed=1) / 4, {"x": noise(ITEMS, 6, 7, seed=2)})
    return np.mean(was.argmax(1) == now.argmax(1))


def several_labels(width=4):
    source = f"g (float[n,6] x) => (float[n,{width}] y) {{ s = MatMul(x, w)  y = Sigmoid(s) }}"
    was, now = pair(source, noise(6, width), noise(6, width, seed=1) / 5, {"x": noise(ITEMS, 6, seed=2)})
    return np.mean(
        [set(np.flatnonzero(a > 0.5)) == set(np.flatnonzero(b > 0.5)) for a, b in zip(was, now, strict=True)]
    )


def one_probability():
    return several_labels(1)


def labels_and_zipmap():
    source = """g (float[n,6] x) => (int64[n] y, seq(map(int64, float)) z) {
            s = MatMul(x, w)  p = Softmax(s)  y = ArgMax<axis=1, keepdims=0>(p)
            z = ai.onnx.ml.ZipMap<classlabels_int64s=[7,8,9]>(p) }"""
    was, now = pair(
        source, noise(6, 3), noise(6, 3, seed=1) / 3, {"x": noise(ITEMS, 6, seed=2)}, domains=("ai.onnx.ml",)
    )
    return np.mean(was == now)


def tagger():
    source = f"g ({TEXT}) => (float[n,t,3] logits) {{ e = Gather(w, input_ids)  logits = MatMul(e, head) }}"
    change, inputs = noise(WORDS, 8, seed=1) / 5, texts()
    change[0] = -2 * noise(WORDS, 8)[0]  # The padding's tag changes too.
    sides = pair(source, noise(WORDS, 8), change, inputs, head=noise(8, 3, seed=2))
    lengths = inputs["attention_mask"].sum(1)
    was, now = ([tuple(tags[:n]) for tags, n in zip(side.argmax(2), lengths, strict=True)] for side in sides)
    return np.mean([a == b for a, b in zip(was, now, strict=True)])


def reader():
    source = (
        "g (float[n,12,6] x) => (float[n,12,24] y) { s = MatMul(x, w)  t = Add(s, bias)  y = Softmax(t) }"
    )
    frames = noise(ITEMS, 4, 6, seed=2).repeat(3, 1) + noise(ITEMS, 12, 6, seed=3) / 10
    sides = pair(source, noise(6, 24), noise(6, 24, seed=1) / 30, {"x": frames}, bias=f32([5.5] + [0] * 23))
    was, now = ([[k for k, _ in itertools.groupby(row) if k] for row in side.argmax(2)] for side in sides)
    share = np.mean([a == b for a, b in zip(was, now, strict=True)])
    assert share > (sides[0].argmax(2) == sides[1].argmax(2)).all(1).mean()
    return share


def embedder():
    source = (
        f"g ({TEXT}) => (float[n,t,32] y) {{ e = Gather(w, input_ids)  y = LayerNormalization(e, gain) }}"
    )
    change, inputs = noise(WORDS, 32, seed=1) / 10, texts()
    change[0] = 9 * noise(32, seed=5)
    neighbours = []
    for side in pair(source, noise(WORDS, 32), change, inputs, gain=np.ones(32, np.float32)):
        means = [
            states[mask == 1].mean(0) for states, mask in zip(side, inputs["attention_mask"], strict=True)
        ]
        units = [mean / np.linalg.norm(mean) for mean in means]
        neighbours.append([set(np.argsort([np.linalg.norm(u - v) for v in units])[1:11]) for u in units])
    return np.mean([len(a & b) / 10 for a, b in zip(*neighbours, strict=True)])


def ranker():
    configure(architectures=["BertForSequenceClassification"], id2label={"0": "LABEL_0"})
    source = (
        f"g ({TEXT}) => (float[n,1] y) {{ e = Gather(w, input_ids)  y = ReduceSum<keepdims=0>(e, axes) }}"
    )
    was, now = pair(source, noise(WORDS, 1), noise(WORDS, 1, seed=1) / 5, texts(), axes=np.array([1]))
    pairs = itertools.combinations(range(ITEMS), 2)
    return np.mean([(was[i] - was[j]) * (now[i] - now[j]) > 0 for i, j in pairs])


def regressor(size=0.2, name="y"):
    """The error is in a column that is a millionth of the other."""
    source = f"g (float[n,6] x) => (float[n,2] {name}) {{ {name} = MatMul(x, w) }}"
    change = noise(6, 2, seed=1) * [0, size / 100]
    was, now = pair(source, noise(6, 2) * [1e4, 0.01], change, {"x": noise(ITEMS, 6, seed=2)})
    return min(1 - np.square(was - now).mean(0) / was.var(0))


TASKS = {
    classifier: "classification",
    classes_before_positions: "classification",
    several_labels: "classification",
    one_probability: "classification",
    labels_and_zipmap: "classification",
    tagger: "tokens",
    reader: "tokens",
    embedder: "embedding",
    ranker: "ranking",
    regressor: "regression",
}


def name_of(function):
    return function.__name__


@pytest.mark.parametrize("make", TASKS, ids=name_of)
def test_the_task_is_recognised_and_its_agreement_is_the_gate(make):
    truth = make()
    assert 0.5 < truth < 1
    for step, code in (-0.01, 0), (0.01, 1):
        report = compare(min_agreement=100 * truth + step)
        task = report["compare"]["task"]
        assert (task["name"], task["agreement"]) == (TASKS[make], pytest.approx(truth, abs=1e-5))
        assert (report["exit_code"], len(errors(report)), task["is_too_little"]) == (code, code, True)
        assert task["interval"][0] < truth < task["interval"][1] and task["worst_items"]


@pytest.mark.parametrize("make", [embedder, regressor], ids=name_of)
def test_a_resumed_run_has_the_task_of_a_whole_one(make):
    make()
    whole = compare(min_snr=-9)["compare"]
    compare(min_snr=-9, iter=2, output_folder="out")
    resumed = compare(min_snr=-9, ckpt="out", output_folder="out")["compare"]
    assert resumed["task"]["agreement"] == pytest.approx(whole["task"]["agreement"])
    for key in "items", "summary", "worst_items":
        assert resumed["task"][key] == whole["task"][key]
    assert resumed["outputs"][0]["snr_by_part"] == pytest.approx(whole["outputs"][0]["snr_by_part"])


@pytest.mark.slow
def test_a_cluster_has_the_neighbours_of_one_process(cluster):
    truth = embedder()
    assert compare(min_agreement=50, scheduler=cluster)["compare"]["task"]["agreement"] == pytest.approx(
        truth
    )


@pytest.mark.slow
def test_workers_keep_what_was_read_only_for_a_page(cluster):
    reader()
    for page in None, "page.html":
        task = compare(min_agreement=99, scheduler=cluster, html=page)["compare"]["task"]
        assert ("becomes" in task["worst_items"][0]["words"]) == bool(page)


@pytest.mark.parametrize("make", [tagger, embedder], ids=name_of)
def test_the_padding_has_no_part_in_a_gated_figure(make):
    make()
    inputs = dict(np.load("items.npz"))
    was, now = (
        unoptimized_session(onnx.load(path)).run(None, inputs)[0][inputs["attention_mask"] == 1]
        for path in ("model.onnx", "other.onnx")
    )
    snr = 10 * np.log10(np.square(now).sum() / np.square(was - now).sum())
    assert compare(min_snr=0)["compare"]["outputs"][0]["snr_db"] == pytest.approx(snr, abs=1e-3)
    assert compare()["exit_code"] == 1


def test_the_expected_file_is_the_truth():
    regressor(size=0.5)
    x = np.load("items.npz")["x"]
    ours, theirs = (
        unoptimized_session(onnx.load(p)).run(None, {"x": x})[0] for p in ("model.onnx", "other.onnx")
    )
    np.save("y.npy", theirs)
    task = lar.run("model.onnx", feed="items.npz", expect="y.npy", min_snr=0, quiet=True)["expect"]["task"]
    assert task["agreement"] == pytest.approx(
        min(1 - np.square(ours - theirs).mean(0) / theirs.var(0)), abs=1e-5
    )


def test_the_quantised_model_is_no_truth_in_either_order():
    source = "g (float[n,2] x) => (float[n,2] y) <float step = {4}> { %s }"
    save(source % "y = Identity(x)", "float.onnx")
    save(source % "q = QuantizeLinear(x, step)  y = DequantizeLinear(q, step)", "int8.onnx")
    x = np.abs(noise(ITEMS, 2)) * [200, 6]
    truth = min(1 - np.square(x - 4 * np.round(x / 4)).mean(0) / x.var(0))
    for model, other in itertools.permutations(["float.onnx", "int8.onnx"]):
        task = run(model, compare=other, input={"x": f32(x)}, min_snr=0)["compare"]["task"]
        assert task["agreement"] == pytest.approx(truth, abs=1e-4)


@pytest.mark.parametrize("name", ["y", "predictions", "logits"])
def test_a_large_column_hides_no_small_one_whatever_their_name(name):
    regressor(name=name)
    report = compare(min_snr=30)
    assert (report["compare"]["task"]["name"], report["compare"]["outputs"][0]["snr_db"] > 100) == (
        "regression",
        True,
    )
    assert "in column 1" in errors(report)[0]["message"]


def test_an_offset_hides_no_collapse():
    source = "g (float[n,6] x) => (float[n,1] y) { s = MatMul(x, w)  y = Add(s, level) }"
    pair(source, noise(6, 1), -noise(6, 1), {"x": noise(ITEMS, 6, seed=2)}, level=f32(1000))
    report = compare(min_snr=40)
    assert [error["gate"] for error in errors(report)] == ["collapsed"]
    assert not report["compare"]["passed"] and report["compare"]["outputs"][0]["snr_db"] > 40


@pytest.mark.parametrize("gate", [{"min_snr": -20}, {"max_kl": 1000}], ids=str)
def test_no_gate_passes_a_collapse_but_a_bound_on_the_agreement(gate):
    assert classifier(size=5) < 0.5
    assert "has collapsed" in errors(compare(**gate))[0]["message"]
    assert compare(**gate, min_agreement=5)["exit_code"] == 0


def test_a_flip_between_near_ties_is_no_collapse():
    source = "g (float[n,3] x) => (float[n,3] y) { s = Add(x, w)  y = Softmax(s) }"
    pair(source, f32([2.02, 2, -3]), f32([-0.1, 0, 0]), {"x": noise(ITEMS, 3) / 1000})
    report = compare(min_snr=20)
    assert (report["exit_code"], report["compare"]["task"]["agreement"]) == (0, 0)


def test_texts_without_entities_hide_no_collapse_and_the_page_shows_the_others():
    configure(architectures=["BertForTokenClassification"], id2label={"0": "O", "1": "B-PER"})
    table, inputs = np.tile(f32([5, 0]), (WORDS, 1)), texts()
    table[7] = 0, 5
    source = f"g ({TEXT}) => (float[n,t,2] y) {{ y = Gather(w, input_ids) }}"
    pair(source, table, f32([5, 0]) - table, inputs)
    report = compare(max_kl=1)
    same = ITEMS - (inputs["input_ids"] == 7).any(1).sum()
    assert (
        same > 0.8 * ITEMS and f"{same} of {ITEMS} texts have the same tags" in errors(report)[0]["message"]
    )
    assert "from B-PER to O" in json.dumps(report["results"])


@pytest.mark.parametrize("level", [-4, 4])
def test_scores_that_always_give_one_answer_test_nothing(level):
    source = "g (float[n,1] x) => (float[n,1] y) { s = Add(x, w)  y = Sigmoid(s) }"
    pair(source, f32(level), f32(-0.01), {"x": noise(ITEMS, 1)})
    assert "cannot be tested" in errors(compare(min_agreement=99))[0]["message"]
    assert "not put to the test" in warnings(compare(min_snr=20))[0]["message"]


def test_an_output_beside_the_task_stays_judged():
    source = "g (float[n,6] x) => (float[n,6] y, float[n,1] z) { y = Softmax(x)  z = MatMul(x, w) }"
    pair(source, noise(6, 1), 1, {"x": noise(ITEMS, 6, seed=2)})
    report = compare(min_agreement=99)
    assert (report["compare"]["task"]["outputs"], [e["tensor"] for e in errors(report)]) == (["y"], ["z"])


def test_an_offset_hides_no_collapse_beside_the_task():
    source = """g (float[n,6] x) => (float[n,6] y, float[n,1] z) {
        y = Softmax(x)  s = MatMul(x, w)  z = Add(s, level) }"""
    pair(source, noise(6, 1), -noise(6, 1), {"x": noise(ITEMS, 6, seed=2)}, level=f32(1000))
    assert [(e["tensor"], e["gate"]) for e in errors(compare(min_snr=40))] == [("z", "collapsed")]


@pytest.mark.parametrize(("name", "last"), [("y", "Sigmoid"), ("logits", "Identity")])
def test_a_guess_at_classes_hides_no_loss_of_quantities(name, last):
    source = f"g (float[n,6] x) => (float[n,3] {name}) {{ s = MatMul(x, w)  {name} = {last}(s) }}"
    w = noise(6, 3) / 2
    was, now = pair(source, w, -w / 2, {"x": noise(ITEMS, 6, seed=2)})
    report = compare(min_agreement=95)
    assert (report["exit_code"], report["compare"]["task"]["name"]) == (1, "regression")
    assert report["compare"]["task"]["agreement"] == pytest.approx(
        1 - np.square(was - now).mean() / was.var()
    )
    compare(min_agreement=95, iter=1, output_folder="out")
    resumed = compare(min_agreement=95, ckpt="out", output_folder="out")
    assert resumed["compare"]["task"]["summary"] == report["compare"]["task"]["summary"]
    assert compare(min_agreement=95, task="classification")["exit_code"] == 0


@pytest.mark.parametrize("shape", [(300,), (2, 24)], ids=str)
def test_a_large_column_hides_no_small_one_in_a_wide_output(shape):
    source = "g (float[n,{0}] x) => (float[n,{0}] y) {{ y = Mul(x, w) }}".format(",".join(map(str, shape)))
    w, change = np.full(shape, 50.0), np.zeros(shape)
    w[1], change[1] = 0.01, 0.005
    was, now = pair(source, w, change, {"x": noise(ITEMS, *shape)})
    report = compare(min_agreement=99)
    truth = 1 - np.square(was - now)[:, 1].mean() / was[:, 1].var()
    assert (report["exit_code"], report["compare"]["task"]["agreement"]) == (1, pytest.approx(truth))


def test_a_lone_value_of_unknown_meaning_has_an_agreement():
    source = "g (float[n,1] x) => (float[n,1] y) { y = Mul(x, w) }"
    pair(source, f32(1), 0.05, {"x": noise(ITEMS, 1)})
    assert [compare(min_agreement=bound, batch_size=1)["exit_code"] for bound in (99, 99.9)] == [0, 1]


@pytest.mark.parametrize("turn", [np.eye(16)[::-1], 3 * np.eye(16)], ids=["turned", "lengthened"])
def test_an_embedding_must_stand_in_for_the_stored_ones(turn):
    source = """g (float[n,16] x) => (float[n,16] y) {
        u = LpNormalization(x)  t = MatMul(u, w)  y = Neg(t) }"""
    pair(source, np.eye(16), turn - np.eye(16), {"x": noise(ITEMS, 16)})
    report = compare(min_agreement=90)
    assert (report["exit_code"], report["compare"]["task"]["name"]) == (1, "embedding")


def test_few_embeddings_are_too_little():
    embedder()
    task = compare(min_agreement=5, batch_size=4, iter=1)["compare"]["task"]
    assert task["is_too_little"] and "only an estimate" in task["summary"]


@pytest.mark.parametrize("task", ["regression", "ranking"])
def test_a_dead_model_passes_in_neither_order(task):
    source = "g (float[n,6] x) => (float[n,1] y) { s = MatMul(x, w)  y = Add(s, level) }"
    pair(source, np.zeros((6, 1)), noise(6, 1), {"x": noise(ITEMS, 6, seed=2)}, level=f32(500))
    assert [error["gate"] for error in errors(compare(min_snr=20, task=task))] == ["collapsed"]


def test_an_offset_hides_no_loss_of_order():
    source = "g (float[n,6] x) => (float[n,1] y) { s = MatMul(x, w)  y = Add(s, level) }"
    pair(source, noise(6, 1), noise(6, 1, seed=1) * 3, {"x": noise(ITEMS, 6, seed=2)}, level=f32(500))
    assert [error["gate"] for error in errors(compare(min_snr=20, task="ranking"))] == ["collapsed"]


def test_a_configuration_need_not_name_its_labels():
    configure(architectures=["BertForSequenceClassification"], problem_type="multi_label_classification")
    source = "g (float[n,4] x) => (float[n,4] y) { y = Add(x, w) }"
    was, now = pair(source, f32(0), -0.5, {"x": noise(ITEMS, 4)})
    task = compare(min_agreement=99)["compare"]["task"]
    assert task["agreement"] == pytest.approx(((was > 0) == (now > 0)).all(1).mean())


@pytest.mark.parametrize("is_scored", [True, False])
def test_a_tagger_needs_no_telling_name(is_scored):
    tags, inputs = np.zeros(WORDS, np.int64), texts()
    tags[[7, 8]] = 1, 2
    kind, spell = ("float[n,t,3]", f32(np.eye(3))) if is_scored else ("int64[n,t]", np.arange(3))
    source = f"g ({TEXT}) => ({kind} y) {{ y = Gather(w, input_ids) }}"
    save(source, w=spell[tags])
    save(source, "other.onnx", w=spell[tags % 2])
    np.savez("items.npz", **inputs)
    task = compare(min_agreement=99)["compare"]["task"]
    assert (task["name"], task["agreement"]) == ("tokens", (inputs["input_ids"] != 8).all(1).mean())


def test_only_a_page_keeps_what_was_read():
    reader()
    plain, shown = (compare(min_agreement=99, **f)["compare"]["task"] for f in ({}, {"html": "page.html"}))
    assert "becomes" in shown["worst_items"][0]["words"] and "becomes" not in json.dumps(plain)


def test_a_named_task_overrides_the_guess(cli):
    classifier()
    task = compare(min_snr=0, task="regression")["compare"]["task"]
    assert (task["name"], task["reason"]) == ("regression", "--task names it")
    flags = "model.onnx", "--compare", "other.onnx", "--task"
    cli(*flags, "classifcation").refused("classification")
    cli(*flags, "tokens").refused("--task tokens does not fit the outputs")


@pytest.mark.slow
@pytest.mark.parametrize("task", ["classification", "tokens", "embedding", "ranking", "regression"])
@pytest.mark.parametrize("fault", [np.nan, -1])
def test_no_task_passes_lost_values(task, fault):
    source = "g (float[n,5,20] x) => (float[n,5,20] y) { y = Mul(x, w) }"
    pair(source, f32(1), f32(fault), {"x": noise(16, 5, 20) * 3})
    assert compare(task=task, min_agreement=60)["exit_code"] == 1


def test_blame_ranks_by_the_tasks_loss():
    """The first part does the greater harm to the values, but only shifts the scores."""
    configure(architectures=["BertForSequenceClassification"])
    source = f"""g ({TEXT}) => (float[n,1] y) {{ [table] e = Gather(w, input_ids)
        s = ReduceSum<keepdims=0>(e, axes)  [shift] y = Add(s, bias) }}"""
    fixed = {"axes": np.array([1])}
    save(source, w=noise(WORDS, 1), bias=f32(0), **fixed)
    save(source, "other.onnx", w=noise(WORDS, 1) + noise(WORDS, 1, seed=1) / 5, bias=f32(9), **fixed)
    report = run("model.onnx", compare="other.onnx", input=texts(), blame=True)
    assert report["blame"]["parts"][0]["nodes"] == ["table"]


def test_a_plugin_adds_a_task():
    configure(architectures=["VitPoseForPoseEstimation"])
    source = "g (float[n,3,9,9] x) => (float[n,3,9,9] y) { y = Add(x, w) }"
    sides = pair(source, np.zeros((9, 9)), noise(9, 9) / 5, {"x": noise(16, 3, 9, 9, seed=1)})
    was, now = (np.array([np.argwhere(m == m.max())[0] for m in side.reshape(-1, 9, 9)]) for side in sides)
    task = compare(plugin=str(EXAMPLES / "task_keypoints.py"), min_agreement=50)["compare"]["task"]
    assert (task["name"], task["agreement"]) == (
        "keypoints",
        pytest.approx(np.mean(abs(was - now).max(1) <= 1)),
    )
