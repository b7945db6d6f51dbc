"""Whether a single file is a decoder with a cache that lar can drive, without loading it into the engine."""

from contextlib import closing
from pathlib import Path

from lar.engine import Engine
from lar.errors import LarError
from lar.generation.files import is_decoder
from lar.timeline import Timeline

NO_DECODER = "it is not a language model with a cache"


def why_undrivable(path: Path) -> str | None:
    """Return why a file cannot be run token by token on its cache, or None if it can."""
    if not is_decoder(path):
        return NO_DECODER
    from lar.generation.model import LanguageModel

    try:
        with closing(LanguageModel(path, 1)) as model:
            model.load(Engine(), Timeline())
            export = model.export
            if export.source and not model.setup.rules.start:
                return "no file beside it names its first token"
            return None if export.has_cache else NO_DECODER
    except LarError as error:
        return error.message.removeprefix(f"cannot generate with {path}: ")
