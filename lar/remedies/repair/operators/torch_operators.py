"""PyTorch's own operators that an export has left, and that ONNX has plain equivalents of."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx

from lar.remedies.opsets.draft import NodeDraft
from lar.remedies.opsets.spelled_out import FORMULAS
from lar.remedies.remedy import Change
from lar.remedies.repair.node_repair import redraft
from lar.remedies.repairing import Repair
from lar.remedies.tools.validity import has_operator
from lar.remedies.working_copy import WorkingCopy

_UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Gelu HardSwish IsNaN Log Mish Neg
    Reciprocal Relu Round Sigmoid Sign Sin Sinh Sqrt Tan Tanh""".split()  # noqa: SIM905
NAMESAKES = {
    **{(op_type.lower(), 1): op_type for op_type in _UNARY},
    **{(op_type.lower(), 2): op_type for op_type in ("Add", "Mul", "Sub")},
    **{(name, 2): "MatMul" for name in ("bmm", "matmul", "mm")},
    ("maximum", 2): "Max",
    ("minimum", 2): "Min",
}
"""The operator that does the same as one of PyTorch's with so many inputs and no settings."""


class AtenOperators(Repair):
    name = "aten-operators"
    cause = "The export has left operators of PyTorch's own, which the engine does not have."
    cure = "They are written in ONNX's operators."
    order = 34  # A later remedy brings the new nodes into the model's opset.
    is_for_invalid = settles_meaning = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        def is_left(node: onnx.NodeProto) -> bool:
            is_torch = node.domain in ("aten", "org.pytorch.aten", "mmcv") and not has_operator(model, node)
            return len(node.output) == 1 and (node.op_type == "ATen" or is_torch)

        return redraft(model.proto, _spell_out, is_left)


def _spell_out(draft: NodeDraft) -> str | None:
    node = draft.node
    name = draft.pop("operator", node.op_type.encode()).decode().removeprefix("aten::").removesuffix("_")
    draft.pop("overload_name")
    node.domain = ""
    if (op_type := NAMESAKES.get((name, len(node.input)))) and not node.attribute:
        draft.become(op_type, *node.input)
    elif name in SPELLINGS:
        count, settings, spell = SPELLINGS[name]
        spell(draft, *_arguments(draft, count, settings))
    else:
        return None
    return f"was {name}"


def _arguments(draft: NodeDraft, count: int, settings: dict[str, Any]) -> list[Any]:
    """Return so many tensors, and then the settings, which an export gives as attributes or as constants."""
    tensors, rest = draft.node.input[:count], draft.node.input[count:]
    values = [draft.pop(name, default) for name, default in settings.items()]
    for index, known in enumerate(map(draft.values_of, rest[: len(values)])):
        values[index] = None if known is None or known.size != 1 else known.item()
    draft.pop("cudnn_enable")
    is_whole = len(tensors) == count and all(tensors) and not any(rest[len(values) :])
    if None in values or draft.node.attribute or not is_whole:
        raise draft.refusal("lar does not know its arguments")
    return [*tensors, *values]


def _layer_norm(draft: NodeDraft, x: str, scale: str, bias: str, shape: Any, epsilon: float) -> None:
    def mean(name: str) -> str:
        axes = list(range(-np.size(shape), 0))
        if draft.target < 18:
            return draft.add("ReduceMean", name, axes=axes)
        return draft.add("ReduceMean", name, draft.constant(axes))

    centred = draft.add("Sub", x, mean(x))
    variance = draft.add("Add", mean(draft.add("Mul", centred, centred)), draft.like_input(epsilon))
    draft.become("Add", draft.add("Mul", draft.add("Div", centred, draft.add("Sqrt", variance)), scale), bias)


def _grid_sampler(draft: NodeDraft, x: str, grid: str, mode: int, padding: int, aligns: int) -> None:
    modes = ("linear", "nearest", "cubic") if draft.target >= 20 else ("bilinear", "nearest", "bicubic")
    outside = ("zeros", "border", "reflection")[padding]
    draft.become("GridSample", x, grid, mode=modes[mode], padding_mode=outside, align_corners=int(aligns))


def _triangle(upper: int) -> Callable[..., None]:
    return lambda draft, x, diagonal: draft.become("Trilu", x, draft.constant(diagonal), upper=upper)


SPELLINGS: dict[str, tuple[int, dict[str, Any], Callable[..., None]]] = {
    "cumsum": (1, {"dim": None}, lambda draft, x, axis: draft.become("CumSum", x, draft.constant(axis))),
    "expm1": (1, {}, lambda draft, _: FORMULAS["Expm1"](draft)),
    "grid_sampler": (
        2,
        dict.fromkeys(("interpolation_mode", "padding_mode", "align_corners")),
        _grid_sampler,
    ),
    "hardsigmoid": (1, {}, lambda draft, x: draft.become("HardSigmoid", x, alpha=1 / 6)),
    "layer_norm": (3, {"normalized_shape": None, "eps": 1e-5}, _layer_norm),
    "log1p": (1, {}, lambda draft, _: FORMULAS["Log1p"](draft)),
    "rsqrt": (1, {}, lambda draft, x: draft.become("Reciprocal", draft.add("Sqrt", x))),
    "silu": (1, {}, lambda draft, x: draft.become("Mul", x, draft.add("Sigmoid", x))),
    "tril": (1, {"diagonal": 0}, _triangle(0)),
    "triu": (1, {"diagonal": 0}, _triangle(1)),
}
"""For each operator, the number of its tensors, its settings with their defaults, and its rewrite."""
