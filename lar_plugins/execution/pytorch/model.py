"""An eager PyTorch module that runs on the inputs of an ONNX model."""

import importlib
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lar import Engine, EngineError, Inference, ModuleCall, Signature, UsageError, text
from lar.references.script import ScriptModel, users_code
from lar.tensors import DTYPES, Value
from lar_plugins.execution.pytorch import ports
from lar_plugins.execution.pytorch.capture import CallRecorder, takes_hooks, to_numpy


class TorchModel(ScriptModel):
    """A `ModuleSource`."""

    flavour = "torch"
    way_out = "A PyTorch module can only be a reference."
    builds = "the torch.nn.Module"
    _module: Any = None

    def read(self) -> Signature:
        with self.timeline.span("model", "build the PyTorch module"):
            self._module = module = self._build()
        if training := [name or "the whole model" for name, each in module.named_modules() if each.training]:
            which = text.listing(training[:1] if module.training else training, 3)
            self.warnings.append(
                f"{self.function}() returns {which} in training mode, so lar has called eval() on it. "
                "An export from that mode has dropout and the batch's own statistics in it."
            )
            module.eval()
        if not all(map(takes_hooks, module.modules())):
            self.warnings.append(f"{self.function}() returns TorchScript, whose inner tensors lar cannot see")
        weights = [weight for weight in module.parameters() if weight.is_floating_point()]
        types = {weight.dtype for weight in weights}
        self._device = weights[0].device if weights else "cpu"
        self._float_type = types.pop() if len(types) == 1 else None
        return Signature()

    def inference(self) -> Inference:
        def infer(inputs: Mapping[str, Value]) -> list[Value]:
            tensors = ports.pair_outputs(self.signature.outputs, self._forward(inputs), self.note)
            return [None if tensor is None else np.array(to_numpy(tensor)) for tensor in tensors]

        return infer

    def module_calls(self, inputs: Mapping[str, Value]) -> Sequence[ModuleCall]:
        recorder = CallRecorder(self._module)
        with recorder.recording():
            self._forward(inputs)
        return recorder.calls

    def describe_engine(self, engine: Engine) -> dict[str, Any]:
        return super().describe_engine(engine) | {"torch": str(sys.modules["torch"].__version__)}

    def close(self) -> None:
        self._module = None
        super().close()

    def _build(self) -> Any:
        build = self.find_function(_import_torch)
        kind = sys.modules["torch"].nn.Module
        with users_code(f"{self.function}()", UsageError):
            module = build if isinstance(build, kind) else build()
        if not isinstance(module, kind):
            raise UsageError(
                f"{self.function}() returns a {type(module).__name__}, and not a torch.nn.Module"
            )
        return module

    def _forward(self, inputs: Mapping[str, Value]) -> Any:
        given = {port.name: inputs[port.name] for port in self.signature.inputs if port.name in inputs}
        tensors = {name: self._to_torch(name, value) for name, value in given.items()}
        with sys.modules["torch"].no_grad(), users_code("forward()", EngineError):
            arguments, keywords = ports.bind(self._module, tensors, self.note)
            return self._module(*arguments, **keywords)

    def _to_torch(self, name: str, value: Value) -> Any:
        """Return a copy of an input for PyTorch, which the module may change in place.

        Floats take the type of the module's parameters.
        """
        if value is None or isinstance(value, list):
            return value and [self._to_torch(name, item) for item in value]
        if not isinstance(value, np.ndarray) or value.dtype == object:
            raise UsageError(f"PyTorch has no tensor for the input {name}, which holds strings or a map")
        dtype = DTYPES[value.dtype.name]
        tensor = sys.modules["torch"].from_numpy(np.array(value, None if dtype.is_native else np.float32))
        own = self._float_type if dtype.kind == "float" and self._float_type else tensor.dtype
        return tensor.to(self._device, own)


def _import_torch() -> None:
    try:
        importlib.import_module("torch")
    except ImportError as error:
        raise UsageError(
            f"cannot import torch: {error}",
            f"Install lar where your model runs, or torch for {sys.executable}.",
            "Without torch, --expect takes an .npz file of the modules' outputs.",
        ) from error
