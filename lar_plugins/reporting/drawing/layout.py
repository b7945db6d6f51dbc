"""Rendering sketches with Graphviz, within limits."""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from lar import UsageError
from lar.files import temporary_folder
from lar_plugins.reporting.drawing.dot import to_dot
from lar_plugins.reporting.drawing.sketch import Sketch

MAX_BOXES = 2500
MAX_SECONDS = 30


def render(sketches: Sequence[Sketch], endings: Sequence[str]) -> list[bytes]:
    """Return each sketch in each format."""
    if (most := max(len(sketch.boxes) for sketch in sketches)) > MAX_BOXES:
        raise UsageError(
            f"the drawing is too large to lay out: {most:,} boxes, and the limit is {MAX_BOXES:,}"
        )
    with temporary_folder() as folder:
        jobs = [
            (to_dot(sketch), [str(Path(folder, f"{number}.{ending}")) for ending in endings])
            for number, sketch in enumerate(sketches)
        ]
        command = [sys.executable, "-P", str(Path(__file__).with_name("graphviz_job.py"))]
        try:
            subprocess.run(
                command, input=json.dumps(jobs).encode(), capture_output=True, timeout=MAX_SECONDS, check=True
            )
        except subprocess.TimeoutExpired as error:
            raise UsageError(f"the drawing is too tangled to lay out in {MAX_SECONDS} s") from error
        except subprocess.CalledProcessError as error:
            said = error.stderr.decode(errors="replace").splitlines()[-1:]
            raise UsageError("Graphviz failed to lay out the drawing", *said) from error
        return [Path(path).read_bytes() for _, paths in jobs for path in paths]
