"""One model for every format: it returns its input, so a file can go in, be fed, and be expected."""

import pytest

from support import run, save


@pytest.fixture
def echo():
    """Save the model for an input like `float[n,3]`, and return its path."""
    return lambda declared: save(f"g ({declared} x) => ({declared} y) {{ y = Identity(x) }}", opset=23, ir=11)


@pytest.fixture
def given(echo, fed):
    """Return the value that a source gives to --input."""
    return lambda declared, source, **flags: fed(echo(declared), input=source, **flags)["x"]


@pytest.fixture
def items(echo, iterations):
    """Return the value of each iteration that a source gives to --feed."""

    def feed(declared, source, **flags):
        return [each.inputs["x"] for each in iterations(echo(declared), feed=source, iter=None, **flags)]

    return feed


@pytest.fixture
def meets(echo):
    """Say whether an output with these values passes --expect, with no tolerance. They may be a feed."""

    def check(declared, values, source, way="input", **flags):
        report = run(echo(declared), **{way: {"x": values}, "expect": source, "rtol": 0, "atol": 0, **flags})
        assert report["expect"]["passed"] == (report["exit_code"] == 0)
        return report["expect"]["passed"]

    return check
