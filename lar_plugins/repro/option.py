"""Making a case of the first finding, and confirming it by running lar on it."""

import shlex
from collections.abc import Generator, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import lar
from lar import Finding, LarError, Option, Run, Scene, hookimpl, text
from lar.files import OutputFolder
from lar.graph import Node, Tensor
from lar_plugins.repro.case import TWIN, Case, Cutter, write
from lar_plugins.repro.shrink import ancestors, shrink

# The flags that may change a model's numbers, or how they are judged.
SETTINGS = (
    *("device", "provider_option", "session_option", "opt_level", "c_opr_lib", "multithread", "seed"),
    *("maxerr", "rtol", "atol"),
)


class Reproduction(Option):
    flavours = ("mdl",)
    is_local = True

    # Around the other plugins, so that their results do not wait for the search.
    @hookimpl(wrapper=True)
    def lar_after_run(self, run: Run) -> Generator[None, Any, Any]:
        results = yield
        self._reproduce(run)
        return results

    def _reproduce(self, run: Run) -> None:
        failures = [finding for finding in run.findings if finding.severity == "error"]
        finding = next((finding for finding in failures if finding.scene), None)
        if run.interrupted:
            reason = "the run was interrupted"
        elif finding is None or finding.scene is None:
            reason = "no --range, --check_var_value or --compare check failed"
        elif finding.scene.tensor.producer is None:
            reason = f"{finding.tensor} is an input of the model, so no node is to blame"
        elif section := Search(run, finding, finding.scene).run():
            run.report["repro"] = section
            run.console.show(*_render(section))
            return
        else:
            reason = f"no part of the model shows the {finding.check} finding again"
        run.report["repro"] = {"path": run.flags["repro"], "confirmed": False, "reason": reason}
        run.add_finding(Finding("repro", "warning", f"--repro wrote nothing: {reason}"))


class Search:
    def __init__(self, run: Run, finding: Finding, scene: Scene) -> None:
        self._run, self._model, self._finding, self._scene = run, run.graph_model, finding, scene
        self._path: Path = run.flags["repro"]
        self._verdicts: dict[tuple[Node, ...], bool] = {}
        self._smallest: Sequence[Node] = ()
        self._bytes = 0

    def run(self) -> dict[str, Any] | None:
        """Leave the smallest case in the folder, and describe it."""
        self._model.release()
        for target in _targets(self._scene.tensor):
            shrink(ancestors(target), partial(self._shows, Cutter(self._model, self._scene, target)))
            if self._smallest:
                break
        else:
            return None
        words = ["lar", _as_argument(self._path)]
        for name, given in self._flags(self._path).items():
            for value in given if isinstance(given, list) else [given]:
                words += [f"--{name}={value}"] if value.startswith("-") else [f"--{name}", value]
        return {
            "path": self._path,
            "confirmed": True,
            "check": self._finding.check,
            "tensor": self._finding.tensor,
            "nodes": [{"name": node.name, "op_type": node.op_type} for node in self._smallest],
            "bytes": self._bytes,
            "command": shlex.join(words),
        }

    def _shows(self, cutter: Cutter, chosen: Sequence[Node]) -> bool:
        nodes = tuple(cutter.nodes_of(chosen))
        if nodes not in self._verdicts:
            self._run.console.debug(f"repro: trying {text.count(len(nodes), 'node')}")
            case = cutter.cut(nodes)
            self._verdicts[nodes] = case is not None and self._confirm(case)
        return self._verdicts[nodes]

    def _confirm(self, case: Case) -> bool:
        """Run the command on the case. The smallest one so far that shows the finding stays in the folder."""
        with OutputFolder(self._path) as folder:
            write(case, folder)
            try:
                iterations = None if self._model.graph.is_random else 1
                report = lar.run(folder.draft, **self._flags(folder.draft), iter=iterations, quiet=True)
            except LarError as error:
                self._run.console.debug(f"repro: {error}")
                return False
            first = next((found for found in report["findings"] if found["severity"] == "error"), None)
            shows = first and (first["check"], first["tensor"]) == (
                self._finding.check,
                self._scene.tensor.key,
            )
            if shows and not 0 < len(self._smallest) <= len(case.nodes):
                self._smallest = case.nodes
                _, self._bytes = folder.commit(kind="repro", finding=first)
        return bool(shows)

    def _flags(self, folder: Path) -> dict[str, Any]:
        twin = {self._scene.twin[0]: str(folder / TWIN)} if self._scene.twin else {}
        return {**self._scene.flags, **twin, **self._run.flags.as_given(*SETTINGS)}


def _targets(tensor: Tensor) -> Iterator[Tensor]:
    """The tensor, and then a result of each If, Loop or Scan around it, in case it takes that to show."""
    yield tensor
    for scope in reversed(tensor.scope.chain()):
        assert scope.owner
        yield from scope.owner.outputs[:1]


def _as_argument(path: Path) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)


def _render(section: dict[str, Any]) -> list[str]:
    nodes = section["nodes"]
    types = text.listing(list(dict.fromkeys(node["op_type"] for node in nodes)))
    return [
        f"repro: wrote {text.count(len(nodes), 'node')} ({types}) and real inputs to {section['path']}, "
        f"{text.size(section['bytes'])}. This was run, and shows the finding:",
        f"  {section['command']}",
    ]
