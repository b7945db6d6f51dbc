"""The detection task: known objects are spelt in each layout, changed, and must be counted rightly."""

import base64
import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from lar.context.gates import Gates
from lar.judging.by_task import TaskJudge
from lar.judging.tasks import BUILT_IN

from support import errors, f32, run, save

SIDE, CLASSES = 160, 4
PICTURE = {"image": np.zeros((1, 3, SIDE, SIDE), np.float32)}
# The centre, the size, the score and the label.
OBJECTS = [
    (30, 30, 40, 30, 0.9, 0),
    (100, 40, 50, 44, 0.8, 1),
    (60, 110, 36, 60, 0.7, 2),
    (130, 130, 30, 30, 0.95, 3),
]
CELLS = np.array([(x, y, s) for s in (8, 16, 32) for y in range(SIDE // s) for x in range(SIDE // s)])


def corners(x, y, width, height):
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def anchors(objects):
    """Return the boxes and the scores of all cells. Two cells find each object, the second less surely."""
    boxes = np.hstack([CELLS[:, :2] + 0.5, np.full((len(CELLS), 2), 3)]) * CELLS[:, 2:]
    scores = np.random.default_rng(0).uniform(0, 0.01, (len(CELLS), CLASSES))
    for x, y, width, height, score, label in objects:
        for shift in 0, 1:
            cell = int(y // 8 * (SIDE // 8) + x // 8 + shift)
            boxes[cell], scores[cell, label] = (x + shift, y, width, height), score - 0.1 * shift
    return boxes, scores


def with_objectness(boxes, scores):
    best = scores.max(1, keepdims=True)
    return np.hstack([boxes, best, scores / best])


def yolox(objects):
    boxes, scores = anchors(objects)
    boxes = boxes / CELLS[:, 2:]
    return [with_objectness(np.hstack([boxes[:, :2] - CELLS[:, :2], np.log(boxes[:, 2:])]), scores)[None]]


def pose(objects):
    boxes, scores = anchors(objects)
    return [
        np.hstack([boxes, scores, boxes[:, :2] + 20, scores[:, :1], boxes[:, :2] + 17, scores[:, :1]]).T[None]
    ]


def instances(objects):
    coefficients = np.tile(np.random.default_rng(1).normal(size=8), (len(CELLS), 1))
    return [
        np.hstack([*anchors(objects), coefficients]).T[None],
        np.random.default_rng(2).normal(size=(1, 8, 40, 40)),
    ]


def levels(objects):
    boxes, scores = anchors(objects)
    centres = (CELLS[:, :2] + 0.5) * CELLS[:, 2:]
    distances = (np.tile(centres, 2) - np.array(corners(*boxes.T)).T) * [1, 1, -1, -1] / CELLS[:, 2:]
    logits = np.log(np.maximum(1 - abs(distances[..., None] - np.arange(8)), 1e-6)).reshape(-1, 32)
    return [each[None, CELLS[:, 2] == stride] for each in (logits, scores) for stride in (32, 8, 16)]


def queries(objects, is_softmax, to_logits=True):
    """The queries come in another order for each set of objects, as RT-DETR's do."""
    boxes = np.random.default_rng(0).uniform(0.1, 0.9, (30, 4))
    scores = np.full((30, CLASSES), 0.002)
    for row, (*box, score, label) in enumerate(objects):
        boxes[row], scores[row, label] = np.divide(box, SIDE), score
    if is_softmax:
        scores = np.hstack([scores, 1 - scores.sum(1, keepdims=True)])
    if to_logits:
        scores = np.log(scores) + 3 if is_softmax else np.log(scores / (1 - scores))
    order = np.random.default_rng(int(boxes.sum() * 1000)).permutation(30)
    return [scores[None, order], boxes[None, order]]


def table(objects, order, length=0):
    fields = [{"b": corners(*box), "s": [score], "l": [label], "n": [0]} for *box, score, label in objects]
    rows = np.reshape([[x for key in order for x in each[key]] for each in fields], (-1, len(order) + 3))
    return np.pad(rows, ((0, max(length - len(rows), 0)), (0, 0)))


def apart(objects, length=0):
    rows = table(objects[::-1], "bsl", length)
    return [rows[:, 5].astype(np.int64), rows[:, :4], rows[:, 4]]


LAYOUTS = {
    "yolov5": lambda objects: [np.tile(with_objectness(*anchors(objects)), (1, 3, 1))],
    "yolox": yolox,
    "yolox_decoded": lambda objects: [with_objectness(*anchors(objects))[None]],
    "yolov8": lambda objects: [np.hstack(anchors(objects)).T[None]],
    "yolov8_turned": lambda objects: [np.hstack(anchors(objects))[None]],
    "yolov8_normalised": lambda objects: [(np.hstack(anchors(objects)) / np.repeat([SIDE, 1], 4)).T[None]],
    "yolov8_pose": pose,
    "yolov8_masks": instances,
    "yolo_nas": lambda objects: [
        np.array(corners(*anchors(objects)[0].T)).T[None],
        anchors(objects)[1][None],
    ],
    "picodet": levels,
    "detr": lambda objects: queries(objects, True),
    "rt_detr": lambda objects: queries(objects, False),
    "rt_detr_joined": lambda objects: [np.concatenate(queries(objects, False, False)[::-1], 2)],
    "ssd": lambda objects: queries(objects, True, False),
    "yolov10": lambda objects: [table(objects, "bsl", 300)[None]],
    "yolov7_nms": lambda objects: [table(objects, "nbls")],
    "paddle": lambda objects: [table(objects, "lsb"), np.array([len(objects)])],
    "torchvision": apart,
    "tensorflow": lambda objects: [*(f32(each)[None] for each in apart(objects, 10)), f32([len(objects)])],
    "mmdeploy": lambda objects: [table(objects, "bs")[None], apart(objects[::-1])[0][None]],
}


def named(outputs):
    return {f"y{n}": each if each.dtype.kind == "i" else f32(each) for n, each in enumerate(outputs)}


def judge(*pairs, inputs=PICTURE, **gates):
    tasks = TaskJudge(BUILT_IN)
    for original, other in pairs:
        tasks.add(inputs, named(original), named(other), None, Gates(**gates))
    return tasks


def counts(*pairs, inputs=PICTURE):
    entry = judge(*pairs, inputs=inputs).entry(Gates())
    assert entry["name"] == "detection"
    return entry["shared"], entry["missed"], entry["others"]


@pytest.mark.parametrize("spell", LAYOUTS.values(), ids=LAYOUTS)
def test_each_layout_counts_lost_moved_and_relabelled_objects(spell):
    first, second, third, fourth = OBJECTS
    original = spell(OBJECTS)
    assert counts((original, original)) == (4, 0, 0)
    assert counts((original, spell([(x + 2, y, w, h, s - 0.03, c) for x, y, w, h, s, c in OBJECTS]))) == (
        4,
        0,
        0,
    )
    assert counts((original, spell([first, (*second[:5], 0), third, fourth]))) == (3, 1, 1)
    assert counts((original, spell([first, second, (110, *third[1:]), fourth]))) == (3, 1, 1)
    assert counts((original, spell([]))) == (0, 4, 0)
    # The first picture is empty, and must not settle the layout wrongly.
    assert counts((spell([]), spell([])), (original, spell(OBJECTS[1:]))) == (3, 1, 0)


@pytest.mark.parametrize("spell", LAYOUTS.values(), ids=LAYOUTS)
def test_a_lost_object_lowers_the_snr_and_raises_the_loss(spell):
    def figures(objects):
        tasks = TaskJudge(BUILT_IN)
        sides = tasks.add(PICTURE, named(spell(OBJECTS)), named(spell(objects)), None, Gates(min_snr=20))
        assert all(each.size for each in sides[0].values())
        with np.errstate(all="ignore"):
            whole = [np.square(a - sides[1][n]).sum() / np.square(a).sum() for n, a in sides[0].items()]
        parts = [10 ** (-snr / 10) for name in sides[0] for snr in tasks.snr_by_part(name, False).values()]
        return np.nanmax(whole + parts), tasks.tallies[0].standing.loss

    slight, greater = (
        figures([(*box, score - by, c) for *box, score, c in OBJECTS]) for by in (0.002, 0.004)
    )
    assert slight[0] < 0.01 < figures(OBJECTS[1:])[0]
    assert greater[1] == pytest.approx(4 * slight[1], rel=0.1) and slight[1] > 0


@pytest.mark.parametrize("name", ["yolov8", "yolov5", "torchvision"])
def test_an_object_at_the_threshold_counts_against_neither_side(name):
    spell = LAYOUTS[name]
    above, below, sure = (spell([*OBJECTS, (90, 80, 20, 20, score, 1)]) for score in (0.27, 0.24, 0.6))
    assert counts((above, below)) == counts((below, above)) == (4, 0, 0)
    assert counts((sure, below)) == (4, 1, 0)


@pytest.mark.parametrize("name", ["yolov8", "yolov10", "torchvision"])
@pytest.mark.parametrize("share", [0.8, 0.87])
def test_scores_that_sink_together_are_no_close_calls(name, share):
    objects = [*OBJECTS, (90, 80, 20, 20, 0.27, 1)]
    sunk = [
        (*box, score * share, label) for *box, score, label in objects if name != "torchvision" or score > 0.3
    ]
    assert counts((LAYOUTS[name](objects), LAYOUTS[name](sunk))) == (4, 1, 0)


def chooser(path, choice, scores):
    """Save a model that chooses among fixed objects, each of which has its number as its label."""
    text = f"""g (float[1,3,32,32] image) => (float[m,4] boxes, float[m] scores, int64[m] labels)
        <float least = {{0.5}}, int64[1] k = {{3}}, int64[1] flat = {{-1}}> {{
            level = ReduceMax<keepdims=0>(image)  all = Mul(level, own)  {choice}
            boxes = Gather(table, labels)  scores = Gather(all, labels)
        }}"""
    return save(text, path, own=f32(scores), table=f32(table(OBJECTS, "b")))


def choose(choice, original, other, **flags):
    picture = {"image": np.ones((1, 3, 32, 32), np.float32)}
    flags |= {"compare": chooser("other.onnx", choice, other), "input": picture, "outputs_only": True}
    return run(chooser("model.onnx", choice, original), **flags)["exit_code"]


@pytest.mark.parametrize("gate", [{}, {"min_agreement": 99}], ids=str)
def test_a_list_may_lack_an_object_at_its_own_threshold(gate):
    above = "is = Greater(all, least)  places = NonZero(is)  labels = Reshape(places, flat)"
    assert choose(above, [0.9, 0.500001, 0.8, 0.7], [0.9, 0.499999, 0.8, 0.7], **gate) == 0
    assert choose(above, [0.9, 0.6, 0.8, 0.7], [0.9, 0.499999, 0.8, 0.7], **gate) == 1


def test_a_short_list_may_be_cut_between_two_that_tie():
    best = "top, labels = TopK(all, k)"
    assert choose(best, [0.9, 0.8, 0.6, 0.599], [0.9, 0.8, 0.599, 0.6], min_agreement=99) == 0
    assert choose(best, [0.9, 0.8, 0.7, 0.5], [0.9, 0.8, 0.4, 0.5], min_agreement=99) == 1


def test_rounding_changes_no_count_however_crowded_the_picture():
    rng = np.random.default_rng(0)
    boxes = rng.uniform([0, 0, 30, 30], [SIDE, SIDE, 60, 60], (len(CELLS), 4))
    original = np.hstack([boxes, rng.choice([0, 0, 0, 0.25, 0.6], (len(CELLS), CLASSES))]).T[None]
    shared, *rest = counts(([original], [original * rng.normal(1, 1e-4, original.shape)]))
    assert shared > 20 and rest == [0, 0]


@pytest.mark.parametrize("spell", [pose, instances])
def test_an_object_with_other_keypoints_or_another_mask_is_another(spell):
    other = spell(OBJECTS)
    other[0][:, 4 + CLASSES :] *= -1
    assert counts((spell(OBJECTS), other)) == (0, 4, 4)


def test_other_prototypes_give_other_masks():
    rows, prototypes = instances(OBJECTS)
    assert counts(([rows, prototypes], [rows, -prototypes])) == (0, 4, 4)


def test_the_pictures_of_a_batch_are_matched_apart():
    batch = {"image": np.zeros((2, 3, SIDE, SIDE), np.float32)}
    original, other = table(OBJECTS, "nbls"), table(OBJECTS, "nbls")
    other[0, 0] = 1
    assert counts(([original], [other]), inputs=batch) == (3, 1, 1)
    rows = table(OBJECTS, "lsb")
    assert counts(([rows, np.array([2, 2])], [rows, np.array([1, 3])]), inputs=batch) == (3, 1, 1)


def test_pictures_without_objects_give_no_agreement():
    empty = LAYOUTS["yolov8"]([])
    entry = judge((empty, empty)).entry(Gates())
    assert entry["agreement"] is None and "neither model finds an object" in entry["summary"]


def others():
    rng = np.random.default_rng(0)

    def softmax(*shape):
        powers = np.exp(rng.normal(0, 3, shape))
        return powers / powers.sum(-1, keepdims=True)

    series = {"x": np.zeros((1, 96, 7), np.float32)}
    yield "ctc", PICTURE, [softmax(1, 40, 97)]
    yield "patches", PICTURE, [rng.normal(size=(1, 101, 64))]
    yield "patches_on_a_grid", PICTURE, [rng.normal(size=(1, len(CELLS), 64))]
    yield "rectified", PICTURE, [np.maximum(rng.normal(0, 20, (1, 100, 64)), 0)]
    yield "four_classes", PICTURE, [softmax(1, 4), np.array([2]), f32([0.9])]
    yield "six_classes", PICTURE, [softmax(1, 6)]
    yield "one_hot", PICTURE, [np.eye(6)[[5]]]
    yield "landmarks", PICTURE, [rng.uniform(0, SIDE, (1, 68, 2)), rng.random((1, 68))]
    yield "body", PICTURE, [rng.uniform([0, 0, -50, 0.8, 0.8], [SIDE, SIDE, 50, 1, 1], (1, 33, 5))]
    yield "table_cells", PICTURE, [rng.random((1, 50, 4)), softmax(1, 50, 30)]
    yield "prices", series, [np.dstack([rng.uniform(95, 105, (1, 96, 4)), rng.random((1, 96, 3)) / 20])]
    yield "notes", series, [rng.random((1, 172, 88)) ** 20]
    yield "tags", series, [rng.normal(size=(1, 96, 9)), rng.normal(size=(1, 96, 4))]
    yield "rows", series, [np.hstack([rng.normal(size=(50, 4)), rng.random((50, 1)), np.ones((50, 1))])]


@pytest.mark.parametrize(("inputs", "outputs"), [pytest.param(*case, id=name) for name, *case in others()])
def test_other_models_are_no_detectors(inputs, outputs):
    task = judge((outputs, outputs), inputs=inputs).task
    assert not task or task.name != "detection"


def head(path, *, one_scale=False):
    """Save a head like YOLOv8's on a picture of 32 by 32. One scale for all rounds each score to 0."""
    rng = np.random.default_rng(0)
    last = (
        "q = QuantizeLinear(joined, step) y = DequantizeLinear(q, step)"
        if one_scale
        else "y = Identity(joined)"
    )
    text = f"""g (float[n,3,32,32] image) => (float[n,7,1024] y)
        <float side = {{640}}, float step = {{2.6}}, float bias = {{-6}}, int64[3] flat = {{0, 3, -1}}> {{
            features = Reshape(image, flat)
            raw = MatMul(box_weights, features) unit = Sigmoid(raw) boxes = Mul(unit, side)
            logits = MatMul(class_weights, features) shifted = Add(logits, bias) scores = Sigmoid(shifted)
            joined = Concat<axis=1>(boxes, scores) {last}
        }}"""
    weights = {
        "box_weights": f32(rng.normal(0, 0.5, (4, 3))),
        "class_weights": f32(rng.normal(0, 1.3, (3, 3))),
    }
    return save(text, path, **weights)


def test_scores_that_are_lost_beside_boxes_fail_and_are_shown():
    np.save("items.npy", f32(np.random.default_rng(1).normal(size=(8, 3, 32, 32))))
    flags = {"compare": head("other.onnx", one_scale=True), "feed": "items.npy", "batch_size": 4}
    report = run(head("model.onnx"), min_snr=20, html="page.html", **flags)
    task = report["compare"]["task"]
    assert report["compare"]["outputs"][0]["snr_db"] > 40 and "in the scores" in errors(report)[0]["message"]
    assert (task["name"], task["agreement"], task["items"]) == ("detection", 0, 8)
    assert task["summary"] == f"finds 0 of the original's {task['missed']} objects, and no others"
    page = Path("page.html").read_text("utf-8")
    assert page.count("data:image/jpeg") == len(task["worst_items"]) == 5
    assert Image.open(io.BytesIO(base64.b64decode(task["worst_items"][0]["jpeg"]))).width < 600


@pytest.mark.parametrize("page", [None, "page.html"])
def test_only_a_page_keeps_the_pictures(page):
    flags = {"compare": head("other.onnx", one_scale=True), "min_snr": 20, "html": page}
    image = f32(np.random.default_rng(1).normal(size=(1, 3, 32, 32)))
    worst = run(head("model.onnx"), input={"image": image}, **flags)["compare"]["task"]["worst_items"][0]
    without_boxes = np.asarray(Image.open(io.BytesIO(base64.b64decode(worst["jpeg"]))))[:, -200:]
    assert (without_boxes.std() > 5) == bool(page)


def test_a_resumed_job_counts_and_shows_the_same():
    np.save("items.npy", f32(np.random.default_rng(1).normal(size=(4, 3, 32, 32))))
    model, flags = head("model.onnx"), {"compare": head("other.onnx", one_scale=True), "feed": "items.npy"}
    whole = run(model, min_agreement=90, **flags)["compare"]["task"]
    run(model, min_agreement=90, output_folder="job", ckpt="job", iter=2, **flags)
    assert run(model, min_agreement=90, output_folder="job", ckpt="job", **flags)["compare"]["task"] == whole


def test_the_logits_of_queries_are_held_to_the_snr():
    logits, boxes = map(f32, queries(OBJECTS, True))
    np.savez("given.npz", a=logits, b=boxes)
    text = """g (float[1,30,5] a, float[1,30,4] b) => (float[1,30,5] logits, float[1,30,4] pred_boxes) {
        logits = Mul(a, gain) pred_boxes = Identity(b)
    }"""
    report = run(
        save(text, gain=1.0), compare=save(text, "other.onnx", gain=1.2), input="given.npz", min_snr=20
    )
    assert (report["compare"]["task"]["name"], errors(report)[0]["tensor"]) == ("detection", "logits")


def suppressing(path, least):
    text = f"""g (float[1,n,4] all, float[1,1,n] sure) => (float[k,4] boxes, float[k] scores)
        <int64[1] most = {{50}}, float[1] overlap = {{0.5}}, float[1] least = {{{least}}}, int64 last = {{2}},
         int64[2] rows = {{-1, 4}}, int64[1] flat = {{-1}}> {{
            kept = NonMaxSuppression(all, sure, most, overlap, least) chosen = Gather<axis=1>(kept, last)
            each = Reshape(all, rows) boxes = Gather(each, chosen)
            listed = Reshape(sure, flat) scores = Gather(listed, chosen)
        }}"""
    return save(text, path)


@pytest.mark.parametrize(("least", "code"), [(0.69, 0), (0.71, 0), (0.85, 1)])
def test_lists_of_other_lengths_are_judged_by_the_graphs_own_threshold(least, code):
    rows = f32(table(OBJECTS, "bs"))
    np.savez("given.npz", all=rows[None, :, :4], sure=rows[None, None, :, 4])
    flags = {"compare": suppressing("other.onnx", least), "input": "given.npz", "min_agreement": 99}
    assert run(suppressing("model.onnx", 0.68), **flags)["exit_code"] == code


def test_rows_in_another_order_are_the_same_but_boxes_with_other_scores_are_not():
    original = named(apart(OBJECTS))

    def is_restored(other):
        aligned = TaskJudge(BUILT_IN).add(PICTURE, original, other, None, Gates())[1]
        return all(np.array_equal(aligned[name], original[name]) for name in original)

    assert is_restored(named(apart(OBJECTS[::-1])))
    assert not is_restored(original | {"y1": original["y1"][::-1]})


@pytest.mark.parametrize("spell", LAYOUTS.values(), ids=LAYOUTS)
def test_a_side_of_nan_never_agrees(spell):
    other = [each if each.dtype.kind == "i" else each * np.nan for each in spell(OBJECTS)]
    assert not judge((spell(OBJECTS), other), min_snr=20).entry(Gates())["agreement"]
