"""RESIZE_BILINEAR of floats and uint8, with the neighbours and weights of each row and column in tables."""

from collections.abc import Iterator

import numpy as np

from ...convert.graph.ir import UNSIGNED, Op
from ...convert.graph.operators.resizing import bilinear_samples
from ..layer import Layer, c_type
from ..lowering import lowering
from .c_code import add_statements, loop, unrolled

FLOAT_CYCLES, UINT8_CYCLES = 12, 44  # for an output


@lowering("RESIZE_BILINEAR")
def resize_bilinear(op: Op, layer: Layer) -> None:
    source, element = op.input(), c_type(op.output.dtype)
    batch, height, width, depth = source.shape
    in_uint8 = op.option(UNSIGNED)  # which LiteRT interpolates in float32

    def samples(axis: int, index: str, stride: int) -> tuple[str, ...]:
        low, high, weight = bilinear_samples(op, axis)
        offsets = ((side * stride).astype(np.int32) for side in (low, high))
        tables = (*offsets, weight.astype(np.float32))
        return tuple(f"{layer.constant(table)}[{index}]" for table in tables)

    def channels(indices: list[str]) -> Iterator[str]:
        for lane, c in enumerate(indices):
            terms = (f"x{corner}[{c}] * w{corner}" for corner in range(4))
            yield f"const float s{lane} = {' + '.join(terms)};"
        yield from (f"y[{c}] = s{lane};" for lane, c in enumerate(indices))

    def uint8_channels(indices: list[str]) -> Iterator[str]:
        for lane, c in enumerate(indices):
            total = "0"
            for corner in (0, 2, 1, 3):
                part = f"(float)(x{corner}[{c}] + 128) * {'down' if corner // 2 else 'up'}"
                total = f"add_product({total}, {part}, {'across' if corner % 2 else 'back'})"
            yield f"const float s{lane} = {total};"
        yield from (f"y[{c}] = (int8_t)((int32_t)(s{lane} + 0.5f) - 128);" for lane, c in enumerate(indices))

    (top, bottom, down), (left, right, across) = samples(1, "row", width * depth), samples(2, "column", depth)
    corners = [
        (f"{row} + {column}", f"{row_weight} * {column_weight}")
        for row, row_weight in ((top, f"(1 - {down})"), (bottom, down))
        for column, column_weight in ((left, f"(1 - {across})"), (right, across))
    ]
    weights = [f"const float w{n} = {weight};" for n, (_, weight) in enumerate(corners)]
    if in_uint8:
        weights = [f"const float down = {down}, up = 1 - down, across = {across}, back = 1 - across;"]
    pixel = [
        *(f"const {element} *const x{n} = image + {at};" for n, (at, _) in enumerate(corners)),
        *weights,
        unrolled("c", depth, uint8_channels if in_uint8 else channels, width=2),
        f"y += {depth};",
    ]
    feature_map = [
        f"const {element} *const image = {layer.read(source)} + n * {height * width * depth};",
        loop("row", op.output.shape[1], loop("column", op.output.shape[2], *pixel)),
    ]
    add_statements(layer, f"{element} *y = {layer.write(op.output)};", loop("n", batch, *feature_map))
    layer.cycles = (UINT8_CYCLES if in_uint8 else FLOAT_CYCLES) * op.output.size
