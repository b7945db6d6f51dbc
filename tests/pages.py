"""Reading a page as its reader does."""

import itertools


def chart(page, section):
    return page.locator(f"[data-key={section}] .chart").first


def values_of(chart):
    """Go through a chart with the arrow keys, and return what it says of each point."""
    script = """chart => {
        const count = JSON.parse(chart.firstElementChild.textContent).length;
        return Array.from({length: count}, (_, n) => {
            chart.dispatchEvent(new KeyboardEvent("keydown", {key: n ? "ArrowRight" : "Home"}));
            return chart.querySelector("output").textContent;
        });
    }"""
    return [label for label, _ in itertools.groupby(chart.evaluate(script))]


def column(table, title):
    index = table.locator("th").all_inner_texts().index(title)
    return table.locator(f"tr:not([hidden]) td:nth-child({index + 1})").all_text_contents()
