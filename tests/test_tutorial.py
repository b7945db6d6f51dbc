"""The plugin tutorial shows the example's own code."""

import re

from support import ROOT

EXAMPLE = ROOT / "examples/lar-dead-activations"


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs/plugins.md").read_text("utf-8"), re.DOTALL)


def lines(source):
    return list(filter(None, source.splitlines()))


def example(name):
    return (EXAMPLE / name).read_text("utf-8")


def test_the_steps_add_up_to_the_module():
    assert lines("".join(blocks("py")[:-1])) == lines(example("lar_dead_activations.py"))


def test_the_test_is_one_of_the_example():
    for paragraph in blocks("py")[-1].split("\n\n\n"):
        assert paragraph in example("tests/test_dead_activations.py")


def test_the_package_is_the_example():
    assert blocks("toml") == [example("pyproject.toml")]
