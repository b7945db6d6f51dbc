"""Running the engine's profiler, and reading what it wrote."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import orjson

from lar import text
from lar.engine import Inference, Session
from lar.engine.binding import InPlace
from lar.engine.versions import ESCAPES_PROFILE_SINCE
from lar.errors import EngineError
from lar.files import temporary_folder
from lar.graph import modules
from lar.profiling.calls import DEVICE_CATEGORIES, KernelCall, apply_device_times, is_compiled, launch_caveat
from lar.profiling.kernels import Kernel
from lar.tensors import Value

if TYPE_CHECKING:
    from lar.graph import Node

ENGINE_EVENT_CAP = 1_000_000

_FULL = "Is the temporary folder full? TMPDIR names another."
_BEFORE_NAME, _AFTER_NAME = b'"name" :"', b'","args" : {'


class TracedRun(NamedTuple):
    start_us: int
    duration_us: int
    calls: list[KernelCall]


class TrackSpan(NamedTuple):
    """A device's work on one part of one run."""

    name: str
    run: int
    start_us: int
    duration_us: int


class Track(NamedTuple):
    name: str
    spans: list[TrackSpan]


class Lineage(NamedTuple):
    """What a kernel stands for in the user's file."""

    nodes: Sequence[Node]
    """The user's nodes whose work a kernel does."""
    provider: str | None = None
    """Set if the engine may have gone on to fuse the kernel into one of another name."""


@dataclass
class Trace:
    """The profiled runs, without warm-up."""

    runs: list[TracedRun]
    gaps: list[str] = field(default_factory=list)
    """A sentence for each way in which it covers less than was asked for."""
    caveats: list[str] = field(default_factory=list)
    """A sentence for anything else that the user should know of it."""
    lineage: Mapping[str, Lineage] | None = None
    """The lineage of each kernel by its name, whether it ran or not, or None if that is not known."""
    kernels: Mapping[str, Kernel] = field(default_factory=dict)
    """The kernels by name, as far as they are known."""
    first_run: TracedRun | None = None
    """The session's first, if that was for warming up."""
    tracks: list[Track] = field(default_factory=list)
    """A track for each device, if several devices shared each run."""
    scales: dict[str, float] = field(default_factory=dict)
    """If loops were cut short, how many times as long each kernel takes over all their trips."""

    def source_names(self, kernel: str) -> list[str]:
        """Return the names of the user's nodes behind a kernel, or else its own name."""
        if not self.lineage or kernel not in self.lineage:
            return [kernel]
        return list(dict.fromkeys(name for node in self.lineage[kernel].nodes for name in node.names))

    def main_node(self, kernel: str, op_type: str) -> str | None:
        """Return the name of the node that matters most in a kernel.

        The engine names the kernel, or at least its type, after that node.
        """
        if not self.lineage or kernel not in self.lineage:
            return kernel
        node = _main_node(self.lineage[kernel], kernel, op_type)
        return node.name if node else None

    def module(self, kernel: str, op_type: str) -> modules.ModuleInfo | None:
        """Return the module of a kernel's main node, or else of any other node that it stands for."""
        if not self.lineage or kernel not in self.lineage:
            return modules.from_path(kernel)
        lineage = self.lineage[kernel]
        names = {node.module and node.module.name for node in lineage.nodes}
        if is_compiled(kernel, lineage.provider) and len(names) > 1:
            return None  # It may hold the whole model, so none of its nodes speaks for it.
        nodes = (_main_node(lineage, kernel, op_type), *lineage.nodes)
        return next((node.module for node in nodes if node and node.module), None)


def _main_node(lineage: Lineage, kernel: str, op_type: str) -> Node | None:
    def likeness(node: Node) -> tuple[bool, int]:
        return node.op_type in op_type, len(node.name) if kernel.startswith(node.name) else 0

    if is_compiled(kernel, lineage.provider):
        return next(iter(lineage.nodes), None)
    return max(reversed(lineage.nodes), key=likeness, default=None)


class Recorder:
    """Runs a session that profiles, and reads the result."""

    def __init__(self, session: Session) -> None:
        self.start_ns = session.profiling_start_ns()
        self._live: tuple[Session, Inference] | Path = session, session.inference()
        """Or, once it has stopped, the file that it wrote."""
        self._runs, self._is_escaped = 0, session.release >= ESCAPES_PROFILE_SINCE

    def infer(self, inputs: Mapping[str, Value]) -> Sequence[Value]:
        assert isinstance(self._live, tuple)
        self._runs += 1
        if isinstance(inputs, InPlace):
            inputs.run_on(self._live[0])
            return ()
        return self._live[1](inputs)

    def stop(self) -> Path:
        """Free the session, which would otherwise write into its folder whenever it goes."""
        if isinstance(self._live, tuple):
            self._live = self._live[0].end_profiling()
        return self._live

    def read(self, warmup: int) -> Trace:
        events = _read_events(self.stop(), is_escaped=self._is_escaped)
        trace = _summarize(*_read_runs(events), self._runs - warmup, warmup)
        trace.caveats += launch_caveat(call for run in trace.runs[:1] for call in run.calls)
        return trace


def record_trace(
    open_session: Callable[[Path], Session], input_sets: Iterable[Mapping[str, Value]], warmup: int
) -> Trace:
    """Profile a run of each input set. `open_session` makes a session that profiles into a folder."""
    with temporary_folder() as folder:
        recorder = Recorder(open_session(Path(folder)))
        try:
            for inputs in input_sets:
                recorder.infer(inputs)
        finally:
            recorder.stop()
        return recorder.read(warmup)


def _summarize(runs: list[TracedRun], unfinished: list[KernelCall], wanted: int, warmup: int) -> Trace:
    cap = f"the engine's profiler stops at {ENGINE_EVENT_CAP:,} events"
    if len(runs) > warmup:
        whole = len(runs) - warmup
        cut = f"{cap}, so the profile covers {whole:,} of {text.count(wanted, 'iteration')}"
        return Trace(runs[warmup:], [cut] if whole < wanted else [], first_run=runs[0] if warmup else None)
    if runs:
        return Trace(runs[-1:], [f"{cap}, so the profile covers only the last whole warm-up run"])
    if not unfinished:
        raise EngineError("the engine's profiler recorded nothing", _FULL)
    start, last = min(call.start_us for call in unfinished), unfinished[-1]
    return Trace(
        [TracedRun(start, last.start_us + last.duration_us - start, unfinished)],
        [f"{cap}, so the profile is truncated: it covers only the start of the first run"],
    )


def _read_runs(events: Iterable[dict[str, Any]]) -> tuple[list[TracedRun], list[KernelCall]]:
    """Return the whole runs, and the calls of a last one that the event cap cut off."""
    runs: list[TracedRun] = []
    calls: list[KernelCall] = []
    orphans: list[KernelCall] = []
    of_device: list[dict[str, Any]] = []
    ran_subgraph = False
    for event in events:
        if event["cat"] in DEVICE_CATEGORIES:
            of_device.append(event)
            continue
        if event["name"] == "model_run":
            runs.append(TracedRun(event["ts"], event["dur"], calls))
            calls, orphans = [], []
        elif event["cat"] == "Node" and event["name"].endswith("_kernel_time"):
            call = _read_call(event)
            # An event is written when it ends, so a subgraph's kernels come before their parent.
            while ran_subgraph and orphans and orphans[-1].start_us >= call.start_us:
                child = orphans.pop()
                child.parent = call
                call.own_us = max(0, call.own_us - child.duration_us)
            calls.append(call)
            orphans.append(call)
        ran_subgraph = event["name"] == "SequentialExecutor::Execute"
    apply_device_times([*(call for run in runs for call in run.calls), *calls], of_device)
    return runs, calls


def _read_events(path: Path, *, is_escaped: bool) -> Iterator[dict[str, Any]]:
    """Yield the events line by line, as the file's JSON array can be too large to parse at once."""
    with path.open("rb") as file:
        for line in file if is_escaped else _with_names_escaped(file):
            if line.startswith(b"{"):
                try:
                    # A damaged model's names are not UTF-8.
                    yield orjson.loads(line.rstrip(b",\r\n").decode(errors="replace"))
                except orjson.JSONDecodeError as error:
                    raise EngineError("the engine's profile is cut short", _FULL) from error


def _with_names_escaped(lines: Iterable[bytes]) -> Iterator[bytes]:
    """Yield a profile's lines as valid JSON.

    Older engines write a name as it is, with any quotes and line breaks.
    """
    event = b""
    for line in lines:
        event += line
        start, end = event.find(_BEFORE_NAME) + len(_BEFORE_NAME), event.rfind(_AFTER_NAME)
        if end > 0:
            yield event[:start] + orjson.dumps(event[start:end].decode(errors="replace"))[1:-1] + event[end:]
        if end > 0 or not event.startswith(b"{"):
            event = b""
    yield event


@lru_cache(maxsize=2**16)
def _shared(value: Any) -> Any:
    """Return the same object for equal values, as a million events repeat the same few."""
    return value


def _read_call(event: dict[str, Any]) -> KernelCall:
    args = event["args"]

    def shapes(key: str) -> Any:
        return _shared(tuple(tuple(shape) for typed in args.get(key, ()) for shape in typed.values()))

    return KernelCall(
        name=_shared(event["name"].removesuffix("_kernel_time")),
        op_type=_shared(args["op_name"]),
        provider=_shared(args["provider"]),
        start_us=event["ts"],
        duration_us=event["dur"],
        own_us=event["dur"],
        thread=event["tid"],
        input_shapes=shapes("input_type_shape"),
        output_shapes=shapes("output_type_shape"),
        output_bytes=int(args.get("output_size", 0)),
        arena_before=int(args.get("mem_bytes_in_use", 0)) - int(args.get("mem_in_use_delta", 0)),
        arena_peak=int(args.get("mem_in_use_peak", 0)),
    )
