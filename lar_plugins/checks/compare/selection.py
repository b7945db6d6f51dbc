"""Which outputs and tensors a comparison takes in."""

from typing import NamedTuple

from lar import Finding, Gates, ReferenceModel, Run, text
from lar.graph import Tensor


class Selection(NamedTuple):
    outputs: dict[str, str]
    """The reference's name for each output that is compared."""
    extra: list[str]
    """The outputs that only the model has."""
    lacking: list[str]
    """The outputs that only the reference has."""
    ignored: set[Tensor]
    named: list[str]
    """The labels of the tensors that --compare_ignore matches."""

    def fail_unpaired(self, run: Run, check: str, reference: str) -> None:
        """Add an error, once, for each side that has outputs of its own."""
        sides = (self.lacking, reference, "the model"), (self.extra, "the model", reference)
        for names, side, other in sides:
            noun = "outputs" if len(names) > 1 else "output"
            message = f"{side} has the {noun} {text.listing(names)}, which {other} lacks"
            if names and not any(known.message == message for known in run.findings):
                advice = ["If that is meant, leave it out with --compare_ignore REGEX."]
                data = {"outputs": names}
                run.add_finding(Finding(check, "error", message, names[0], details=advice, data=data))


def select(run: Run, reference: ReferenceModel, gates: Gates) -> Selection:
    graph = run.graph_model.graph
    paired = {name: port.name for name, port in reference.pair_outputs().items()}
    ours, theirs = ([port.name for port in model.signature.outputs] for model in (run.model, reference.model))
    named = [tensor for tensor in graph.tensors.values() if gates.ignores(*tensor.names)]
    known = [*theirs, *(word for tensor in named for word in tensor.names)]
    for pattern in gates.ignore:
        unused = f"--compare_ignore {pattern.pattern} matches no tensor"
        if not any(map(pattern.search, known)) and unused not in run.notes:
            run.note(unused)
    outputs = {name: other for name, other in paired.items() if not gates.ignores(name, other)}
    ignored = {*named, *(graph.tensors[name] for name in paired.keys() - outputs.keys())}
    if gates.outputs_only:
        ignored.update(set(graph.tensors.values()).difference(graph.main.outputs))
    return Selection(
        outputs,
        extra=[name for name in ours if name not in paired and not gates.ignores(name)],
        lacking=[name for name in theirs if name not in paired.values() and not gates.ignores(name)],
        ignored=ignored,
        named=[tensor.label for tensor in named if tensor.kind == "computed"],
    )
