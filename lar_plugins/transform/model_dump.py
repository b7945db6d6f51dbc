"""--model_dump: the model as the engine runs it."""

from pathlib import Path

from lar import Flags, Need, Option, Result, Run, text
from lar.files import move_into_place, writing
from lar.flags import Trait


def lar_add_flags(flags: Flags) -> None:
    flags.add_output(
        "model_dump", "Save the optimised model, as .onnx or .ort.", kind="model", traits=Trait.DRIVER
    )


def lar_create_option(flags: Flags) -> Option | None:
    return ModelDump() if flags["model_dump"] else None


class ModelDump(Option):
    flavours = ("mdl", "lite")
    executor_needs = (Need.WHOLE_GRAPH,)

    def lar_after_outspec(self, run: Run) -> None:
        import tempfile

        path: Path = run.flags["model_dump"]
        target = path.resolve()
        with writing(path), tempfile.TemporaryDirectory(prefix=".lar-", dir=target.parent) as draft:
            run.model.save_optimized(Path(draft, target.name))
            # The model last, so that it never refers to weights that are not there yet.
            files = sorted(Path(draft).iterdir(), key=lambda file: file.name == target.name)
            for file in files:
                run.claim("model_dump", target.with_name(file.name))
            size = sum(file.stat().st_size for file in files)
            for file in files:
                move_into_place(file, target.with_name(file.name))
        data = {"path": path, "files": [file.name for file in files], "bytes": size}
        apart = "".join(f" and {file.name}" for file in files[:-1])
        summary = f"wrote {path}{apart}, {text.size(size)}"
        run.add_result(Result("model_dump", "Optimised model", summary, data=data))
        if run.engine.optimization == "all" or not run.engine.device.is_cpu:
            run.note(
                f"{path} may have kernels for this hardware only; on the CPU, --opt_level extended has none"
            )
