"""A GatherND at fixed places."""

from collections.abc import Iterator

import numpy as np

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.tools.known_values import KnownValues
from lar.remedies.speed.tools.operands import operand
from lar.remedies.speed.tools.sizes import sizes_of
from lar.remedies.tools.indices import integers


class FixedGather(GraphRemedy):
    name = "fixed-gather"
    cause = "A GatherND works out the same coordinates for each element in each run."
    cure = "The elements are gathered by their offsets, which are stored."

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        nodes = [node for node in editor.nodes("GatherND") if not node.attributes.get_int("batch_dims")]
        known = KnownValues(editor) if nodes else None
        for node in nodes:
            shape = [size or 0 for size in sizes_of(operand(node)) or [0]]
            if not (known and node.graph is not None and all(shape)) or operand(node) in known:
                continue
            if (places := known.value_of(operand(node, 1))) is None or not places.size:
                continue
            depth = places.shape[-1]
            bounds = integers(*shape[:depth])
            if ((places < -bounds) | (places >= bounds)).any():
                continue
            offsets = np.asarray(
                np.ravel_multi_index(tuple(np.moveaxis(places % bounds, -1, 0)), shape[:depth])
            )
            flat = editor.op.Reshape(operand(node), integers(-1, *shape[depth:]))
            if depth < len(shape):
                result = editor.op.Gather(flat, offsets)
            else:
                elements = editor.op.GatherElements(flat, offsets.ravel())
                result = editor.op.Reshape(elements, integers(*offsets.shape))
            yield editor.replace(node.outputs[0], result)
