"""Python environments for engine:PATH. Each has the real onnxruntime, and may have a fault planted in it."""

import os
import sys
import textwrap
import venv
from pathlib import Path

OWN = f"engine:{sys.executable}"

_PLANTED = """
import os, time
import onnxruntime as ort

class Session(ort.InferenceSession):
    def __init__(self, model, options=None, *rest, **keywords):
        self.content = model if isinstance(model, bytes) else open(model, "rb").read()
        is_saved = bool(options and options.optimized_model_filepath)
{on_load}
        super().__init__(model, options, *rest, **keywords)

    def run(self, names, inputs, *rest):
{on_run}
        return super().run(names, inputs, *rest)

ort.InferenceSession = Session
"""


def environment(folder="other", on_load="pass", on_run="pass", *, is_empty=False):
    """Make a venv that shares lar's packages, and return its reference. The code runs in each of its sessions."""
    venv.create(folder, symlinks=os.name == "posix")
    packages = next(Path(folder).rglob("site-packages"))
    if not is_empty:
        shared = [entry for entry in sys.path if Path(entry).name == "site-packages"]
        (packages / "shared.pth").write_text("\n".join([*shared, "import planted"]))
        code = {
            name: textwrap.indent(lines, " " * 8)
            for name, lines in (("on_load", on_load), ("on_run", on_run))
        }
        (packages / "planted.py").write_text(_PLANTED.format(**code))
    return f"engine:{folder}"


def miscomputing(written, computed):
    """Return the code that has a session compute one thing for another, of as many bytes."""
    return f"if not is_saved: model = self.content.replace({written!r}, {computed!r})"
