"""Batches of convolutions, and what else no kernel takes: each window is staged, then multiplied."""

from collections.abc import Iterator

import numpy as np

from ...convert.graph.geometry import Window, windows
from ...convert.graph.ir import Op
from ...convert.graph.requantization import weights_zero_point
from ..layer import Layer, c_type
from ..lowering import lowering
from .c_code import add_statements, block, loop, plus, times, unrolled
from .matmul import batch_matmul
from .products import Product, channel_product, matrix_product, stage
from .scaling import finisher
from .windows import plain_depthwise

FINISH_CYCLES = 10


def _product(op: Op, layer: Layer, groups: int) -> Product:
    weights, bias = op.input(1), op.optional_input(2)
    runs = op.output.size // weights.shape[0] * groups
    matrix = weights.values.reshape(weights.shape[0], -1)
    product = matrix_product(layer, op.input(), matrix, bias.values if bias else None, runs, groups)
    layer.cycles = runs * (product.cycles + 2 * matrix.shape[1]) + FINISH_CYCLES * op.output.size
    return product


def _store(op: Op, layer: Layer, product: Product, filters: int, first: str = "0") -> str:
    finish = finisher(op, layer, product.bound)

    def turns(indices: list[str]) -> Iterator[str]:
        for index in indices:
            channel = plus(first, index)
            yield f"y[{channel}] = {finish(product.total(index, channel), channel)};"

    return unrolled("c", filters, turns, width=2)


def _by_rows(op: Op, axis: int) -> list[int] | None:
    return [0] if op.input().shape[:-1] == op.output.shape[:-1] else None


@lowering("FULLY_CONNECTED", by_rows=_by_rows)
def fully_connected(op: Op, layer: Layer) -> None:
    source, weights = op.input(), op.input(1)
    if not weights.is_constant or weights_zero_point(op):
        return batch_matmul(op, layer)
    (filters, terms), element = weights.shape, c_type(source.dtype)
    product = _product(op, layer, groups=1)
    row = [
        f"const {element} *const x = {layer.read(source)} + n * {terms};",
        f"{element} *const y = {layer.write(op.output)} + n * {filters};",
        stage(product.vector, "x", terms, source),
        product.run("0"),
        _store(op, layer, product, filters),
    ]
    add_statements(layer, loop("n", source.size // terms, *row))
    layer.in_place = True  # a row is staged before it is overwritten


@lowering("CONV_2D")
def conv_2d(op: Op, layer: Layer) -> None:
    groups = op.input().shape[3] // op.input(1).shape[3]
    _convolve(op, layer, _product(op, layer, groups), groups)


@lowering("DEPTHWISE_CONV_2D")
def depthwise_conv_2d(op: Op, layer: Layer) -> None:
    channels, bias = op.output.shape[3], op.optional_input(2)
    pixels, weights = op.output.size // channels, op.input(1).values.reshape(-1, channels)
    biases = bias.values.ravel() if bias else np.zeros(channels, np.int32)
    product = None
    if channels == op.input().shape[3]:
        product = channel_product(layer, op.input(), weights, biases, pixels)
    if product is None:
        return plain_depthwise(op, layer)
    layer.cycles = pixels * (product.cycles + weights.size) + FINISH_CYCLES * op.output.size
    _convolve(op, layer, product, groups=1)


def _convolve(op: Op, layer: Layer, product: Product, groups: int) -> None:
    source, (rows, columns) = op.input(), windows(op)
    filters, depth, element = op.output.shape[3], source.shape[3] // groups, c_type(source.dtype)
    group = [
        _stage_window(op, product.vector, rows, columns, depth),
        product.run("g"),
        _store(op, layer, product, filters // groups, times("g", filters // groups)),
    ]
    pixel = [
        f"const int top = row * {rows.stride} - {rows.before};",
        f"const int left = column * {columns.stride} - {columns.before};",
        loop("g", groups, *group),
        f"y += {filters};",
    ]
    feature_map = [
        f"const {element} *const image = {layer.read(source)} + n * {source.size // source.shape[0]};",
        loop("row", rows.outputs, loop("column", columns.outputs, *pixel)),
    ]
    add_statements(
        layer, f"{element} *y = {layer.write(op.output)};", loop("n", source.shape[0], *feature_map)
    )


def _stage_window(op: Op, vector: str, rows: Window, columns: Window, depth: int) -> str:
    """Taps that lie side by side are copied as one run, unless padding can cut it."""
    source = op.input()
    channels, held_as = source.shape[3], "float" if source.dtype == np.float32 else "int16_t"
    joined = columns.dilation == 1 and depth == channels and not columns.after
    runs, length = (1, columns.taps * depth) if joined else (columns.taps, depth)
    inside = [f"(unsigned){at} < {axis.size}u" for at, axis in (("iy", rows), ("ix", columns)) if axis.after]
    start = f"image + (iy * {columns.size} + ix) * {channels} + g * {depth}"
    if source.dtype == np.int16 and depth % 2 == 0:
        x, y, length_in_words = f"((const four_bytes *)({start}))", "((four_bytes *)v)", length // 2
        copy = unrolled("j", length_in_words, lambda turns: (f"{y}[{j}] = {x}[{j}];" for j in turns))
    else:
        copy = f"const {c_type(source.dtype)} *const x = {start};\n{stage('v', 'x', length, source)}"
    if inside:
        # A compiler would merge the stores of an odd run into words that are not aligned.
        target = f"((volatile {held_as} *)v)" if depth % 2 else "v"
        zeros = unrolled("j", length, lambda turns: (f"{target}[{j}] = 0;" for j in turns))
        copy = block(f"if ({' && '.join(inside)})", copy) + " " + block("else", zeros)
    return loop(
        "ky",
        rows.taps,
        loop(
            "kx",
            runs,
            f"const int iy = top + ky * {rows.dilation}, ix = left + kx * {columns.dilation};",
            f"{held_as} *const v = {vector} + (ky * {runs} + kx) * {length};",
            copy,
        ),
    )
