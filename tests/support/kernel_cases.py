"""Seeded random graphs that between them reach every generated kernel."""

import numpy as np
from support.graphs import ACTIVATIONS, GraphBuilder


def _builder(seed, may_be_int16=False):
    return GraphBuilder(seed, "int16" if may_be_int16 and seed % 5 == 4 else "int8", extreme=seed % 4 == 3)


def _image(b, channels, largest=11):
    """Pictures, sequences along either axis, and single points."""
    height, width = b.between(2, largest), b.between(2, largest)
    height, width = b.pick(*[(height, width)] * 5, (3 * height, 1), (1, 3 * width), (1, 1))
    return b.input((1, height, width, channels))


def _harden(b):
    """Give the last layer what real models seldom have: -128, dead filters and far-apart scales."""
    op = b.ops[-1]
    weights, bias = op.input(1), op.optional_input(2)
    filters = np.moveaxis(weights.data, 3 if op.kind == "DEPTHWISE_CONV_2D" else 0, 0)
    scales = weights.quantization.scales
    match b.between(0, 8):
        case 0:
            filters[b.between(0, len(filters) - 1)] = -128
        case 1 if bias and scales.size > 1:
            scales[0], bias.data[0] = scales[0] * 2.0**-20, b.pick(1 << 30, -(1 << 30))
        case 2:
            scales *= (2.0 ** b.random.integers(-7, 4, scales.size)).astype(np.float32)
        case 3:
            scales[:] = 2.0 ** np.round(np.log2(scales * op.input().scale / op.output.scale))
            scales *= np.float32(op.output.scale / op.input().scale)
        case 4:  # some channels multiply their sums by more than a half
            filters[:] //= 64
            scales *= np.float32(b.random.uniform(0.5, 3) * op.output.scale / op.input().scale / scales.max())
            if bias:
                bias.data //= 1024
    if bias and bias.dtype == np.int64 and op.kind != "DEPTHWISE_CONV_2D" and b.between(0, 1):
        bias.dtype, bias.data = np.dtype(np.int32), bias.data.astype(np.int32)
    if bias:
        bias.quantization.scales[:] = scales * np.float32(op.input().scale)
    return b.graph()


def convolution(seed):
    b = _builder(seed, may_be_int16=True)
    groups = b.pick(1, 1, 1, 2, 3)
    x = _image(b, groups * b.pick(1, 2, 3, 4, 5, 6, 8, 20))
    kernel, window = b.random_window(x, largest=5)
    if b.between(0, 4) == 0:
        kernel, window = (1, 1), window | {"stride": b.pick((1, 1), (1, 1), (2, 2))}
    b.conv(
        x, groups * b.between(1, 11), kernel, groups=groups, per_channel=b.pick(True, True, False), **window
    )
    return _harden(b)


def extreme_sums(seed):
    """Sums past 32 bits, biases that fill them, and scales far from the usual."""
    b = GraphBuilder(seed, "int8" if seed % 4 == 3 else "int16", extreme=True)
    is_long, activation = seed % 4 < 2, b.pick("NONE", *ACTIVATIONS)
    if seed % 3 == 0:
        x = b.input((1, 4, 5, b.pick(64, 131, 530) if is_long else 5))
        b.conv(x, b.between(2, 5), dilation=(1, b.pick(1, 2)), activation=activation)
    elif seed % 3 == 1:
        b.dense(
            b.input((b.pick(1, 1, 5), 1531 if is_long else 9)), 7, per_channel=True, activation=activation
        )
    else:
        kernel = b.pick((24, 24), (1, 600), (600, 1)) if is_long else (3, 2)
        x = b.input((1, kernel[0] + 1, kernel[1] + 2, 2))
        b.depthwise(x, kernel, padding="VALID", activation=activation)
    x, weights, bias = b.ops[0].inputs
    filters = np.moveaxis(weights.data, weights.quantization.axis, 0)
    scales, unit = weights.quantization.scales, b.ops[0].output.scale / x.scale
    filters[0] = 127  # the inputs of one run are all at their lowest
    if is_long:
        scales[0] = unit * b.random.uniform(0.2, 1) / filters[0].size / 127
    elif x.dtype == np.int16:
        filters[1] //= 127
        scales[1] = unit * b.pick(0.25, 0.37, 0.9, 3.3, 100)
    if x.dtype == np.int8:
        scales[0], bias.data[0] = unit * b.random.uniform(0.5, 40) / 2**31, b.pick(1, -1) * (2**31 - 2**20)
        scales[1], filters[1], bias.data[1] = unit * b.pick(0.7, 2**22), filters[1] // 127, 0
    elif b.between(0, 2) == 0:
        scales[0], bias.data[0] = unit * b.random.uniform(1, 2) / 2**28, b.pick(1, -1) * 2**41
    bias.quantization.scales[:] = scales * np.float32(x.scale)
    return b.graph()


def winograd(seed):
    """Deep enough for the transforms to pay."""
    b = _builder(seed)
    x = b.input((1, b.between(4, 13), b.between(5, 13), b.pick(7, 8, 10, 16)))
    taps, stride = b.pick((3, 1), (3, 1), (5, 1), (2, 1), (4, 1), (7, 1), (7, 2), (9, 3))
    window = {"stride": (stride, b.pick(1, 1, 2)), "dilation": (1, b.pick(1, 1, 2))}
    padding = b.pick("SAME", "SAME", "VALID") if taps < x.shape[1] else "SAME"
    b.conv(x, b.between(9, 17), (taps, 3), padding=padding, activation=b.pick(*ACTIVATIONS), **window)
    return _harden(b)


def few_taps(seed):
    """Layers whose weights are worth storing as halfwords: few products to an output, and many pixels."""
    b = _builder(seed)
    channels, kernel = b.pick((8, (1, 1)), (6, (1, 1)), (1, (3, 3)), (2, (2, 3)))
    x = b.input((1, 40, 18, channels) if seed % 5 == 0 else (1, b.between(11, 14), b.pick(10, 11), channels))
    activation = "RELU" if seed % 5 == 0 else b.pick("NONE", "NONE", "RELU_N1_TO_1")
    if seed % 3 == 2:
        b.depthwise(x, multiplier=b.pick(1, 2), activation=activation)
    else:
        groups = 2 if channels == 6 else 1
        b.conv(x, groups * b.between(4, 7), kernel, groups=groups, activation=activation)
    return _harden(b) if seed % 2 else b.graph()


def tiles(seed):
    """3x3 layers for Winograd in two dimensions, on maps that tiles seldom divide."""
    b = _builder(seed)
    x = b.input((1, b.between(6, 16), b.pick(4, 7, 8, 12, 15, 18, 22), b.pick(16, 20, 24)))
    b.conv(x, b.between(15, 24), padding=b.pick("SAME", "SAME", "VALID"), activation=b.pick(*ACTIVATIONS))
    return _harden(b)


def shortcut(seed):
    """A layer of each kind with an ADD or SUB after it, whose other operand comes from an earlier layer."""
    b = _builder(seed)
    channels, activation = b.pick(3, 6, 8, 16), b.pick(*ACTIVATIONS)
    x = b.input((1, 9, b.pick(8, 10), 16)) if seed % 6 == 0 else _image(b, channels)
    channels = x.shape[3]
    x = b.conv(x, channels, (1, 1))
    match seed % 6:
        case 0 | 1:
            y = b.conv(b.conv(x, b.pick(12, 16), b.pick((1, 1), (3, 1))), channels, activation=activation)
        case 2:
            y = b.conv(b.depthwise(x), channels, (1, 1), activation=activation)
        case 3:
            y = b.depthwise(b.conv(x, channels, (1, 1)), b.pick((3, 3), (5, 2)), activation=activation)
        case 4:
            x = b.dense(b.reshape(x, b.pick((1, -1), (1, -1), (-1, channels))), b.between(5, 14))
            y = b.dense(b.dense(x, 9), x.shape[1], activation=activation)
        case _:  # the layer reads the other operand too, in another shape
            y = b.conv(x, channels, b.pick((1, 1), (3, 3)))
            x, y = (b.reshape(each, (1, -1, channels)) for each in (x, y))
    z = b.binary(b.pick("ADD", "ADD", "SUB"), *b.pick((x, y), (y, x)), b.pick(*ACTIVATIONS))
    if len(z.shape) == 4 and b.between(0, 1):
        b.depthwise(z)
    return b.graph()


def float_input(seed):
    """A first layer behind the QUANTIZE that floats get."""
    b = _builder(seed)
    rows, columns, channels = b.between(5, 12), b.pick(1, b.between(2, 9), 8), b.pick(1, 2, 3, 4, 9)
    shape = (1, 8, 8, 8) if seed % 8 == 0 else (1, rows, columns, channels)
    floats = b.input(b.pick(shape, (1, int(np.prod(shape)))), "float32")
    x = b.op("QUANTIZE", [floats], b.tensor(floats.shape))
    if seed % 4 == 1:
        b.dense(b.reshape(x, b.pick((1, -1), (1, -1), (-1, channels))), b.between(1, 9))
    else:
        x = x if x.shape == shape else b.reshape(x, shape)
        kernel, window = ((3, 3), {}) if seed % 8 == 0 else b.random_window(x)
        b.conv(x, 16 if seed % 8 == 0 else b.between(1, 9), kernel, **window)
    return b.graph()


def floats(seed):
    b = GraphBuilder(seed, "float32")
    groups = b.pick(1, 1, 2)
    x = _image(b, groups * b.pick(1, 3, 4, 8, 35))
    kernel, window = b.random_window(x)
    y = b.depthwise(x, kernel, multiplier=b.pick(1, 1, 2), **window)
    y = b.conv(
        y, groups * b.between(1, 13), b.pick((1, 1), (3, 3)), groups=groups, activation=b.pick(*ACTIVATIONS)
    )
    b.dense(b.pick(y, b.reshape(y, (1, -1))), b.between(1, 20), bias=b.pick(True, False))
    return b.graph()


def quantization(seed):
    b = GraphBuilder(seed)
    x = b.input((1, b.between(2, 9), b.between(1, 9), 3), "float32")
    b.op("QUANTIZE", [x], b.tensor(x.shape))
    return b.graph()


def camera(seed):
    """A first layer behind the QUANTIZE that uint8 pixels get, some with the shapes for Winograd."""
    b = _builder(seed)
    shape = (1, b.between(9, 14), b.pick(1, b.between(7, 12), 12), b.pick(1, 2, 3, 3, 3))
    pixels = b.input((1, 13, 12, 3) if seed % 3 == 0 else shape, "uint8")
    x = b.op("QUANTIZE", [pixels], b.tensor(pixels.shape, "int8", pixels.scale, pixels.zero_point - 128))
    if seed % 3 == 0:
        b.conv(x, 24, (b.pick(3, 5), 5))
    elif seed % 3 == 1:
        x = b.pad(x, [(0, 0), (1, 2), (b.between(0, 2), 0), (0, 0)]) if seed % 2 else x
        kernel, window = b.random_window(x)
        b.conv(x, b.between(1, 9), kernel, **window)
    else:
        b.conv(x, b.between(1, 4), (1, 1))
    return b.graph()


def unstaged(seed):
    """Depthwise layers of one tap, of a few taps down a sequence, or of one output; thin pointwise ones."""
    b = _builder(seed, may_be_int16=True)
    channels, rows, columns = b.pick(2, 3, 4, 5, 7, 8), b.between(5, b.pick(24, 90)), b.between(2, 5)
    columns, kernel = b.pick((columns, (1, 1)), (1, (b.between(2, 5), 1)), (columns, (rows, columns)))
    stride = (b.pick(1, 2), 1) if columns == 1 else (1, 1)
    x = b.input((1, rows, columns, channels))
    activation = b.pick("NONE", "NONE", *ACTIVATIONS)
    if seed % 4 == 0:
        b.conv(x, b.between(1, 5), (1, 1), activation=activation)
    else:
        padding = b.pick("SAME", "VALID") if columns == 1 else "VALID"
        dilation = (b.pick(1, 2) if columns == 1 and kernel[0] < 4 else 1, 1)
        b.depthwise(x, kernel, stride=stride, dilation=dilation, padding=padding, activation=activation)
    return _harden(b)


def depthwise(seed):
    b = _builder(seed, may_be_int16=True)
    x = _image(b, b.pick(1, 2, 3, 4, 5, 6, 8, 12), largest=14)
    kernel, window = b.random_window(x, largest=b.pick(3, 5, 9))
    b.depthwise(x, kernel, multiplier=b.pick(1, 1, 1, 2, 3), bias=b.pick(True, True, False), **window)
    return _harden(b)


def dense(seed):
    b = _builder(seed, may_be_int16=True)
    x = b.input(b.pick((1, b.between(1, 70)), (b.between(2, 9), b.between(1, 24)), (1, 1100), (1, 6, 3, 4)))
    x = b.reshape(x, (1, -1)) if len(x.shape) == 4 else x
    b.dense(x, b.between(1, 15), bias=b.pick(True, False), activation=b.pick(*ACTIVATIONS))
    if seed % 3 == 1 and x.dtype == np.int8:
        b.ops[-1].input(1).quantization.zero_points[:] = b.between(-100, 100)
    return _harden(b)


def wide_pooling(seed):
    b = GraphBuilder(seed, "int16")
    x = b.depthwise(_image(b, b.pick(1, 2, 3, 6, 8), largest=b.pick(9, 20)), (1, 1))
    for kind in ("MAX_POOL_2D", "AVERAGE_POOL_2D"):
        kernel, window = b.random_window(x, largest=5, dilated=False)
        b.pool(x, kind, *([kernel] if seed % 4 else [x.shape[1:3]]), **window)
    return b.graph(*(op.output for op in b.ops[1:]))


def any_pooling(seed):
    """Floats, batches, long windows, and windows that the borders cut in many ways."""
    b = GraphBuilder(seed, ("float32", "int8", "int16")[seed % 3])
    kind, activation = ("AVERAGE_POOL_2D", "MAX_POOL_2D")[seed // 12 % 2], b.pick("NONE", *ACTIVATIONS)
    channels = b.pick(1, 3, 4, 6, 20)
    match seed // 3 % 4:
        case 0:
            x = b.input((b.pick(1, 2), b.between(1, 9), b.between(2, 9), channels))
            kernel, window = b.random_window(x, dilated=False)
            b.pool(x, kind, kernel, **window)
        case 1:
            shape, kernel = b.pick(((22, 23), (21, 22)), ((1, 205), (1, 203)), ((205, 1), (204, 1)))
            b.pool(b.input((b.pick(1, 1, 2), *shape, min(channels, 6))), kind, kernel, activation=activation)
        case 2:
            x = b.input((1, 66, 67, b.pick(3, 4, 4)))
            b.pool(x, kind, x.shape[1:3], padding="VALID", activation=activation)
        case _:
            b.pool(b.input((1, 20, 40, channels)), kind, (17, 18), stride=(9, 11), activation=activation)
    return b.graph()


def resizing(seed):
    b = GraphBuilder(seed)
    x = b.input((b.pick(1, 1, 2), b.between(1, 7), b.between(1, 7), b.pick(1, 3, 4, 8, 42)))
    size = b.pick([2 * x.shape[1], 2 * x.shape[2]], [b.between(1, 15), b.between(1, 15)])
    options = b.pick({}, {"half_pixel_centers": True}, {"align_corners": True})
    y = b.op("RESIZE_BILINEAR", [x, b.integers(size)], b.like(x, (x.shape[0], *size, x.shape[3])), **options)
    b.pool(b.conv(y, 4) if seed % 2 else y, "MAX_POOL_2D", b.pick((1, 1), (5, 5), (6, 7)))
    return b.graph()


def broadcast(seed):
    """Either operand may lack any axes, and one may be constant."""
    b = GraphBuilder(seed, ("int8", "int16", "int8", "float32")[seed % 4], extreme=seed % 5 == 4)
    shape = (b.pick(1, 1, 2), b.between(2, 8), b.between(2, 7), b.pick(3, 4, 8, 21, 100, 6))

    def thinned():
        return tuple(b.pick(1, size) for size in shape)[b.pick(0, 0, 1, 2) :]

    x = b.input(b.pick(shape, shape, thinned()))
    y = b.pick(b.input, b.constant)(b.pick(thinned(), thinned(), (*shape[:3], 1), shape[3:]))
    b.binary(b.pick("ADD", "SUB", "MUL"), *b.pick((x, y), (y, x)), b.pick(*ACTIVATIONS))
    return b.graph()


def wide_products(seed):
    """int16 products of two tensors, with sums of one piece and of several, and any side constant."""
    b = GraphBuilder(seed, "int16")
    rows, terms, columns = b.between(2, 4), (7, 24, 256, 257, 531, 1030)[seed % 6], b.between(4, 8)
    if seed % 4 == 3:
        b.dense(b.input((rows, terms)), columns, per_channel=b.pick(True, False))
        b.inputs.append(weights := b.ops[0].input(1))
        weights.data = None
        return b.graph()
    adj_y, makers = (
        b.pick(True, False),
        b.pick((b.input, b.input), (b.input, b.constant), (b.constant, b.input)),
    )
    x = makers[0]((b.pick(1, 2), rows, terms))
    y = makers[1]((b.pick(1, 2), *((columns, terms) if adj_y else (terms, columns))))
    scale = x.scale * y.scale * 32768 * b.pick(terms**0.5, 1.1 * terms)  # the second holds the largest sum
    output = b.tensor((max(x.shape[0], y.shape[0]), rows, columns), scale=scale)
    b.op("BATCH_MATMUL", [x, y], output, adj_y=adj_y)
    return b.graph()


def odd_scales(seed):
    """ADD, SUB and MUL at scales that are far apart, or all the same."""
    b = GraphBuilder(seed, ("int8", "int16")[seed % 2])
    x, y = b.input((1, 5, 3, 3)), b.input(b.pick((1, 5, 3, 3), (5, 1, 1), (3,)))
    z = b.binary(("ADD", "SUB", "MUL")[seed // 2 % 3], x, y, b.pick("NONE", *ACTIVATIONS))
    if z.dtype == np.int16 and seed % 3 == 0:
        y.quantization = z.quantization = x.quantization
    elif b.ops[0].kind == "MUL":
        z.quantization.scales[:] = x.scale * y.scale * 2.0 ** b.pick(-1, 0.5, 24, 31)
    else:
        y.quantization.scales[:] *= np.float32(2.0 ** b.pick(-31, -12, 0))
        z.quantization.scales[:] = x.scale * 2.0 ** b.pick(-13, -12, 0, 9)
    return b.graph()


def pooling(seed):
    b = _builder(seed)
    x = _image(b, b.pick(3, 4, 6, 8, 12), largest=b.pick(9, 20))
    kernel, window = b.random_window(x, largest=5, dilated=False)
    match b.between(0, 5):
        case 0:
            b.reduce(b.pick("MEAN", "SUM", "REDUCE_MAX"), x, (1, 2))
        case 1:
            b.pool(x, b.pick("MAX_POOL_2D", "AVERAGE_POOL_2D"), x.shape[1:3], padding="VALID")
        case _:
            b.pool(x, b.pick("MAX_POOL_2D", "AVERAGE_POOL_2D"), kernel, **window)
    return b.graph()


def binary(seed):
    """The second operand has the same shape, or is one vector or one value; it may be constant."""
    b = GraphBuilder(seed, "int16" if seed % 3 == 2 else "int8", extreme=seed % 4 == 3)
    x = _image(b, b.pick(3, 4, 6, 8))
    make = b.pick(b.input, b.input, b.constant, lambda shape: b.input(shape, like=x))
    y = make(b.pick(x.shape, x.shape, x.shape[3:], (1, 1, 1, x.shape[3]), (1,))) if b.between(0, 7) else x
    z = b.binary(b.pick("ADD", "SUB", "MUL", "MUL"), *b.pick((x, y), (y, x)), b.pick(*ACTIVATIONS))
    other = b.tensor(z.shape, "int8" if z.dtype == np.int16 else "int16")
    return b.graph(z, b.op("QUANTIZE", [z], other))


def network(seed):
    """Several layers with branches, padding, idle channels and a head, for the passes and the planner."""
    b = GraphBuilder(seed)
    x = b.input((1, b.between(10, 20), b.pick(1, b.between(4, 12)), b.pick(1, 3, 4)))
    outputs = []
    for _ in range(b.between(2, 5)):
        x = b.pick(_plain, _plain, _separable, _residual, _padded, _pooled)(b, x)
        outputs += [x] * (b.between(0, 9) == 0)
    head = b.pick(lambda: x, lambda: b.reshape(x, (1, -1)), lambda: b.reduce("MEAN", x, (1, 2)))()
    return b.graph(*dict.fromkeys([*outputs, x if head is x else b.dense(head, b.between(2, 9))]))


def point_network(seed, points=None):
    """Per-point layers, a maximum over the points, and layers that read both."""
    b = GraphBuilder(seed)
    points = points or b.pick(7, 24, 40)
    local = b.dense(b.dense(b.input((1, points, 3)), 8, activation="RELU"), b.pick(13, 16), activation="RELU")
    vector = b.dense(
        b.reduce("REDUCE_MAX", b.dense(local, 32, activation="RELU"), (1,), keep_dims=True), b.pick(7, 12)
    )
    vector.quantization = local.quantization
    shape = (1, points, vector.size)
    repeated = b.op("BROADCAST_TO", [vector, b.integers(shape)], b.like(vector, shape))
    joined = b.concatenate(b.pick([local, repeated], [repeated, local]), axis=2)
    if b.between(0, 1):
        b.dense(b.dense(joined, b.pick(9, 16), activation="RELU"), 3)
    else:
        b.conv(b.reshape(joined, (1, points, 1, -1)), 5, (1, 1))
    return b.graph()


def shuffles(seed):
    """A padded maximum and units of a ShuffleNet, as exporters from PyTorch spell them."""
    b = _builder(seed)
    x = b.conv(b.input((1, 2 * b.between(5, 12), b.between(6, 14), 3)), b.pick(4, 8, 12), activation="RELU")
    margins = np.array([[0, 0], [b.between(0, 2), b.between(0, 2)], [b.between(0, 1), 1], [0, 0]])
    x = b.op("PAD", [x, b.integers(margins)], b.like(x, margins.sum(axis=1) + x.shape))
    kept = x = b.pool(x, "MAX_POOL_2D", (3, 3), stride=(2, 2), padding="VALID")
    _, rows, columns, half = x.shape

    def turned(x, order):
        return b.op("TRANSPOSE", [x, b.integers(order)], b.like(x, [x.shape[axis] for axis in order]))

    for _ in range(2):
        branch = b.depthwise(b.conv(x, half, (1, 1)))
        branch.quantization = kept.quantization
        planes = turned(b.concatenate([kept, branch], 3), (0, 3, 1, 2))
        halves = turned(b.reshape(planes, (half, 2, -1)), (1, 0, 2))
        slices = ([halves, b.integers([at, 0, 0]), b.integers([1, -1, -1])] for at in range(2))
        parts = [b.op("SLICE", operands, b.like(x, (1, half, rows * columns))) for operands in slices]
        for part in parts:
            part.quantization = kept.quantization
        kept, x = (turned(b.reshape(part, (1, half, rows, columns)), (0, 2, 3, 1)) for part in parts)
    return b.graph(b.concatenate([kept, x], 3))


def listener(seed):
    """Layers over the last few frames, which variables hold."""
    b = _builder(seed)
    x = b.input((1, b.pick(1, 1, 2, 3), 1, b.pick(3, 8, 16)))
    for _ in range(3):
        kept, new = b.pick(2, 5, 6, 10), x.shape[1]
        history = b.constant((1, kept, *x.shape[2:]), like=x)
        history.is_variable = True
        window = b.concatenate([b.op("READ_VARIABLE", [history], b.like(history)), x], 1)
        newest = b.op(
            "SLICE", [window, b.integers([0, new, 0, 0]), b.integers(history.shape)], b.like(history)
        )
        b.op("ASSIGN_VARIABLE", [history, newest], [])
        span = (kept + b.pick(1, new), 1)
        x = (
            b.depthwise(window, span, padding="VALID")
            if b.pick(0, 1)
            else b.conv(window, 8, span, padding="VALID")
        )
    return b.graph(x)


def table(seed):
    b = GraphBuilder(seed)
    x = b.input((1, b.between(1, 40), 4))
    b.op("TANH", [x], b.tensor(x.shape, scale=1 / 128, zero_point=0))
    return b.graph()


def routing(seed, shape=None):
    """Rounds of dynamic routing as `ClassCapsules` converts, for (classes, capsules, depth, size)."""
    b = GraphBuilder(seed, extreme=seed % 5 == 4)
    classes, count, depth, size = shape or (
        b.pick(2, 3, 10, 13),
        b.pick(2, 7, 40, 131),
        b.pick(1, 2, 3, 6, 8),
        b.pick(3, 4, 8, 18, 32),
    )
    capsules = b.input((1, count, depth), scale=1 / 128, zero_point=b.between(-20, 20))
    weights = b.weights((classes, depth * count, size))

    def turned(x, *order):
        return b.op("TRANSPOSE", [x, b.integers(order)], b.like(x, np.take(x.shape, order)))

    def times(x, y):
        shape = np.broadcast_shapes(x.shape, y.shape)
        output = b.tensor(shape, scale=x.scale * y.scale * b.random.uniform(10, 200))
        return b.op("MUL", b.pick([x, y], [y, x]), output)

    def gather(x):
        scale = b.weighted_output(x, weights, (), depth * count).scale
        output = b.tensor((classes, 1, size), scale=scale, zero_point=b.pick(-127, 0, 9, 126))
        return b.op("BATCH_MATMUL", [x, weights], output)

    lower = turned(capsules, 0, 2, 1)
    outputs = gather(b.reshape(lower, (1, 1, -1)))
    for _ in range(b.between(1, 2)):
        wanted = b.weighted_output(outputs, weights, (classes, depth * count, 1), size)
        b.op("BATCH_MATMUL", [weights, outputs], wanted, adj_y=True)
        products = times(b.reshape(wanted, (classes, 1, depth, count)), lower)
        logits = b.tensor((classes, 1, count), scale=products.scale * b.random.uniform(0.7, 2 * depth))
        b.op("SUM", [products, b.integers([2])], logits)
        couplings = b.softmax(turned(logits, 1, 2, 0), beta=b.random.uniform(0.005, 0.05) / logits.scale)
        weighted = times(b.reshape(turned(couplings, 2, 0, 1), (classes, 1, 1, count)), lower)
        outputs = gather(b.reshape(weighted, (classes, 1, -1)))
    return b.graph()


def _plain(b, x, filters=None, **window):
    y = b.conv(
        x,
        filters or b.pick(6, 8, 16),
        b.pick((1, 1), (3, 3), (5, 2)),
        activation=b.pick("RELU", "NONE"),
        **window,
    )
    weights = b.ops[-1].input(1).data
    weights[b.random.random(len(weights)) < 0.3] = 0
    weights[..., 1:][..., b.random.random(weights.shape[3] - 1) < 0.3] = 0
    return y


def _separable(b, x):
    return _plain(b, b.depthwise(x, stride=b.pick((1, 1), (2, 2)), padding="SAME", activation="RELU6"))


def _residual(b, x):
    return b.add(x, _plain(b, _plain(b, x), x.shape[3]), "RELU")


def _padded(b, x):
    padded = b.pad(x, [(0, 0), (b.between(0, 2), 2), (b.between(1, 3), 1), (0, 0)])
    return (
        b.depthwise(padded, padding="VALID")
        if b.between(0, 1)
        else b.conv(padded, 8, stride=(2, 2), padding="VALID")
    )


def _pooled(b, x):
    return b.pool(
        x,
        b.pick("MAX_POOL_2D", "AVERAGE_POOL_2D"),
        b.pick((2, 2), (3, 3), (4, 4)),
        stride=b.pick((2, 2), (4, 4)),
    )
