"""What Polygraphy's --save-inputs and --save-outputs write: JSON that holds .npy files in base64."""

import base64
import re
from pathlib import Path
from typing import Any

from lar import text
from lar.errors import UsageError
from lar.tensors.convert import Note
from lar.tensors.stored import StoredArray

_CLASS = "polygraphy_class"


def iteration_files(folder: Path) -> list[Path]:
    """Return the files of a folder that Polygraphy wrote, which has one for each iteration."""
    return sorted(path for path in folder.iterdir() if re.fullmatch(r"\d{10}\.json", path.name))


def saved_iterations(found: Any, path: Path, note: Note) -> list[dict[str, StoredArray]] | None:
    """Return the arrays of each iteration in a parsed JSON file, or None if it is not Polygraphy's."""
    first = found[0] if isinstance(found, list) and found else found
    if not isinstance(first, dict) or not any(map(_class_of, (first, *first.values()))):
        return None
    try:
        iterations = _outputs(found, path, note) if _class_of(found) == "RunResults" else found
        sets = [
            {name: _decode(entry, f"{name} in {path}") for name, entry in iteration.items()}
            for iteration in (iterations if isinstance(iterations, list) else [iterations])
        ]
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise UsageError(
            f"{path} is from Polygraphy, but is damaged or holds neither inputs nor outputs"
        ) from error
    if not sets:
        raise UsageError(f"{path} holds no iterations")
    for number, arrays in enumerate(sets):
        if arrays.keys() != sets[0].keys():
            held = f"iteration {number} holds {text.listing(list(arrays)) or 'nothing'}"
            raise UsageError(f"{path}: {held}, but the first {text.listing(list(sets[0]))}")
    return sets


def _class_of(entry: Any) -> Any:
    return entry.get(_CLASS) if isinstance(entry, dict) else None


def _outputs(results: dict[str, Any], path: Path, note: Note) -> list[Any]:
    runners = results["lst"]
    name, iterations = runners[0]
    if len(runners) > 1:
        others = text.listing([other for other, _ in runners[1:]])
        note(f"{path}: taking the results of its first runner, {name}, and passing over {others}")
    return [iteration["outputs"] for iteration in iterations]


def _decode(entry: dict[str, Any], label: str) -> StoredArray:
    from lar.tensors.numpy_files import parse_npy

    if _class_of(entry) in ("LazyArray", "LazyNumpyArray"):
        entry = entry["values"]
    if _class_of(entry) == "Tensor":
        raise UsageError(
            f"{label} is a pickled PyTorch tensor, and lar unpickles nothing",
            "Give Polygraphy numpy arrays, or save the tensors as .safetensors.",
        )
    return parse_npy(base64.b64decode(entry["array"], validate=True), label)
