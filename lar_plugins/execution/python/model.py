"""A Python callable that runs on the inputs of an ONNX model."""

import copy
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from lar import EngineError, Inference, Signature, UsageError
from lar.references.script import ScriptModel, bind, users_code
from lar.tensors import Value
from lar_plugins.execution.python import results

Caller = Callable[[dict[str, Value]], Any]

MAPPINGS = ("inputs", "feed", "feeds", "arrays", "tensors", "batch")
"""A parameter of such a name is first tried with all inputs by name."""


class PythonModel(ScriptModel):
    flavour = "python"
    way_out = "A Python model can only be a reference."
    builds = "a callable from the inputs to the outputs"

    _predict: Callable[..., Any]
    _classes: list[Any]
    _caller: Caller | None = None
    """The way of passing the inputs that has worked."""

    def read(self) -> Signature:
        with self.timeline.span("model", "build the Python model"):
            built = self.find_function()
            if not _required(built):  # One that takes arguments is the model itself.
                with users_code(f"{self.function}()", UsageError):
                    built = built()
        self._classes = np.ravel(getattr(getattr(built, "__self__", built), "classes_", ())).tolist()
        self._predict = built if callable(built) else self._methods_of(built)
        return Signature()

    def inference(self) -> Inference:
        def infer(inputs: Mapping[str, Value]) -> list[Value]:
            given = {port.name: inputs[port.name] for port in self.signature.inputs if port.name in inputs}
            result = self._call(given)
            with users_code(f"reading the result of {self.function}", UsageError):
                return results.pair_outputs(self.signature.outputs, result, self.note)

        return infer

    def like(self, name: str, value: Value, actual: Value, classes: list[Any]) -> Value:
        is_own = set(self._classes) == set(classes)
        return results.like(value, actual, self._classes if is_own else classes, name, self.note)

    def _methods_of(self, estimator: Any) -> Callable[..., Any]:
        """Return a function with the results that a converter gives an estimator in scikit-learn's style."""
        names = [name for name in ("predict", "predict_proba") if hasattr(estimator, name)] or ["transform"]
        if not hasattr(estimator, names[0]):
            raise UsageError(f"{self.function}() returns a {type(estimator).__name__}, and not {self.builds}")
        return lambda data: tuple(getattr(estimator, name)(data) for name in names)

    def _call(self, inputs: dict[str, Value]) -> Any:
        """Call the model on copies of the inputs, in the first way that works."""
        errors = []
        for caller in [self._caller] if self._caller else self._callers(inputs):
            try:
                with users_code(f"the model from {self.function}", EngineError):
                    result = caller(copy.deepcopy(inputs))
            except EngineError as error:
                errors.append(error)
            else:
                self._caller = caller
                return result
        raise errors[0]

    def _callers(self, inputs: dict[str, Value]) -> Iterator[Caller]:
        """Yield the ways to pass the inputs that the signature allows, the likeliest first.

        A single parameter does not say whether it is the sole input, or all of them by name.
        """
        predict, required = self._predict, _required(self._predict)

        def by_signature(given: dict[str, Value]) -> Any:
            arguments, keywords = bind(predict, getattr(predict, "__name__", "the model"), given, self.note)
            return predict(*arguments, **keywords)

        def alone(given: dict[str, Value]) -> Any:
            return predict(*given.values())

        if required is None:
            yield from (alone, predict)
        elif len(required) != 1 or (len(inputs) > 1 and required[0] in inputs):
            yield by_signature
        else:
            is_array = len(inputs) == 1 and (required[0] in inputs or required[0] not in MAPPINGS)
            ways: list[Caller] = [predict, by_signature] if len(inputs) == 1 else [predict]
            yield from ways[::-1] if is_array else ways
            if pandas := sys.modules.get("pandas"):  # A converter makes an input of each column.
                yield lambda given: predict(
                    pandas.DataFrame({n: np.asarray(v).ravel() for n, v in given.items()})
                )


def _required(function: Callable[..., Any]) -> list[str] | None:
    """Return the parameters that must be given, or None if the function does not show its signature."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    return [
        p.name for p in parameters if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]
