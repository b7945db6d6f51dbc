"""The segmentation task, against overlaps that numpy counts."""

from pathlib import Path

import numpy as np
import pytest

from lar.context.gates import Gates
from lar.judging.by_task import TaskJudge
from lar.judging.tasks import BUILT_IN

from support import f32, run, save

PICTURE = {"image": np.zeros((1, 3, 64, 48), np.float32)}


def regions(shift=0):
    labels = np.zeros((1, 64, 48), np.int64)
    labels[:, 5:15, 5 + shift : 15 + shift], labels[:, 30:50, 20:40], labels[:, 55:, :8] = 1, 2, 3
    return labels


def logits(labels):
    return f32(np.eye(5)[labels] * 9 - 4)


def softmax(values):
    return np.exp(values) / np.exp(values).sum(-1, keepdims=True)


def mean_overlap(ours, theirs):
    labels = np.union1d(ours, theirs)
    return np.mean(
        [((ours == n) & (theirs == n)).sum() / ((ours == n) | (theirs == n)).sum() for n in labels]
    )


def entry(original, other, inputs=PICTURE):
    tasks = TaskJudge(BUILT_IN)
    tasks.add(inputs, {"y": original}, {"y": other}, None, Gates())
    return tasks.entry(Gates()) or {"name": None}


FORMS = {
    "labels": lambda labels: labels,
    "labels_in_a_channel": lambda labels: labels[:, None].astype(np.int32),
    "labels_in_bytes": lambda labels: labels.astype(np.uint8),
    "logits_last": logits,
    "logits_first": lambda labels: np.moveaxis(logits(labels), -1, 1),
    "probabilities_last": lambda labels: softmax(logits(labels)),
    "probabilities_first": lambda labels: np.moveaxis(softmax(logits(labels)), -1, 1),
}


@pytest.mark.parametrize("spell", FORMS.values(), ids=FORMS)
def test_agreement_is_the_mean_overlap(spell):
    found = entry(spell(regions()), spell(regions(5)))
    assert found["name"] == "segmentation" and "33.3% for class 1" in found["summary"]
    assert found["agreement"] == pytest.approx(mean_overlap(regions(), regions(5)))


@pytest.mark.parametrize(("no", "yes"), [(0.001, 0.99), (-8, 6), (0.99, 0.001)])
def test_background_hides_no_loss_in_a_map_of_one_value(no, yes):
    original, moved, blank = (
        f32(np.where(m[:, None], yes, no)) for m in (regions() == 1, regions(5) == 1, regions() < 0)
    )
    if yes > no or yes > 0:
        assert entry(original, moved)["agreement"] == pytest.approx(1 / 3)
    assert entry(original, blank)["has_collapsed"]
    assert entry(original, original * np.nan)["has_collapsed"]
    assert entry(blank, blank)["agreement"] is None


@pytest.mark.parametrize(("channels", "level"), [(3, -4), (3, 20), (1, -4)])
def test_three_classes_are_no_colours(channels, level):
    ours, theirs = regions() % 3, regions(5) % 3
    sides = (f32(np.moveaxis(np.eye(3)[side], -1, 1) * 9 + level) for side in (ours, theirs))
    found = entry(*sides, {"image": PICTURE["image"][:, :channels]})
    assert (found["name"], found["agreement"]) == ("segmentation", pytest.approx(mean_overlap(ours, theirs)))


def test_a_picture_may_have_many_channels():
    bands = {"image": np.zeros((1, 13, 64, 48), np.float32)}
    for spell in FORMS["labels"], FORMS["probabilities_first"]:
        assert entry(spell(regions()), spell(regions()), bands)["name"] == "segmentation"


def test_a_stray_pixel_of_another_class_is_no_collapse():
    inputs, original = {"image": np.zeros((1, 3, 512, 384), np.float32)}, regions().repeat(8, 1).repeat(8, 2)
    other = original.copy()
    other[0, 0, 0] = 4
    assert entry(original, other, inputs)["agreement"] > 0.99


def others():
    rng, sound = np.random.default_rng(0), {"x": np.zeros((1, 1, 64, 48), np.float32)}
    yield "super_resolution", PICTURE, f32(rng.random((1, 3, 128, 96)))
    yield "denoised", PICTURE, f32(rng.normal(size=(1, 3, 64, 48)))
    yield "bytes", PICTURE, rng.integers(0, 256, (1, 64, 48), np.uint8)
    yield "depth", PICTURE, f32(rng.uniform(1, 80, (1, 64, 48)))
    yield "disparity", PICTURE, f32(rng.uniform(0.01, 0.4, (1, 1, 64, 48)))
    yield "features", PICTURE, f32(rng.normal(size=(1, 64, 16, 12)))
    yield "latent", PICTURE, f32(rng.normal(size=(1, 4, 8, 6)))
    yield "spectrogram", sound, f32(rng.uniform(-80, 10, (1, 1, 64, 48)))
    yield "spectral_mask", sound, f32(rng.random((1, 1, 64, 48)))
    yield "attention", {"ids": np.ones((1, 12), np.int64)}, softmax(f32(rng.normal(size=(1, 4, 12, 12))))


@pytest.mark.parametrize(("inputs", "output"), [pytest.param(*case, id=name) for name, *case in others()])
def test_other_maps_are_no_segmentation(inputs, output):
    assert entry(output, output, inputs)["name"] != "segmentation"


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)])
def test_the_graph_shows_the_class_axis_where_the_shape_does_not(order):
    rng = np.random.default_rng(0)
    image, weights, bias = (
        f32(rng.normal(size=(4, 3, 8, 8))),
        f32(rng.normal(size=(8, 3, 1, 1))),
        f32(np.eye(8)[2] * 3),
    )
    text = f"""g (float[n,3,8,8] image) => (float[n,8,8,8] logits) {{
        planes = Conv(image, w, b) logits = Transpose<perm={list(order)}>(planes)
    }}"""
    np.save("items.npy", image)
    model, other = (save(text, f"{n}.onnx", w=weights, b=bias * n) for n in (0, 1))
    report = run(model, compare=other, feed="items.npy", min_agreement=99, html="page.html")
    planes = np.einsum("nchw,kc->nhwk", image, weights[..., 0, 0])
    assert report["exit_code"] == 1 and "data:image/jpeg" in Path("page.html").read_text("utf-8")
    expected = mean_overlap(planes.argmax(-1), (planes + bias).argmax(-1))
    assert report["compare"]["task"]["agreement"] == pytest.approx(expected)
