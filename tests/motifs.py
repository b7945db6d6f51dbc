"""The motifs of random graphs. Each takes a `Composer` and a tensor, and returns the tensor that it makes."""

import numpy as np
from composing import Unfit
from onnx import helper

END = 2**63 - 1
FLOAT, INT64, BOOL = 1, 7, 9


def constant(g, x):
    """Return a weight that varies along one axis at most, and may have more axes than x."""
    shape, axis = [1] * g.rank(x), g.pick(1 % g.rank(x), g.rank(x) - 1, g.axis(x) % g.rank(x))
    shape[axis] = g.shape(x)[axis] or 1
    shape = g.pick(shape, shape, shape[axis:], shape[axis:], [], [1], [1, *shape])
    return g.pick(np.ones(shape), *[1.5 + np.tanh(g.weight(*shape))] * 4, -2 + np.tanh(g.weight(*shape)))


def scaling(g, x):
    for _ in range(g.pick(1, 1, 2, 3)):
        if g.maybe(0.2):
            x = g.op("BatchNormalization", x, *(0.1 + abs(g.weight(g.size(x, 1))) for _ in range(4)))
        elif g.maybe(0.25):
            x = g.op("Div", x, constant(g, x))
        else:
            x = g.either_way(g.pick("Add", "Mul", "Sub"), x, constant(g, x))
    return x


def activation(g, x):
    op, either_way = g.op, g.either_way
    return g.pick(
        lambda: op(g.pick("Relu", "Sigmoid", "Tanh", "Softplus", "Mish", "Elu", "HardSigmoid", "Neg"), x),
        lambda: op("Div", either_way("Mul", x, op("Clip", op("Add", x, 3.0), 0.0, g.pick(6.0, 5.9))), 6.0),
        lambda: op("Div", x, op("Add", op("Exp", op("Neg", x)), 1.0)),
        lambda: op("Mul", op("Add", op("Erf", op("Mul", x, 0.70710678)), 1.0), op("Div", x, 2.0)),
        lambda: op("Where", op("Greater", x, g.pick(0.0, 0.1)), x, op("Mul", x, constant(g, x))),
        lambda: op("Min", op("Max", x, constant(g, x)), 6.0),
        lambda: op("PRelu", x, g.weight(*g.pick([1], [g.size(x, 1), *[1] * (g.rank(x) - 2)]))),
        lambda: op("Pow", op("Add", op("Abs", x), 0.5), g.pick(0.5, -0.5, 1.5, -1.0, 4.0, 1.0)),
    )()


def window(g, axes, *, has_dilations=True):
    kernel = g.pick(*[[size] * axes for size in (1, 1, 3, 3, 5)], [g.pick(1, 2, 3, 4) for _ in range(axes)])
    settings = {"kernel_shape": kernel}
    if g.maybe(0.3):
        settings["strides"] = [g.pick(1, 2, 3) for _ in kernel]
    if g.maybe(0.2):
        return settings | {"auto_pad": g.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
    if has_dilations and g.maybe(0.2):
        settings["dilations"] = [g.pick(1, 2) for _ in kernel]
    pads = g.pick(*[[size // 2 for size in kernel] * 2] * 2, [g.pick(*range(size)) for size in kernel * 2])
    return settings | {"pads": pads}


def convolution(g, x, outputs=None, settings=None, op_type="Conv"):
    channels = g.size(x, 1)
    if g.rank(x) < 3:
        raise Unfit
    settings, group = settings or window(g, g.rank(x) - 2), g.pick(1, 1, 1, 1, 2, channels // 2, channels)
    outputs = outputs or g.pick(1, 2, 4, 8, 10, 16, 64, channels, channels)
    if not group or outputs % group or channels % group:
        group = 1
    first = (outputs, channels // group) if op_type == "Conv" else (channels, outputs // group)
    weight, bias = g.weight(*first, *settings["kernel_shape"]), g.weight(outputs)
    if g.maybe(0.15) and op_type == "Conv":
        weight[::2] = bias[::2] = 0
    return g.op(op_type, x, weight, *g.pick([bias], []), group=group, **settings)


def transposed_convolution(g, x):
    return convolution(g, x, op_type="ConvTranspose")


def branches(g, x):
    if g.rank(x) < 3:
        raise Unfit
    settings, channels = window(g, g.rank(x) - 2), g.size(x, 1)
    sources = [x, x] if g.maybe(0.7) else halves(g, x)
    parts = [convolution(g, each, channels, g.pick(settings, None)) for each in sources]
    if g.maybe():
        return g.op("Concat", *parts, axis=g.pick(1, 1, 0, 1 - g.rank(x)))
    total = g.op("Add", *parts)
    return g.either_way("Add", total, g.pick(x, scaling(g, x))) if g.maybe() else total


def halves(g, x):
    return g.op("Split", x, outputs=2, axis=1, **({"num_outputs": 2} if g.opset >= 18 else {}))


def gated_halves(g, x):
    return g.op("Mul", *halves(g, activation(g, convolution(g, x, 16))))


def pool(g, x):
    if g.rank(x) < 3:
        raise Unfit
    settings = window(g, g.rank(x) - 2, has_dilations=False) | {"ceil_mode": int(g.maybe(0.2))}
    if g.maybe():
        return g.op("MaxPool", x, **settings)
    return g.op("AveragePool", x, count_include_pad=g.pick(0, 1), **settings)


def padded(g, x):
    pads = [g.pick(0, 1, 2) if axis > 1 else 0 for _ in range(2) for axis in range(g.rank(x))]
    x = g.op("Pad", x, pads, *g.pick([], [], [0.0], [1.0]), mode=g.pick("constant", "constant", "edge"))
    return g.pick(convolution, convolution, pool)(g, x)


def resize(g, x):
    if g.rank(x) != 4:
        raise Unfit
    scales = np.array([1, 1, g.pick(1, 2, 3, 1.5), g.pick(2, 3)], np.float32)
    return g.op(
        "Resize", x, np.zeros(0, np.float32), scales, mode=g.pick("nearest", "nearest", "linear"),
        coordinate_transformation_mode=g.pick("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"),
        nearest_mode=g.pick("round_prefer_floor", "round_prefer_ceil", "floor"),
    )  # fmt: skip


def excitation(g, x):
    x = convolution(g, x, 8)
    gate = g.op("Sigmoid", convolution(g, g.along("ReduceMean", x, [2, 3]), 8, {"kernel_shape": [1, 1]}))
    gated = g.either_way("Mul", x, gate)
    return g.either_way("Add", x, gated) if g.maybe() else gated


def linear(g, x):
    inputs, outputs = g.size(x, -1), g.pick(1, 4, 16, 40, g.size(x, -1))
    if g.rank(x) == 2 and g.maybe(0.7):
        turned, factors = g.pick(0, 1), g.pick({}, {}, {"alpha": 0.5}, {"beta": 2.0})
        weight = g.weight(outputs, inputs) if turned else g.weight(inputs, outputs)
        bias = g.pick([], [g.weight(outputs)], [g.weight(1, outputs)], [g.weight(1)])
        return g.op("Gemm", x, weight, *bias, transB=turned, **factors)
    weight = g.weight(*g.pick(*[(inputs, outputs)] * 5, (1, inputs, outputs), (inputs,)))
    if g.maybe(0.15):
        weight[..., ::2] = 0
    product = g.op("MatMul", x, weight)
    return g.either_way("Add", product, g.weight(outputs)) if g.maybe(0.4) else product


def adapter(g, x):
    return g.op(g.pick("Add", "Add", "Mul"), linear(g, x), linear(g, g.pick(x, linear(g, x))))


def einsum(g, x):
    labels = "abcdefgh"[: g.rank(x)]
    shared = [label for label, size in zip(labels, g.shape(x), strict=True) if size and g.maybe(0.6)]
    other, operand = g.pick(labels, [*shared, "z"]), x
    if other is not labels:
        g.random.shuffle(other)
        operand = g.weight(*(5 if label == "z" else g.size(x, labels.index(label)) for label in other))
    result = [label for label in dict.fromkeys([*labels, *other]) if g.maybe(0.7)]
    g.random.shuffle(result)
    return g.op("Einsum", x, operand, equation=f"{labels},{''.join(other)}->{''.join(result)}")


def some_axes(g, x):
    axes = {g.axis(x) % g.rank(x) for _ in range(g.pick(1, 1, 2))}
    return g.pick([-1], sorted(axes), [axis - g.rank(x) for axis in axes], list(range(2, g.rank(x))) or [0])


def reduction(g, x):
    if g.maybe(0.4):
        x = g.either_way("Mul", g.along("Unsqueeze", x, [-2]), g.weight(5, g.size(x, -1)))
    op_type = g.pick(*["Mean", "Sum"] * 3, "Max", "L1", "L2", "LogSumExp", "SumSquare")
    return g.along(f"Reduce{op_type}", x, some_axes(g, x), keepdims=g.pick(0, 1))


def normalisation(g, x):
    axes, keepdims = some_axes(g, x), int(g.maybe(0.9))
    if g.maybe(0.7):
        x = g.op("Sub", x, g.along("ReduceMean", x, axes, keepdims=keepdims))
    square = g.op("Mul", x, x) if g.maybe() else g.op("Pow", x, 2.0)
    spread = g.along(g.pick("ReduceMean", "ReduceSum"), square, axes if g.maybe(0.9) else some_axes(g, x))
    spread = g.op("Add", spread, g.pick(1e-5, 1e-2))
    x = g.op("Div", x, g.op("Sqrt", spread)) if g.maybe() else g.op("Mul", x, g.op("Pow", spread, -0.5))
    return scaling(g, x) if g.maybe() else x


def softmax(g, x):
    if g.maybe():
        return g.op(g.pick("Softmax", "LogSoftmax"), x, axis=g.axis(x))
    axes = some_axes(g, x)
    powers = g.op("Exp", g.op("Sub", x, g.along("ReduceMax", x, axes)))
    return g.op("Div", powers, g.along("ReduceSum", powers, axes))


def attention(g, x):
    if g.rank(x) != 3:
        raise Unfit

    def heads(count, perm):
        split = g.op("Reshape", g.op("MatMul", x, g.weight(g.size(x, 2), count * 4) / 8), [0, 0, count, 4])
        return g.op("Transpose", split, perm=perm)

    count = g.pick(2, 2, 1)
    queries = heads(2, [0, 2, 1, 3]) if g.maybe(0.8) else g.weight(1, 2, 3, 4)
    scores = g.op("Div", g.op("MatMul", queries, heads(count, [0, 2, 3, 1])), 2.0)
    if g.maybe(0.7):
        first = g.op("Gather", x, 0, axis=2)
        hidden = g.along("Unsqueeze", g.op("Less", first, 0.0), g.pick([1, 2], [1, 2], [1, 3]))
        fill = g.pick(-1e9, -1e4, float(np.finfo(np.float32).min))
        is_added = g.maybe() and fill < -1e9
        scores = (
            g.op("Add", scores, g.op("Where", hidden, fill, 0.0))
            if is_added
            else g.op("Where", hidden, fill, scores)
        )
    weights = g.op("Softmax", scores, axis=-1) if g.maybe(0.85) else scores
    mixed = g.op("Transpose", g.op("MatMul", weights, heads(count, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
    return g.op("Reshape", mixed, [0, 0, 8]) if g.maybe() else mixed


def part(g, x):
    axis = g.axis(x)
    if g.maybe():
        return g.op(
            "Gather", x, g.pick(0, -1, 1, [0], [-2], [0, 2], [2, 1, 0], [-1, -2], [0, 1] * 5), axis=axis
        )
    start, end, step = g.pick(
        (0, 1, 1), (-1, END, 1), (0, END, 1), (1, 3, 1), (0, END, 2), (-1, -END, -1), (0, 8, 1)
    )
    return g.op("Slice", x, [start], [end], [axis], [step])


def best_few(g, x):
    axis = g.axis(x)
    count = g.op("Reshape", g.op("Gather", g.op("Shape", x), axis), [1])
    values, _ = g.op("TopK", x, count, outputs=2, axis=axis, largest=g.pick(0, 1))
    return g.op("Slice", values, [g.pick(0, 1)], [g.pick(2, 3, -1)], [g.pick(axis, axis, g.axis(x))])


def movement(g, x):
    order = g.random.sample(range(g.rank(x)), g.rank(x))
    return g.pick(
        lambda: g.op("Transpose", x, perm=order),
        lambda: g.op("Transpose", g.op("Transpose", x), perm=order),
        lambda: g.op("Reshape", x, g.pick([0, -1], [-1, g.size(x, -1)], [0, 0, -1], [0] * g.rank(x))),
        lambda: g.op("Reshape", g.op("Flatten", x, axis=g.axis(x)), g.op("Shape", g.op("Transpose", x))),
        lambda: g.op("DepthToSpace", x, blocksize=2, mode=g.pick("DCR", "CRD")),
        lambda: g.op("Concat", g.op("Concat", x, x, axis=g.pick(-1, g.axis(x))), x, axis=-1),
        lambda: g.op("Expand", g.along("Unsqueeze", x, [-1]), [g.pick(1, 3)]),
        lambda: g.op("Tile", x, [g.pick(1, 1, 2) for _ in order]),
        lambda: g.op("Cast", g.op("Transpose", g.op("Cast", x, to=g.pick(10, 11)), perm=order), to=FLOAT),
        lambda: g.op("Identity", x),
    )()


def broadcast(g, x):
    small = g.along("ReduceMax", x, some_axes(g, x))
    if g.maybe(0.6):
        small = g.op("Expand", small, g.op("Shape", x))
    return g.either_way(g.pick("Add", "Mul", "Sub", "Max"), small, g.pick(x, x, constant(g, x)))


def embedding(g, x):
    """Only the input is sure to have no ties, which rounding would decide."""
    indices = g.op("ArgMax", "x", axis=g.axis("x"), keepdims=0)
    if g.maybe():
        return g.op("Gather", g.weight(64, 12), indices)
    encoded = g.op("OneHot", g.op("Sub", indices, 2), 4, np.array([0, 1], np.float32), axis=g.pick(-1, -1, 0))
    return linear(g, encoded)


def counted(g, x):
    """Arithmetic on a size, in which any other rounding shows."""
    size = g.op("Cast", g.op("Gather", g.op("Shape", x), g.axis(x)), to=FLOAT)
    divisor = float(g.pick(3, 7, 11, 13, 41))
    share = g.op("Div", g.op("Sub", g.op("Mul", size, divisor), divisor), g.pick(divisor, 5.0))
    return g.op("Add", x, g.op(g.pick("Floor", "Ceil"), g.op("Add", share, 1.0)))


def quantised(g, x):
    scale, zero = np.float32(0.25), g.pick(np.int8(3), np.int8(-128), np.uint8(7))
    steps = g.op("QuantizeLinear", x, scale, zero)
    if g.maybe():
        weight = (g.weight(g.size(x, -1), 6) * 30).astype(np.int8)
        return g.op("Cast", g.op("MatMulInteger", steps, weight, *g.pick([], [zero])), to=FLOAT)
    rounded = g.op("DequantizeLinear", steps, scale, zero)
    return g.op(
        "Add", rounded, g.op("DequantizeLinear", g.op("QuantizeLinear", rounded, scale, zero), scale, zero)
    )


def rotary(g, x):
    half = g.size(x, 3) // 2
    first, second = (g.op("Slice", x, [start], [start + half], [g.pick(3, -1)]) for start in (0, half))
    angles = g.weight(*g.pick([], [g.shape(x)[2] or 1], [g.size(x, 1), 1]), half)
    angles = np.concatenate([angles, g.pick(angles, angles, -angles)], -1)
    turned = g.either_way("Mul", g.op("Concat", g.op("Neg", second), first, axis=-1), np.sin(angles))
    return g.either_way("Add", g.either_way("Mul", x, np.cos(angles)), turned)


def shared_heads(g, x):
    copies = g.op("Expand", g.along("Unsqueeze", x, [2]), [1, 1, 2, 1, 1])
    shape = g.op("Shape", g.op("Concat", x, x, axis=1))
    keys = g.op("Reshape", copies, shape)
    queries = g.op("Tanh", g.op("Concat", x, x, axis=1))
    scores = g.op("MatMul", queries, g.op("Transpose", keys, perm=[0, 1, 3, 2]))
    return g.op("MatMul", g.op(g.pick("Softmax", "Tanh"), scores), keys)


def repeated_pixels(g, x):
    channels, height, width = (g.size(x, axis) for axis in (1, 2, 3))
    copies = g.op(
        "Expand", g.along("Unsqueeze", x, g.pick([3, 5], [3, 5], [2, 4])), g.pick([2, 1, 2], [2, 1, 2, 1])
    )
    return g.op("Reshape", copies, [-1, channels, 2 * height, 2 * width])


def enlarged_branch(g, x):
    large = resize(g, x)
    other = g.op(
        "Relu", g.op("Resize", x, np.zeros(0, np.float32), np.zeros(0, np.float32), g.op("Shape", large))
    )
    joined = g.op("Concat", *g.pick((large, other), (other, large)), axis=1)
    return convolution(g, joined, settings={"kernel_shape": [1, 1]})


def local_response(g, x):
    g.size(x, 3)
    return g.op("LRN", x, size=g.pick(3, 5), alpha=0.1, beta=g.pick(0.5, 0.75, 1.0))


def pruned(g, x):
    weight = g.weight(g.size(x, -1), 24)
    weight[:, g.pick(4, 9) :] = 0
    hidden = g.op("Add", g.op("MatMul", x, weight), weight[0] + g.pick(0, 0, 1))
    return linear(g, g.op(g.pick("Relu", "Tanh", "Sigmoid"), hidden))


def steps(g, x):
    axis, weight = g.axis(x), g.weight(g.size(x, -1), 6)
    rows = [g.op("Gather", x, index, axis=axis) for index in range(min(4, g.size(x, axis)))]
    return g.op("Sum", *(g.op("MatMul", row, weight) for row in rows))


def recurrence(g, x):
    """An unrolled RNN along the first axis, whose state starts as one row."""
    if g.rank(x) != 3:
        raise Unfit
    state, of_input, of_state = g.op("Tanh", g.weight(1, 5)), g.weight(g.size(x, -1), 5), g.weight(5, 5)
    for index in (0, -1, 0, 0, -1):
        row = g.op("MatMul", g.op("Gather", x, index), of_input)
        state = g.op("Tanh", g.either_way("Add", row, g.op("MatMul", state, of_state)))
    return state


def coordinates(g, x):
    ranges = [g.pick([0], [-1], [0, 1], [-2, -1], [1, 0]) for _ in range(g.pick(1, min(2, g.rank(x))))]
    places = np.stack(np.meshgrid(*ranges, indexing="ij"), -1)
    taken = g.op("GatherND", x, places)
    return g.op("ScatterND", x, places, g.op("Tanh", taken)) if g.maybe(0.7) else taken


def selection(g, x):
    if g.rank(x) < 2:
        raise Unfit
    mask = g.op("Greater", x if g.maybe() else g.along("ReduceMax", x, [-1], keepdims=0), 0.5)
    return g.op("GatherND", x, g.op("Transpose", g.op("NonZero", mask)))


def fourier(g, x):
    if g.rank(x) < 2:  # The oldest engine's DFT gives other numbers on each run of a signal without a batch.
        raise Unfit
    signal = g.along("Unsqueeze", x, [-1])
    return g.op("DFT", signal, **g.pick({}, {"onesided": 1}, {"inverse": 1}, {"axis": g.rank(x) - 1}))


def residual(g, x):
    if g.opset < 17:
        raise Unfit
    return g.op("LayerNormalization", g.op("Add", x, g.op("Tanh", x)), g.weight(g.size(x, -1)))


def pieces(g, x):
    axis, weight = g.axis(x), constant(g, x)
    step = g.pick(
        lambda piece: g.op("Tanh", piece),
        lambda piece: g.op("Mul", piece, g.op("Sigmoid", piece)),
        lambda piece: g.op("Softmax", piece),
        lambda piece: g.op("Add", piece, weight),
    )
    indices = g.pick([0, 1], [0, 1], [1, 0], [-2, -1])
    if g.maybe():
        parts = [
            g.along("Unsqueeze", step(g.op("Gather", x, np.array(at), axis=axis)), [axis]) for at in indices
        ]
    else:
        parts = [step(g.op("Gather", x, np.array([at]), axis=axis)) for at in indices]
    return g.op("Concat", *parts, axis=axis)


def sequence(g, x):
    lengths = g.pick([], [], [2], [[1, g.size(x, -1) - 1]])
    parts = g.op("SplitToSequence", x, *lengths, axis=-1 if lengths else g.axis(x), keepdims=g.pick(0, 1))
    return g.op("SequenceAt", parts, g.pick(0, 1, -1))


def row_loop(g, x):
    """A Scan or a Loop over the first axis, with a state that changes and a weight that is carried along."""
    nodes = [
        helper.make_node("Identity", ["weight"], ["same"]),
        helper.make_node("MatMul", ["row", "weight"], ["product"]),
        helper.make_node(g.pick("Tanh", "Softmax"), ["product"], ["step"]),
        helper.make_node("Add", ["state", "step"], ["total"]),
        helper.make_node("Relu", [g.pick("step", "total")], ["result"]),
    ]

    def ports(*names, dtype=None, shape=None):
        return [helper.make_tensor_value_info(name, dtype or g.type_of(x), shape) for name in names]

    outputs, width = ports("total", "same", "result"), g.size(x, -1)
    states = g.along("ReduceSum", x, [0], keepdims=0), g.weight(width, width)
    if g.maybe():
        body = helper.make_graph(nodes, "rows", ports("state", "weight", "row"), outputs)
        settings = g.pick({}, {}, {"scan_input_directions": [1]}, {"scan_output_directions": [1]})
        return g.pick(*g.op("Scan", *states, x, outputs=3, body=body, num_scan_inputs=1, **settings)[::2])
    nodes[:0] = [
        helper.make_node("Identity", ["rows"], ["same_rows"]),
        helper.make_node("Gather", ["rows", "trip"], ["row"]),
        g.pick(helper.make_node("Identity", ["go"], ["more"]), helper.make_node("Not", ["go"], ["more"])),
    ]
    inputs = *ports("trip", dtype=INT64, shape=[]), *ports("go", dtype=BOOL, shape=[])
    inputs += tuple(ports("rows", "state", "weight"))
    body = helper.make_graph(
        nodes, "rows", inputs, [*ports("more", dtype=BOOL), *ports("same_rows"), *outputs]
    )
    trips = g.op("Sub", g.op("Gather", g.op("Shape", x), 0), g.pick(0, 0, 1))
    return g.pick(*g.op("Loop", trips, True, x, *states, outputs=4, body=body)[1::2])


def copies(g, x):
    shape = [g.pick(1, 3) if size == 1 else 1 for size in g.shape(x)]
    repeated = g.pick(
        lambda: g.op("Expand", x, [4, *shape]), lambda: g.op("Tile", x, [2] * g.rank(x)), lambda: resize(g, x)
    )()
    return g.pick(activation, scaling, linear)(g, repeated)


def late_choice(g, x):
    x = g.pick(activation, convolution, linear)(g, x)
    return g.pick(pool, reduction, part, part)(g, g.op("Sigmoid", x) if g.maybe() else x)


def sparse_filter(g, x):
    if g.rank(x) != 4:
        raise Unfit
    channels, width = g.size(x, 1), g.pick(3, 5)
    taps = np.outer(*(g.weight(width) * [g.pick(0, 1, 1) for _ in range(width)] for _ in range(2)))
    settings = window(g, 2) | {"kernel_shape": [width, width]}
    if g.maybe():
        return g.op("Conv", x, np.eye(channels)[..., None, None] * taps, **settings)
    return g.op("Conv", x, np.tile(taps, (channels, 1, 1, 1)), group=channels, **settings)


def patterned_product(g, x):
    x, order = g.op("MatMul", x, g.weight(g.size(x, -1), 32)), g.random.sample(range(32), 32)
    blocks = np.kron(np.eye(2), g.weight(16, 16))
    pattern = g.pick(np.eye(32)[order], np.diag(g.weight(32)), np.tri(32, k=g.pick(0, -1, 1)), blocks)
    return g.op("MatMul", g.op("Tanh", x), g.pick(pattern, pattern.T))


def whole_rows(g, _):
    x = "x"
    axis = g.axis(x) % g.rank(x)
    indices = g.op("ArgMax", g.along("ReduceMax", x, list(range(axis + 1, g.rank(x))) or [0]), axis=axis)
    return g.op("GatherElements", x, g.op("Expand", indices, g.op("Shape", x)), axis=axis)


MOTIFS = (
    copies, late_choice, late_choice, sparse_filter, patterned_product, whole_rows,
    pieces, sequence, row_loop, recurrence,
    rotary, shared_heads, repeated_pixels, enlarged_branch, local_response, pruned, steps, coordinates,
    selection, fourier, residual,
    *[scaling, activation, convolution, linear] * 3, transposed_convolution, branches, gated_halves, pool, padded,
    resize, excitation, adapter, einsum, reduction, reduction, normalisation, softmax, attention, attention, part,
    part, best_few, movement, movement, broadcast, embedding, counted, quantised,
)  # fmt: skip
