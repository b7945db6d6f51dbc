"""Packages that only some options need."""

from importlib.util import find_spec

from lar.errors import UsageError

__all__ = ["require"]


def require(module: str, purpose: str, package: str = "") -> None:
    """Refuse, with the command that installs it, unless the module is there. It is not imported."""
    if find_spec(module) is None:
        package = package or module
        raise UsageError(f"{purpose} needs {package}", how_to_install(package))


def how_to_install(package: str) -> str:
    """Return the advice for a missing package.

    It names the package, never an extra: pip would look for `lar[extra]` on PyPI, where lar is not.
    """
    return (
        f"Install it: pip install {package} "
        f"(pipx: pipx inject lar {package}; uvx or uv tool: add --with {package})"
    )
