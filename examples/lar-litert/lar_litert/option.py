"""What the flavour needs of the run, which a model is not given."""

from importlib.metadata import version

import lar
from lar import text
from lar_litert.model import LiteRtModel

ONNXRUNTIME_FLAGS = (
    "mdl",
    "provider_option",
    "opt_level",
    "session_option",
    "c_opr_lib",
    "model_data_file",
    "fitting",
    "fitting_output",
)


class LiteRtOption(lar.Option):
    def lar_before_load(self, run: lar.Run) -> None:
        if isinstance(run.model, LiteRtModel) and (given := run.flags.as_given(*ONNXRUNTIME_FLAGS)):
            raise lar.UsageError(
                f"--{min(given)} is for onnxruntime, but {run.model.path} runs on LiteRT", run.model.way_out
            )

    def lar_after_load(self, run: lar.Run) -> None:
        if not isinstance(run.model, LiteRtModel):
            return
        file = run.model.file
        quantised = {
            end.port.name: end.quantisation for end in file.inputs + file.outputs if end.quantisation
        }
        run.report["litert"] = {
            "version": version("ai-edge-litert"),
            "quantised": {name: mapping._asdict() for name, mapping in quantised.items()},
        }
        for name, (scale, zero_point) in quantised.items():
            run.note(f"{name} is quantised: q stands for {text.number(scale)} * (q - {zero_point})")
        if file.other_signatures:
            run.note(f"only the main graph runs, not the signatures {text.listing(file.other_signatures)}")

    @lar.hookimpl(trylast=True)  # After the plugins that replace inputs.
    def lar_before_iteration(self, run: lar.Run, iteration: lar.Iteration) -> None:
        if isinstance(run.model, LiteRtModel) and iteration.index == run.first_iteration:
            run.model.prepare_for(run.pace.callers if run.pace.crew == "callers" else 1, iteration.inputs)
