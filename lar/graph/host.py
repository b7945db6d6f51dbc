"""Running the nodes that a Builder adds on the CPU, on tensors that were fetched from a device."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import onnx

from lar.engine import Inference, Source
from lar.engine.settings import on_cpu
from lar.graph.builder import Builder, Ref
from lar.graph.extraction import declare_value
from lar.graph.instrument import empty_model, fresh_names
from lar.graph.structure import Graph
from lar.tensors import Value


class HostProgram:
    """Add nodes with `ops`, and ask for a function to any of their results."""

    def __init__(self, graph: Graph, opset: int) -> None:
        self._graph, self._opset, self._scratch = graph, opset, onnx.GraphProto()
        self.ops = Builder(self._scratch, opset, fresh_names(graph))
        self._makers: dict[str, int] = {}
        self._constants: dict[str, onnx.TensorProto] = {}
        self._sessions: dict[bytes, Inference] = {}
        """The sessions, by the bytes of their models. Most tensors are measured alike, and so share one."""

    def function(self, results: Sequence[Ref]) -> "HostFunction":
        nodes, stored = self._scratch.node, self._scratch.initializer
        self._makers |= {nodes[at].output[0]: at for at in range(len(self._makers), len(nodes))}
        self._constants |= {tensor.name: tensor for tensor in stored[len(self._constants) :]}

        used = list(dict.fromkeys(ref.name for ref in results))
        short = {name: str(number) for number, name in enumerate(used)}
        for name in used:  # The list grows as it is walked.
            for source in nodes[self._makers[name]].input if name in self._makers else ():
                if source not in short:
                    short[source] = str(len(used))
                    used.append(source)

        model = empty_model(self._graph, self._opset)
        part = model.graph
        part.name = "host"
        for position in sorted(self._makers[name] for name in used if name in self._makers):
            part.node.append(nodes[position])
            for names in (part.node[-1].input, part.node[-1].output):
                names[:] = [short[name] for name in names]
        for name in filter(self._constants.__contains__, used):
            part.initializer.append(self._constants[name])
            part.initializer[-1].name = short[name]
        # A result may be an input, a constant or another result, which an output must not be.
        for number, ref in enumerate(results):
            part.node.add(op_type="Identity", input=[short[ref.name]], output=[f"result {number}"])
            part.output.add(name=f"result {number}")
        free = [name for name in used if name not in self._makers and name not in self._constants]
        return HostFunction(self, model, {name: short[name] for name in free})

    def session(self, model: onnx.ModelProto) -> Inference:
        if (content := model.SerializeToString()) not in self._sessions:
            engine = replace(on_cpu(self._graph.engine), threads=1)
            session = engine.open(Source(content), optimize=False, purpose="stepping")
            self._sessions[content] = session.inference()
        return self._sessions[content]


class HostFunction:
    def __init__(self, program: HostProgram, model: onnx.ModelProto, inputs: Mapping[str, str]) -> None:
        self._program, self._model, self._inputs = program, model, inputs
        self._infer: Inference | None = None
        self.needs = list(inputs)
        """The names of the values that it reads."""

    def __call__(self, values: Mapping[str, Value]) -> Sequence[Value]:
        feeds = {short: values[name] for name, short in self._inputs.items()}
        if self._infer is None:
            self._model.graph.input.extend(declare_value(short, value) for short, value in feeds.items())
            self._infer = self._program.session(self._model)
        return self._infer(feeds)
