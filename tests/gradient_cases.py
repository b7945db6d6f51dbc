"""For each operator with a gradient rule, a maker of seeded random nodes."""

import math
from dataclasses import dataclass, field

import numpy as np

from lar.engine.versions import RELEASE
from lar_plugins.transform.train.rules import RULES

GAP = 0.04
"""Between any two values of a case, and from them to the kinks at multiples of it."""
CASES = {}


@dataclass
class Fixed:
    """An input that takes no gradient. Other arrays are weights."""

    value: np.ndarray


@dataclass
class Case:
    inputs: list
    attributes: dict = field(default_factory=dict)
    opsets: tuple = (11, 13, 18, 21)
    outputs: int = 1


class Dice:
    def __init__(self, *seed):
        self.rng = np.random.default_rng(seed)
        self._levels = iter(self.rng.permutation(np.arange(-40, 40)))

    def int(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def ints(self, count, low, high):
        return [self.int(low, high) for _ in range(count)]

    def pick(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def shape(self, least=1, most=3):
        return self.ints(self.int(least, most), 1, 3)

    def axis(self, shape):
        return self.int(-len(shape), len(shape) - 1)

    def axes(self, shape):
        chosen = self.rng.permutation(len(shape))[: self.int(1, len(shape))]
        return [int(axis) - self.pick(0, len(shape)) for axis in chosen]

    def narrower(self, shape):
        """A shape that broadcasts to this one."""
        return [self.pick(1, size, size) for size in shape][self.int(0, len(shape)) :]

    def normal(self, shape):
        return self.rng.normal(0, 1, shape).astype(np.float32)

    def positive(self, shape):
        return self.rng.uniform(0.5, 2, shape).astype(np.float32)

    def distinct(self, shape):
        levels = [next(self._levels) for _ in range(math.prod(shape))]
        return ((np.reshape(levels, shape) + 0.5) * GAP).astype(np.float32)

    def shuffled(self, shape):
        return (self.rng.permutation(math.prod(shape)).reshape(shape) * GAP / 2 - 1).astype(np.float32)


def ints(values):
    return Fixed(np.array(values, np.int64))


def floats(values):
    return Fixed(np.array(values, np.float32))


def case(*operators, count=3):
    def enter(function):
        CASES.update(dict.fromkeys(operators, (function, count)))
        return function

    return enter


@case(*["Abs", "Neg", "Exp", "Erf", "Sin", "Cos", "Atan", "Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "Identity", "Dropout", "Sign", "Ceil", "Floor"], count=2)  # fmt: skip
def unary(d, op):
    return Case([d.distinct(d.shape())])


@case("HardSwish", "Mish", "Round", "Hardmax", "com.microsoft.Gelu", count=2)
def newer_unary(d, op):
    return Case([d.distinct([3, 4]) * 3 + 0.005], opsets=(18, 21))


@case("Log", "Sqrt", "Reciprocal", "Tan", count=2)
def of_positive(d, op):
    return Case([d.positive(d.shape()) / 2 + 0.2])


@case(
    "LeakyRelu", "Elu", "Celu", "Selu", "HardSigmoid", "ThresholdedRelu", "Swish", "com.microsoft.QuickGelu"
)
def with_alpha(d, op):
    return Case(
        [d.distinct([3, 4])], d.pick({}, {"alpha": 0.4}, {"alpha": 1.2}), {"Swish": (24,)}.get(op, (13, 21))
    )


@case("Gelu", count=4)
def gelu(d, op):
    return Case([d.normal(d.shape())], {"approximate": d.pick("none", "tanh")}, (20, 21))


@case("com.microsoft.BiasGelu", "com.microsoft.FastGelu", count=2)
def gelu_with_bias(d, op):
    return Case([d.normal([*d.shape(), 3]), d.normal([3])])


@case("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Sum", "Mean", count=6)
def broadcasting(d, op):
    shape, values = d.shape(0, 3), d.positive if op in ("Div", "Pow") else d.distinct
    shapes = [d.narrower(shape) for _ in range(d.int(1, 3) if op in ("Max", "Min", "Sum", "Mean") else 2)]
    if op == "Pow":
        exponent = d.pick(floats(2), floats(3), floats(-0.5), d.positive([2, *shape]))
        return Case([values(shape), exponent])
    if op in ("Max", "Min"):  # A scalar there is taken for a bound.
        shapes = [[2, *(d.pick(1, size) for size in shape[:2])] for _ in shapes]
    return Case([values(each) for each in shapes])


@case("PRelu")
def prelu(d, op):
    return Case([d.distinct(shape := d.shape()), d.normal(d.narrower(shape))])


@case("Where")
def where(d, op):
    shape = [*d.shape(), 2]
    return Case(
        [Fixed(d.normal(d.narrower(shape)) > 0), d.normal(shape), d.normal([*d.narrower(shape[:-1]), 2])]
    )


@case("Clip", count=5)
def clip(d, op):
    if d.int(0, 2):
        return Case([d.distinct([3, 4]), d.pick(None, floats(-0.4)), d.pick(None, floats(0.8))])
    return Case([d.distinct([3, 4])], {"min": -0.4, "max": 0.8}, (9,))


@case("Cast", "CastLike", count=1)
def cast(d, op):
    x = d.normal(d.shape()).astype(np.float64)
    return Case([x], {"to": 1}) if op == "Cast" else Case([x, floats(0)], opsets=(18,))


@case("EyeLike", "RandomNormalLike", "RandomUniformLike", count=1)
def of_the_shape_alone(d, op):
    constant = {"EyeLike": {}, "RandomNormalLike": {"scale": 1e-12}, "RandomUniformLike": {"high": 1e-12}}
    return Case([d.normal([2, 3])], constant[op])


@case("Softmax", "LogSoftmax", count=10)
def softmax(d, op):
    shape = d.ints(d.int(2, 4), 2, 3)
    return Case(
        [d.normal(shape)], d.pick({}, {"axis": d.axis(shape)}, {"axis": d.axis(shape)}), (9, 11, 13, 21)
    )


@case("MatMul", count=24)
def matmul(d, op):
    batch, (m, k, n) = d.shape(0, 2), d.ints(3, 1, 3)
    left, right = [*d.narrower(batch), m, k], [*d.narrower(batch), k, n]
    return Case([d.normal(d.pick([k], left, left, left)), d.normal(d.pick([k], right, right, right))])


@case("Gemm", count=10)
def gemm(d, op):
    (m, k, n), (turn_a, turn_b) = d.ints(3, 1, 4), d.ints(2, 0, 1)
    inputs = [d.normal([k, m] if turn_a else [m, k]), d.normal([n, k] if turn_b else [k, n])]
    settings = {"transA": turn_a, "transB": turn_b, "alpha": d.pick(1.0, 0.5), "beta": d.pick(1.0, -2.0)}
    return Case([*inputs, d.pick(None, d.normal(d.narrower([m, n])), d.normal([n]))], settings)


@case("Einsum", count=12)
def einsum(d, op):
    equation = d.pick(
        "bij,bjk->bik", "ij,kj", "ij->i", "...ij,...jk->...ik", "bhid,bhjd->bhij", "i,j,ik->j", "...i,i"
    )
    sizes = dict(zip("bhijkd.", d.ints(7, 1, 3), strict=True))
    terms = equation.partition("->")[0].replace("...", "..").split(",")
    shapes = [[d.pick(1, sizes[c]) if c == "." else sizes[c] for c in term] for term in terms]
    return Case(list(map(d.normal, shapes)), {"equation": equation}, (13, 21))


@case("Attention", count=10)
def attention(d, op):
    (batch, groups, shared, length, keys), size = d.ints(5, 1, 3), d.int(2, 3)
    shapes = [(batch, groups * shared, length, size), (batch, groups, keys, size), (batch, groups, keys, 2)]
    settings = d.pick({}, {"scale": 0.7}) | d.pick({}, {"softcap": 1.5}) | {"is_causal": d.int(0, 1)}
    if d.int(0, 1):
        shapes = [(batch, rows, heads * width) for _, heads, rows, width in shapes]
        settings |= {"q_num_heads": groups * shared, "kv_num_heads": groups}
    allowed = Fixed((d.normal([length, keys]) > 0) | (np.arange(keys) == 0))
    mask = d.pick(None, allowed, d.normal([length, keys]), d.normal([batch, 1, length, keys]))
    if (
        RELEASE < (1, 28) and mask is not None
    ):  # These cap the scores after adding the mask, against ONNX's order.
        settings.pop("softcap", None)
    return Case([*map(d.normal, shapes), mask], settings, (23, 24))


@case("RotaryEmbedding", count=4)
def rotary_embedding(d, op):
    settings = {"interleaved": d.int(0, 1), "rotary_embedding_dim": 4, "num_heads": 2}
    tables = [floats(d.normal([5, 2])) for _ in "cs"]
    x = d.normal(d.pick([2, 2, 3, 6], [2, 3, 12]))
    return Case([x, *tables, ints(d.rng.integers(0, 5, [2, 3]))], settings, (23,))


def windows(d, axes, *, dilates=True):
    """Attributes, and the size of an image that they fit."""
    kernel, same = d.ints(axes, 1, 3), d.pick(None, None, None, "VALID", "SAME_UPPER", "SAME_LOWER")
    gaps = d.ints(axes, 1, 2 if dilates and same in (None, "VALID") else 1)
    padding = {"auto_pad": same} if same else {"pads": [d.int(0, size - 1) for size in kernel * 2]}
    settings = {"kernel_shape": kernel, "strides": d.ints(axes, 1, 3), **padding}
    image = [(size - 1) * gap + d.int(1, 4) for size, gap in zip(kernel, gaps, strict=True)]
    return settings | ({"dilations": gaps} if dilates else {}), image


@case("Conv", "ConvTranspose", count=40)
def conv(d, op):
    axes, groups, (depth, height) = d.pick(1, 2, 2, 2, 3), d.int(1, 3), d.ints(2, 1, 2)
    settings, image = windows(d, axes)
    kernel = settings["kernel_shape"] if d.int(0, 1) else settings.pop("kernel_shape")
    filters = [groups * height, depth] if op == "Conv" else [groups * depth, height]
    if op == "ConvTranspose":
        image = [size + 2 for size in image]
        if "pads" in settings and d.int(0, 3) == 0:
            spans = zip(image, settings["strides"], kernel, settings["dilations"], strict=True)
            settings["output_shape"] = [
                max(n, (n - 1) * s + (k - 1) * gap + 1 - d.int(0, 2)) for n, s, k, gap in spans
            ]
            del settings["pads"]
        elif "pads" in settings:
            settings["output_padding"] = [d.int(0, stride - 1) for stride in settings["strides"]]
    inputs = [d.normal([d.int(1, 2), groups * depth, *image]), d.normal([*filters, *kernel]) / 2]
    return Case([*inputs, d.pick(None, d.normal([groups * height]))], settings | {"group": groups})


@case("MaxPool", "AveragePool", count=24)
def pool(d, op):
    is_new = d.int(0, 1)
    settings, image = windows(d, d.pick(1, 2, 2, 3), dilates=is_new)
    if "pads" in settings:
        settings["ceil_mode"] = d.int(0, 1)
    if "SAME" in settings.get("auto_pad", ""):
        settings["strides"] = list(map(min, settings["strides"], settings["kernel_shape"]))
    settings |= {"count_include_pad" if op == "AveragePool" else "storage_order": d.int(0, 1)}
    if (
        RELEASE < (1, 25) and is_new and "auto_pad" in settings
    ):  # 1.24 leaves out padding at the end of an axis.
        settings |= {"count_include_pad": 0} if op == "AveragePool" else {}
    image = [size + 1 for size in image]
    return Case([d.shuffled([*d.ints(2, 1, 2), *image])], settings, (19, 22) if is_new else (11, 18))


@case("GlobalAveragePool", "GlobalMaxPool")
def global_pool(d, op):
    return Case([d.shuffled(d.shape(3, 4))])


@case("BatchNormalization", count=6)
def batch_normalization(d, op):
    shape = d.shape(2, 4)
    scale, bias, mean = d.normal([3, shape[1]])
    inputs = [d.normal(shape), scale, bias, floats(mean), floats(d.positive(shape[1]))]
    return Case(inputs, d.pick({}, {"epsilon": 0.3}), (9, 14, 15, 21))


@case("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization", count=6)
def layer_normalization(d, op):
    axis = d.axis(shape := [*d.shape(), 4])
    bias = [d.pick(None, d.normal(shape[axis:]))] if op == "LayerNormalization" else []
    opsets = {"LayerNormalization": (17, 21), "RMSNormalization": (23,)}.get(op, (18,))
    return Case(
        [d.normal(shape), d.normal(shape[axis:]), *bias], {"axis": axis, "epsilon": d.pick(1e-5, 0.3)}, opsets
    )


@case("com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization")
def skip_layer_normalization(d, op):
    shape = [*d.shape(2, 2), 5]
    vectors = [d.pick(None, d.normal([5])) for _ in range(1 if "Simplified" in op else 2)]
    return Case([d.normal(shape), d.normal(shape), d.normal([5]), *vectors], {"epsilon": 0.1})


@case("InstanceNormalization", "GroupNormalization", count=4)
def group_normalization(d, op):
    inputs = [d.normal([d.int(1, 2), 4, *d.shape(0, 1), 4]), d.normal([4]), d.normal([4])]
    return (
        Case(inputs, {"num_groups": d.pick(1, 2, 4)}, (21,))
        if "Group" in op
        else Case(inputs, {"epsilon": 0.1})
    )


@case("LpNormalization", count=4)
def lp_normalization(d, op):
    return Case([d.positive([3, 4]) * np.sign(d.normal([3, 4]))], {"p": d.int(1, 2), "axis": d.int(-2, 1)})


@case("LRN")
def lrn(d, op):
    return Case(
        [d.normal([2, 5, 2, 2])],
        {"size": d.pick(1, 3, 5), "alpha": 0.5, "beta": d.pick(0.75, 0.4), "bias": 2.0},
    )


@case(*[name for name in RULES if name.startswith("Reduce")], count=5)
def reduction(d, op):
    shape, keep = d.shape(), {"keepdims": d.int(0, 1)}
    x = d.positive(shape) if op in ("ReduceLogSum", "ReduceL2") else d.distinct(shape)
    if op == "ReduceProd":
        x = np.where(d.normal(shape) > 1, 0, x)
    if d.int(0, 1):
        return Case([x], keep | d.pick({}, {"axes": d.axes(shape)}, {"axes": d.axes(shape)}), (11,))
    return Case([x, d.pick(None, ints(d.axes(shape)), ints(d.axes(shape)))], keep, (18, 21))


@case("CumSum", count=4)
def cumulative_sum(d, op):
    return Case([d.normal([3, 4]), ints(d.int(-2, 1))], {"reverse": d.int(0, 1), "exclusive": d.int(0, 1)})


@case("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile", count=4)
def rearranging(d, op):
    x = d.normal(shape := [*d.shape(), 1])
    return {
        "Reshape": Case([x, ints([0, -1])]),
        "Flatten": Case([x], {"axis": d.axis(shape)}),
        "Squeeze": d.pick(Case([x], {"axes": [-1]}, (11,)), Case([x, ints([-1])], opsets=(13, 21))),
        "Unsqueeze": d.pick(Case([x], {"axes": [0, -1]}, (11,)), Case([x, ints([1])], opsets=(13, 21))),
        "Transpose": Case([x], d.pick({}, {"perm": d.rng.permutation(len(shape)).tolist()}, {"perm": [*range(1, len(shape)), 0]})),
        "Expand": Case([x, ints([*d.narrower([2, *shape[:-1]]), 3])]),
        "Tile": Case([x, ints(d.ints(len(shape), 1, 3))]),
    }[op]  # fmt: skip


@case("Concat", "Split", count=4)
def joining(d, op):
    axis, sizes = d.axis(shape := d.shape()), d.ints(d.int(1, 3), 1, 3)
    parts = [d.normal([size if n == axis % len(shape) else s for n, s in enumerate(shape)]) for size in sizes]
    if op == "Concat":
        return Case(parts, {"axis": axis})
    whole = np.concatenate(parts, axis)
    old = Case([whole], {"axis": axis, "split": sizes}, (11,), len(sizes))
    return d.pick(old, Case([whole, ints(sizes)], {"axis": axis}, (13, 21), len(sizes)))


@case("DepthToSpace", "SpaceToDepth", count=4)
def blocks(d, op):
    mode = {"mode": d.pick("DCR", "CRD")} if op == "DepthToSpace" else {}
    return Case([d.normal([2, 8, 2, 4])], {"blocksize": 2, **mode})


@case("Trilu")
def triangle(d, op):
    return Case([d.normal([2, 3, 4]), d.pick(None, ints(d.int(-1, 1)))], {"upper": d.int(0, 1)}, (14, 21))


@case("Gather", "GatherElements", count=10)
def gather(d, op):
    axis = d.axis(shape := d.shape())
    wanted = (
        d.shape(0, 2)
        if op == "Gather"
        else [4 if n == axis % len(shape) else d.int(1, s) for n, s in enumerate(shape)]
    )
    return Case([d.normal(shape), ints(d.rng.integers(-shape[axis], shape[axis], wanted))], {"axis": axis})


@case("GatherND", "Compress", "TopK")
def picking(d, op):
    x = d.distinct([3, 3, 3])
    return {
        "GatherND": Case([x, ints(d.rng.integers(-3, 3, [3, 4, d.int(1, 2)]))], {"batch_dims": d.int(0, 1)}, (13,)),
        "Compress": Case([x, Fixed(np.array([True, False, True]))], d.pick({}, {"axis": 1})),
        "TopK": Case([x, ints([2])], {"axis": d.int(-3, 2), "largest": d.int(0, 1)}, outputs=2),
    }[op]  # fmt: skip


@case("ScatterND", "ScatterElements", count=4)
def scatter(d, op):
    reduction = d.pick("none", "add")
    rows = d.rng.permutation(4)[:3] if reduction == "none" else d.rng.integers(0, 2, 3)
    indices = rows[:, None] if op == "ScatterND" else np.stack([rows, rows[::-1]], 1)
    return Case([d.normal([4, 2]), ints(indices), d.normal([3, 2])], {"reduction": reduction}, (16, 21))


@case("Slice", count=16)
def sliced(d, op):
    axes = d.axes(shape := d.ints(d.int(1, 3), 4, 5))
    steps = d.pick(None, None, [d.pick(1, 2, -1, -2) for _ in axes])
    ends = [(d.pick(0, 1, -4, -99), d.pick(3, -1, 99, 2**62)) for _ in axes]
    starts, stops = zip(
        *(pair[:: 1 if step > 0 else -1] for pair, step in zip(ends, steps or [1] * 3, strict=False)),
        strict=True,
    )
    if not steps and d.int(0, 2) == 0:
        return Case(
            [d.normal(shape)], {"starts": starts, "ends": stops, "axes": [a % len(shape) for a in axes]}, (9,)
        )
    return Case(
        [
            d.normal(shape),
            ints(starts),
            ints(stops),
            d.pick(None, ints(axes), ints(axes)),
            steps and ints(steps),
        ]
    )


@case("Pad", count=10)
def pad(d, op):
    mode, x = d.pick("constant", "constant", "reflect", "edge", "wrap"), d.normal([3, 4, 3])
    least, fill = (-1, floats(0.5)) if mode == "constant" else (0, None)
    if mode == "wrap" or d.int(0, 1):
        return Case([x, ints(d.ints(4, least, 2)), fill, ints([-1, 0])], {"mode": mode}, (19, 21))
    return Case([x, ints(d.ints(6, least, 2)), fill], {"mode": mode})


@case("Resize", count=24)
def resize(d, op):
    x = d.normal([d.int(1, 2), 2, *d.ints(2, 3, 5)])
    settings = {
        "mode": d.pick("nearest", "linear", "cubic"),
        "coordinate_transformation_mode": d.pick(
            "half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"
        ),
    }
    scales, sizes = [d.pick(0.7, 1, 1.5, 2) for _ in "hw"], d.ints(2, 2, 8)
    return d.pick(
        Case([x, None, floats([1, 1, *scales])], settings, (13, 19)),
        Case([x, None, None, ints([*x.shape[:2], *sizes])], settings, (13, 19)),
        Case([x, None, floats(scales)], settings | {"axes": [2, 3]}, (19,)),
    )
