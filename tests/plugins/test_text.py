"""--text, with a vocabulary small enough to work out the ids by eye."""

import json
from pathlib import Path

import numpy as np
import pytest

import lar
from lar.preprocessing.tokenizer import Tokenizer

from support import run, save

WORDS = ["[UNK]", "[CLS]", "[SEP]", "[PAD]", "a", "good", "bad", "film", "é"]
BERT = """g (int64[b,n] input_ids, int32[b,n] attention_mask, int64[b,n] token_type_ids) => (int64[b,n] y)
    { m = Cast<to=7>(attention_mask) y = Mul(input_ids, m) }"""


def write_tokenizer(folder=".", **settings):
    def piece(kind, name, type_id):
        return {kind: {"id": name, "type_id": type_id}}

    single = [piece("SpecialToken", "[CLS]", 0), piece("Sequence", "A", 0), piece("SpecialToken", "[SEP]", 0)]
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    content = {
        "version": "1.0",
        # What a tokenizer was last used with must not count.
        "truncation": {"direction": "Right", "max_length": 3, "strategy": "LongestFirst", "stride": 0},
        "padding": {
            "strategy": {"Fixed": 9},
            "direction": "Right",
            "pad_id": 3,
            "pad_type_id": 0,
            "pad_token": "[PAD]",
        },
        "added_tokens": [{"id": id, "content": WORDS[id], **flags} for id in range(4)],
        "pre_tokenizer": {"type": "Whitespace"},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": single,
            "pair": [*single, piece("Sequence", "B", 1), piece("SpecialToken", "[SEP]", 1)],
            "special_tokens": {w: {"id": w, "ids": [WORDS.index(w)], "tokens": [w]} for w in WORDS[1:3]},
        },
        "model": {"type": "WordLevel", "vocab": {w: id for id, w in enumerate(WORDS)}, "unk_token": "[UNK]"},
    }
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "tokenizer.json").write_text(json.dumps(content))
    Path(folder, "tokenizer_config.json").write_text(json.dumps(settings))
    return Path(folder, "tokenizer.json")


@pytest.fixture
def batches(iterations):
    def feed(content, model=BERT, **flags):
        Path("lines.txt").write_bytes(content.encode())
        seen = iterations(save(model), **{"text": "lines.txt", "iter": None, **flags})
        return [{name: value.tolist() for name, value in each.inputs.items()} for each in seen]

    write_tokenizer()
    return feed


def test_the_settings_of_sentence_transformers_come_first(batches):
    write_tokenizer(model_max_length=512)
    Path("sentence_bert_config.json").write_text('{"max_seq_length": 4, "do_lower_case": true}')
    assert batches("A GOOD film")[0]["input_ids"] == [[1, 4, 5, 2]]


def test_a_tokenizer_goes_both_ways():
    tokenizer = Tokenizer(write_tokenizer(pad_token={"content": "[SEP]"}))
    assert tokenizer.encode("a good film") == [1, 4, 5, 7, 2]
    assert tokenizer.encode("a good film", special_tokens=False) == [4, 5, 7]
    assert tokenizer.decode(np.array([1, 4, 7, 2])) == "a film"
    assert tokenizer.decode([1, 4], special_tokens=True) == "[CLS] a"
    assert tokenizer.padding_id == 2


@pytest.mark.parametrize(
    "content", ["a good film\nbad\né\n", "\ufeffa good film\r\n\r\nbad\r\n \r\né", "a good film\rbad\ré\r\r"]
)
def test_a_batch_is_padded_to_its_longest_line(batches, content):
    first, last = batches(content, batch_size=2)
    assert first == {
        "input_ids": [[1, 4, 5, 7, 2], [1, 6, 2, 3, 3]],
        "attention_mask": [[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]],
        "token_type_ids": [[0] * 5] * 2,
    }
    assert last["input_ids"] == [[1, 8, 2]]


@pytest.mark.parametrize(("model", "flags"), [(BERT.replace(",n]", ",4]"), {}), (BERT, {"dim": "n=4"})])
def test_a_fixed_length_pads_and_cuts(batches, model, flags, capsys):
    seen = batches("a good film\nbad\n", model, **flags)
    assert [each["input_ids"] for each in seen] == [[[1, 4, 5, 2]], [[1, 6, 2, 3]]]


def test_the_settings_beside_another_tokenizer(batches):
    write_tokenizer("other", padding_side="left", model_max_length=4, pad_token="[UNK]")
    (seen,) = batches("a good film\nbad\n", batch_size=2, tokenizer="other")
    assert seen["input_ids"] == [[1, 4, 5, 2], [0, 1, 6, 2]]
    assert seen["attention_mask"] == [[1, 1, 1, 1], [0, 1, 1, 1]]
    notes = run("model.onnx", text="lines.txt", tokenizer="other")["notes"]
    assert "lines.txt: longer lines are cut to 4 tokens" in notes


def test_pairs_have_types(batches):
    (seen,) = batches("good\ta film\n", text_pairs=True)
    assert (seen["input_ids"], seen["token_type_ids"]) == ([[1, 5, 2, 4, 7, 2]], [[0, 0, 0, 1, 1, 1]])
    with pytest.raises(lar.UsageError, match="line 3, has 0 tabs"):
        batches("a\ta\n\na\n", text_pairs=True)


def test_a_mask_goes_with_its_own_ids(batches):
    model = """g (int64[b,m] encoder_attention_mask, int64[b,n] decoder_input_ids, bool[b,n] decoder_attention_mask)
        => (int64[b,n] y) { y = Identity(decoder_input_ids) }"""
    (seen,) = batches("a\n", model)
    assert seen["decoder_attention_mask"] == [[True] * 3]
    assert seen["encoder_attention_mask"] == [[1]]


def test_a_string_input_takes_the_lines(batches):
    Path("tokenizer.json").unlink()
    seen = batches(
        "one two\nthree\n", "g (string[b,1] s) => (string[b,1] y) { y = Identity(s) }", batch_size=2
    )
    assert seen == [{"s": [["one two"], ["three"]]}]


def test_any_line_of_a_long_file(batches):
    lines = [" ".join(WORDS[4 + int(digit)] for digit in np.base_repr(n, 5)) for n in range(2500)]
    seen = batches("\r\n\r\n".join(lines), batch_size=500)
    rows = [[id for id in row if id > 3] for each in seen for row in each["input_ids"]]
    assert [int("".join(str(id - 4) for id in row), 5) for row in rows] == list(range(2500))


def test_a_finding_names_its_line(batches, cli):
    batches("a\n\nbad\n")
    np.save("y.npy", [[1, 4, 2], [1, 5, 2]])
    result = cli("model.onnx", "--text", "lines.txt", "--expect", "y.npy")
    assert result.code == 1
    assert "lines.txt, line 3" in result.out + result.err


def test_a_resume_needs_the_same_tokenizer(batches):
    batches("a\nbad\nfilm\n")
    flags = {"text": "lines.txt", "output_folder": "job", "ckpt": "job"}
    run("model.onnx", iter=2, **flags)
    write_tokenizer(padding_side="left")
    with pytest.raises(lar.UsageError):
        run("model.onnx", **flags)
    write_tokenizer()
    run("model.onnx", **flags)
    assert [outputs["y"].tolist() for outputs in lar.read_outputs("job")] == [[[1, n, 2]] for n in (4, 6, 7)]


@pytest.mark.slow
def test_text_on_a_cluster(batches, cluster):
    batches("a\nbad\nfilm\n")
    np.save("y.npy", [[1, 4, 2], [1, 6, 2], [1, 7, 2]])
    report = run("model.onnx", text="lines.txt", scheduler=cluster, expect="y.npy")
    assert report["expect"]["passed"] and report["expect"]["sets_checked"] == 3


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("a".encode("utf-16"), {}, "lines.txt is not UTF-8 text"),
        ("a".encode("utf-16-le"), {}, "lines.txt is not UTF-8 text"),
        (b"\n\n", {}, "has no items"),
        (b"a", {"tokenizer": "lines.txt"}, "cannot read lines.txt as a tokenizer.json"),
        (b"a", {"tokenizer": ".."}, "there is no tokenizer.json in .."),
        (b"a", {"text": "a good film"}, "no such file"),
        (b"a", {"report": "lines.txt"}, "lines.txt"),
    ],
)
def test_refusals(content, flags, message):
    write_tokenizer()
    Path("lines.txt").write_bytes(content)
    with pytest.raises(lar.UsageError, match=message):
        run(save(BERT), **{"text": "lines.txt", **flags})
    assert Path("lines.txt").read_bytes() == content
