"""The keys under which built-in plugins share state, in `run.stash` and in `node.meta`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from lar.preprocessing.settings import Preprocessing
from lar.stash import Key

if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
    from pathlib import Path

    from lar.graph import Node, Tensor
    from lar.iteration import Iteration
    from lar.shared.coverage import Coverage
    from lar.shared.gates import Gates
    from lar.shared.results import ProfiledKernels, TensorRemark
    from lar.shared.timing import Timing
    from lar.shared.variants import InputMaker, InputVariant
    from lar.tensors import Port, Value

    InputGuide: TypeAlias = Callable[[Mapping[str, Value]], tuple[tuple[int, ...], int | None]]

Phase: TypeAlias = Literal["forward", "loss", "backward", "update"]

# In `run.stash`.

BATCH_SIZE: Key[int | None] = Key(lambda: None)
"""The size that the user gave to the batch dimension."""
COMPARES_SPEED: Key[bool] = Key(lambda: False)
"""Whether a plugin judges the model's speed against another's. It is set in `lar_configure`."""
COMPARES_VALUES: Key[bool] = Key(lambda: False)
"""Whether a plugin judges the model's values against others. It is set in `lar_configure`."""
COVERAGE: Key[dict[str, Coverage]] = Key(dict)
"""What each check has seen, once it has given its verdict."""
ENVIRONMENT: Key[dict[str, Any]] = Key(dict)
"""Entries of the report's `environment` that a plugin knows better than the model does."""
GATES: Key[Gates | None] = Key(lambda: None)
"""The bounds on how far outputs may differ, if the user gave any."""
GENERATION: Key[Mapping[str, Any] | None] = Key(lambda: None)
"""The figures of the timed generations, as the report has them."""
INPUT_GUIDES: Key[dict[str, InputGuide]] = Key(dict)
"""The shape of each input that is generated from those before it and, for labels, the number of classes."""
INPUT_MAKER: Key[Callable[[], InputMaker] | None] = Key(lambda: None)
"""A function that returns what generates inputs of other sizes. It is not set under --strict."""
INPUT_VARIANTS: Key[Callable[[], Iterable[InputVariant]]] = Key(lambda: tuple)
"""A function that offers further input sets, if all the inputs are generated."""
KERNELS: Key[ProfiledKernels | None] = Key(lambda: None)
"""The kernels of the run's profile, once a plugin has taken one."""
MAX_REGRESSION: Key[float | None] = Key(lambda: None)
"""The slowdown to allow, in percent, if the user gave it."""
PREPROCESSING: Key[Preprocessing] = Key(Preprocessing)
"""How text, pictures and sound become tensors. From `lar_before_load` on, its `tokenizer` is the run's."""
RANGED_INPUTS: Key[Callable[[], Collection[str]]] = Key(lambda: tuple)
"""A function that names the inputs whose range the user has set. Call it once the model is loaded."""
REFERENCE: Key[Any] = Key(lambda: None)
"""The `ReferenceModel` that the model's values are compared with. It is set before loading."""
REFIT: Key[Callable[[Iteration, Mapping[str, Value]], None] | None] = Key(lambda: None)
"""A function that fits an iteration's generated inputs to those that were just replaced."""
RESUME_IDENTITY: Key[dict[str, Any]] = Key(dict)
"""The settings that a resumed run must have too, as plain data by flag."""
SCORES_TEXT: Key[bool] = Key(lambda: False)
"""Whether the text files are scored, so that their lines are no feed. It is set before loading."""
SHAPED_INPUTS: Key[Callable[[], Sequence[Port]]] = Key(lambda: tuple)
"""A function that returns the inputs with the sizes that the user gave, but for that of --batch_size."""
TENSOR_REMARKS: Key[list[Callable[[], Mapping[Tensor, TensorRemark]]]] = Key(list)
"""For each check, a function that returns what the check has found of each tensor."""
TEXT_FILES: Key[list[Path]] = Key(list)
"""The text files that the user gave. They are set in `lar_configure`."""
TEXT_WINDOWS: Key[Callable[[], Any] | None] = Key(lambda: None)
"""In a generation, a function that returns the feed of a text to score beside it."""
TIMING: Key[Timing | None] = Key(lambda: None)
"""The figures of the timed runs, once they are in the report."""
UPDATE_INTERVAL: Key[int | None] = Key(lambda: None)
"""In training, the iterations whose gradients make one update, if the user gave that number."""
USER_SETTINGS: Key[dict[str, str]] = Key(dict)
"""For each field of the engine that the user has set, the flag that set it."""

# In `node.meta`.

PHASE: Key[Phase] = Key(lambda: "forward")
"""The node's part in a training step."""
SERVES: Key[Node | None] = Key(lambda: None)
"""The node whose gradient it helps to compute or, for an update, the first that reads the weight."""
STAGE: Key[int | None] = Key(lambda: None)
"""In a pipeline, the number of the node's device."""
