"""--io_dump: a line for each operator."""

from collections.abc import Collection
from typing import BinaryIO

from lar import text
from lar.graph import FetchedTensor, Node, Tensor
from lar_plugins.reporting.dumps.describe import figures, first_values, type_and_shape

HEADER = "lar io dump, version 1"


class OperatorLog:
    """Takes the inputs and outputs of `nodes` in order of execution."""

    def __init__(self, file: BinaryIO, nodes: Collection[Node], inputs: Collection[Tensor]) -> None:
        self._file, self._nodes, self._inputs = file, nodes, inputs
        self._shapes: dict[Tensor, str] = {}
        self._results: list[str] = []
        self.operators = 0
        self.comment(HEADER)

    def comment(self, line: str) -> None:
        self._write(f"# {line}")

    def add(self, fetched: FetchedTensor) -> None:
        tensor, trips, value = fetched
        node = tensor.producer
        self._shapes[tensor] = type_and_shape(value)
        if not (node in self._nodes or tensor in self._inputs):
            return
        result = " ".join(filter(None, (self._named(tensor), figures(value), first_values(value))))
        if node is None:
            self._write(f"input -> {result}")
            return
        self._results.append(result)
        if tensor is node.outputs[-1]:
            place = f" in {'; '.join(node.place(trips))}" if node.place() else ""
            sources = ", ".join(map(self._named, filter(None, node.inputs)))
            self._write(f"{node.name} ({node.op_type}){place}: {sources} -> {' | '.join(self._results)}")
            self._results.clear()
            self.operators += 1

    def _named(self, tensor: Tensor) -> str:
        if tensor not in self._shapes and tensor.type:  # A weight or a constant.
            self._shapes[tensor] = f"{tensor.type.type_name} {text.shape(tensor.stored_shape)}"
        return f"{tensor.label} {self._shapes.get(tensor, '')}".rstrip()

    def _write(self, line: str) -> None:
        self._file.write(f"{text.printable(line)}\n".encode())
