"""Where a graph's nodes run, in the whole model and in the sessions that checks make of it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from lar.engine import CPU, Session


class NodePlacement(NamedTuple):
    """The keys of nodes, by where a session runs them. One that the engine has folded away is in neither."""

    on_device: frozenset[str]
    on_cpu: frozenset[str]

    @classmethod
    def of(cls, session: Session) -> "NodePlacement":
        parts = session.parts()
        on_cpu = frozenset(key for part in parts if part.provider == CPU.provider for key in part.nodes)
        return cls(frozenset(key for part in parts for key in part.nodes) - on_cpu, on_cpu)


@dataclass
class DeviceUse:
    """What the checks of one graph have learnt of its device."""

    whole_model: NodePlacement | None = None
    """Where the nodes of the whole model run. This is looked up only for a provider that compiles."""
    on_cpu: set[str] = field(default_factory=set)
    """The keys of the nodes that a check's session has run on the CPU."""
    measures_on_host: bool = False
    """Whether probes have been run on fetched tensors, and not beside them on the device."""

    @property
    def displaced(self) -> set[str]:
        """The nodes that the device runs in the whole model, but would not run for a check."""
        return self.on_cpu & self.whole_model.on_device if self.whole_model else set()
