"""Showing and saving tensors."""

from lar import Flags, Option, UsageError
from lar.flags import regex

OF_TENSORS = ("print_output", "io_dump", "bin_io_dump", "bin_out_dump")


def lar_add_flags(flags: Flags) -> None:
    flags.add_output("io_dump", "Write a line for each operator: names, shapes, statistics and first values.")
    flags.add_output("bin_io_dump", "Save every tensor, for --input and --expect.", kind="results")
    flags.add_output("bin_out_dump", "Save the inputs and outputs, for --input and --expect.", kind="results")
    flags.add_switch("print_output", "Show the outputs, and a summary of large ones.")
    flags.add_value(
        "dump_filter",
        "Show and save only tensors whose name, node or module has a match. May be repeated.",
        metavar="REGEX",
        parse=regex,
        repeat=True,
    )


def lar_create_option(flags: Flags) -> Option | None:
    if not any(flags[name] for name in OF_TENSORS):
        if flags["dump_filter"]:
            raise UsageError(f"--dump_filter does nothing without --{', --'.join(OF_TENSORS)}")
        return None
    if flags["io_dump"] or flags["bin_io_dump"]:
        from lar_plugins.reporting.dumps.tensors import TensorDumps

        return TensorDumps(flags["dump_filter"])
    from lar_plugins.reporting.dumps.outputs import OutputDumps

    return OutputDumps(flags["dump_filter"])
