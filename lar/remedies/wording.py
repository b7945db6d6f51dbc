"""The words for what a report says of the remedies that have made a model faster."""

from collections.abc import Mapping
from typing import Any

from lar import text


def spell_gain(remedy: Mapping[str, Any]) -> str:
    """Return how many times as fast the model is for a remedy, and which others that brings out."""
    if not remedy["ratio"]:
        return "not measured"
    others = remedy["brings_out"]
    return f"{1 / remedy['ratio']:.2f}×" + (f" with {text.listing(others, 1)}" if others else "")


def spell_needs(data: Mapping[str, Any]) -> str:
    """Return what the faster model needs of a runtime and the original did not, or nothing."""
    needs = []
    if data["opset"] > data["original_opset"]:
        needs.append(f"opset {data['opset']} (was {data['original_opset']})")
    if operators := data["new_engine_operators"]:
        needs.append(f"onnxruntime's own {text.listing(operators, 6)}")
    return " and ".join(needs)
