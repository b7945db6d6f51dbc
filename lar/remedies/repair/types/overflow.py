"""A float16 model that overflows."""

import math
from collections.abc import Sequence

from lar import text
from lar.experiment.float16_roles import FLOAT16_MAX
from lar.judging import Evidence
from lar.remedies.remedy import Change
from lar.remedies.repair.types.overflow_trials import GOOD_DB, LEAST_DB, OverflowTrials
from lar.remedies.repair.types.precautions import is_half
from lar.remedies.repair.types.widening import Widening
from lar.remedies.repairing import Proof, Repair, Unproved
from lar.remedies.speed.inline_functions import InlineFunctions
from lar.remedies.working_copy import WorkingCopy


class Float16Overflow(Repair):
    name = "float16-overflow"
    cause = "Some float16 tensors leave the range of that type, which spoils the outputs."
    cure = "The nodes that make and read them compute in float32."
    order = 60
    needs_inputs = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        assert self.job.run
        if not any(map(is_half, self.job.run.graph_model.graph.tensors.values())):
            return []
        InlineFunctions().apply(plain := model.copy())
        self._trials = trials = OverflowTrials(self.job.run, plain)
        if not trials.input_sets or (before := trials.snr_db(plain)) >= GOOD_DB:
            trials.require_outputs_to_fit()
            return []
        tensors, moved, changes = set[str](), set[str](), list[Change]()
        for reason, names in trials.harmful(before).items():
            tensors |= names
            widened = (walk := Widening(plain, tensors)).widened()
            if nodes := [name for name in walk.moved if name not in moved]:
                detail = f"{text.listing(nodes, 3)}: {reason}"
                peak, name = max((trials.peaks.get(name, 0), name) for name in names)
                if not changes and peak > FLOAT16_MAX:
                    detail += f" ({name} reaches {text.number(peak)})"
                changes.append(Change(nodes, detail))
                moved.update(nodes)
            model.proto, self._before_db = widened.proto, before
        return changes

    def prove(self, before: WorkingCopy, after: WorkingCopy) -> Proof:
        trials, evidence = self._trials, Evidence()
        for outputs in trials.expected:
            evidence.add_all(outputs)
        if all(span.void or span.is_zero for span in evidence.spreads.values()):
            raise Unproved("the outputs are blank in float32 too", "Give real data with --input or --feed.")
        if (snr := trials.snr_db(after)) < LEAST_DB:
            message = f"without its overflows, the model is at {snr:.1f} dB against the graph in float32"
            raise Unproved(message, "Convert the float32 original again, with --convert float16.")
        sets = text.count(len(trials.input_sets), "input set")
        was = f"{self._before_db:.1f} dB" if math.isfinite(self._before_db) else "not finite"
        near = f"an SNR of {snr:.1f} dB against" if math.isfinite(snr) else "the outputs of"
        return Proof(
            "graph-in-float32", f"In true float16 on {sets}, it has {near} the graph in float32 (was {was})."
        )
