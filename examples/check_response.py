"""--check_response: fail if the outputs ignore an input, as they do when an export has frozen it."""

import numpy as np

import lar
from lar.results import Chart, Column, Series, Table


def lar_add_flags(flags: lar.Flags) -> None:
    flags.add_switch("check_response", "Fail if changing a float input changes no output.")


def lar_create_option(flags: lar.Flags) -> lar.Option | None:
    return ResponseCheck() if flags["check_response"] else None


def lar_checks() -> list[lar.Check]:
    return [ResponseCheck()]


class ResponseCheck(lar.Check):
    name, title = "check_response", "Response to the inputs"

    def why_not(self, run: lar.Run) -> str | None:
        self.shares = {port.name: 0.0 for port in run.model.signature.inputs if "float" in port.type_name}
        return None if self.shares else "the model has no float input"

    def check(self, run: lar.Run, iteration: lar.Iteration) -> None:
        before = run.model.outputs_for(iteration.inputs)
        for name, share in self.shares.items():
            value = np.asarray(iteration.inputs[name])
            noise = np.random.default_rng(0).random(value.shape).astype(value.dtype)
            after = run.model.outputs_for({**iteration.inputs, name: value + noise})
            same = [np.isclose(np.asarray(after[key]), np.asarray(before[key]), 0, 0, True) for key in before]
            self.shares[name] = max(share, *(1 - float(np.mean(each)) for each in same))

    def result(self, run: lar.Run) -> lar.Result:
        shares = self.shares
        table = Table(["input", Column("values that changed", "{:.0%}".format)], [*shares.items()])
        bars = Series("share", range(len(shares)), [*shares.values()], style="bars", labels=[*shares])
        ignored = [name for name, share in shares.items() if self.sets_checked and not share]
        findings = [lar.Finding(self.name, "error", f"no output depends on {name}") for name in ignored]
        blocks = table, Chart("Response by input", [bars])
        return lar.Result(self.name, self.title, f"{len(ignored)} ignored", blocks, findings=findings)
