"""An Engine whose sessions live in another process."""

from dataclasses import dataclass, field, fields
from typing import Any, Self

from lar.engine.devices import Device
from lar.engine.foreign.installation import Installation
from lar.engine.foreign.process import RequestFailed
from lar.engine.foreign.session import ForeignSession, parse_ports
from lar.engine.options import SessionSetup
from lar.engine.session import Session, refusal
from lar.engine.settings import TRIAL_MODEL, Engine, Source, load_refusal
from lar.errors import DeviceError, EngineError, UsageError
from lar.tensors.types import Port


@dataclass
class ForeignEngine(Engine):
    installation: Installation = field(kw_only=True)

    @classmethod
    def like(cls, engine: Engine, installation: Installation) -> Self:
        """Return an engine with the same settings, which is cancelled along with the given one."""
        settings = {f.name: getattr(engine, f.name) for f in fields(Engine) if not f.name.startswith("_")}
        foreign = cls(**settings, installation=installation)
        foreign.device_io = foreign.graph_capture = False
        engine._forks.append(foreign)
        return foreign

    def devices(self) -> list[Device]:
        """Return the devices that its installation offers."""
        return [Device(*device) for device in self.installation.process().request("devices")]

    def try_settings(self) -> None:
        """Raise an error unless a trivial model loads. A setting that it lacks is no fault of a model's."""
        try:
            self.open(Source(TRIAL_MODEL))
        except EngineError as error:
            raise UsageError(f"onnxruntime {self._version} refuses the settings", *error.details) from error

    def cancel(self) -> None:
        super().cancel()
        self.installation.interrupt()

    @property
    def _version(self) -> str:
        return str(self.installation.facts["onnxruntime"])

    @property
    def _can_bind(self) -> bool:
        return False

    @property
    def _loads_side_by_side(self) -> bool:
        return False

    def _now_ns(self) -> int:
        return self.installation.busy_ns

    def _infer_outputs(self, source: Source) -> list[Port]:
        try:
            request = "infer_outputs", source.model, list(self._settings(source))
            return parse_ports(self.installation.process().request(*request))
        except RequestFailed as error:
            raise refusal("onnxruntime cannot infer the types", error) from error

    def _start(self, source: Source, settings: SessionSetup) -> Session:
        model = source.model if isinstance(source.model, bytes) else str(source.model)
        device: list[Any] = [self.device.provider, self.device.index]
        try:
            session = ForeignSession(
                self.installation, self._run_options, model, list(settings), device, self.provider_options
            )
        except RequestFailed as error:
            raise load_refusal(error) from error
        if self.device.provider not in session.providers:
            raise self._device_error("onnxruntime would have run the model on the CPU instead.")
        return session

    def _device_error(self, *reasons: str) -> DeviceError:
        return DeviceError(
            f"the device {self.device.name} fails to load in onnxruntime {self._version}", *reasons
        )
