"""Recording what goes into and comes out of each module, through hooks."""

import inspect
import sys
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from lar import ModuleCall
from lar.tensors import Array
from lar_plugins.execution.pytorch.ports import tensors_in


class CallRecorder:
    def __init__(self, root: Any) -> None:
        self._root, self._torch = root, sys.modules["torch"]
        self.calls: list[ModuleCall] = []
        self._running: list[tuple[str, list[Array]]] = []
        self._copies: dict[int, tuple[weakref.ref[Any], int, Array]] = {}

    @contextmanager
    def recording(self) -> Iterator[None]:
        names: dict[Any, list[str]] = {}
        for name, module in self._root.named_modules(remove_duplicate=False):
            if takes_hooks(module):
                names.setdefault(module, []).append(name)
        with ExitStack() as hooks:
            for module, own in names.items():
                hooks.enter_context(
                    module.register_forward_pre_hook(partial(self._begin, own), with_kwargs=True)
                )
                hooks.enter_context(module.register_forward_hook(self._end, always_call=True))
            yield

    def _begin(self, names: list[str], module: Any, arguments: Any, keywords: Any) -> None:
        """Record the start of a module's call.

        A module that several hold goes by the name that it has in its caller.
        """
        caller = f"{self._running[-1][0]}." if self._running else ""
        name = next((name for name in names if name.startswith(caller)), names[0])
        self._running.append((name, self._copy_all((arguments, keywords))))

    def _end(self, module: Any, arguments: Any, result: Any) -> None:
        name, inputs = self._running.pop()
        callers, kind = [caller for caller, _ in self._running], type(module)
        self.calls.append(
            ModuleCall(name, self._copy_all(result), inputs, callers, kind.__name__, _source(kind.forward))
        )

    def _copy_all(self, value: Any) -> list[Array]:
        torch = self._torch
        tensors = (tensor for _, tensor in tensors_in(value) if not isinstance(tensor, torch.nn.Parameter))
        return [
            self._copy(t)
            for t in tensors
            if t.layout == torch.strided and not (t.is_nested or t.is_quantized)
        ]

    def _copy(self, tensor: Any) -> Array:
        """Return a copy of a tensor, which is the same array until an operation changes that in place."""
        version = -1 if tensor.is_inference() else tensor._version
        known = self._copies.get(id(tensor))
        if not (known and known[0]() is tensor and known[1] == version >= 0):
            array = np.array(to_numpy(tensor), order="C")
            known = self._copies[id(tensor)] = weakref.ref(tensor), version, array
        return known[2]


def takes_hooks(module: Any) -> bool:
    """Return whether a module takes hooks. A TorchScript module does not."""
    return not any(kind.__name__ == "ScriptModule" for kind in type(module).__mro__)


def to_numpy(tensor: Any) -> Array:
    """Return a tensor as an array. bfloat16 and the 8-bit floats become float32, as numpy lacks them."""
    native = ("torch.float16", "torch.float32", "torch.float64")
    is_exotic = tensor.is_floating_point() and str(tensor.dtype) not in native
    array: Array = (tensor.float() if is_exotic else tensor).numpy(force=True)
    return array


@cache
def _source(forward: Any) -> str | None:
    """Return where `forward` is defined, unless that is in torch."""
    code = getattr(inspect.unwrap(forward), "__code__", None)
    home = Path(sys.modules["torch"].__file__ or "").parent
    is_own = code and not Path(code.co_filename).is_relative_to(home)
    return f"{code.co_filename}:{code.co_firstlineno}" if code and is_own else None
