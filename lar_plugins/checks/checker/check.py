"""Holding the model's files to ONNX's specification."""

from lar import Check, Finding, Model, Result, Run, text
from lar.graph.checker import examine
from lar.graph.load import parse_skeleton
from lar.judging import error_at
from lar.onnxfile.diagnosis import is_ort_file

CHECK = "checker"
RISK = "Other runtimes and tools may refuse it."
ADVICE = "Export it again, or undo the last edit of its graph."


class OnnxChecker(Check):
    name, title = CHECK, "ONNX's checker"

    def why_not(self, run: Run) -> str | None:
        return None if _files(run) else "the model is no ONNX file"

    # Before the engine has its say, as a model that it refuses would end the run without these findings.
    def lar_after_load(self, run: Run) -> None:
        self._operators: set[str] = set()
        for file in _files(run):
            found = examine(parse_skeleton(file.path))
            self._operators |= found.engine_operators
            subject = "the model" if len(run.model.parts) == 1 else file.path.name
            if not (found.violation or found.doubts):
                continue
            cure = run.hook.lar_cure(run=run, remedy=None, frees_batch=False) or []
            if found.violation:
                message = f"{subject} breaks ONNX's specification: {found.violation[0]}"
                details = [*found.violation[1:], *([RISK, *cure] if cure else [f"{RISK} {ADVICE}"])]
                run.add_finding(error_at(CHECK, message, None, None, None, details, {}))
            for message, *details in found.doubts:
                run.add_finding(Finding(CHECK, "warning", f"{subject} {message}", details=[*details, *cure]))

    def result(self, run: Run) -> Result:
        summary = "the nodes and their wiring follow the specification"
        if self._operators:
            summary += f", but for onnxruntime's own {text.listing(sorted(self._operators), 3)}"
        return Result(CHECK, self.title, summary, rank=40)


def _files(run: Run) -> list[Model]:
    return [
        part
        for part in run.model.parts
        if part.path.is_file() and part.flavour in ("mdl", "lite") and not is_ort_file(part.path)
    ]
