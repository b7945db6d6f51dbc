"""What lar knows of each provider, by its short name."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple


class Shortcut(NamedTuple):
    """A way in which a provider computes float32 with fewer bits, unless it is told not to."""

    name: str
    explanation: str
    options: Mapping[str, str] = {}
    """The provider options that turn it off."""
    variable: str = ""
    """An environment variable that turns it off when it is 0."""


class ProviderFacts(NamedTuple):
    compiles: bool = True
    """Whether it turns whole parts of a graph into one kernel. Checks assume that of an unknown provider."""
    memory: str = ""
    """onnxruntime's name for its memory, if tensors can be kept there between runs."""
    is_asynchronous: bool = False
    """Whether a kernel returns as soon as its work is queued."""
    capture_option: Mapping[str, str] = {}
    """The option, and its value, with which it records a run's launches and replays them as one."""
    shortcut: Shortcut | None = None
    needs_fixed_shapes: bool = False
    emulates: str = ""
    """What it stands in for when its hardware is a CPU."""


_TF32 = "From Ampere on, NVIDIA's GPUs round the inputs of float32 products to TF32, which has 10 bits."
_TF32_VARIABLE = "NVIDIA_TF32_OVERRIDE"

FACTS = {
    "cpu": ProviderFacts(compiles=False),
    "acl": ProviderFacts(compiles=False),
    "xnnpack": ProviderFacts(compiles=False),
    "cann": ProviderFacts(memory="cann", is_asynchronous=True),
    "cuda": ProviderFacts(
        compiles=False,
        memory="cuda",
        is_asynchronous=True,
        capture_option={"enable_cuda_graph": "1"},
        shortcut=Shortcut("TF32", _TF32, {"use_tf32": "0"}, _TF32_VARIABLE),
    ),
    "dml": ProviderFacts(memory="dml", is_asynchronous=True),
    "migraphx": ProviderFacts(is_asynchronous=True),
    # TensorRT and TensorRT-RTX wait for the device at the end of each kernel.
    "nvtensorrtrtx": ProviderFacts(
        memory="cuda",
        capture_option={"enable_cuda_graph": "1"},
        shortcut=Shortcut("TF32", _TF32, variable=_TF32_VARIABLE),
    ),
    "qnn": ProviderFacts(needs_fixed_shapes=True, emulates="an NPU"),
    "tensorrt": ProviderFacts(
        memory="cuda",
        capture_option={"trt_cuda_graph_enable": "True"},
        shortcut=Shortcut("TF32", _TF32, variable=_TF32_VARIABLE),
    ),
    "webgpu": ProviderFacts(
        compiles=False,
        memory="webgpu",
        is_asynchronous=True,
        capture_option={"enableGraphCapture": "1"},
        emulates="a GPU",
    ),
}


def short_name(provider: str) -> str:
    return provider.lower().removesuffix("executionprovider")


def facts_of(provider: str) -> ProviderFacts:
    return FACTS.get(short_name(provider), ProviderFacts())
