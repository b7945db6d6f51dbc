"""Training's settings and its loss over the steps, on the page."""

from collections.abc import Mapping
from typing import Any

from lar.page import Block, Chart, Section, Series
from lar.results.page_parts import facts_of
from lar_plugins.transform.train import summary


def section(results: Mapping[str, Any]) -> Section:
    blocks: list[Block] = [summary.headline(results), facts_of(summary.settings(results))]
    if len(results["losses"]) > 1:
        iterations, losses = zip(*results["losses"], strict=True)
        curve = Series("loss", iterations, losses, style="line")
        blocks.append(Chart("Loss", [curve], x_title="iteration", y_title="loss"))
    return Section("train", "Training", blocks, rank=15)
