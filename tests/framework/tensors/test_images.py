"""Preprocessing images, held to Pillow and OpenCV. tests/test_real_files.py holds it to transformers."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from support import f32, run

PIXELS = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
DEEP = np.random.default_rng(1).integers(0, 2**16, (4, 6, 3), np.uint16)
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
NCHW = "float[b,3,h,w]"


@pytest.fixture(autouse=True)
def picture(in_empty_folder):
    Image.fromarray(PIXELS).save("a.png")


def resized(width, height, how=Image.Resampling.BILINEAR):
    return np.asarray(Image.fromarray(PIXELS).resize((width, height), how))


def nchw(pixels):
    return pixels.transpose(2, 0, 1)[None]


def configure(**values):
    Path("preprocessor_config.json").write_text(json.dumps(values))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"mean": "0.485,0.456,0.406", "std": "[0.229, 0.224, 0.225]"}, (PIXELS / 255 - MEAN) / STD),
        ({"mean": MEAN, "std": STD}, (PIXELS / 255 - MEAN) / STD),
        ({"mean": 127.5, "std": 128}, (PIXELS - 127.5) / 128),
        ({"std": 0.5}, PIXELS / 127.5),
        ({"bgr": True}, PIXELS[..., ::-1] / 255),
    ],
)
def test_flags_that_scale(given, flags, expected):
    assert_allclose(given(NCHW, "a.png", **flags), nchw(expected), atol=1e-6)


def test_caffes_preprocessing_is_opencvs(given):
    blob = cv2.dnn.blobFromImage(cv2.imread("a.png"), mean=(104, 117, 123))
    assert_allclose(given(NCHW, "a.png", bgr=True, mean="104,117,123"), blob, atol=1e-4)
    assert_array_equal(given("uint8[h,w,3]", "a.png", bgr=True), cv2.imread("a.png"))


def test_resize_scales_the_shorter_side_and_crops(given):
    expected = resized(15, 10, Image.Resampling.BICUBIC)[1:9, 4:12]
    assert_array_equal(given("uint8[8,8,3]", "a.png", resize=10, interpolation="bicubic"), expected)


@pytest.mark.parametrize("name", ["deep.png", "deep.tif", "deep.ppm"])
def test_sixteen_bits_of_colour_are_never_lost_in_silence(cli, echo, name):
    cv2.imwrite(name, DEEP)
    for port in (NCHW, "uint16[h,w,3]"):
        cli(echo(port), "--input", name).refused("has colours of over 8 bits")
    assert "cut to 8 bits" in cli(echo("uint8[h,w,3]"), "--input", name, "--iter", 1).err


def test_what_an_image_loses_is_said(cli, echo):
    Image.fromarray(np.dstack([PIXELS, PIXELS[..., 0]])).save("clear.png")
    Image.fromarray(PIXELS).save("two.gif", save_all=True, append_images=[Image.fromarray(255 - PIXELS)])
    assert "without its transparency" in cli(echo(NCHW), "--input", "clear.png", "--iter", 1).err
    assert "the first of 2 frames" in cli(echo(NCHW), "--input", "two.gif", "--iter", 1).err


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"image_processor_type": "ViTImageProcessor", "size": {"height": 8.0, "width": 12}, "resample": 2.0}, resized(12, 8) / 127.5 - 1),
        ({"feature_extractor_type": "ViTFeatureExtractor", "size": 8, "do_normalize": False}, resized(8, 8) / 255),
        (
            {"image_processor_type": "CLIPImageProcessor", "size": 10, "crop_size": 8, "image_mean": MEAN, "image_std": STD},
            (resized(15, 10, Image.Resampling.BICUBIC)[1:9, 3:11] / 255 - MEAN) / STD,
        ),
        (
            {"image_processor_type": "ConvNextImageProcessor", "size": {"shortest_edge": 8}, "crop_pct": 0.8},
            resized(15, 10)[1:9, 3:11] / 127.5 - 1,
        ),
        ({"do_resize": False, "do_rescale": False, "do_flip_channel_order": True}, PIXELS[..., ::-1]),
        (
            {"pretrained_cfg": {"input_size": [3, 8, 8], "crop_pct": 0.8, "interpolation": "bilinear"}},
            (resized(15, 10)[1:9, 4:12] / 255 - MEAN) / STD,
        ),
    ],
)  # fmt: skip
def test_the_configuration_beside_the_model(given, config, expected):
    Path("config.json" if "pretrained_cfg" in config else "preprocessor_config.json").write_text(
        json.dumps(config)
    )
    assert_allclose(given(NCHW, "a.png"), nchw(expected), atol=1e-6)
    assert_allclose(given(NCHW, "a.png", preprocessor="none"), nchw(PIXELS / 255), atol=1e-7)


def test_flags_replace_their_part_of_the_configuration(given):
    configure(image_processor_type="ViTImageProcessor", size=8, image_mean=MEAN, image_std=STD)
    assert_allclose(given(NCHW, "a.png", mean=0.5), nchw(resized(8, 8) / 255 - 0.5), atol=1e-6)
    flipped = ((resized(8, 8) / 255 - MEAN) / STD)[..., ::-1]
    assert_allclose(given(NCHW, "a.png", bgr=True), nchw(flipped), atol=1e-6)
    assert_allclose(given(NCHW, "a.png", input_range="x:0,255"), nchw(PIXELS), atol=1e-4)
    assert_array_equal(given("uint8[h,w,3]", "a.png"), PIXELS)


@pytest.mark.parametrize(
    ("config", "flags", "words"),
    [
        ({"size": 16}, [], "makes images of 16x16"),
        ({"size": 8, "do_pad": True}, [], "do_pad = true, which lar cannot follow"),
        ({"size": 8, "ensure_multiple_of": 14}, [], "ensure_multiple_of = 14"),
        ({"do_resize": True}, [], "has no size"),
        ({"size": "8"}, [], 'size = "8"'),
        ({"size": 8, "do_normalize": "false"}, [], 'do_normalize = "false"'),
        ({"size": 8, "image_mean": 0.5, "image_std": 0}, [], "image_std = 0"),
        ({"size": 10, "do_center_crop": True, "crop_size": 8}, [], "a square or of the shorter side"),
        ({"size": 8, "image_processor_type": "LevitImageProcessor"}, [], "levit"),
        (None, ["--mean", "0.5,0.5"], "expected 1, 3 or 4 numbers"),
        (None, ["--std", 0], "above 0"),
        (None, ["--mean", 127.5, "--std", 0.5], "mix values below 1 with values above"),
        (None, ["--mean", 0.5, "--input_range", "x:0,2"], "--input_range scales it"),
        (None, ["--preprocessor", "gone.json"], "no such file"),
        (None, ["--sample_rate", 8000], "does nothing without a recording"),
    ],
)
def test_refusals(cli, echo, config, flags, words):
    if config:
        configure(**config)
    cli(echo("float[b,3,8,8]"), "--input", "a.png", *flags).refused(words)


@pytest.fixture
def photos():
    Path("photos").mkdir()
    for number in range(3):
        Image.fromarray(np.roll(PIXELS, number, axis=0)).save(f"photos/{number}.png")
    return np.concatenate([nchw(np.roll(PIXELS, number, axis=0)) for number in range(3)])


def test_a_folder_of_photos(items, photos, capsys):
    batches = items(NCHW, "photos", batch_size=2, mean=0.5)
    assert [len(batch) for batch in batches] == [2, 1]
    assert_allclose(np.concatenate(batches), photos / 255 - 0.5, atol=1e-7)
    assert capsys.readouterr().err.count("normalised") == 1


def test_an_expected_image_is_not_preprocessed(meets, photos):
    configure(image_processor_type="ViTImageProcessor", size=8)
    assert meets(NCHW, f32(nchw(PIXELS / 255)), "a.png")
    assert not meets(NCHW, f32(nchw(PIXELS[..., ::-1] / 255)), "a.png")
    assert meets(NCHW, f32(photos / 255), "photos", "feed", batch_size=2)
    assert not meets(NCHW, f32(photos[[0, 1, 1]] / 255), "photos", "feed", batch_size=2)


def test_a_resume_needs_the_same_preprocessing(cli, echo, photos):
    command = [echo(NCHW), "--feed", "photos", "--output_folder", "o", "--ckpt", "o"]
    assert cli(*command, "--bgr", "--iter", 1).code == 0
    cli(*command).refused("the feed for x")
    assert cli(*command, "--bgr").code == 0


def test_a_resume_minds_a_size_only_if_it_changes_a_photo(cli, echo, photos):
    command = [echo(NCHW), "--feed", "photos", "--output_folder", "o", "--ckpt", "o"]
    assert cli(*command, "--iter", 1).code == 0
    cli(*command, "--dim", "h=30").refused("the feed for x")
    assert cli(*command, "--input_shape", "x:1,3,20,30").code == 0

    Image.fromarray(PIXELS[:10]).save("photos/3.png")
    command[-3] = command[-1] = "other"
    assert cli(*command, "--iter", 1).code == 0
    cli(*command, "--dim", "h=20").refused("the feed for x")


def test_a_cluster_preprocesses_alike(echo, photos, cluster):
    configure(image_processor_type="ViTImageProcessor", do_resize=False)
    np.save("y.npy", photos[:, ::-1] / 127.5 - 1)
    report = run(echo(NCHW), feed="photos", bgr=True, expect="y.npy", scheduler=cluster, iter=None)
    assert report["expect"]["passed"]
