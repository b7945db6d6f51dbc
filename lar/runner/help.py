"""The text of `--help` and `--helpfull`."""

import textwrap
from collections.abc import Iterable
from itertools import groupby

from lar import text
from lar.flags.registry import Declaration, FlagRegistry
from lar.runner.discovery import Candidate

WIDTH = 80
HELP_COLUMN = 28

USAGE = [
    "Usage: lar MODEL [flags]",
    "",
    "Load a model (.onnx or .ort) on onnxruntime, then run, check and profile it.",
]
EXAMPLES = [
    "Examples:",
    "  lar model.onnx                                    time it on generated inputs",
    "  lar model.onnx --model_info                       what goes in and out?",
    "  lar model.onnx --input x:x.npy --range inf        where is the first NaN?",
    "  lar model.onnx --range 65504                      does it fit float16?",
    "  lar model.onnx --dim batch=8 --profile out.json   where does the time go?",
    "  lar model.onnx --check_var_value 3                why do the numbers change?",
    '  lar folder --generate 32 --prompt "Once upon"     how many tokens a second?',
    "  lar model.onnx --device cuda --check_dispatch     what falls back to the CPU?",
]
FOOTER = [
    "Flags take dashes or underscores. Exit codes: 0 all fine, 1 a check failed,",
    "2 bad usage, model or input, 3 a fault in lar or a plugin, 130 interrupted.",
]


def short_help(flags: FlagRegistry) -> list[str]:
    common = [flag for flag in flags.declarations if flag.common]
    common.sort(key=lambda flag: flag.owner == "lar")
    return [*USAGE, "", *EXAMPLES, "", "Common flags:", *_entries(common), "", *FOOTER]


def full_help(flags: FlagRegistry) -> list[str]:
    lines = [*USAGE]
    for owner, owned in groupby(flags.declarations, key=lambda flag: flag.owner):
        lines += ["", f"{owner}:", *_entries(owned)]
    return [*lines, "", *FOOTER]


def plugin_list(flags: FlagRegistry, candidates: Iterable[Candidate]) -> list[str]:
    rows = [("name", "package", "version", "flags")]
    for one in candidates:
        own = " ".join(f"--{flag.name}" for flag in flags.declarations if flag.owner == one.name)
        state = f"failed: {one.failure}" if one.failure else "switched off" if one.plugin is None else own
        first, *rest = textwrap.wrap(state or "none", WIDTH - 30, break_on_hyphens=False)
        rows += [(one.name, *one.package, first), *(("", "", "", line) for line in rest)]
    return text.table(rows, indent=0)


def describe(flag: Declaration) -> str:
    words = flag.help
    if flag.default is not None:
        words += f" Default: {flag.default}."
    if flag.aliases:
        words += f" Also {', '.join(('-' if len(a) == 1 else '--') + a for a in flag.aliases)}."
    return words


def _entries(flags: Iterable[Declaration]) -> list[str]:
    lines = []
    for flag in flags:
        head = f"  --{flag.name} {flag.metavar}".rstrip()
        if len(head) > HELP_COLUMN - 2:
            lines.append(head)
            head = ""
        lines += textwrap.wrap(
            describe(flag) or " ",
            WIDTH,
            initial_indent=head.ljust(HELP_COLUMN),
            subsequent_indent=" " * HELP_COLUMN,
            break_on_hyphens=False,
        ) or [head]
    return lines
