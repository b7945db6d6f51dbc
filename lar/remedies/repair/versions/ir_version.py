"""The version of the file format."""

from collections.abc import Sequence

import onnx

from lar.engine.limits import newest_ir_version
from lar.graph.checker import WEIGHTS_APART
from lar.graph.protos import graphs
from lar.remedies.remedy import Change
from lar.remedies.repairing import Repair
from lar.remedies.working_copy import WorkingCopy

WITH_OPSETS = 3


class IrVersion(Repair):
    name = "ir-version"
    cause = "The file states an IR version that does not fit the engine or the file's content."
    cure = "It now states one that fits."
    order = 10
    is_for_invalid = is_formal = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        proto, stated = model.proto, model.proto.ir_version
        if stated > newest_ir_version():
            proto.ir_version = newest_ir_version()
            return [Change(detail=f"It was {stated}, and is {proto.ir_version}, the engine's newest.")]
        if stated >= WEIGHTS_APART:
            return []
        proto.ir_version = max(stated, WITH_OPSETS)
        main, lacking = proto.graph, _unlisted(proto.graph)
        inner = (graph for graph in graphs(proto) if graph is not main)
        if any(map(_unlisted, inner)) or (lacking and len(lacking) == len(main.initializer)):
            proto.ir_version = WEIGHTS_APART
        elif lacking:  # In a later version the listed weights could be fed, and would no longer be folded.
            main.input.extend(
                onnx.helper.make_tensor_value_info(w.name, w.data_type, w.dims) for w in lacking
            )
            return [
                Change(detail=f"IR version {proto.ir_version} lists each weight as an input, as it now does.")
            ]
        if proto.ir_version == stated:
            return []
        return [Change(detail=f"It was {stated}, and is {proto.ir_version}.")]


def _unlisted(graph: onnx.GraphProto) -> list[onnx.TensorProto]:
    listed = {port.name for port in graph.input}
    return [stored for stored in graph.initializer if stored.name not in listed]
