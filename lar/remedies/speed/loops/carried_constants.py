"""Values that a loop hands from trip to trip unchanged."""

from collections.abc import Iterator

import onnx_ir as ir

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.loops.bodies import LoopBody, loop_bodies
from lar.remedies.speed.tools.operands import operand, unchanged_source
from lar.remedies.tools.ir_graphs import is_read


class CarriedConstants(GraphRemedy):
    name = "carried-constants"
    cause = "A loop carries weights or other fixed values as its state, so they are copied and never packed."
    cure = "Its body reads them directly."
    order = 12

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        for body in loop_bodies(editor):
            unchanged = [state for state in range(body.states) if _is_unchanged(body, state)]
            if unchanged and len(unchanged) < len(body.loop.outputs):
                name = body.loop.name or ""
                _drop_states(editor, body, unchanged)
                yield Change([name])


def _is_unchanged(body: LoopBody, state: int) -> bool:
    taken = body.graph.inputs[body.first_state + state]
    returned = body.graph.outputs[body.first_result + state]
    others = list(body.graph.outputs).count(taken) - (returned is taken)
    is_returned_elsewhere = others or any(taken in inner.outputs for inner in body.graph.subgraphs())
    return unchanged_source(returned) is taken and not is_returned_elsewhere


def _drop_states(editor: Editor, body: LoopBody, states: list[int]) -> None:
    loop, graph = body.loop, body.graph
    assert loop.graph is not None
    inputs = [value for place, value in enumerate(loop.inputs) if place - body.first_state not in states]
    kept = [value for place, value in enumerate(loop.outputs) if place not in states]
    shorter = ir.node(loop.op_type, inputs, loop.attributes, num_outputs=len(kept), name=loop.name)
    shorter.doc_string = loop.doc_string
    shorter.metadata_props.update(loop.metadata_props)
    old, new = list(kept), list(shorter.outputs)
    for state in reversed(states):
        initial = operand(loop, body.first_state + state)
        returned = graph.outputs.pop(body.first_result + state)
        graph.inputs.pop(body.first_state + state).replace_all_uses_with(initial)
        if (copy := returned.producer()) and not is_read(returned):
            editor.remove(copy)
        if is_read(loop.outputs[state]):
            old.append(loop.outputs[state])
            new.append(editor.put_before(loop, editor.op.Identity(initial)))
    ir.convenience.replace_nodes_and_values(loop.graph, loop, [loop], [shorter], old, new)
