"""The sizes that the configuration files beside a model give, for what its graph leaves open."""

from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any

from lar.analysis.caches import Cache
from lar.analysis.sites import named_shape
from lar.files.beside import read_config, section_of


def cache_sizes(model: Path, cache: Cache, known: Container[str]) -> dict[str, int]:
    """Return the number of heads and the head size of a cache, where those are free and not `known`."""
    shapes = [shape for shape in map(named_shape, cache.ports) if len(shape) == 4 and shape[2] == cache.past]
    axes = {
        dim: axis for s in shapes for axis in (1, 3) if isinstance(dim := s[axis], str) and dim not in known
    }
    if not axes:
        return {}
    config = read_config(model, "config.json")
    decoder = section_of(read_config(model, "genai_config.json"), "model", "decoder")
    settings = config | section_of(config, "text_config") | decoder
    heads = _first(settings, "num_attention_heads", "decoder_attention_heads", "num_heads", "n_head")
    width = _first(settings, "hidden_size", "d_model", "n_embd")
    sizes = {
        1: _first(settings, "num_key_value_heads") or heads,
        3: _first(settings, "head_size", "head_dim", "d_kv") or (heads and width // heads),
    }
    return {dim: sizes[axis] for dim, axis in axes.items() if sizes[axis]}


def image_sides(model: Path) -> list[int]:
    """Return the lengths that an image's side may have, the likeliest first."""
    processor, config = read_config(model, "preprocessor_config.json"), read_config(model, "config.json")
    sides = [
        _first(processor, key) or _first(section_of(processor, key), "height", "shortest_edge")
        for key in ("crop_size", "size")
    ]
    sides += (_first(each, "image_size") for each in (config, section_of(config, "vision_config")))
    return list(filter(None, sides))


def _first(config: Mapping[str, Any], *keys: str) -> int:
    return next((size for key in keys if isinstance(size := config.get(key), int) and size > 0), 0)
