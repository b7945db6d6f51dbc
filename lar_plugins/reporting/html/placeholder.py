"""What stands in place of an earlier run's page until this run has its own."""

import html
from contextlib import suppress
from pathlib import Path

from lar import UsageError, text
from lar.files import open_whole

SIGN = '<a href="#top"><b>lar</b></a>'
"""Every page of lar's has this near its start."""
HEAD_BYTES = 2**16


def replace_old_page(path: Path, reason: str) -> None:
    """Any other file stays, as the flags may be faulty."""
    with suppress(OSError, UsageError):
        with path.open("rb") as file:
            is_lars = SIGN.encode() in file.read(HEAD_BYTES)
        if is_lars:
            lines = "\n".join(html.escape(text.printable(line)) for line in reason.splitlines())
            head = '<!DOCTYPE html>\n<meta charset="utf-8">\n<title>Did not finish</title>'
            with open_whole(path) as page:
                page.write(f"{head}\n{SIGN}\n<h1>Did not finish</h1>\n<pre>{lines}</pre>\n".encode())
