"""Temporary folders. All of one process begin alike, so that another can remove them if it is killed."""

import os
from contextlib import AbstractContextManager

_TOKEN = os.urandom(3).hex()


def temporary_folder() -> AbstractContextManager[str]:
    import tempfile

    folder, prefix = os.path.split(temporary_prefix())
    return tempfile.TemporaryDirectory(prefix=prefix, dir=folder)


def temporary_prefix() -> str:
    """Return the path with which each of this process's temporary folders begins."""
    import tempfile

    return os.path.join(tempfile.gettempdir(), f"lar-{os.getpid()}-{_TOKEN}-")
