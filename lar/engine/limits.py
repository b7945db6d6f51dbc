"""The newest versions of ONNX that the engine takes, and the operators' versions that it has kernels for."""

from bisect import bisect_left
from collections.abc import Callable
from functools import cache

from onnxruntime.capi import onnxruntime_pybind11_state as native

from lar.engine.devices import CPU, IS_CPU_BUILD
from lar.engine.settings import TRIAL_MODEL, Engine, Source
from lar.errors import EngineError
from lar.wire import ModelField, encode

_BEYOND = 1000


@cache
def newest_ir_version() -> int:
    return _highest(lambda version: encode(ModelField.IR_VERSION, version))


@cache
def newest_opset(domain: str) -> int | None:
    """Return the last opset of a domain that the engine takes, or None if it knows no limit."""
    last = _highest(
        lambda version: encode(ModelField.OPSET_IMPORT, encode(1, domain.encode()) + encode(2, version))
    )
    return None if last == _BEYOND else last


def lacks_version(domain: str, op_type: str, since: int) -> bool:
    """Return whether the CPU has kernels for an operator, but none for the version of that opset.

    In a vendor's build that is not known, and the answer is no.
    """
    spans = _kernel_spans().get((domain, op_type), ())
    # As in the engine, a span without an end serves only the version at its start.
    return bool(spans) and not any(first == since or first < since <= last < _BEYOND for first, last in spans)


def _highest(field: Callable[[int], bytes]) -> int:
    """Return the highest version that a trivial model may state. A later field overrules an earlier one."""

    def is_refused(version: int) -> bool:
        try:
            Engine(threads=1).open(Source(TRIAL_MODEL + field(version)))
        except EngineError:
            return True
        return False

    return bisect_left(range(_BEYOND + 1), True, lo=1, key=is_refused) - 1


@cache
def _kernel_spans() -> dict[tuple[str, str], set[tuple[int, int]]]:
    spans: dict[tuple[str, str], set[tuple[int, int]]] = {}
    # Asking starts every provider of the build, which crashes OpenVINO's.
    for kernel in native.get_all_opkernel_def() if IS_CPU_BUILD else ():
        if kernel.provider == CPU.provider:
            spans.setdefault((kernel.domain, kernel.op_name), set()).add(kernel.version_range)
    return spans
