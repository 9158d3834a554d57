"""Operators restated as the convolutions, dense layers and poolings that they are, to get their kernels."""

from dataclasses import replace

import numpy as np

from ...convert.graph.geometry import Window, windows
from ...convert.graph.ir import UNSIGNED, Graph, Op, Quantization, Tensor, integers

OUTPUT_LOADS = 2  # that take as long as a pooling's work for each output
SEPARATION_GAIN = 1.5  # which is worth one more tensor


def restate_operators(graph: Graph) -> Graph:
    rewrites = {
        "TRANSPOSE_CONV": _as_convolution,
        "BATCH_MATMUL": _turned,
        "L2_POOL_2D": _as_average,
        "MAX_POOL_2D": _separated,
    }
    return replace(graph, ops=[new for op in graph.ops for new in rewrites.get(op.kind, lambda op: [op])(op)])


def _separated(op: Op) -> list[Op]:
    """Where large windows overlap, the maximum of each row is taken first."""
    (rows, columns), (batch, _, width, channels) = windows(op), op.output.shape
    loads = rows.size * (columns.taps + OUTPUT_LOADS) + rows.outputs * (rows.taps + OUTPUT_LOADS)
    if rows.outputs * rows.taps * columns.taps < SEPARATION_GAIN * loads:
        return [op]
    maxima = replace(op.output, name=f"{op.output.name} by rows", shape=(batch, rows.size, width, channels))
    return [
        replace(op, outputs=[maxima], options=op.options | {"filter_height": 1, "stride_h": 1}),
        replace(op, inputs=[maxima], options=op.options | {"filter_width": 1, "stride_w": 1}),
    ]


def _as_average(op: Op) -> list[Op]:
    """The root of the mean of the squares."""
    squares, means, roots = (
        replace(tensor, name=f"{op.output.name} {step}", is_variable=False)
        for step, tensor in (("squares", op.input()), ("means", op.output), ("roots", op.output))
    )
    activation = op.option("fused_activation_function")
    ops = [
        Op("MUL", [op.input(), op.input()], [squares], name=op.name),
        Op(
            "AVERAGE_POOL_2D", [squares], [means], op.options | {"fused_activation_function": "NONE"}, op.name
        ),
        Op("SQRT", [means], op.outputs if activation == "NONE" else [roots], name=op.name),
    ]
    return ops if activation == "NONE" else [*ops, Op(activation, [roots], op.outputs, name=op.name)]


def _turned(op: Op) -> list[Op]:
    """Products run row by row, so a matrix times a column becomes a row times the transposed matrix."""
    *batch, rows, columns = op.output.shape
    if columns > 1 or rows == 1:
        return _as_dense(op)
    row = replace(op.output, name=f"{op.output.name} as a row", shape=(*batch, 1, rows))
    options = {"adj_x": not op.option("adj_y"), "adj_y": not op.option("adj_x")}
    turned = Op(op.kind, op.inputs[::-1], [row], options, op.name)
    return [*_as_dense(turned), Op("RESHAPE", [row], op.outputs, name=op.name)]


def _as_dense(op: Op) -> list[Op]:
    """A product with one constant matrix."""
    right = op.input(1)
    one_matrix = right.is_constant and right.size == right.shape[-2] * right.shape[-1]
    by_columns = op.option("adj_x") and op.output.shape[-2] > 1
    if not one_matrix or by_columns or right.dtype == np.int16:
        return [op]
    matrix = right.values.reshape(right.shape[-2:])
    weights = _with_values(right, matrix if op.option("adj_y") else matrix.T)
    return [Op("FULLY_CONNECTED", [op.input(), weights], op.outputs, name=op.name)]


def _as_convolution(op: Op) -> list[Op]:
    """A convolution makes all stride × stride outputs of an input position as channels, to be spread out."""
    source, weights, bias, output = op.input(2), op.input(1), op.optional_input(3), op.output
    rows, columns = windows(op)
    filters, batch, phases = weights.shape[0], source.shape[0], rows.stride * columns.stride
    (height, top), (width, left) = _positions(rows), _positions(columns)
    taps = [-(-axis.taps // axis.stride) for axis in (rows, columns)]

    padding = [(0, 0), (0, -rows.taps % rows.stride), (0, -columns.taps % columns.stride), (0, 0)]
    split = np.pad(weights.values, padding).reshape(
        filters, taps[0], rows.stride, taps[1], columns.stride, -1
    )
    turned = _with_values(
        weights, split[:, ::-1, :, ::-1].transpose(2, 4, 0, 1, 3, 5).reshape(phases * filters, *taps, -1)
    )
    if weights.quantization and weights.quantization.scales.size > 1:
        turned.quantization = Quantization(
            np.tile(weights.quantization.scales, phases), np.zeros(phases * filters, np.int64)
        )
    if bias:
        values = np.tile(bias.values.ravel(), phases)
        bias = replace(
            _with_values(bias, values.astype(np.int64) if source.dtype == np.int16 else values),
            quantization=None,
        )

    ops: list[Op] = []

    def add(
        kind: str, inputs: list[Tensor | None], like: Tensor, shape: tuple[int, ...], **options: object
    ) -> Tensor:
        result = replace(like, name=f"{output.name} {len(ops)}", shape=shape, data=None)
        ops.append(Op(kind, inputs, [result], options, op.name))
        return result

    before = taps[0] - 1, taps[1] - 1
    margins = [(0, 0), (before[0], height - source.shape[1]), (before[1], width - source.shape[2]), (0, 0)]
    x = source
    if np.any(margins):
        x = add(
            "PAD", [x, integers(margins)], x, (batch, height + before[0], width + before[1], source.shape[3])
        )
    activation = op.option("fused_activation_function")
    y = add(
        "CONV_2D",
        [x, turned, bias],
        output,
        (batch, height, width, phases * filters),
        padding="VALID",
        fused_activation_function=activation,
        **{UNSIGNED: op.option(UNSIGNED)},
    )
    run = columns.stride * filters
    y = add("RESHAPE", [y], y, (batch, height, width, rows.stride, run))
    y = add("TRANSPOSE", [y, integers([0, 1, 3, 2, 4])], y, (batch, height, rows.stride, width, run))
    y = add("RESHAPE", [y], y, (batch, height * rows.stride, width * columns.stride, filters))
    ops.append(Op("SLICE", [y, integers([0, top, left, 0]), integers(output.shape)], [output], name=op.name))
    return ops


def _positions(axis: Window) -> tuple[int, int]:
    """How many input positions it takes to reach the result's end, and the outputs before its start."""
    return -(-(axis.before + axis.size) // axis.stride), axis.before


def _with_values(tensor: Tensor, values: np.ndarray) -> Tensor:
    return replace(tensor, shape=values.shape, dtype=values.dtype, data=np.ascontiguousarray(values))
