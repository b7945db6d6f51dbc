"""Asking the device which nodes it takes."""

from collections.abc import Mapping

import onnx
import onnx_ir as ir

from lar.engine import Source
from lar.errors import EngineError
from lar.remedies.editor import Editor
from lar.stash import Key

_ANSWERS: Key[dict[bytes, bool]] = Key(dict)


def runs_on_device(editor: Editor, node: ir.Node, dtypes: Mapping[int, ir.DataType] | None = None) -> bool:
    """Return whether the device takes a model of just this node, with other types for some inputs."""
    model = onnx.ModelProto(ir_version=max(editor.model.ir_version, 4))
    model.opset_import.add(domain="", version=editor.opset)
    attributes = map(ir.serde.serialize_attribute, node.attributes.values())
    alone = model.graph.node.add(op_type=node.op_type, output=["y"], attribute=attributes)
    model.graph.output.add(name="y")
    for place, value in enumerate(node.inputs):
        alone.input.append(f"x{place}" if value else "")
        if value is not None:
            dtype = (dtypes or {}).get(place, value.dtype)
            model.graph.input.append(onnx.helper.make_tensor_value_info(f"x{place}", int(dtype or 0), None))
    answers, question = editor.working_copy.shared[_ANSWERS], model.SerializeToString()
    if question not in answers:
        engine = editor.working_copy.engine
        try:
            with engine.hushed():
                session = engine.open(Source(question, None), optimize=False, purpose="checking")
            answers[question] = not session.ignores(engine.device)
        except EngineError:
            if engine.is_cancelled:
                raise
            answers[question] = False
    return answers[question]
