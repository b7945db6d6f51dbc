"""The warning, in any run, that an output is not shaped as the model declares it."""

from collections.abc import Iterator

from lar import text
from lar.iteration import Iteration
from lar.models.base import Model
from lar.onnxfile.declared import contradictions
from lar.results.findings import Finding

CHECK = "declared_shapes"


class DeclaredShapes:
    """A check of the outputs' shapes, which warns once.

    It is no plugin, as a hook for each iteration costs as much as running a tiny model.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self._last_shapes: object = None
        self._has_warned = False

    def check(self, iteration: Iteration) -> Iterator[Finding]:
        values = (*iteration.inputs.values(), *iteration.outputs.values())
        shapes = [getattr(value, "shape", None) for value in values]
        if self._has_warned or shapes == self._last_shapes:
            return
        self._last_shapes = shapes
        if found := list(contradictions(self._model.visible, iteration.inputs, iteration.outputs)):
            self._has_warned, (first, *rest) = True, found
            names = text.listing([other.output.name for other in rest], 3)
            others = [f"So it is with {names}."] if rest else []
            advice = "If the export has frozen an axis, --check_dims names the node."
            data = {"shape": first.actual, "declared": first.output.shape}
            name, details = first.output.name, [*others, advice]
            yield Finding(
                CHECK, "warning", str(first), name, iteration=iteration.index, details=details, data=data
            )
