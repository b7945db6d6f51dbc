"""The loss over the steps, on the page."""

from collections.abc import Mapping
from typing import Any

from lar.page import Block, Chart, Facts, Section, Series

SHOWN = (
    "loss",
    "loss_reduction",
    "learning_rate",
    "parameters",
    "steps",
    "updates",
    "first_loss",
    "last_loss",
)


def section(results: Mapping[str, Any]) -> Section:
    blocks: list[Block] = [Facts({key.replace("_", " "): results[key] for key in SHOWN})]
    if len(results["losses"]) > 1:
        iterations, losses = zip(*results["losses"], strict=True)
        curve = Series("loss", iterations, losses, style="line")
        blocks.append(Chart("Loss", [curve], x_title="iteration", y_title="loss"))
    return Section("train", "Training", blocks, rank=15)
