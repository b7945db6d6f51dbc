"""A convolution whose channels are then split."""

from collections.abc import Iterator
from dataclasses import replace

import onnx_ir as ir

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.convolutions.channel_ranges import ChannelRange, channel_range
from lar.remedies.speed.convolutions.detour import FINITE_UNARY
from lar.remedies.speed.tools.building import clone
from lar.remedies.speed.tools.convolution import BLOCK, ConvSite, convolutions
from lar.remedies.speed.tools.kinds import is_plain
from lar.remedies.tools.ir_graphs import is_read

_MAX_STEPS = 8


class ChannelsSplit(GraphRemedy):
    name = "channels-split"
    cause = (
        "A convolution's channels are split, for which the engine leaves its blocked layout and copies them."
    )
    cure = "Each part is made by a convolution of its own."
    order = 63

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        for node, shape in convolutions(editor):
            if (
                len(shape) != 4
                or node.attributes.get_int("group", 1) > 1
                or not (site := ConvSite.at(editor, node))
            ):
                continue
            steps, whole = _activation(site.result)
            parts = _parts(editor, whole)
            if len(parts) < 2:
                continue
            names: list[str] = []
            for part, (_, start, end, _) in parts.items():
                layer = replace(
                    site.layer, weight=site.layer.weight[start:end], bias=site.layer.bias[start:end]
                )
                twins: dict[ir.Value | None, ir.Value] = {site.result: layer.on(editor, site.source)}
                for step in steps:
                    twins[step.outputs[0]] = clone(
                        editor, step, *(twins.get(value, value) for value in step.inputs)
                    )
                names += editor.replace(part, twins[whole]).nodes
            yield Change(list(dict.fromkeys(names)))


def _activation(start: ir.Value) -> tuple[list[ir.Node], ir.Value]:
    """Return the element-wise nodes that stand between a tensor and all else, with their result."""
    values, steps = [start], list[ir.Node]()
    while len(steps) < _MAX_STEPS:
        readers = (reader for value in values for reader in value.consumers() if reader not in steps)
        step = next((reader for reader in readers if _reads_only(reader, values)), None)
        if step is None:
            break
        steps.append(step)
        values.append(step.outputs[0])
    is_closed = all(
        not value.is_graph_output() and set(value.consumers()) <= set(steps) for value in values[:-1]
    )
    return (steps, values[-1]) if is_closed else ([], start)


def _reads_only(node: ir.Node, values: list[ir.Value]) -> bool:
    if not is_plain(node) or node.op_type not in (*FINITE_UNARY, "Add", "Div", "Mul", "Sub"):
        return False
    others = [value for value in node.inputs if value is not None and value not in values]
    return node.graph is values[0].graph and all(
        value.const_value is not None and value.const_value.size == 1 and len(value.const_value.shape) <= 4
        for value in others
    )


def _parts(editor: Editor, whole: ir.Value) -> dict[ir.Value, ChannelRange]:
    """Return the parts that are read, if nothing else is, and if they are whole blocks made only once."""
    parts = {}
    for value in (value for reader in whole.consumers() for value in reader.outputs):
        found = channel_range(editor, value)
        if found is None or found.whole is not whole or (found.end - found.start) % BLOCK:
            return {}
        if is_read(value):
            parts[value] = found
    is_repeated = any(
        sum(end - start for _, start, end, _ in parts.values()) > part.channels for part in parts.values()
    )
    return {} if whole.is_graph_output() or is_repeated else parts
