"""The table of built-in rules, and ways to enter one."""

from collections.abc import Callable

from lar.graph import Backward, GradientRule, Ref

Slope = Callable[[Backward, Ref, Ref], Ref]
"""The derivative of an elementwise function, from its input and its output."""

RULES: dict[str, GradientRule] = {}


def rule(*operators: str) -> Callable[[GradientRule], GradientRule]:
    def enter(function: GradientRule) -> GradientRule:
        RULES.update(dict.fromkeys(operators, function))
        return function

    return enter


def slope(*operators: str) -> Callable[[Slope], Slope]:
    def enter(function: Slope) -> Slope:
        rule(*operators)(lambda b: [b("Mul", b.grad, function(b, b.inputs[0], b.outputs[0]))])
        return function

    return enter
