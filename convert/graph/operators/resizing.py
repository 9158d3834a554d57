"""RESIZE_BILINEAR. The nearest neighbour only moves values, and is with the other operators that do."""

from typing import NamedTuple

import numpy as np

from ..fixed_point import divide_truncating, rounding_shift
from ..ir import UNSIGNED, Op
from . import gradients, shapes
from .definition import INT8_FLOAT, Evaluator, Role, Scale, is_quantized, limit, operator

WEIGHT_BITS = 10


class Samples(NamedTuple):
    """Along one axis, each output lies `weight` of the way from input `low` to input `high`."""

    low: np.ndarray
    high: np.ndarray
    weight: np.ndarray  # float32, or in units of 2**-WEIGHT_BITS


def bilinear_samples(op: Op, axis: int) -> Samples:
    size, count = op.input().shape[axis], op.output.shape[axis]
    corners = int(bool(op.option("align_corners")) and count > 1)
    span, steps = size - corners, count - corners
    if is_quantized(op.output) and not op.option(UNSIGNED):
        unit = 1 << WEIGHT_BITS
        step = (unit * span + steps // 2) // steps
        position = np.arange(count) * step + (step // 2 - unit // 2 if op.option("half_pixel_centers") else 0)
        low, high = divide_truncating(position, unit), (position + unit - 1) // unit
    else:
        unit, centre = np.float32(1), np.float32(0.5 if op.option("half_pixel_centers") else 0)
        position = (np.arange(count, dtype=np.float32) + centre) * (
            np.float32(span) / np.float32(steps)
        ) - centre
        low, high = np.floor(position), np.ceil(position)
    low, high = np.clip(low, 0, size - 1), np.clip(high, 0, size - 1)
    weight = np.where((low == high) & (not op.option(UNSIGNED)), 0, position - low * unit)
    return Samples(low.astype(np.int64), high.astype(np.int64), weight)


@operator(
    "RESIZE_BILINEAR",
    types=INT8_FLOAT,
    roles=(Role.DATA, Role.UNUSED),
    shape=shapes.resized,
    sized_by_constants=True,
    scale=Scale.AVERAGED,
    gradient=gradients.bilinear,
)
def resize_bilinear(op: Op) -> Evaluator:
    rows, columns = bilinear_samples(op, 1), bilinear_samples(op, 2)
    unit = 1 << WEIGHT_BITS if is_quantized(op.output) else 1

    def in_uint8(x: np.ndarray, *_: np.ndarray) -> np.ndarray:
        """In float32, and in this order."""
        down, across, total = rows.weight[:, None, None], columns.weight[:, None], np.float32(0)
        for column, sideways in ((columns.low, 1 - across), (columns.high, across)):
            part = x[:, :, :, column].astype(np.float32) + 128
            total = (
                total + part[:, :, rows.low] * (1 - down) * sideways + part[:, :, rows.high] * down * sideways
            )
        return (total + np.float32(0.5)).astype(np.int32) - 128

    def run(x: np.ndarray, *_: np.ndarray) -> np.ndarray:
        down, across = rows.weight[:, None, None], columns.weight[:, None]
        x = x[:, :, rows.low] * (unit - down) + x[:, :, rows.high] * down
        x = x[:, :, :, columns.low] * (unit - across) + x[:, :, :, columns.high] * across
        return rounding_shift(x, 2 * WEIGHT_BITS) if is_quantized(op.output) else x

    return in_uint8 if op.option(UNSIGNED) else run


@limit("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def stated_size(op: Op) -> str | None:
    """The new size must be a constant, and the input must have four dimensions."""
    size = op.input(1)
    if not size.is_constant:
        return "it is computed at run time"
    fits = len(op.input().shape) == 4 and tuple(size.values.flat) == op.output.shape[1:3]
    return None if fits else f"it is {size.values.tolist()}, for an output of {list(op.output.shape)}"
