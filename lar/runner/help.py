"""The text of `--help` and `--helpfull`."""

import textwrap
from collections.abc import Iterable
from importlib import import_module
from itertools import groupby

from lar import text
from lar.context.option import CORE
from lar.flags.registry import Declaration, FlagRegistry
from lar.runner.discovery import Candidate

WIDTH = 80
HELP_COLUMN = 28
OTHER_PLUGINS = "Other plugins"

USAGE = [
    "Usage: lar MODEL [flags]",
    "Run, check, time and convert a model (.onnx, .ort or a folder) on onnxruntime.",
]
EXAMPLES = {
    "Check everything": "model.onnx --check_all",
    "Find the node that broke the numbers": "model.onnx --input x.npy --range inf --repro case",
    "See where the time goes": "model.onnx --profile trace.json --benchmark --speed_up fast.onnx",
    "Check an export": "model.onnx --check_all --compare torch:model.py:build",
    "Time and check a language model": 'folder --generate 32 --prompt "Once upon a time" --check_cache',
    "Get a verified smaller model": "model.onnx --text lines.txt --convert int8 --convert_output small.onnx",
}
FOOTER = [
    "Flags take dashes or underscores. Exit codes: 0 all fine, 1 a check failed,",
    "2 bad usage, model or input, 3 a fault in lar or a plugin, 130 interrupted.",
]


def short_help(flags: FlagRegistry) -> list[str]:
    """Return the lines of --help: an example for each job, and the common flags."""
    examples = (line for job, command in EXAMPLES.items() for line in (f"{job}:", f"  lar {command}"))
    common = (flag for plugins in by_job(flags).values() for own in plugins.values() for flag in own)
    entries = _entries(flag for flag in common if flag.common)
    return [*USAGE, "", *examples, "", "Common flags:", *entries, "", *FOOTER]


def full_help(flags: FlagRegistry) -> list[str]:
    lines = [*USAGE, "", "The flags are grouped by job, and then by the plugin that brings them."]
    for job, plugins in by_job(flags).items():
        lines += ["", job, "=" * len(job)]
        for plugin, own in plugins.items():
            lines += ["", f"{plugin}:", *_entries(own)]
    return [*lines, "", *FOOTER]


def by_job(flags: FlagRegistry) -> dict[str, dict[str, list[Declaration]]]:
    """Return the flags by job and by plugin. A job whose plugins are all switched off is left out."""
    left = {owner: list(own) for owner, own in groupby(flags.declarations, key=lambda flag: flag.owner)}
    jobs = {
        job: {plugin: left.pop(plugin) for plugin in plugins.split() if plugin in left}
        for job, plugins in (import_module("lar_plugins").JOBS | {"General": CORE}).items()
    }
    return {job: plugins for job, plugins in (jobs | {OTHER_PLUGINS: left}).items() if plugins}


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
