"""What to install for a device, by its short name, and how to mend an installation of the engine."""

from lar.extras import how_to_install

_CPU, _GPU = "onnxruntime", "onnxruntime-gpu"
# All builds unpack into one folder, so the last one wins, and removing any one of them breaks the rest.
_BUILDS = {
    "cuda": _GPU,
    "tensorrt": _GPU,
    "openvino": "onnxruntime-openvino",
    "dml": "onnxruntime-directml",
    "migraphx": "onnxruntime-migraphx",
}
# Double quotes, as Windows' cmd knows no others.
_NVIDIA = {"cuda": f'"{_GPU}[cuda,cudnn]"', "tensorrt": f'"{_GPU}[cuda,cudnn]" tensorrt'}
_PROVIDERS = {"webgpu": "onnxruntime-ep-webgpu", "qnn": "onnxruntime-qnn"}
_NEEDS = {
    "cuda": f"It needs NVIDIA's driver, CUDA and cuDNN: pip install {_NVIDIA['cuda']}",
    "tensorrt": f"It needs NVIDIA's driver, CUDA, cuDNN and TensorRT: pip install {_NVIDIA['tensorrt']}",
    "webgpu": "It needs a GPU with a recent driver, and on Linux the Vulkan loader: apt install libvulkan1",
}
_OTHER_INSTALLERS = "(for pipx and uv, see docs/install.md)"

NAMES = frozenset({*_BUILDS, *_PROVIDERS, "coreml"})


def when_missing(name: str) -> str:
    if name in _PROVIDERS:
        return f"Its provider is a package. {how_to_install(_PROVIDERS[name])}"
    if name == "coreml":
        return "It comes with onnxruntime on macOS."
    if name not in _BUILDS:
        return "Install a build of onnxruntime, or a plugin provider, that has it."
    installed = _installed_builds()
    command = _replace(installed, _NVIDIA.get(name, _BUILDS[name]))
    if len(installed) > 1:
        return f"{' and '.join(installed)} are installed over each other. Keep one: {command}"
    return f"Replace onnxruntime with its build for that: {command}"


def when_failing(name: str) -> str:
    return _NEEDS.get(name, "See that its hardware, driver and libraries are installed.")


def when_no_engine() -> str:
    if installed := _installed_builds():
        return (
            f"{installed[-1]} has lost its files, as happens when another build of it is uninstalled. "
            f"Install it again: {_replace(installed, installed[-1])}"
        )
    return f"lar needs onnxruntime. Install it: pip install {_CPU} {_OTHER_INSTALLERS}"


def _installed_builds() -> list[str]:
    from importlib.metadata import distributions

    builds = dict.fromkeys([_CPU, *_BUILDS.values()])
    return [build for build in builds if any(distributions(name=build))]


def _replace(installed: list[str], wanted: str) -> str:
    return f"pip uninstall -y {' '.join(installed or [_CPU])} && pip install {wanted} {_OTHER_INSTALLERS}"
