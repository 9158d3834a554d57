"""A random graph for each operator and type, over its options and ranks."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from edgesmith.convert.graph.geometry import Window
from edgesmith.convert.graph.ir import Tensor
from edgesmith.convert.graph.operators.arithmetic import COMPARISONS
from edgesmith.convert.graph.operators.movement import move_values

from . import loops
from .graphs import ACTIVATIONS, GraphBuilder, random_runs, run_litert, run_tflm

NUMBERS = "int8 int16 float32"


@dataclass(frozen=True)
class Case:
    build: object
    dtype: str
    oracle: object  # LiteRT where tflite-micro lacks the operator or is known to be wrong
    steps: int  # by which LiteRT may differ

    def sample(self, seed):
        """A graph and the inputs of several runs."""
        builder = GraphBuilder(seed, self.dtype, extreme=seed % 5 == 4)
        adjust = self.build(builder)
        graph = builder.graph(*getattr(builder, "outputs", ()))
        runs = random_runs(graph, seed=seed)
        return graph, [adjust(*inputs) for inputs in runs] if callable(adjust) else runs


CASES = {}


def case(types, *kinds, oracle=run_tflm, steps=0):
    """The function adds layers. It may return a function that brings a run's inputs into their domain."""

    def register(build):
        for kind in kinds or [None]:
            for dtype in types.split():
                name = "-".join(filter(None, [build.__name__, kind, dtype]))
                CASES[name] = Case(partial(build, kind=kind) if kind else build, dtype, oracle, steps)
        return build

    return register


def image(b, depth=None):
    return b.input((b.pick(1, 1, 1, 2), b.between(1, 9), b.between(1, 9), depth or b.pick(1, 2, 3, 4, 8, 11)))


def broadcast_pair(b, **second):
    shape = b.shape(largest=b.pick(4, 8))
    if b.pick(True, False, False):
        return b.input(shape), b.input(shape, **second)
    thin = tuple(b.pick(1, size) for size in shape)[b.between(0, len(shape)) :]
    first = b.input(b.pick(shape, shape, tuple(b.pick(1, size) for size in shape)))
    return first, b.pick(b.input, b.constant)(thin, **second)


def moved(b, kind, inputs, data, **options):
    """Add a data-moving operator, whose output shapes come from its definition."""
    b.op(kind, inputs, [None] * options.pop("outputs", 1), **options)
    op = b.ops[-1]
    results = move_values(op, *(np.zeros(tensor.shape) for tensor in data))
    op.outputs = [b.like(data[0], np.shape(y)) for y in (results if isinstance(results, list) else [results])]


@case(NUMBERS)
def conv(b):
    groups = b.pick(1, 1, 1, 2)
    x = image(b, groups * b.between(1, 9))
    kernel, window = b.random_window(x)
    flags = {"bias": b.pick(True, True, False), "per_channel": b.pick(True, False)}
    b.conv(x, groups * b.between(1, 9), kernel, groups=groups, **flags, **window)


@case("int16")
def narrow_bias(b):
    x = image(b)
    b.conv(x, 5) if b.pick(True, False) else b.dense(x, 5, per_channel=b.pick(True, False))
    b.ops[-1].inputs[2] = b.bias(x, b.ops[-1].inputs[1], 5, "int32")


@case(NUMBERS)
def depthwise(b):
    x = image(b)
    kernel, window = b.random_window(x)
    flags = {"bias": b.pick(True, True, False), "per_channel": b.pick(True, False)}
    b.depthwise(x, kernel, multiplier=b.pick(1, 1, 2, 3), **flags, **window)


@case(NUMBERS)
def dense(b):
    x = b.input((*b.shape(b.between(1, 2), 3), b.pick(1, 7, 16, 37, 300, 700)))
    flags = {"bias": b.pick(True, False), "per_channel": b.pick(True, False)}
    b.dense(x, b.between(1, 13), **flags, activation=b.pick(*ACTIVATIONS))


@case("int8 float32")
def dense_with_free_weights(b):
    x = b.input((b.between(1, 4), b.between(1, 20)))
    weights = b.pick(b.input, b.constant)((b.between(1, 6), x.shape[1]))
    output = b.weighted_output(x, weights, (x.shape[0], weights.shape[0]), x.shape[1])
    b.op("FULLY_CONNECTED", [x, weights, b.bias(x, weights, weights.shape[0])], output)


@case(NUMBERS)
def transpose_conv(b):
    same, filters = b.pick(True, False), b.between(1, 7)
    axes = []
    for _ in range(2):
        taps = b.between(1, 4)
        axes.append(Window(b.between(taps, 10), taps, b.between(1, 3), 1, same))
    x = b.input((b.pick(1, 1, 2), axes[0].outputs, axes[1].outputs, b.pick(1, 3, 4, 8)))
    weights = b.weights((filters, axes[0].taps, axes[1].taps, x.shape[3]), b.pick(0, None))
    output = b.weighted_output(x, weights, (x.shape[0], axes[0].size, axes[1].size, filters), 2 * x.shape[3])
    bias = [b.bias(x, weights, filters)] * b.pick(1, 1, 0)
    options = {"stride_h": axes[0].stride, "stride_w": axes[1].stride, "padding": "SAME" if same else "VALID"}
    b.op("TRANSPOSE_CONV", [b.integers(output.shape), weights, x, *bias], output, **options)


def matmul(b, adj_x):
    batch, adj_y = b.shape(b.between(0, 3), 3), b.pick(True, False)
    rows, depth, columns = b.between(1, 7), b.pick(1, 3, 8, 16, 21), b.between(1, 9)
    batches = [tuple(b.pick(1, size, size) for size in batch)[b.pick(0, 0, 1) :] for _ in range(2)]
    makers = b.pick((b.input, b.input), (b.input, b.constant), (b.constant, b.input))
    left = makers[0]((*batches[0], *((depth, rows) if adj_x else (rows, depth))))
    right = makers[1]((*batches[1], *((columns, depth) if adj_y else (depth, columns))))
    output = b.tensor((*np.broadcast_shapes(*batches), rows, columns), scale=left.scale * 3 * depth**0.5)
    b.op("BATCH_MATMUL", [left, right], output, adj_x=adj_x, adj_y=adj_y)


@case(NUMBERS)
def batch_matmul(b):
    matmul(b, adj_x=False)


@case(NUMBERS, oracle=run_litert, steps=1)
def batch_matmul_adjoint(b):
    matmul(b, adj_x=True)


@case(NUMBERS, "MAX_POOL_2D", "AVERAGE_POOL_2D")
@case("float32", "L2_POOL_2D")
def pool(b, kind):
    x = image(b)
    kernel, window = b.random_window(x, dilated=False)
    b.pool(x, kind, kernel, **window)


@case(f"{NUMBERS} int32", "ADD", "SUB", "MUL", "SQUARED_DIFFERENCE")
def arithmetic(b, kind):
    fused = kind != "SQUARED_DIFFERENCE" and b.dtype != np.int32
    b.binary(kind, *broadcast_pair(b)[:: b.pick(1, -1)], b.pick(*ACTIVATIONS) if fused else "NONE")


@case("int8 int32 float32", "DIV")
@case("float32", "FLOOR_DIV", "FLOOR_MOD")
@case("int32", "FLOOR_DIV", "FLOOR_MOD", oracle=run_litert)
def division(b, kind):
    shape = b.shape()
    x = b.input(shape, scale=0.5 if b.dtype == np.int8 else None)
    y = b.input(tuple(b.pick(1, size) for size in shape), scale=0.01 if b.dtype == np.int8 else None)
    b.binary(kind, x, y)
    if b.dtype != np.int8:  # whose division by zero gives values, and the same ones
        return lambda u, v: [u, np.where(v == y.zero_point, v.dtype.type(5 if y.zero_point != 5 else 6), v)]


@case("float32", oracle=run_litert)
def power(b):
    shape = b.shape()
    b.binary("POW", b.input(shape), b.input(shape[-1:]))
    return lambda x, y: [np.abs(x), y]


@case(f"{NUMBERS} int32", "MAXIMUM", "MINIMUM")
def extreme(b, kind):
    x, y = broadcast_pair(b)
    b.op(kind, [x, y], b.like(x, np.broadcast_shapes(x.shape, y.shape)))


@case(NUMBERS)
def prelu(b):
    x, slopes = broadcast_pair(b, dtype="float32" if b.dtype == np.float32 else "int8")
    b.binary("PRELU", x, slopes)


@case("int8 int32 float32", *COMPARISONS)
def compare(b, kind):
    x, y = broadcast_pair(b)
    b.op(kind, [x, y], b.tensor(np.broadcast_shapes(x.shape, y.shape), "bool"))


@case("bool", "LOGICAL_AND", "LOGICAL_OR")
def logical(b, kind):
    b.binary(kind, *broadcast_pair(b))


@case(NUMBERS, "SELECT_V2")
@case("float32", "SELECT", oracle=run_litert)
def select(b, kind):
    x = b.input(b.shape())
    y = b.input(x.shape[b.pick(0, -1) * (kind == "SELECT_V2") :], like=x)
    b.op(kind, [b.input(x.shape, "bool"), x, y], b.like(x))


@case("int8 float32")
def add_n(b):
    x = b.input(b.shape(), zero_point=0)
    b.op("ADD_N", [x, *(b.input(x.shape, like=x) for _ in range(b.between(1, 3)))], b.tensor(x.shape))


@case(NUMBERS, "RELU", "RELU6", "LEAKY_RELU", "ABS")
@case("int8 float32", "ELU", "HARD_SWISH")
@case("float32", "SIN", "COS", "SQUARE", "FLOOR", "CEIL", "ROUND", "NEG", "EXP")
@case("bool", "LOGICAL_NOT")
@case("int8 float32", "GELU", "RELU_N1_TO_1", "RELU_0_TO_1", oracle=run_litert, steps=1)
@case("int8", "EXP", oracle=run_litert, steps=1)
@case("float32 int32", "SIGN", oracle=run_litert)
def function(b, kind):
    x = b.input((*b.shape(b.between(0, 2), 3), b.pick(5, 64)))
    options = {"LEAKY_RELU": {"alpha": b.pick(0.01, 0.3, 1.5)}, "GELU": {"approximate": b.pick(True, False)}}
    b.op(kind, [x], b.like(x) if kind == "RELU6" else b.tensor(x.shape), **options.get(kind, {}))


@case("int8", oracle=run_litert, steps=1)
def rescaling_relu6(b):
    x = b.input((2, 64))
    b.op("RELU6", [x], b.tensor(x.shape))


@case("int8 float32", "RSQRT")
@case("float32", "SQRT", "LOG")
@case("int8", "LOG", oracle=run_litert, steps=1)
def of_positive(b, kind):
    x = b.input((3, 50), zero_point=-128)
    b.op(kind, [x], b.tensor(x.shape))
    return lambda values: [np.abs(values) if b.dtype == np.float32 else np.maximum(values, -127)]


@case(NUMBERS, "LOGISTIC", "TANH")
def sigmoid(b, kind):
    scale = b.pick(2.0**-12, 2.0**-11, None, None) if b.dtype == np.int16 else None
    x = b.input((3, 90), scale=b.pick(None, 0.2) if b.dtype == np.int8 else scale)
    fixed = {"int8": (1 / 256, -128) if kind == "LOGISTIC" else (1 / 128, 0), "int16": (2.0**-15, 0)}
    b.op(kind, [x], b.tensor(x.shape, None, *fixed.get(b.dtype.name, ())))


@case("int8 uint8 int16 float32 int32")
def quantize(b):
    targets = {"int8": "int8 uint8 int16 int32", "uint8": "int8", "int16": "int8 int16 int32"}
    dtype = b.pick(*targets.get(b.dtype.name, "int8 int16").split())
    x = b.input((b.between(1, 3), b.pick(7, 200)), scale=0.01 if b.dtype == np.int32 else None)
    b.op("QUANTIZE", [x], b.tensor(x.shape, dtype, 0.001 if dtype == "int32" else b.pick(None, x.scale)))


@case("int8 uint8 int16")
def dequantize(b):
    x = b.input(b.shape())
    b.op("DEQUANTIZE", [x], b.tensor(x.shape, "float32"))


@case("int8 int16 int32 float32 bool")
def cast(b):
    x = b.input(b.shape())
    b.op("CAST", [x], b.tensor(x.shape, b.pick("int8", "int16", "int32", "float32")))


@case(NUMBERS)
def softmax(b):
    scale = b.pick(None, 0.004, 0.3, 2) if b.dtype == np.int8 else None
    x = b.input((*b.shape(b.between(0, 3), 3), b.pick(1, 2, 10, 37, 300)), scale=scale)
    b.softmax(x, b.pick(1.0, 1.0, 0.5, 3.0))
    if b.dtype == np.int8 and b.pick(True, False, False):
        b.ops[-1].outputs = [b.tensor(x.shape, "int16", 2.0**-16, -32768)]


@case("int8 float32", "LOG_SOFTMAX", "L2_NORMALIZATION")
def normalization(b, kind):
    scale = b.pick(None, 0.004, 0.3) if b.dtype == np.int8 else None
    x = b.input((*b.shape(b.between(1, 3), 3), b.pick(1, 2, 8, 37)), scale=scale)
    fixed = (1 / 16, 127) if kind == "LOG_SOFTMAX" else (1 / 128, 0)
    b.op(kind, [x], b.tensor(x.shape, None, *fixed * (b.dtype == np.int8)))


@case(NUMBERS, "MEAN", "SUM")
@case("int8 float32", "REDUCE_MAX", "REDUCE_MIN")
@case("bool", "REDUCE_ALL")
@case("bool", "REDUCE_ANY", oracle=run_litert)
@case("float32", "REDUCE_PROD", oracle=run_litert)
def reduce(b, kind):
    x = b.input((*b.shape(b.between(0, 3), 5), b.pick(1, 3, 4, 8)))
    rank = len(x.shape)
    b.reduce(kind, x, b.random.permutation(rank)[: b.between(1, rank)] - b.pick(0, rank), b.pick(True, False))


@case("int8 float32", "ARG_MAX", "ARG_MIN")
def arg_extreme(b, kind):
    x = b.input(b.shape(b.between(2, 4)))
    axis = b.between(-1, len(x.shape) - 1)
    b.op(kind, [x, b.integers(axis)], b.tensor(np.delete(x.shape, axis), "int32"))


@case("int8 float32")
def cumsum(b):
    x = b.input(b.shape(), zero_point=0)
    flags = {"exclusive": b.pick(True, False), "reverse": b.pick(True, False)}
    b.op("CUMSUM", [x, b.integers(b.between(-1, len(x.shape) - 1))], b.tensor(x.shape), **flags)


@case("int8 float32", "RESIZE_BILINEAR")
@case(NUMBERS, "RESIZE_NEAREST_NEIGHBOR")
def resize(b, kind):
    x = image(b)
    size = b.pick(b.shape(2, 14), (2 * x.shape[1], 2 * x.shape[2]))
    mode = b.pick({}, {"align_corners": True}, {"half_pixel_centers": True})
    b.op(kind, [x, b.integers(size)], b.like(x, (x.shape[0], *size, x.shape[3])), **mode)


@case(NUMBERS, "PAD", "PADV2")
@case("int8 float32", "MIRROR_PAD")
def pad(b, kind):
    x = b.input(b.shape())
    paddings = [
        [b.between(0, min(size - 1, 2) if kind == "MIRROR_PAD" else 2) for _ in "ab"] for size in x.shape
    ]
    b.pad(x, paddings)
    op = b.ops[-1]
    op.kind, op.options = kind, {"mode": b.pick("REFLECT", "SYMMETRIC")} if kind == "MIRROR_PAD" else {}
    op.inputs += [b.constant((), like=x)] * (kind == "PADV2")


@case(f"{NUMBERS} int32", "CONCATENATION", "PACK")
def join(b, kind):
    x = b.input(b.shape(b.between(1, 3)))
    axis, parts = b.between(-1, len(x.shape) - 1), [x]
    for _ in range(b.between(1, 3)):
        shape = list(x.shape)
        shape[axis] = b.between(1, 8) if kind == "CONCATENATION" else shape[axis]
        parts.append(b.pick(b.input, b.input, b.constant)(shape, like=x))
    parts += [x] * b.pick(0, 0, 1)
    moved(b, kind, parts, parts, axis=axis)


@case(NUMBERS, "SPLIT", "SPLIT_V")
@case("int8 float32", "UNPACK")
def split(b, kind):
    shape = list(b.shape(b.between(2, 4)))
    axis = b.between(-1, len(shape) - 1)
    shape[axis] = 6
    x = b.input(shape)
    if kind == "UNPACK":
        moved(b, kind, [x], [x], axis=axis)
    elif kind == "SPLIT":
        moved(b, kind, [b.integers(axis), x], [x], outputs=b.pick(2, 3))
    else:
        moved(b, kind, [x, b.integers([1, b.pick(-1, 3), 2]), b.integers(axis)], [x])


@case(NUMBERS, "SLICE", "STRIDED_SLICE")
def cut(b, kind):
    x = b.input(b.shape(largest=8))
    begin = [b.between(0, size - 1) for size in x.shape]
    sizes = [b.between(1, size - start) for size, start in zip(x.shape, begin, strict=True)]
    if kind == "SLICE":
        return moved(b, kind, [x, b.integers(begin), b.integers([b.pick(-1, size) for size in sizes])], [x])
    strides = [b.pick(1, 1, 2, -1, -2) for _ in x.shape]
    backwards = sum(1 << axis for axis, stride in enumerate(strides) if stride < 0)
    shrunk = b.between(0, 15) & b.between(0, 15) & ~backwards & (2 ** (len(x.shape) - 1) - 1)
    masks = {"begin_mask": b.between(0, 15) & ~shrunk, "end_mask": b.between(0, 15) | backwards}
    inputs = [x, b.integers(np.subtract(begin, x.shape) if b.pick(0, 1) else begin)]
    inputs += [b.integers(np.add(begin, sizes)), b.integers(strides)]
    moved(b, kind, inputs, [x], shrink_axis_mask=shrunk, **masks)


@case("int8 float32", oracle=run_litert)
def cut_with_new_axis_and_ellipsis(b):
    x = b.input((2, *b.shape(2), 5))
    bounds = [b.integers(values) for values in ([0, 0, 1], [0, 0, 4], [1, 1, 2])]
    moved(b, "STRIDED_SLICE", [x, *bounds], [x], new_axis_mask=1, ellipsis_mask=2)


@case(NUMBERS)
def transpose(b):
    x = b.input(b.shape(b.between(1, 5)))
    moved(b, "TRANSPOSE", [x, b.integers(b.random.permutation(len(x.shape)))], [x])


@case("int8 float32")
def reverse(b):
    x = b.input(b.shape())
    moved(b, "REVERSE_V2", [x, b.integers([b.between(0, len(x.shape) - 1)])], [x])


@case("int8 float32", "BROADCAST_TO")
@case("int8 float32", "TILE", oracle=run_litert)
def repeat(b, kind):
    shape = b.shape()
    x = b.input([b.pick(1, size) for size in shape])
    b.op(kind, [x, b.integers(shape)], b.like(x, np.multiply(shape, x.shape) if kind == "TILE" else shape))


@case("float32")
def fill_and_zeros(b):
    x, shape = b.input(()), b.shape()
    filled = b.op("FILL", [b.integers(shape), x], b.like(x, shape))
    b.outputs = [filled, b.op("ZEROS_LIKE", [filled], b.like(filled))]


@case(NUMBERS)
def reshapes(b):
    x = b.input((1, *b.shape(2)))
    x = b.op("EXPAND_DIMS", [x, b.integers([-1])], b.like(x, (*x.shape, 1)))
    x = b.op("SQUEEZE", [x], b.like(x, x.shape[1:]), squeeze_dims=[0])
    b.reshape(x, [-1])


@case("int8 float32", "SPACE_TO_DEPTH", "DEPTH_TO_SPACE")
def depth_blocks(b, kind):
    block = b.pick(2, 3)
    factors = (1, block, block, 1) if kind == "SPACE_TO_DEPTH" else (1, 1, 1, block**2)
    x = b.input(np.multiply(b.shape(4, 4), factors))
    moved(b, kind, [x], [x], block_size=block)


@case("int8 float32", "BATCH_TO_SPACE_ND")
@case("int8 float32", "SPACE_TO_BATCH_ND", oracle=run_litert)  # tflite-micro pads with stray memory
def batch_blocks(b, kind):
    axes = b.pick(1, 2)
    block, blocks = np.array(b.shape(axes, 3)), np.array(b.shape(axes, 3)) + 2
    margins = b.random.integers(0, 2, (axes, 2))
    batch, depth = b.pick(1, 2), b.between(1, 5)
    shapes = [(batch, *(block * blocks - margins.sum(axis=1)), depth), (batch * block.prod(), *blocks, depth)]
    source, target = shapes if kind == "SPACE_TO_BATCH_ND" else shapes[::-1]
    x = b.input(source)
    b.op(kind, [x, b.integers(block), b.integers(margins)], b.like(x, target))


@case("int8 float32", "GATHER", "GATHER_ND", "EMBEDDING_LOOKUP")
def gather(b, kind):
    constant = b.pick("table", "indices", "neither")
    table = (b.constant if constant == "table" else b.input)(b.shape(b.between(2, 4)))
    axis = b.between(0, len(table.shape) - 1) if kind == "GATHER" else 0
    batch_axes, counts = b.between(0, axis), b.shape(1 if kind == "EMBEDDING_LOOKUP" else b.between(1, 2), 3)
    sizes = table.shape[axis : axis + (b.between(1, 2) if kind == "GATHER_ND" else 1)]
    shape = (*table.shape[:batch_axes], *counts, *[len(sizes)] * (kind == "GATHER_ND"))
    indices = (
        b.integers(b.random.integers(0, sizes, shape)) if constant == "indices" else b.input(shape, "int32")
    )
    output = b.like(table, (*table.shape[:axis], *counts, *table.shape[axis + len(sizes) :]))
    options = {"axis": axis, "batch_dims": batch_axes} if kind == "GATHER" else {}
    b.op(kind, [indices, table] if kind == "EMBEDDING_LOOKUP" else [table, indices], output, **options)
    return lambda *inputs: [np.mod(x, sizes).astype(np.int32) if x.dtype == np.int32 else x for x in inputs]


@case(NUMBERS)
def lstm(b):
    batch, steps, depth, units = b.pick(1, 1, 2), b.between(1, 4), b.pick(1, 5, 8, 23), b.pick(1, 4, 7, 12)
    time_major, quantized = b.pick(True, False), b.dtype != np.float32
    x = b.input((steps, batch, depth) if time_major else (batch, steps, depth))
    hidden_scale = 2.1 / 256**b.dtype.itemsize if quantized else None
    hidden = b.variable((batch, units), None, hidden_scale, b.between(-5, 5) if b.dtype == np.int8 else 0)
    cell = b.variable((batch, units), *("int16", 2.0 ** b.pick(-28, -20, -17, *range(-14, -9))) * quantized)
    weights = [b.weights((units, size)) for size in [depth] * 4 + [units] * 4]
    biases = [b.bias(x, matrix, units) for matrix in weights[:4]]
    inputs = [x, *weights, *[None] * 3, *biases, None, None, hidden, cell, *[None] * 4]
    options = {
        "fused_activation_function": "TANH",
        "cell_clip": b.pick(0.0, 0.7, 10.0),
        "time_major": time_major,
    }
    b.op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, b.like(hidden, (*x.shape[:2], units)), **options)


@case("int16", "ADD", "SUB")
def at_one_scale(b, kind):
    x = b.input(b.shape())
    b.op(kind, [x, b.input(x.shape, like=x)], b.like(x), fused_activation_function=b.pick(*ACTIVATIONS))


@case(NUMBERS)
def counted_loop(b):
    steps = b.between(1, 6)
    loops.recurrent(b, b.input((1, steps, b.between(1, 9))), steps, backwards=b.pick(True, False))


@case("int8")
def branches(b):
    loops.branches(b)


@case(NUMBERS)
def dynamic_update_slice(b):
    x = b.input(b.shape())
    update = b.input([b.between(1, size) for size in x.shape], like=x)
    corner = b.binary("ADD", b.input([len(x.shape)], "int32"), b.integers(0))
    b.op("DYNAMIC_UPDATE_SLICE", [x, update, corner], b.like(x))


@case("int8 float32")
def svdf(b):
    batch, depth, memory = b.pick(1, 1, 2), b.pick(1, 6, 16, 33), b.pick(1, 3, 4, 8, 10)
    units, rank = b.pick(1, 3, 4, 8), b.pick(1, 1, 2)
    x, features = b.input((batch, depth)), b.weights((units * rank, depth))
    if b.dtype == np.float32:
        state, times = b.variable((batch, units * rank * memory)), b.constant((units * rank, memory))
        output = b.tensor((batch, units))
    else:
        dtype = b.pick("int8", "int16")
        scale = x.scale * features.scale * 200 * depth**0.5 / (1 if dtype == "int8" else 64)
        state = b.variable((batch, units * rank * memory), dtype, scale)
        times = b.constant((units * rank, memory), dtype, zero_point=0)
        times.data = times.data // (1 if dtype == "int8" else 16)
        output = b.tensor((batch, units), scale=state.scale * times.scale * (300 if dtype == "int8" else 1e5))
    bias = b.constant([units]) if b.dtype == np.float32 else b.bias(state, times, units, "int32")
    activation = b.pick("NONE", "RELU")
    b.op("SVDF", [x, features, times, bias, state], output, rank=rank, fused_activation_function=activation)


@case(NUMBERS)
def streaming(b):
    """A convolution over the last few frames, which a resource variable holds."""
    frame = b.input((1, 1, 1, b.between(1, 6)))
    kept = b.between(1, 4)
    history = b.constant((1, kept, *frame.shape[2:]), like=frame)
    history.is_variable = True
    window = b.concatenate([b.op("READ_VARIABLE", [history], b.like(history)), frame], 1)
    newest = b.op("SLICE", [window, b.integers([0, 1, 0, 0]), b.integers(history.shape)], b.like(history))
    b.op("ASSIGN_VARIABLE", [history, newest], [])
    b.conv(window, 4, (kept + 1, 1), padding="VALID")


@case("int8")
def float_island(b):
    x = b.input((2, 150))
    real = b.op("DEQUANTIZE", [x], b.tensor(x.shape, "float32"))
    y = b.op(b.pick("EXP", "ELU", "SIN"), [real], b.like(real))
    y = b.binary("MUL", real, b.binary("ADD", y, b.constant([1], "float32")))
    y = b.op("QUANTIZE", [y], b.tensor(x.shape))
    gate = b.op("LOGISTIC", [y], b.tensor(x.shape, None, 1 / 256, -128))
    b.outputs = [b.binary("MUL", y, gate), *[real] * b.pick(0, 1)]


@case("int8")
def gathered_table(b):
    x = b.input((2, 150))
    wide = b.op("CAST", [x], b.tensor(x.shape, "int32"))
    table = b.constant([256])
    b.op("GATHER", [table, b.binary("ADD", wide, b.integers(128))], b.like(table, x.shape))


@case("int8")
def shape_arithmetic(b):
    x = b.input(b.shape(3))
    shape = b.op("SHAPE", [x], b.tensor([3], "int32"))
    bounds = [b.integers([value]) for value in (0, 1, 1)]
    batch = b.op("STRIDED_SLICE", [shape, *bounds], b.tensor((), "int32"), shrink_axis_mask=1)
    target = b.op("PACK", [batch, b.integers(-1)], b.tensor([2], "int32"))
    b.op("RESHAPE", [x, target], b.like(x, (x.shape[0], x.size // x.shape[0])))


def post_process(b, encodings, scores, **options):
    """An SSD's last operator, on anchors that overlap often."""
    count = scores.shape[1]
    sizes = np.c_[b.random.uniform(0.2, 0.8, (count, 2)), b.random.uniform(0.2, 0.6, (count, 2))]
    anchors = Tensor("anchors", (count, 4), np.dtype(np.float32), data=sizes.astype(np.float32))
    options = {
        "max_detections": 10,
        "max_classes_per_detection": 1,
        "detections_per_class": 100,
        "use_regular_nms": False,
        "num_classes": scores.shape[2] - 1,
        "nms_score_threshold": -1e9,
        "nms_iou_threshold": 0.5,
        **dict(zip(("y_scale", "x_scale", "h_scale", "w_scale"), (10.0, 9.0, 25.0, 20.0), strict=True)),
    } | options
    rows = options["max_detections"]
    b.outputs = [b.tensor(shape, "float32") for shape in [(1, rows, 4), (1, rows), (1, rows), (1,)]]
    b.op("DETECTION_POSTPROCESS", [encodings, scores, anchors], b.outputs, **options)


@case("int8 float32", "fast", "regular")
def detection(b, kind):
    def real(x):
        return x if b.dtype == "float32" else b.op("DEQUANTIZE", [x], b.tensor(x.shape, "float32"))

    count, classes = b.pick(200, 700), b.between(1, 4)
    encodings = real(b.input((1, count, b.pick(4, 4, 6))))
    scores = real(b.input((1, count, classes + b.pick(0, 1))))
    if kind == "fast":  # tflite-micro leaves unused rows as they were, so every row is to be used
        post_process(b, encodings, scores, num_classes=classes, nms_iou_threshold=b.pick(0.4, 0.6))
        return
    options = {"max_detections": b.pick(3, 40), "detections_per_class": b.pick(2, 100)}
    options |= {"nms_iou_threshold": b.pick(0.1, 0.5), "nms_score_threshold": b.pick(0.0, 0.5, 3.0)}
    post_process(b, encodings, scores, num_classes=classes, use_regular_nms=True, **options)
