"""The page on a phone, by touch and by keyboard, in the dark, and in Firefox."""

import itertools
import os
import re
import shutil
from pathlib import Path

import pytest

from pages import chart
from support import ROOT, run

PHONE = {"width": 390, "has_touch": True, "is_mobile": True}


@pytest.fixture(autouse=True)
def failed_run(in_empty_folder):
    flags = {"range": 1e4, "input_range": "0,100", "disable_assert_throw": True, "benchmark": True}
    return run(ROOT / "examples/block.onnx", **flags, iter=20, html="page.html")


def test_on_a_phone_nothing_is_off_the_screen_or_too_small(show):
    page = show(**PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    name = page.locator("figure .offender text", has_text="/norm/Pow").bounding_box()
    assert name["height"] >= 9 and 0 < name["x"] < name["x"] + name["width"] < 390
    table = page.locator("[data-key=benchmark] .scroller").first
    table.evaluate("table => table.scrollLeft = 400")
    assert (
        table.locator("td").first.inner_text().startswith("/")
        and table.locator("td").first.bounding_box()["x"] > 0
    )
    for ticks in (each.locator(".x-tick").all() for each in page.locator(".chart").all()):
        boxes = [tick.bounding_box() for tick in ticks]
        assert all(one["x"] + one["width"] < other["x"] for one, other in itertools.pairwise(boxes))


def test_a_swipe_over_a_chart_scrolls_and_a_tap_reads_it(show):
    page = show(**PHONE)
    ranges = chart(page, "range")
    ranges.evaluate("chart => chart.scrollIntoView({block: 'center'})")
    dot = ranges.locator(".dots.alarm").bounding_box()
    page.touchscreen.tap(dot["x"] + dot["width"] / 2 + 3, dot["y"] - 25)
    assert ranges.locator("output").inner_text().startswith("squared: ")

    before, touch = page.evaluate("scrollY"), page.context.new_cdp_session(page)
    for step, kind in enumerate(["touchStart", *["touchMove"] * 6]):
        touch.send(
            "Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": 200, "y": 400 + 25 * step}]}
        )
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.wait_for_function(f"() => scrollY < {before - 50}", timeout=5000)


def test_the_keyboard_reaches_a_charts_values(show):
    page = show()
    latency = chart(page, "timing")
    latency.focus()
    for key, iteration in (("End", 19), ("ArrowLeft", 18), ("Home", 0)):
        page.keyboard.press(key)
        assert latency.locator("output").inner_text().startswith(f"iteration {iteration}: ")


def brightness(colour):
    return sum(map(int, re.findall(r"\d+", colour)[:3])) / 3


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_stands_out_in_both_themes(show, scheme):
    page = show(color_scheme=scheme)

    def style(selector, name):
        return brightness(
            page.locator(selector).first.evaluate(f"element => getComputedStyle(element).{name}")
        )

    assert (style("section", "backgroundColor") < 60) == (scheme == "dark")
    for ink, name, paper in (
        ("td", "color", "section"),
        (".x-tick", "fill", "section"),
        (".verdict b", "color", ".verdict"),
    ):
        assert abs(style(ink, name) - style(paper, "backgroundColor")) > 100


def test_in_firefox(failed_run, monkeypatch):
    program, driver = (
        shutil.which("firefox-esr") or shutil.which("firefox"),
        os.environ.get("GECKODRIVER") or shutil.which("geckodriver"),
    )
    if not (program and driver):
        pytest.skip("needs Firefox and geckodriver")
    from selenium import webdriver
    from selenium.webdriver.common.keys import Keys

    monkeypatch.setenv("SE_OFFLINE", "true")
    options = webdriver.FirefoxOptions()
    options.binary_location = program
    options.add_argument("--headless")
    options.set_preference("layout.css.prefers-color-scheme.content-override", 0)  # Dark.
    with webdriver.Firefox(options, webdriver.FirefoxService(driver)) as firefox:
        firefox.set_window_size(500, 900)
        firefox.get(Path("page.html").resolve().as_uri())

        def find(selector):
            return firefox.find_element("css selector", selector)

        assert find(".check").text.split("\n") == [
            "Failed",
            "range: FAILED, 1 of 13 tensors not within ±1e+04",
        ]
        assert brightness(find("section").value_of_css_property("background-color")) < 60
        assert firefox.execute_script("return document.documentElement.scrollWidth <= innerWidth")
        find("[data-key=range] .chart").send_keys(Keys.END)
        assert find("[data-key=range] output").text.startswith("scores: ")
        dot, frame = find("[data-key=range] .plot .alarm.dots"), find("[data-key=range] .frame")
        assert (
            frame.rect["y"] < dot.rect["y"] + dot.rect["height"] / 2 < frame.rect["y"] + frame.rect["height"]
        )
        find("[data-key=range] input").send_keys("squared")
        assert find("[data-key=range] .table:last-of-type tr:not([hidden]) td").text.startswith("squared")
        if folder := os.environ.get("LAR_SCREENSHOTS"):
            firefox.get_full_page_screenshot_as_file(f"{folder}/firefox.png")
