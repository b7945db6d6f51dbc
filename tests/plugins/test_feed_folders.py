"""A folder of items: each file in it runs, or is accounted for."""

import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, features

from support import errors, f32, run, save, warnings

PICTURES = "g (float[n,3,4,4] x) => (float[n,3,4,4] y) { y = Identity(x) }"
STRICT = {"feed": "data", "range": 0.5, "fail_on_skipped": True, "iter": None}


def picture(name, shade=0, **options):
    (path := Path("data", name)).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (4, 4), (shade,) * 3).save(path, **options)


@pytest.fixture(autouse=True)
def with_dark_picture(in_empty_folder):
    picture("a.png")


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("b.jfif", "JPEG"),
        ("b.avif", "AVIF"),
        ("b.TGA", "TGA"),
        ("b.pcx", "PCX"),
        ("b", "PNG"),
        ("b.jpg_large", "JPEG"),
        ("cats/b.png", "PNG"),
        ("val/cats.v2/b.jfif", "JPEG"),
    ],
)
def test_a_bright_picture_is_found(name, kind, cli):
    if kind == "AVIF" and "avif" not in features.get_supported_modules():
        pytest.skip("this Pillow reads no AVIF")
    picture(name, 255, format=kind)
    result = cli(save(PICTURES), "--feed", "data", "--range", 0.5)
    assert (result.code, f"item 1: data/{name}" in result.out) == (1, True), result


def test_a_folder_for_each_class_runs_in_order(iterations):
    os.remove("data/a.png")
    names = ["cat/2.png", "cat/10.png", "dog/1.png", "dog/young/1.png"]
    for shade, name in enumerate(names):
        picture(name, shade)
    os.symlink("..", "data/dog/loop")
    seen = iterations(save(PICTURES), feed="data", iter=None)
    assert [round(255 * each.inputs["x"].max()) for each in seen] == [0, 1, 2, 3]


@pytest.mark.parametrize("name", ["b.heic", "b.dcm", "clip.mp4", "more.zip", "cats/b.xyz"])
def test_what_may_be_data_counts_against_coverage(name):
    (path := Path("data", name)).parent.mkdir(exist_ok=True)
    path.write_bytes(b"\1\2" * 50)
    report = run(PICTURES, **STRICT)
    assert report["exit_code"] == 1 and "leaving out" in warnings(report)[0]["message"]
    assert run(PICTURES, **STRICT | {"fail_on_skipped": False})["exit_code"] == 0


@pytest.mark.parametrize(
    "name",
    ["README.md", "LICENSE", ".DS_Store", "Thumbs.db", "labels.csv", "a.txt", "a.xml", "meta.json", "get.sh"],
)
def test_what_is_no_data_leaves_the_coverage_whole(name):
    Path("data", name).write_text('{"images": []}' if name.endswith("json") else "file,label\na.png,cat\n")
    report = run(PICTURES, **STRICT)
    assert (report["exit_code"], report["findings"], report["feed"]["items"]) == (0, [], 1)


def test_the_further_frames_of_a_picture_count_against_coverage():
    picture("b.tiff", save_all=True, append_images=[Image.new("RGB", (4, 4), "white")])
    report = run(PICTURES, **STRICT)
    assert errors(report) and "only the first frame" in warnings(report)[0]["message"]


@pytest.mark.parametrize("flag", ["bin_io_dump", "output_folder"])
def test_results_among_the_items_neither_are_items_nor_hide_any(flag):
    picture("cats/b.png")
    run(PICTURES, **{flag: "data/cats"}, report="data/cats/old.json")
    report = run(PICTURES, **STRICT)
    assert (report["feed"]["items"], report["exit_code"]) == (2, 0)


def test_a_stray_file_in_a_set_counts_against_coverage():
    run(PICTURES, input="data/a.png", bin_io_dump="sets")
    assert run(PICTURES, **STRICT | {"feed": "sets"})["exit_code"] == 0
    np.save("sets/test_data_set_0/b.npy", np.ones((1, 3, 4, 4), np.float32))
    assert (
        "leaving out test_data_set_0/b.npy"
        in warnings(run(PICTURES, **STRICT | {"feed": "sets"}))[0]["message"]
    )


@pytest.mark.parametrize(("name", "code"), [("labels.csv", 0), ("val_meta.json", 0), ("more.csv", 1)])
def test_text_beside_arrays_goes_by_its_name(name, code):
    os.remove("data/a.png")
    np.save("data/a.npy", np.zeros((1, 3, 4, 4), np.float32))
    Path("data", name).write_text('{"a": "cat"}' if name.endswith("json") else "file,label\na,cat\n")
    assert run(PICTURES, **STRICT)["exit_code"] == code


def test_expected_values_line_up_across_subfolders():
    for side in ("in", "out"):
        for number, name in enumerate(("b/0.npy", "a/1.npy", "a/0.npy")):
            Path(side, name).parent.mkdir(parents=True, exist_ok=True)
            np.save(Path(side, name), f32([[number]]))
    model = "g (float[n,1] x) => (float[n,1] y) { y = Identity(x) }"
    assert run(model, feed="in", expect="out", fail_on_skipped=True)["exit_code"] == 0
    np.save("out/b/0.npy", f32([[9]]))
    assert errors(run(model, feed="in", expect="out"))[0]["item"] == 2
