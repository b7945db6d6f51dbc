import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import SCALE, parse, run, save, save_ort

WAYS = [
    [],
    ["--lite"],
    ["--range=inf", "--profile=p.json", "--model_info"],
    ["--range=1", "--range_graph=optimized"],
]
every_way = pytest.mark.parametrize("flags", WAYS)


@every_way
@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b"hello, this is text\n", "not an ONNX model"),
        (bytes(range(256)), "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
        (b"PK\x03\x04rest", "zip archive"),
        (b"\n<!DOCTYPE html><html>", "web page"),
        (b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
        (parse(SCALE).SerializeToString()[:30], "truncated"),
    ],
)
def test_a_file_that_is_no_model(cli, flags, content, words):
    Path("bad.onnx").write_bytes(content)
    cli("bad.onnx", *flags).refused("bad.onnx", words)


def test_a_model_cut_anywhere(cli):
    whole = parse(SCALE).SerializeToString()
    for length in range(len(whole)):
        Path("cut.onnx").write_bytes(whole[:length])
        cli("cut.onnx", "--range=inf").refused("cut.onnx")


@given(data=st.data())
def test_a_damaged_model_runs_or_is_refused(cli, data):
    content = bytearray(
        parse("g (int64[2] i) => (float[2] y) { y = Gather(w, i) }", w=np.ones(3, "f")).SerializeToString()
    )
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    Path("model.onnx").write_bytes(content)
    result = cli("model.onnx", *WAYS[2])
    assert result.code in (0, 1, 2), result.err


@pytest.mark.parametrize("model", ["export/net.onnx", "export/onnx/model.onnx"])
def test_a_folder_with_one_model_runs_it(model):
    save(path=model)
    Path("export/config.json").write_text("{}")
    report = run("export", input="x:[3]", range=5)
    assert (report["exit_code"], report["model"]["path"]) == (1, model)


def test_a_folder_a_missing_file_and_a_dead_link(cli):
    save(path="zoo/net.onnx")
    save(path="zoo/other.onnx")
    cli("zoo").refused("is a folder", "zoo/net.onnx")
    cli("zoo/nett.onnx").refused("no such model", "Did you mean zoo/net.onnx?")
    os.symlink("gone", "link.onnx")
    cli("link.onnx").refused("link to gone")


def test_a_truncated_ort_file(cli):
    os.truncate(save_ort(), 200)
    cli("model.ort", "--model_info").refused("cannot load")


@every_way
@pytest.mark.parametrize(
    ("nodes", "options", "words"),
    [
        ("y = Neg(x)", {"ir": 321}, "321"),
        ("y = Neg(x)", {"opset": 321}, "321"),
        ("[same] t = Neg(x) [same] y = Neg(t)", {}, "same"),
        ("t = Neg(x) t = Abs(x) y = Neg(t)", {}, "(t)"),
        ("t = shop.Secret(x) y = Neg(t)", {"domains": ["shop"]}, "Secret"),
        ("t = Add(x, y) y = Neg(t)", {}, "cycl"),
        ("y = Neg(nowhere)", {}, "nowhere"),
    ],
)
def test_what_the_engine_refuses_is_not_papered_over(cli, flags, nodes, options, words):
    result = cli(save(f"g (float[1] x) => (float[1] y) {{ {nodes} }}", **options), *flags)
    result.refused("cannot load the model", words)
    assert ".cc:" not in result.err


@every_way
def test_a_node_that_fails_is_named(cli, flags):
    model = save("g (int64[1] i) => (float[1] y) <float[2] t = {1, 2}> { [lookup] y = Gather(t, i) }")
    cli(model, "--input", "[5]", *flags).refused("failed while running", "lookup")


def test_a_model_without_outputs(cli):
    cli(save("g (float[1] x) => () { y = Neg(x) }")).refused("no outputs")
