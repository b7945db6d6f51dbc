"""The dumps that need only inputs and outputs. Each distinct input set is dumped once."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from lar import Finding, Iteration, Need, Option, Result, Rounds, Run, text
from lar.files import OutputFolder
from lar.tensors import Port, Slot, Value, encode_value
from lar_plugins.reporting.dumps import describe


class OutputDumps(Option):
    executor_needs: Sequence[Need] = (Need.ONE_PROCESS,)
    is_resumable = False

    def __init__(self, patterns: Sequence[re.Pattern[str]]) -> None:
        self._patterns = patterns
        self._output_rounds, self._set_numbers = Rounds(as_timed=True), itertools.count()
        self._folders: dict[str, OutputFolder] = {}
        self._printed: list[dict[str, Any]] = []

    def lar_before_compile(self, run: Run) -> None:
        for flag in ("bin_io_dump", "bin_out_dump"):
            if run.flags[flag]:
                self._folders[flag] = run.cleanup.enter_context(OutputFolder(run.flags[flag]))
        self._names = self._choose(run)
        if (run.flags["print_output"] or run.flags["bin_out_dump"]) and not self._names:
            run.add_finding(Finding("dump", "warning", "--dump_filter matches no output"))

    def lar_after_iteration(self, run: Run, iteration: Iteration) -> None:
        for due in self._output_rounds.due(run, iteration):
            outputs, number = self._outputs_of(run, due), next(self._set_numbers)
            ports = run.model.visible.outputs
            if "bin_out_dump" in self._folders:
                self._save_inputs(run, self._folders["bin_out_dump"], number, due.inputs)
            for folder in self._folders.values():
                for position, port in enumerate(ports):
                    if port.name in self._names:
                        save(folder, Slot("output", position), number, outputs[port.name], port)
            if run.flags["print_output"]:
                self._print(run, due.index, {port.name: outputs[port.name] for port in ports})

    def lar_after_run(self, run: Run) -> None:
        if run.flags["print_output"]:
            run.report["print_output"] = self._printed
        if not run.interrupted:
            self._finish(run)

    def _outputs_of(self, run: Run, iteration: Iteration) -> Mapping[str, Value]:
        return iteration.outputs or run.model.timed_outputs_for(iteration.inputs)

    def _choose(self, run: Run) -> set[str]:
        """Return the names of the outputs to dump."""
        return {port.name for port in run.model.visible.outputs if self._matches([port.name])}

    def _matches(self, names: Iterable[str]) -> bool:
        return not self._patterns or any(pattern.search(name) for name in names for pattern in self._patterns)

    def _finish(self, run: Run) -> None:
        for flag, folder in self._folders.items():
            files, size = folder.commit(kind=flag)
            summary = f"wrote {text.count(files, 'value')} to {folder.path}, {text.size(size)}"
            run.add_result(
                Result(flag, "Dump", summary, data={"path": folder.path, "files": files, "bytes": size})
            )

    def _save_inputs(self, run: Run, folder: OutputFolder, number: int, inputs: Mapping[str, Value]) -> None:
        """Save all inputs, whatever the filter: without them, nothing in the folder could be checked."""
        signature = run.model.visible
        for position, port in enumerate((*signature.inputs, *signature.defaults)):
            if port.name in inputs:
                save(folder, Slot("input", position), number, inputs[port.name], port)

    def _print(self, run: Run, iteration: int, outputs: Mapping[str, Value]) -> None:
        lines = [f"outputs of iteration {iteration}"]
        for name, value in outputs.items():
            if name in self._names:
                kind, whole = describe.type_and_shape(value), describe.whole(value)
                shown = whole or list(filter(None, (describe.figures(value), describe.first_values(value))))
                lines += [f"  {name}: {kind}", *(f"    {line}" for line in shown)]
                entry = {"iteration": iteration, "name": name, "type": kind, **describe.statistics(value)}
                self._printed.append(entry | {"values": value if whole else describe.first_values(value)})
        run.console.show(*lines)


def save(folder: OutputFolder, slot: Slot, data_set: int, value: Value, port: Port) -> None:
    with folder.adding(slot.path(data_set), name=port.name, type=describe.type_and_shape(value)) as path:
        path.write_bytes(encode_value(value, port))
