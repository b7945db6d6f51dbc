"""What to install for a device, by its short name."""

_REPLACE = "Replace onnxruntime with its build for that: pip uninstall onnxruntime && pip install {}"
_NVIDIA = _REPLACE.format("'onnxruntime-gpu[cuda,cudnn]'")
_PACKAGES = {
    "cuda": _NVIDIA,
    "tensorrt": _NVIDIA + " tensorrt",
    "webgpu": "Install its provider: pip install onnxruntime-ep-webgpu",
    "openvino": _REPLACE.format("onnxruntime-openvino"),
    "dml": _REPLACE.format("onnxruntime-directml") + " (on Windows)",
    "qnn": "Install its provider: pip install onnxruntime-qnn",
    "migraphx": _REPLACE.format("onnxruntime-migraphx"),
    "coreml": "It comes with onnxruntime on macOS.",
}
_CUDA_NEEDS = "It needs NVIDIA's driver, CUDA and cuDNN: pip install 'onnxruntime-gpu[cuda,cudnn]'"
_NEEDS = {
    "cuda": _CUDA_NEEDS,
    "tensorrt": _CUDA_NEEDS.replace(" and cuDNN", ", cuDNN and TensorRT") + " tensorrt",
    "webgpu": "It needs a GPU with a recent driver, and on Linux the Vulkan loader: apt install libvulkan1",
}

NAMES = frozenset(_PACKAGES)


def when_missing(name: str) -> str:
    return _PACKAGES.get(name, "Install a build of onnxruntime, or a plugin provider, that has it.")


def when_failing(name: str) -> str:
    return _NEEDS.get(name, "See that its hardware, driver and libraries are installed.")
