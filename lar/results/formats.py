"""The formats in which a report can be written."""

from typing import NamedTuple


class ReportFormat(NamedTuple):
    """A flag that names a file, and the module that renders it. That is imported only when it is needed.

    The module has `render`, which returns the text of a `Document`, and `SIGN`, which stands near the
    start of every such text.
    """

    flag: str
    module: str
