"""RESIZE_BILINEAR, with the neighbours and weights of each row and column in tables."""

from collections.abc import Iterator

import numpy as np

from ...convert.graph.ir import Op
from ...convert.graph.operators.resizing import WEIGHT_BITS, bilinear_samples
from ..layer import Layer, c_type
from ..lowering import lowering
from .c_code import emit, loop, unrolled


@lowering("RESIZE_BILINEAR")
def resize_bilinear(op: Op, layer: Layer) -> None:
    source, element, is_float = op.input(), c_type(op.output.dtype), op.output.dtype == np.float32
    batch, height, width, depth = source.shape
    held_as, unit = ("float", 1) if is_float else ("int32_t", 1 << WEIGHT_BITS)

    def samples(axis: int, index: str, stride: int) -> tuple[str, ...]:
        low, high, weight = bilinear_samples(op, axis)
        offsets = ((side * stride).astype(np.int32) for side in (low, high))
        tables = (*offsets, weight.astype(np.float32 if is_float else np.int16))
        return tuple(f"{layer.constant(table)}[{index}]" for table in tables)

    def channels(indices: list[str]) -> Iterator[str]:
        for lane, c in enumerate(indices):
            terms = (f"x{corner}[{c}] * w{corner}" for corner in range(4))
            yield f"const {held_as} s{lane} = {' + '.join(terms)};"
        for lane, c in enumerate(indices):
            rounded = f"(int8_t)((s{lane} + {unit**2 // 2} - (s{lane} < 0)) >> {2 * WEIGHT_BITS})"
            yield f"y[{c}] = {f's{lane}' if is_float else rounded};"

    (top, bottom, down), (left, right, across) = samples(1, "row", width * depth), samples(2, "column", depth)
    corners = [
        (f"{row} + {column}", f"{row_weight} * {column_weight}")
        for row, row_weight in ((top, f"({unit} - {down})"), (bottom, down))
        for column, column_weight in ((left, f"({unit} - {across})"), (right, across))
    ]
    pixel = [
        *(f"const {element} *const x{n} = image + {at};" for n, (at, _) in enumerate(corners)),
        *(f"const {held_as} w{n} = {weight};" for n, (_, weight) in enumerate(corners)),
        unrolled("c", depth, channels, width=2),
        f"y += {depth};",
    ]
    image = [
        f"const {element} *const image = {layer.read(source)} + n * {height * width * depth};",
        loop("row", op.output.shape[1], loop("column", op.output.shape[2], *pixel)),
    ]
    emit(layer, f"{element} *y = {layer.write(op.output)};", loop("n", batch, *image))
    layer.cycles = 8 * op.output.size
