"""One of LiteRT's interpreters, for one caller at a time."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter  # type: ignore[import-untyped]

import lar
from lar.tensors import Array, Value
from lar_litert.file import File


class Session:
    def __init__(self, file: File, threads: int) -> None:
        self._inputs = {end.port.name: end.tensor for end in file.inputs}
        self._outputs = [end.tensor for end in file.outputs]
        self._shapes: list[tuple[int, ...]] | None = None
        try:
            self._interpreter = Interpreter(model_content=file.content, num_threads=threads or None)
            # With a free dimension, the sizes in the file are placeholders that need not fit together.
            if not any(None in (end.port.shape or ()) for end in file.inputs):
                self._allocate([end.port.shape for end in file.inputs])
        except (RuntimeError, ValueError) as error:
            raise _refusal("load", error) from error

    def run(self, inputs: Mapping[str, Any]) -> list[Value]:
        interpreter = self._interpreter
        try:
            if (shapes := [inputs[name].shape for name in self._inputs]) != self._shapes:
                self._allocate(shapes)
            # A recurrent operator would otherwise start from where the warm-up left it.
            interpreter.reset_all_variables()
            for name, tensor in self._inputs.items():
                interpreter.set_tensor(tensor, inputs[name])
            interpreter.invoke()
            return [_with_text(interpreter.get_tensor(tensor)) for tensor in self._outputs]
        except (RuntimeError, ValueError) as error:
            raise _refusal("run", error) from error

    def _allocate(self, shapes: list[Any]) -> None:
        for tensor, shape in zip(self._inputs.values(), shapes, strict=True):
            self._interpreter.resize_tensor_input(tensor, shape)
        self._interpreter.allocate_tensors()
        self._shapes = shapes


def _with_text(value: Array) -> Array:
    """LiteRT gives strings as bytes."""
    if value.dtype.kind not in "OS":
        return value
    return np.array([word.decode(errors="replace") for word in value.flat], object).reshape(value.shape)


def _refusal(verb: str, error: Exception) -> lar.EngineError:
    return lar.EngineError(f"LiteRT cannot {verb} the model", *str(error).splitlines())
