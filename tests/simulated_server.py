"""A model of known cost on a clock of its own, so that a busy machine cannot change any figure."""

import threading

import numpy as np

import lar
from lar.context.clock import Clock
from lar.iteration import PhasedOutputs, Phases
from lar.tensors import DTYPES, Port
from lar.timing.load.open_loop import OpenLoop


class SimulatedTime:
    """It moves on only when all callers that are at work sleep. `oversleep_ms` is added to each of lar's sleeps."""

    def __init__(self, monkeypatch):
        self.now_ns, self.oversleep_ms = 0, 0
        self._working, self._sleepers, self._changed = 0, {}, threading.Condition()
        on_every_caller = OpenLoop._on_every_caller

        def counted(loop, work, *first):
            def leave_after(caller):
                try:
                    work(caller)
                finally:
                    with self._changed:
                        self._working -= 1
                        self._advance()

            self._working = loop.log.callers
            on_every_caller(loop, leave_after, *first)

        monkeypatch.setattr(OpenLoop, "_on_every_caller", counted)

    def lar_configure(self, run):
        run.pace.clock = Clock(
            lambda: self.now_ns, lambda seconds: self.spend(1e3 * seconds + self.oversleep_ms)
        )

    def spend(self, milliseconds):
        with self._changed:
            self._sleepers[threading.get_ident()] = end = self.now_ns + round(milliseconds * 1e6)
            self._advance()
            self._changed.wait_for(lambda: self.now_ns >= end)
            del self._sleepers[threading.get_ident()]

    def _advance(self):
        if self._sleepers and len(self._sleepers) >= self._working:
            self.now_ns = max(self.now_ns, min(self._sleepers.values()))
            self._changed.notify_all()


class SimulatedModel:
    """A plugin with a flavour that takes `cost(x, engine)` milliseconds. A list of them is a generation."""

    def __init__(self, time, cost):
        self.time, self.cost = time, cost if callable(cost) else lambda x, engine: cost

    def lar_open_model(self, path):
        plugin = self

        class Model(lar.Model):
            flavour, serves_as = "simulated", "lite"

            def read(self):
                ports = [Port(name, DTYPES["float32"], ("n",)) for name in "xyz"]
                return lar.Signature(ports[:1], ports[1:])

            def inference(self):
                return lambda inputs: plugin.answer(inputs["x"], self.engine)

        return Model(path)

    def answer(self, x, engine):
        cost = self.cost(x, engine)
        self.time.spend(float(np.sum(cost)))
        if not isinstance(cost, list):
            return [x, x]
        first, *steps = (round(milliseconds * 1e6) for milliseconds in cost)
        return PhasedOutputs([x, x], Phases(0, first, steps, 0))
