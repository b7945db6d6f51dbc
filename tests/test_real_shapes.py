"""The checks of sizes and batches on models that products ship. Plain onnxruntime is the oracle."""

import numpy as np
import onnxruntime
import pytest
import zoo

import real
from support import errors, run

pytestmark = real.MARKS


@pytest.mark.parametrize("name", ["silero", "silero_sequence", "ocr_read", "yolox"])
def test_a_sound_model_passes(name):
    assert errors(run(zoo.provide(real.FOLDER, name), check_dims=True, check_batch=True, iter=1)) == []


def test_a_variance_that_cancels_is_no_leak():
    """On two byte values, magika's LayerNorm amplifies the order of a sum to the third decimal."""
    values = np.random.default_rng(0).integers(0, 2, (3, 2048), np.int32)
    assert errors(run(zoo.provide(real.FOLDER, "magika"), check_batch=True, input={"bytes": values})) == []


def test_the_rule_for_a_pyramid_holds_at_every_size():
    path = zoo.provide(real.FOLDER, "ocr_detect")
    entry = run(path, check_dims=True, iter=1)["check_dims"]["dims"][1]
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session, (below, above) = onnxruntime.InferenceSession(path, options), entry["margins"]

    def works(height):
        try:
            return bool(session.run(None, {"x": np.ones((1, 3, height, 32), np.float32)}))
        except Exception:
            return False

    heights, step = range(entry["least"], 300), entry["step"]
    assert list(filter(works, heights)) == [n for n in heights if not above < n % step < step - below]
