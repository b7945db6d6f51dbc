"""Shipped detectors and a text detector, against an oracle that decodes each as its makers do."""

import numpy as np
import objects
import onnx
import onnxruntime
import pictures
import pytest
import zoo
from onnx import numpy_helper

from lar.context.gates import Gates
from lar.judging.by_task import TaskJudge
from lar.judging.tasks import BUILT_IN

from real import FOLDER, MARKS

pytestmark = MARKS


def judge_noisy_copy(name, items):
    """Return the model, a copy with noise in its kernels, and lar's entry for their task."""
    model, rng = onnx.load(path := zoo.provide(FOLDER, name)), np.random.default_rng(0)
    constants = [node.attribute[0].t for node in model.graph.node if node.op_type == "Constant"]
    for tensor in (each for each in (*model.graph.initializer, *constants) if len(each.dims) == 4):
        weights = numpy_helper.to_array(tensor)
        noisy = np.float32(weights * rng.normal(1, 0.06, weights.shape))
        tensor.CopyFrom(numpy_helper.from_array(noisy, tensor.name))
    onnx.save(model, "noisy.onnx")
    sessions, tasks = (
        [onnxruntime.InferenceSession(each) for each in (path, "noisy.onnx")],
        TaskJudge(BUILT_IN),
    )
    names = [output.name for output in sessions[0].get_outputs()]
    for item in items:
        inputs = {sessions[0].get_inputs()[0].name: item[None]}
        sides = (dict(zip(names, session.run(names, inputs), strict=True)) for session in sessions)
        tasks.add(inputs, *sides, None, Gates())
    return path, "noisy.onnx", tasks.entry(Gates())


@pytest.mark.parametrize("name", ["yolox", "layout"])
def test_objects_are_counted_as_the_oracle_counts_them(name):
    *paths, task = judge_noisy_copy(name, items := pictures.inputs_for(name, range(4)))
    counts = objects.compare(name, *paths, items)
    assert task["name"] == "detection" and counts.shared > 10
    assert task["agreement"] == pytest.approx(counts.f1, abs=0.04)


def test_the_regions_of_text_overlap_as_numpy_counts():
    *paths, task = judge_noisy_copy("ocr_detect", items := pictures.inputs_for("ocr_detect", range(2)))
    one, other = (onnxruntime.InferenceSession(path).run(None, {"x": items})[0] > 0.5 for path in paths)
    assert task["name"] == "segmentation"
    assert task["agreement"] == pytest.approx((one & other).sum() / (one | other).sum(), abs=0.002)
