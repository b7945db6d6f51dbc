"""A throwaway session, to learn which inputs a model accepts."""

from dataclasses import replace

from lar.backends.base import EngineModel
from lar.context.run import Run
from lar.engine import CPU, Inference
from lar.errors import EngineError


def open_trial(run: Run) -> Inference | None:
    """Load the model on the CPU, as cheaply as can be. Return None if it cannot be loaded there.

    The timed session will not do: its first run must be cold, and its random operators must start afresh.
    """
    if not isinstance(run.model, EngineModel):
        return None
    config = run.engine.config | {"session.disable_prepacking": "1"}
    engine = replace(run.engine, device=CPU, provider_options={}, attributes={}, config=config)
    try:
        with run.timeline.span("model", "load a session to try sizes"):
            return engine.open(run.model._source(), optimize=False, purpose="stepping").inference()
    except EngineError:
        return None
