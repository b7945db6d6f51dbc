"""Generated inputs of decoders: the mask, the positions and the branch agree with the cache."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from support import f32, run, save, unoptimized_session, warnings

DECODER = """g (int64[batch,seq] input_ids, int64[batch,%s] attention_mask, int64[batch,seq] position_ids,
                float[batch,1,past,1] past_key) => (float[batch,1,?,1] present_key) <int64[2] axes = {1,3}> {
    numbers = Cast<to=1>(position_ids)  new = Unsqueeze(numbers, axes)
    present_key = Concat<axis=2>(past_key, new) }"""
MERGED = """g (int64[batch,seq] input_ids, float[batch,1,frames,2] audio, float[batch,1,past,2] past_self,
               float[batch,1,frames,2] past_encoder, bool[1] %s)
          => (float[batch,1,?,2] present_self, float[?,1,?,2] present_encoder, float heard)
          <float[1,1,1,2] token = {1,2}, float[0,1,1,2] none = {}> {
    present_self, present_encoder, heard = If(%s) <
        then_branch = a () => (float[] s, float[] e, float h) {
            s = Concat<axis=2>(past_self, token)  e = Identity(none)  h = ReduceSum<keepdims=0>(past_encoder) },
        else_branch = b () => (float[] t, float[] f, float i) {
            t = Identity(token)  f = Identity(audio)  i = ReduceSum<keepdims=0>(audio) }> }"""
GROUPED = """g (float[1,seq,64] query, float[1,seq,32] key, float[1,seq,32] value, float[1,2,past,width] past_key,
                float[1,2,past,width] past_value, int32[1] seqlens_k, int32 whole)
           => (float[1,seq,64] y, float[1,2,?,width] present_key, float[1,2,?,width] present_value) {
    y, present_key, present_value = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2>(
        query, key, value, past_key, past_value, seqlens_k, whole) }"""


@pytest.fixture(params=["total", '"past + seq"', "?"])
def decoder(request):
    return save(DECODER % request.param)


@pytest.fixture(params=["use_cache_branch", "flag"])
def merged(request):
    return save(MERGED % (request.param, request.param)), request.param


def seen(inputs):
    return inputs["past_key"].shape[2], inputs["attention_mask"].shape[1], inputs["position_ids"].tolist()


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, (1, 2, [[1]])),
        ({"dim": "past=5,seq=3"}, (5, 8, [[5, 6, 7]])),
        ({"dim": "past=0,seq=2,batch=2"}, (0, 2, [[0, 1], [0, 1]])),
        ({"input_shape": "attention_mask:1,512"}, (511, 512, [[511]])),
        ({"input": {"input_ids": [[7, 8, 9]]}}, (0, 3, [[0, 1, 2]])),
        ({"input": {"input_ids": [[7]], "attention_mask": [[1] * 4]}}, (3, 4, [[3]])),
        ({"input": {"past_key": np.ones((1, 1, 4, 1), np.float32)}}, (4, 5, [[4]])),
        ({"input": {"input_ids": [[7] * 3] * 2, "attention_mask": [[0, 1, 1], [1] * 3]}}, (0, 3, [[0, 0, 1], [0, 1, 2]])),
    ],
)  # fmt: skip
def test_the_mask_covers_past_and_new_tokens_and_positions_count_on(fed, decoder, flags, expected):
    assert seen(fed(decoder, **flags)) == expected


@pytest.mark.parametrize("flags", [{}, {"dim": "past=0"}, {"input_shape": "attention_mask:1,1"}])
def test_they_follow_a_carried_cache(iterations, decoder, flags):
    steps = iterations(decoder, state="present_key:past_key", iter=3, **flags)
    assert [seen(step.inputs) for step in steps] == [(0, 1, [[0]]), (1, 2, [[1]]), (2, 3, [[2]])]
    assert steps[-1].outputs["present_key"].ravel().tolist() == [0, 1, 2]


def test_they_follow_a_sweep(decoder):
    # The greatest position is the length of the past, and the model puts it out.
    report = run(decoder, sweep="past=3,9", range=5, iter=2)
    assert [failed["size"] for failed in report["sweep"]["failed"]] == [9]


def test_positions_follow_each_items_padding(iterations, decoder):
    masks = np.array([[0, 0, 1], [0, 1, 1]])
    steps = iterations(decoder, feed={"attention_mask": masks, "input_ids": masks}, iter=2)
    assert [step.inputs["position_ids"].tolist() for step in steps] == [[[0, 0, 0]], [[0, 0, 1]]]


def test_a_mask_that_contradicts_the_cache_is_warned_of():
    (warning,) = warnings(run(save(DECODER % "total"), dim="total=1,past=512,seq=1"))
    assert warning["message"] == "total is 1, but past + seq makes it 513, as past is 512 and seq is 1"


def test_a_past_without_a_name_has_one_length_in_all_layers(fed):
    model = save("""g (int64[1,?] input_ids, int64[1,?] attention_mask, float[1,2,?,4] past_0, float[1,2,?,4] past_1)
                    => (int64[1,?] y) { y = Neg(input_ids) }""")
    inputs = fed(model, input_shape="attention_mask:1,7")
    assert inputs["past_0"].shape == inputs["past_1"].shape == (1, 2, 6, 4)


def test_the_branch_follows_from_whether_there_is_a_past(fed, merged):
    model, switch = merged
    assert fed(model)[switch].tolist() == fed(model, dim="past=3")[switch].tolist() == [True]
    assert fed(model, dim="past=0")[switch].tolist() == [False]
    assert fed(model, input={switch: [False]})["past_self"].shape[2] == 0


def test_given_audio_is_heard_at_every_step(iterations, merged):
    audio = {"audio": f32([[[[1, 2], [3, 4]]]])}
    steps = iterations(merged[0], input=audio, state="present_*:past_*", iter=4)
    assert [step.outputs["heard"] for step in steps] == [10] * 4
    assert [step.inputs["past_self"].shape[2] for step in steps] == [0, 1, 2, 3]


def test_a_given_input_that_the_branch_does_not_read_is_warned_of(merged):
    model, switch = merged
    flags = {"input": {"audio": f32([[[[1, 2]]]])}, "range": "inf"}
    assert warnings(run(model, **flags)) == []
    report = run(model, dim="past=2", fail_on_skipped=True, **flags)
    assert warnings(report)[0]["message"] == f"the model does not read the given audio while {switch} is true"
    assert report["exit_code"] == 1


def test_grouped_query_attention_gets_its_head_size_and_lengths(iterations):
    model = save(GROUPED, domains=["com.microsoft"])
    (step,) = iterations(model, dim="past=5")
    assert step.inputs["past_key"].shape == (1, 2, 5, 16)
    # The oracle is the attention over all six tokens, by hand.
    keys, values = (
        np.concatenate([step.inputs[f"past_{name}"], step.inputs[name].reshape(1, 2, 1, 16)], 2)[0].repeat(
            2, 0
        )
        for name in ("key", "value")
    )
    weights = np.exp(np.einsum("hd,htd->ht", step.inputs["query"].reshape(4, 16), keys) / 4)
    expected = np.einsum("ht,htd->hd", weights / weights.sum(1, keepdims=True), values)
    np.testing.assert_allclose(step.outputs["y"].reshape(4, 16), expected, rtol=1e-4)
    assert len(unoptimized_session(onnx.load(model)).run(None, step.inputs)) == 3


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("genai_config.json", {"model": {"decoder": {"head_size": 8, "num_key_value_heads": 3}}}),
        ("config.json", {"hidden_size": 48, "num_attention_heads": 6, "num_key_value_heads": 3}),
    ],
)
def test_a_configuration_gives_what_the_graph_does_not(fed, name, config):
    model = save("g (float[1,heads,past,width] past_key) => (float[] y) { y = Neg(past_key) }")
    Path(name).write_text(json.dumps(config))
    assert fed(model)["past_key"].shape == (1, 3, 1, 8)
    assert fed(model, dim="width=5")["past_key"].shape == (1, 3, 1, 5)


def test_the_graph_overrules_a_configuration(fed):
    Path("config.json").write_text('{"head_dim": 99}')
    assert fed(save(GROUPED, domains=["com.microsoft"]))["past_key"].shape[3] == 16


def test_a_cache_takes_one_line_and_a_branch_is_always_shown(cli):
    others = "".join(f"float x{n}, float[1,2,past,4] past_{n}, " for n in range(12))
    body = "a () => (float t) { t = Neg(x0) }", "b () => (float e) { e = Abs(x0) }"
    model = save(
        f"g ({others} bool fast) => (float y) {{ y = If(fast) <then_branch={body[0]}, else_branch={body[1]}> }}"
    )
    lines = cli(model).err.splitlines()
    assert "note: generated fast: bool {}, all true, which selects a branch" in lines
    assert [line for line in lines if "past_" in line] == [
        "note: generated a cache of 1 token in 12 inputs, such as past_0: float32 {1,2,1,4}, from 0.1 to 1"
    ]
