"""Where a model of any flavour reads its inputs."""

from collections.abc import Collection, Container

from lar.models.base import Model
from lar.models.onnx_file import OnnxFileModel
from lar.onnxfile.uses import Arrival, Site, Survey, survey
from lar.onnxfile.wiring import axis_name, named_shape

__all__ = ["Arrival", "Site", "Survey", "axis_name", "named_shape", "survey_model"]


def survey_model(model: Model, inputs: Collection[str], detailed: Container[str] = ()) -> Survey:
    """Return where a model reads these inputs.

    Only the sites of the `detailed` operators get operands and attributes, and only in an ONNX file.
    """
    if isinstance(model, OnnxFileModel) and type(model).uses is OnnxFileModel.uses:
        with model._open() as message:
            return survey(message, inputs, detailed)
    return Survey(
        {
            name: [Site(use.op_type, use.position, extent=use.extent) for use in uses]
            for name, uses in model.uses(inputs).items()
        }
    )
