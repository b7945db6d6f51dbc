"""Telling whether files have changed, wherever they have been copied to."""

from collections.abc import Iterable
from pathlib import Path

from lar.errors import UsageError


def fingerprint(paths: Iterable[Path]) -> str:
    """Return a hash of the content of all the files, in their order."""
    import hashlib

    digest = hashlib.sha256()
    for path in paths:
        try:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from error
    return digest.hexdigest()


def stamp(path: Path) -> tuple[int, int] | None:
    """Return what changes when a file is written to."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns
