"""A .tflite model. The modules that import LiteRT are imported only once it is read."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import lar
from lar import text
from lar.tensors import Value

if TYPE_CHECKING:
    from lar_litert.session import Session


class LiteRtModel(lar.Model):
    flavour = "litert"
    way_out = "Leave the flag out, or convert the model to ONNX."

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        # An interpreter is not thread-safe, so each caller takes one out while it runs.
        self._idle: deque[Session] = deque()

    def read(self) -> lar.Signature:
        from lar_litert.file import read_file

        self.file = read_file(self.path)
        for port, _, mapping in (*self.file.inputs, *self.file.outputs):
            if mapping:
                meaning = f"{text.number(mapping.scale)} * (q - {mapping.zero_point})"
                self.notes.append(f"{port.name} is quantised: q stands for {meaning}")
        if others := self.file.other_signatures:
            self.notes.append(f"only the main graph runs, not the signatures {text.listing(others)}")
        return lar.Signature([end.port for end in self.file.inputs], [end.port for end in self.file.outputs])

    def facts(self) -> lar.ModelFacts:
        return self.file.facts

    def inference(self) -> lar.Inference:
        if not self._idle:
            start = time.perf_counter()
            self._idle.append(self._open())
            self.load_ms = self.load_ms or (time.perf_counter() - start) * 1e3
        return self._infer

    def prepare(self, callers: int, inputs: Mapping[str, Value]) -> None:
        """Load and warm up the further callers' interpreters, so that no timed run pays for that."""
        while len(self._idle) < callers:
            session = self._open()
            session.run(inputs)
            self._idle.appendleft(session)

    def describe_engine(self, engine: lar.Engine) -> dict[str, Any]:
        return super().describe_engine(engine) | {"litert": version("ai-edge-litert")}

    def release(self) -> None:
        self._idle.clear()

    def _infer(self, inputs: Mapping[str, Value]) -> Sequence[Value]:
        try:
            session = self._idle.pop()
        except IndexError:
            session = self._open()
        outputs = session.run(inputs)
        self._idle.append(session)
        return outputs

    def _open(self) -> Session:
        from lar_litert.session import Session

        return Session(self.file, self.engine.threads)
