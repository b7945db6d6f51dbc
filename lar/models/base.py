"""What every flavour of model offers."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from lar.engine import CPU, Engine, Inference, Session, Source
from lar.engine.binding import has_own_memory
from lar.engine.providers import facts_of
from lar.engine.resident import CapturedRun, ResidentRun
from lar.errors import EngineError, UsageError
from lar.graph.passes import AppliedPass
from lar.onnxfile.facts import ModelFacts, Signature, Use
from lar.tensors import Array, Port, Value
from lar.timeline import Timeline

if TYPE_CHECKING:
    from concurrent.futures import Future

    from lar.profiling.trace import Trace

Predict: TypeAlias = Callable[[Mapping[str, Value]], Mapping[str, Value]]
"""Takes inputs by name, and returns outputs by name."""
StandIns: TypeAlias = Mapping["Model", Predict]
"""What runs in the place of some of a model's files."""
NO_STAND_INS: StandIns = MappingProxyType({})
NamedPairs: TypeAlias = Callable[[Signature], Iterable[tuple[str, str]]]
"""Returns the pairs of an output and an input that the user has named."""


@dataclass
class Supplements:
    """The parts of a model that are not where its file says."""

    data_path: Path | None = None
    """The one file of its external weights, or their folder."""
    data_files: Mapping[str, Path] = field(default_factory=dict)
    """Files that may hold external weights, by the name that the model would know them by."""
    weights: Mapping[str, Array] = field(default_factory=dict)
    """Values that take the place of initializers of the main graph."""

    def __bool__(self) -> bool:
        return bool(self.data_path or self.data_files or self.weights)


class Model(ABC):
    """A model of any flavour, which implements `read` and `inference`, and as much of the rest as it can."""

    flavour: ClassVar[str]
    way_out: ClassVar[str] = "Give lar the .onnx file of this model."
    """The advice for a user whose option this flavour does not serve."""
    serves_as: ClassVar[str] = ""
    """Another flavour whose options it serves: `lite`, if it honours all the settings in `engine`."""
    can_profile: ClassVar[bool] = False
    """Whether it implements `profile`."""
    is_stepped: ClassVar[bool] = False
    """Whether one run is many calls of its files, as a generation is."""

    applied_passes: Sequence[AppliedPass] = ()
    """The rewrites that make it differ from its file, in order. Those of `mode_flag` are not among them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.supplements = Supplements()
        """Set its files before loading, and its weights before anything reads the graph."""
        self.signature = Signature()
        self.mode_flag = ""
        """The flag, such as `--train`, that makes it do something else than its file. Set it before load."""
        self.internal: set[str] = set()
        """Inputs and outputs that the mode added for its own use, such as weights in training."""
        self.notes: list[str] = []
        """What `read` has to tell the user."""
        self.warnings: list[str] = []
        """What `read` has to warn the user of, when the model is a reference."""
        self.load_ms: float | None = None
        """How long the engine took to load the model that is timed. `inference` sets it."""
        self._loads_alone = False
        """Whether `load_ms` is a subject of the run, so that nothing else may go on during the load."""
        self.ignores_device = False
        """Whether the engine, having loaded it, is known to run none of it on the device."""
        self.stops = True
        """Whether a run of many steps may end early, as at an end token."""
        self.named_pairs: NamedPairs = lambda signature: ()
        """The outputs that one step hands to the next. Set it before loading."""

    @property
    def parts(self) -> Sequence[Model]:
        """A model for each of its files."""
        return [self]

    @property
    def joined(self) -> Model:
        """Its files as one model, with all the nodes that a run may meet."""
        return self

    @property
    def visible(self) -> Signature:
        """The signature without the internal ports: what the user gives and is shown."""
        groups = (self.signature.inputs, self.signature.outputs, self.signature.defaults)
        return Signature(*([port for port in ports if port.name not in self.internal] for ports in groups))

    def move_to(self, path: Path) -> None:
        """Become the model of another file, which has all its parts. This is called before loading."""
        self.path, self.supplements = path, Supplements()

    def follow(self, leader: Model) -> None:
        """Become the same model as another one of the same file. This is called before loading."""
        self.supplements = leader.supplements
        self.step_like(leader)

    def step_like(self, other: Model) -> None:
        """Take over how the user has told another model to step, as far as its ports are this one's too."""

        def borrowed(signature: Signature) -> Iterator[tuple[str, str]]:
            with suppress(UsageError):
                yield from other.named_pairs(signature)

        self.named_pairs, self.stops = borrowed, other.stops

    def load(self, engine: Engine, timeline: Timeline) -> None:
        self.engine, self.timeline = engine, timeline
        self.signature = self.read()

    @abstractmethod
    def read(self) -> Signature:
        """Read as much as it takes to know the inputs and outputs. `self.engine` is set by now.

        A reference that declares no outputs is given the signature of the model that it is compared with.
        """

    def compile(self) -> None:
        """Have the engine accept the model. It cannot be changed after this."""
        self.inference()

    @abstractmethod
    def inference(self) -> Inference:
        """Return the function to time: from inputs by name to outputs in the signature's order.

        It is asked for more than once, so keep what it loads until `release`. Several threads may call the
        function at once. That must not write to its inputs, nor later to the arrays that it has returned.
        """

    def prepare(self, callers: int, inputs: Mapping[str, Value]) -> None:  # noqa: B027
        """Get ready for so many threads to call at once, on inputs like these.

        This is called before the timed runs.
        """

    def checked_inference(self) -> Inference:
        """Return the function whose outputs checks judge. It is `inference`, unless that `widens_float16`."""
        return self.inference()

    @property
    def widens_float16(self) -> bool:
        """Whether `inference` keeps float16 tensors in float32, which `checked_inference` does not."""
        return any(part.widens_float16 for part in self.parts if part is not self)

    def outputs_for(self, inputs: Mapping[str, Value]) -> dict[str, Value]:
        """Run the model once for a check, and return its outputs by name."""
        return self._by_name(self.checked_inference()(inputs))

    def timed_outputs_for(self, inputs: Mapping[str, Value]) -> dict[str, Value]:
        """Run the model once as it is timed, and return its outputs by name."""
        return self._by_name(self.inference()(inputs))

    def _by_name(self, outputs: Sequence[Value]) -> dict[str, Value]:
        return dict(zip((port.name for port in self.signature.outputs), outputs, strict=True))

    def windows(self, inputs: Mapping[str, Value]) -> Iterator[Mapping[str, Value]]:
        """Yield the inputs of each piece that a run is made of. Only a long recording has several."""
        yield inputs

    def trial(
        self, inputs: Mapping[str, Value], outputs: Mapping[str, Value] | None = None
    ) -> tuple[Mapping[str, Value], Mapping[str, Value]]:
        """Return inputs on which any version of this model takes the same steps, and their `trial_outputs`.

        `outputs` are those of a run on the given inputs, if there was one.
        """
        return inputs, dict(outputs or self.trial_outputs(inputs))

    def trial_outputs(
        self, inputs: Mapping[str, Value], stand_ins: StandIns = NO_STAND_INS
    ) -> Mapping[str, Value]:
        """Return what two versions of this model are compared by, on inputs from `trial`."""
        return stand_ins.get(self, self.outputs_for)(inputs)

    def shortened(self, inputs: Mapping[str, Value]) -> Mapping[str, Value]:
        """Return the inputs for a quicker trial, or else these."""
        return inputs

    def save_optimized(self, path: Path) -> None:
        """Write the model as the engine runs it. Weights that lie apart go into PATH.data."""
        raise UsageError(f"the {self.flavour} flavour cannot be saved", self.way_out)

    def profile(self, input_sets: Iterable[Mapping[str, Value]], warmup: int) -> Trace:
        """Run each input set with the profiler on. The first `warmup` of them do not count."""
        raise UsageError(f"the {self.flavour} flavour cannot be profiled", self.way_out)

    def profile_phases(self, inputs: Mapping[str, Value]) -> dict[str, Trace]:
        """Return a profile of each phase of one run by its label, or nothing if a run has no phases."""
        return {}

    def facts(self) -> ModelFacts:
        return ModelFacts()

    def mentions_float16(self) -> bool:
        """Whether any of its tensors may be float16, as far as that can be told without its graph."""
        ports = (*self.signature.inputs, *self.signature.outputs, *self.signature.defaults)
        return any(port.dtype and port.dtype.name == "float16" for port in ports)

    def uses(self, inputs: Collection[str]) -> Mapping[str, Sequence[Use]]:
        """Return the places where the model reads each of these inputs, as far as that is known."""
        return {}

    def weights(self) -> Sequence[Port]:
        """Return the weights that `supplements` can replace."""
        return ()

    def data_files(self) -> Collection[Path]:
        """Return the files beside `path` that the model reads."""
        return ()

    def release(self) -> None:  # noqa: B027
        """Free the memory of `inference`, which loads the model again if it is called later."""

    def close(self) -> None:
        """Free whatever the model holds."""
        self.release()

    def describe_engine(self, engine: Engine) -> dict[str, Any]:
        """Return what runs the model, and with which settings, for the report's `environment`."""
        return {"device": CPU.name, "threads": engine.threads, "core_ids": list(engine.cores)}

    def describe(self) -> dict[str, Any]:
        def ports(declared: Sequence[Port]) -> list[dict[str, Any]]:
            return [{"name": port.name, "dtype": port.type_name, "shape": port.shape} for port in declared]

        return {
            "path": self.path,
            "flavour": self.flavour,
            "inputs": ports(self.visible.inputs),
            "outputs": ports(self.visible.outputs),
            **({"passes": [each.name for each in self.applied_passes]} if self.applied_passes else {}),
        }


class EngineModel(Model):
    """A model that onnxruntime runs."""

    can_profile = True
    _session: Session | None = None
    _loading: Future[tuple[Session, float]] | None = None
    _resident: tuple[Session, ResidentRun] | None = None

    @abstractmethod
    def _source(self) -> Source:
        """Return what the timed session is made from."""

    def inference(self) -> Inference:
        session, engine = self._timed_session(), self.engine
        if not (engine.device_io and has_own_memory(engine.device)):
            return session.inference(model=self)
        if not self._resident or self._resident[0] is not session:
            if _capture_options(engine):
                self._resident = session, CapturedRun(session, engine, self, self._open_timed)
            else:
                self._resident = session, ResidentRun(session, engine, self)
        return self._resident[1]

    def profile(self, input_sets: Iterable[Mapping[str, Value]], warmup: int) -> Trace:
        from lar.profiling.trace import record_trace

        return record_trace(
            lambda folder: self.engine.open(self._source(), profile_in=folder), input_sets, warmup
        )

    def save_optimized(self, path: Path) -> None:
        is_apart = bool(self.data_files()) and path.suffix.lower() != ".ort"
        self.engine.open(self._source(), save_as=path, save_weights_apart=is_apart)

    def describe_engine(self, engine: Engine) -> dict[str, Any]:
        return super().describe_engine(engine) | {
            "onnxruntime": engine._version,
            "device": engine.device.name,
            "providers": list(dict.fromkeys([engine.device.provider, CPU.provider])),
            "provider_options": engine.provider_options,
            "session_options": {**engine.attributes, **engine.config},
            "opt_level": engine.optimization,
            **({"device_io": True} if engine.device_io and has_own_memory(engine.device) else {}),
            **({"graph_capture": True} if _capture_options(engine) else {}),
        }

    def release(self) -> None:
        if self._loading:
            self._loading.exception()  # The engine cannot be stopped while it loads.
        self._session = self._resident = self._loading = None

    def _open_timed(self, source: Source | None = None) -> Session:
        engine, source = self.engine, source or self._source()
        if not (capture := _capture_options(engine)):
            return engine.open(source)
        try:
            return replace(engine, provider_options=engine.provider_options | capture).open(source)
        except EngineError as error:
            engine.open(source)  # If the model itself is refused, that is the error.
            advice = (
                "Capture needs every node on the device, and no subgraph. --check_dispatch lists the others."
            )
            raise UsageError(
                f"--graph_capture: {engine.device.name} cannot capture this model", *error.details, advice
            ) from error

    def _load_timed(self, source: Source) -> tuple[Session, float]:
        """Return the timed session, and the milliseconds that it took to load."""
        start = time.perf_counter()
        try:
            return self._open_timed(source), (time.perf_counter() - start) * 1e3
        except EngineError as error:
            error._model = self
            raise

    def _timed_session(self) -> Session:
        if self._session is None:
            load = self._loading.result if self._loading else partial(self._load_timed, self._source())
            with self.timeline.span("model", "load the session"):
                self._session, self.load_ms = load()
            self._loading = None
            self.ignores_device = self._session.ignores(self.engine.device)
        return self._session


def _capture_options(engine: Engine) -> dict[str, str]:
    """Return the provider options for graph capture.

    Only the timed session gets them, as a captured session cannot be run on arrays.
    """
    return dict(facts_of(engine.device.provider).capture_option) if engine.graph_capture else {}
