"""--dead_activations: find each Relu that lets next to nothing through."""

from __future__ import annotations

from typing import Any

import lar
from lar import graph, text
from lar.flags import integer
from lar.results import Column, Table

NAME = "dead_activations"


def lar_add_flags(flags: lar.Flags) -> None:
    flags.add_value(NAME, "Fail if N% or more of a Relu's values are 0.", metavar="N", parse=integer(1, 100))


def lar_create_option(flags: lar.Flags) -> lar.Option | None:
    return DeadActivations() if flags[NAME] else None


class Zeros(graph.Probe):
    readings = dict.fromkeys(("zeros", "values"), graph.Merge.SUM)

    def wants(self, tensor: graph.Tensor) -> bool:
        return tensor.producer is not None and tensor.producer.op_type == "Relu"

    def measure(self, ops: graph.Builder, tensor: graph.Tensor) -> dict[str, graph.Ref]:
        is_zero = ops("Not", ops.cast(values := ops.flat(tensor), "bool"))
        return {"zeros": ops("ReduceSum", ops.cast(is_zero, "int64")), "values": ops("Shape", values)}


class DeadActivations(lar.Check):
    name, title, flavours = NAME, "Dead activations", ("mdl",)

    def prepare(self, run: lar.Run) -> None:
        self.rows: dict[str, dict[str, Any]] = {}
        self.watch = run.graph_model.watch(Zeros())
        run.warn_of_skipped(NAME, self.watch.skipped.items())

    def check(self, run: lar.Run, iteration: lar.Iteration) -> None:
        seen = self.read(self.watch, iteration)
        for index, tensor in enumerate(seen.tensors):
            row = self.rows.setdefault(tensor.key, {"tensor": tensor.label, "zeros": 0, "values": 0})
            row |= {name: row[name] + int(column[index]) for name, column in seen.values.items()}

    def result(self, run: lar.Run) -> lar.Result:
        run.warn_of_skipped(NAME, ((r["tensor"], "no values") for r in self.rows.values() if not r["values"]))
        rows = [row for row in self.rows.values() if row["values"]]
        for row in rows:
            if 100 * row["zeros"] >= run.flags[NAME] * row["values"]:
                message = "{tensor} is 0 in {zeros:,} of {values:,} values".format_map(row)
                run.add_finding(lar.Finding(NAME, "error", message, tensor=row["tensor"]))
        shares = [(row["tensor"], row["zeros"] / row["values"]) for row in rows]
        table = Table(["tensor", Column("zeros", "{:.1%}".format, bar=True)], shares)
        return lar.Result(NAME, self.title, text.count(len(rows), "Relu"), details=[table], data=rows)
