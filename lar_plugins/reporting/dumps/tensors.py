"""The dumps that look inside the graph as written."""

import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from typing import BinaryIO

from lar import EngineError, Finding, Iteration, Need, Result, Rounds, Run, text
from lar.files import open_whole
from lar.graph import FetchedTensor, Node, Tensor
from lar.tensors import Slot, Value
from lar_plugins.reporting.dumps.describe import figures, first_values, type_and_shape
from lar_plugins.reporting.dumps.outputs import OutputDumps, save

HEADER = "lar io dump, version 1"


class OperatorLog:
    """Writes --io_dump: a line for each of `nodes`, whose tensors it takes in order of execution."""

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


class TensorDumps(OutputDumps):
    flavours = ("mdl",)
    executor_needs = (Need.ONE_PROCESS, Need.WHOLE_GRAPH)

    def __init__(self, patterns: Sequence[re.Pattern[str]]) -> None:
        super().__init__(patterns)
        self._walk_rounds, self._walk_numbers = Rounds(), itertools.count()
        self._log: OperatorLog | None = None
        self._log_file = ExitStack()

    def lar_before_compile(self, run: Run) -> None:
        super().lar_before_compile(run)
        graph = run.graph_model.graph
        tensors = [
            t for t in graph.tensors.values() if t.kind in ("input", "computed") and self._is_chosen(t)
        ]
        if graph.is_random:
            message = "the model has random operators: its outputs and other tensors come from different runs"
            run.add_finding(Finding("dump", "warning", message))
        if self._patterns and not tensors:
            run.add_finding(Finding("dump", "warning", "--dump_filter matches no tensor and no node"))
        wanted, outputs = set[Tensor](), {t for t in graph.main.outputs if t.key not in run.model.internal}
        self._saved: dict[Tensor, int] = {}
        if run.flags["bin_io_dump"]:
            inner = (tensor for tensor in tensors if tensor.producer and tensor not in outputs)
            self._saved = {tensor: number for number, tensor in enumerate(inner)}
            wanted |= self._saved.keys()
        if path := run.flags["io_dump"]:
            nodes = {tensor.producer for tensor in tensors if tensor.producer}
            inputs = {tensor for tensor in tensors if tensor.kind == "input"}
            run.cleanup.push(self._log_file)  # An error or Ctrl-C reaches it, and it discards the file.
            self._log = OperatorLog(self._log_file.enter_context(open_whole(path)), nodes, inputs)
            wanted |= inputs | {
                t for node in nodes for t in (*node.inputs, *node.outputs) if t and not t.is_fixed
            }
        self._walk = run.graph_model.walk([tensor for tensor in graph.tensors.values() if tensor in wanted])
        run.warn_of_skipped("dump", self._walk.skipped.items())

    # This is before the timed run, so a model that fails in it is dumped as far as it gets.
    def lar_check_inputs(self, run: Run, iteration: Iteration) -> None:
        try:
            for due in self._walk_rounds.due(run, iteration):
                self._dump(run, due, next(self._walk_numbers))
        except EngineError as error:
            if self._log:
                self._log.comment(f"the model failed here: {'; '.join(error.details)}")
            self._finish(run)
            raise

    def _outputs_of(self, run: Run, iteration: Iteration) -> Mapping[str, Value]:
        if run.model.widens_float16:  # They must follow from the inner tensors, which are stored as float16.
            return run.model.outputs_for(iteration.inputs)
        return super()._outputs_of(run, iteration)

    def _choose(self, run: Run) -> set[str]:
        return {tensor.key for tensor in run.graph_model.graph.main.outputs if self._is_chosen(tensor)}

    def _is_chosen(self, tensor: Tensor) -> bool:
        return self._matches([*tensor.names, *([tensor.producer.name] if tensor.producer else [])])

    def _dump(self, run: Run, iteration: Iteration, number: int) -> None:
        folder = self._folders.get("bin_io_dump")
        if folder:
            self._save_inputs(run, folder, number, iteration.inputs)
        if self._log:
            self._log.comment(f"iteration {iteration.index}")
        with run.console.progress("dumping", len(self._walk.tensors)) as advance:
            for fetched in self._walk.fetch(iteration, keep=self._walk_rounds.expects_more):
                tensor, trips, value = fetched
                if self._log:
                    self._log.add(fetched)
                if folder and tensor in self._saved:
                    save(folder, Slot("tensor", self._saved[tensor], trips), number, value, tensor.port)
                if not any(trips):
                    advance()

    def _finish(self, run: Run) -> None:
        if self._log:
            self._log_file.close()
            path, lines = run.flags["io_dump"], self._log.operators
            summary = f"wrote {text.count(lines, 'operator')} to {path}"
            run.add_result(Result("io_dump", "Dump", summary, data={"path": path, "operators": lines}))
        super()._finish(run)
