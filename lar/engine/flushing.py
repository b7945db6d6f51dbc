"""Running with denormal numbers flushed to zero.

That is a state of each thread. The engine sets it on the threads of a session's pool, but on the caller's
only for the first session of a process, and then for good.
"""

from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

import numpy as np
import onnxruntime as ort

from lar.engine.settings import TRIAL_MODEL

T = TypeVar("T")

FLUSHING = {"session.set_denormal_as_zero": "1"}


def on_flushing_thread(work: Callable[[], T]) -> T:
    """Do the work on a thread of a flushing pool, so that the caller's own thread stays as it is."""
    options, result = ort.SessionOptions(), Future[T]()
    options.intra_op_num_threads = 2
    for key, value in (FLUSHING | {"session.intra_op.allow_spinning": "0"}).items():
        options.add_session_config_entry(key, value)
    session = ort.InferenceSession(TRIAL_MODEL, options, ["CPUExecutionProvider"])

    def when_done(*_: object) -> None:
        try:
            result.set_result(work())
        except BaseException as error:
            result.set_exception(error)

    inputs = {"x": np.zeros((), np.float32)}
    session.run_async(["y"], inputs, when_done, None)
    return result.result()
