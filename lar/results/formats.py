"""The formats in which a report can be written."""

from typing import NamedTuple

import pluggy


class ReportFormat(NamedTuple):
    """A flag that names a file, and the module that renders it. That is imported only when it is needed.

    The module has `render`, which returns the text of a `Document`, and `SIGN`, which stands near the
    start of every such text.
    """

    flag: str
    module: str


def offered_formats(hook: pluggy.HookRelay) -> list[ReportFormat]:
    """Return the formats of all plugins, whether or not their flags are set."""
    return [one for given in hook.lar_report_formats() for one in given]
