"""Files that lar writes: checked before the work, and written whole or not at all."""

from lar.files.destinations import MODEL_SUFFIXES
from lar.files.digest import fingerprint
from lar.files.folder import OutputFolder
from lar.files.guard import check_replaceable, unwatched
from lar.files.temporary import temporary_folder, temporary_prefix
from lar.files.write import make_whole, move_into_place, open_whole, strict_json, write_json, writing

__all__ = [
    "MODEL_SUFFIXES",
    "OutputFolder",
    "check_replaceable",
    "fingerprint",
    "make_whole",
    "move_into_place",
    "open_whole",
    "strict_json",
    "temporary_folder",
    "temporary_prefix",
    "unwatched",
    "write_json",
    "writing",
]
