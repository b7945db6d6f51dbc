"""Real models in a pipeline. These tests run only when LAR_MODELS names a folder for the models."""

import numpy as np
import onnxruntime
import pytest

import models
from real import FOLDER, MARKS
from support import load_json

pytestmark = MARKS


@pytest.mark.parametrize(
    ("name", "count", "copies_a_cut"), [("resnet50", 2, 1), ("resnet50", 5, 1), ("minilm", 3, 2)]
)
def test_inference_matches_plain_onnxruntime(iterations, name, count, copies_a_cut):
    try:
        path = models.provide(FOLDER, name)
    except OSError as error:
        pytest.skip(f"cannot download {name}: {error}")
    feed = {key: value[:4] for key, value in models.input_set(name).items()}
    seen = iterations(path, pipeline=count, feed=feed, batch_size=1, iter=4, warmup_iter=0, report="r.json")
    session = onnxruntime.InferenceSession(path)
    for index, iteration in enumerate(seen):
        expected = session.run(None, {key: value[index : index + 1] for key, value in feed.items()})
        np.testing.assert_allclose(list(iteration.outputs.values()), expected, rtol=1e-4, atol=1e-5)
    plan = load_json("r.json")["pipeline"]
    assert (len(seen), len(plan["copies"])) == (4, copies_a_cut * (count - 1))
    assert max(stage["cost_share"] for stage in plan["stages"]) < 1.2 / count
