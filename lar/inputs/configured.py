"""The sizes that a model's metadata and configuration files give, for what its graph leaves open."""

import re
from collections.abc import Container, Iterator, Mapping
from pathlib import Path
from typing import Any

from lar.files.beside import read_config, section_of
from lar.inputs.caches import Cache
from lar.inputs.sites import named_shape
from lar.models.base import Model
from lar.models.onnx_file import OnnxFileModel

MAX_SIDE = 2**13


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


def picture_sizes(model: Model) -> Iterator[tuple[tuple[int, int], str]]:
    """Yield each height and width that a model's makers state for its pictures, with its origin."""
    metadata = model.metadata() if isinstance(model, OnnxFileModel) else {}
    stated: list[tuple[Any, str]] = [
        (list(map(int, re.findall(r"\d{1,9}", metadata.get(key, "")))), f"the model's {key}")
        for key in ("imgsz", "img_size", "image_size", "input_size")
    ]
    config = read_config(model.path, "config.json")
    processors = {
        "processor_config.json": section_of(
            read_config(model.path, "processor_config.json"), "image_processor"
        ),
        "preprocessor_config.json": read_config(model.path, "preprocessor_config.json"),
    }
    for name, processor in processors.items():
        crop = processor.get("crop_size") if processor.get("do_center_crop", True) else None
        stated += [(crop, name), (processor.get("size"), name)]
    for each in (config, section_of(config, "vision_config")):
        stated.append((each.get("image_size"), "config.json"))
    stated.append((section_of(config, "pretrained_cfg").get("input_size"), "config.json"))
    for size, origin in stated:
        if isinstance(size, dict):
            edge = size.get("shortest_edge") or size.get("longest_edge")
            size = [size.get("height") or edge, size.get("width") or edge]
        sides = (size * 2 if len(size) == 1 else size[-2:]) if isinstance(size, list) else [size] * 2
        if sides and all(isinstance(side, int) and 0 < side <= MAX_SIDE for side in sides):
            yield (sides[0], sides[1]), f"the size in {origin}"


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
