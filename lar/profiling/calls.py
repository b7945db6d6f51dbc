"""The record of one call of a kernel."""

from __future__ import annotations

from dataclasses import dataclass

Shapes = tuple[tuple[int, ...], ...]


@dataclass(slots=True, eq=False)
class KernelCall:
    """One call of a kernel in a profile."""

    name: str
    op_type: str
    provider: str
    start_us: int
    duration_us: int
    """The call's time, including the kernels of its subgraphs."""
    own_us: int
    """The call's time without the kernels of its subgraphs."""
    thread: int
    input_shapes: Shapes
    output_shapes: Shapes
    output_bytes: int
    arena_before: int
    """Bytes in use in the provider's arena when it began, or 0 if that has none."""
    arena_peak: int
    """The most that ever were, up to its end."""
    parent: KernelCall | None = None
    """The If, Loop or Scan that it ran in."""
    track: int | None = None
    """The index of the call's track in `Trace.tracks`."""
    is_launch: bool = False
    """Whether its times are only those of queueing its work on a device."""


def is_compiled(kernel: str, provider: str | None) -> bool:
    """Return whether the provider compiled a kernel. The name of such a kernel starts with the provider's."""
    return provider is not None and kernel.startswith(f"{provider}_")
