"""The words for what a report says of the remedies that have made a model faster."""

from collections.abc import Mapping
from typing import Any

from lar import text


def spell_gain(remedy: Mapping[str, Any]) -> str:
    """Return how many times as fast the model is for a remedy, and with how many that it brings out."""
    if not remedy["ratio"]:
        return "prepares others" if remedy["brings_out"] else "not measured"
    words = f"{1 / remedy['ratio']:.2f}×"
    if not (remedy["ratio_interval"] and remedy["ratio_interval"][1] < 1):
        words += ", unsure"
    if others := remedy["brings_out"]:
        words += f", with {text.count(len(others), 'other')}"
    return words


def spell_needs(data: Mapping[str, Any]) -> str:
    """Return what the faster model needs of a runtime and the original did not, or nothing."""
    needs = []
    if data["opset"] > data["original_opset"]:
        needs.append(f"opset {data['opset']} (was {data['original_opset']})")
    if operators := data["new_engine_operators"]:
        needs.append(f"onnxruntime's own {text.listing(operators, 6)}")
    return " and ".join(needs)
