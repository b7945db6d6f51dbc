"""The part of a comparison that looks inside a reference which knows its tensors by module."""

from collections.abc import Container, Mapping

from lar import EngineError, Finding, Iteration, ModuleSource, Run, text
from lar.comparison.by_module import failure
from lar.comparison.by_module.comparison import ModuleComparison
from lar.graph import Tensor
from lar.inputs.frozen import FreezeFinder, describe_constant
from lar.judging import error_at
from lar.references.named import NamedReference
from lar.runner.failure import engine_reason
from lar.tensors import Value


class ModuleCheck(ModuleComparison):
    """The comparison by module, with the calls that the reference records."""

    def __init__(self, run: Run, reference: NamedReference, ignored: Container[Tensor]) -> None:
        super().__init__(run, ignored)
        self._reference = reference

    def check(
        self, iteration: Iteration, outputs: Mapping[str, Value], *, keep: bool, is_judged: bool
    ) -> Finding | None:
        """Compare one input set, and return its finding. `outputs` are the reference's, by our names."""
        reference = self._reference
        assert isinstance(reference.model, ModuleSource)
        fed = reference.feed(iteration.inputs)
        with reference.blamed():
            calls = reference.model.module_calls(fed)
        found = self.compare(iteration, calls, outputs, keep=keep, is_judged=is_judged)
        return found and failure.describe(self, found, "compare", reference.spec, iteration.index)


def describe_breakage(run: Run, spec: str, inputs: Mapping[str, Value], error: EngineError) -> Finding:
    """Return the finding of a model that fails on inputs on which the reference runs."""
    finder = FreezeFinder(run.graph_model)
    message, data = f"the model fails on inputs on which {spec} runs", {"reference": spec}
    if not ((breakage := finder.breakage(inputs)) and breakage.node):
        return Finding("compare", "error", message, details=error.details, data=data)
    freeze = finder.trace(breakage.node, None, inputs, None, runs=False)
    shapes = [f"{name} {text.shape(getattr(value, 'shape', None))}" for name, value in inputs.items()]
    rows = [*freeze.rows(), ("inputs", text.listing(shapes, 3))]
    rows += text.labelled("error", engine_reason(error))
    advice = "If the export has frozen a size, --check_dims says which sizes work."
    data |= describe_constant(freeze.constant)
    return error_at("compare", message, None, freeze.node, None, [*text.table(rows, indent=0), advice], data)
