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
_OTHER_BUILDS = ("onnxruntime-webgpu", "onnxruntime-rocm", "onnxruntime-cann", "onnxruntime-training")
_PROVIDERS = {
    "webgpu": "onnxruntime-ep-webgpu",
    "qnn": "onnxruntime-qnn",
    "nvtensorrtrtx": "onnxruntime-ep-nv-tensorrt-rtx",
}
_NEEDS = {
    "cuda": "It needs NVIDIA's driver, CUDA {cuda} and cuDNN 9: pip install {packages}",
    "tensorrt": "It needs NVIDIA's driver, CUDA {cuda}, cuDNN 9 and TensorRT 10: pip install {packages}",
    "nvtensorrtrtx": "It needs an NVIDIA RTX GPU from Ampere on, and its driver.",
    "webgpu": "It needs a GPU with a recent driver, and on Linux the Vulkan loader: apt install libvulkan1",
}
_LATEST_CUDA = "13"
_FOR_CUDA_12 = "<1.27"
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
    if len(installed) > 1 and _BUILDS[name] in installed:
        return f"{_over_each_other(installed)}. Keep one: {_keep(_BUILDS[name], installed)}"
    if _BUILDS[name] != _GPU:
        return f"Replace onnxruntime with its build for that: {_replace(installed, _BUILDS[name])}"
    command = _replace(installed, _nvidia_packages(name, _LATEST_CUDA))
    older = _nvidia_packages(name, "12")
    return f"Replace onnxruntime with its build for that: {command}. For CUDA 12, install {older} instead."


def when_failing(name: str) -> str:
    import onnxruntime

    cuda = (onnxruntime.cuda_version or _LATEST_CUDA).partition(".")[0]
    needs = _NEEDS.get(name, "See that its hardware, driver and libraries are installed.")
    return needs.format(cuda=cuda, packages=_nvidia_packages(name, cuda))


def when_no_engine() -> str:
    if installed := _installed_builds():
        last = list(installed)[-1]
        return (
            f"{last} has lost its files, as happens when another build of it is uninstalled. "
            f"Install it again: {_keep(last, installed)}"
        )
    return f"lar needs onnxruntime. Install it: pip install {_CPU} {_OTHER_INSTALLERS}"


def clash() -> list[str]:
    """Return a warning and its remedy if several builds are installed, or else nothing."""
    import onnxruntime

    if len(installed := _installed_builds()) < 2:
        return []
    vendors = [build for build in installed if build != _CPU]
    in_use = f"{onnxruntime.package_name} {onnxruntime.__version__}"
    return [
        f"warning: {_over_each_other(installed)}, and {in_use} is the one that runs",
        f"  To keep {vendors[0]}: {_keep(vendors[0], installed)}",
    ]


def _installed_builds() -> dict[str, str]:
    """Return the version of each."""
    from importlib.metadata import distributions

    builds = [_CPU, *_BUILDS.values(), *_OTHER_BUILDS]
    return {build: found.version for build in builds for found in distributions(name=build)}


def _nvidia_packages(name: str, cuda: str) -> str:
    # Double quotes, as Windows' cmd knows no others. A bare `tensorrt` is version 11, which no build loads.
    engine = f'"{_GPU}[cuda,cudnn]{_FOR_CUDA_12 if cuda == "12" else ""}"'
    return f'{engine} "tensorrt-cu{cuda}<11"' if name == "tensorrt" else engine


def _over_each_other(installed: dict[str, str]) -> str:
    builds = " and ".join(f"{build} {version}" for build, version in installed.items())
    return f"{builds} are installed over each other"


def _keep(build: str, installed: dict[str, str]) -> str:
    """Return the command that keeps only this build.

    The version stays, as it goes with the libraries and drivers that are there.
    """
    return _replace(installed, f"{build}=={installed[build]}")


def _replace(installed: dict[str, str], wanted: str) -> str:
    return f"pip uninstall -y {' '.join(installed or [_CPU])} && pip install {wanted} {_OTHER_INSTALLERS}"
