"""Pooling. Padding takes no part: an average is over the values inside the input."""

import functools

import numpy as np

from ..fixed_point import divide_rounding, integer_range
from ..geometry import Window, windows
from ..ir import UNSIGNED, Op
from ..requantization import activate
from . import gradients, shapes, work
from .definition import (
    FLOAT,
    NUMBERS,
    Evaluator,
    Scale,
    always,
    is_quantized,
    limit,
    operator,
    same_quantization,
)
from .weighted import padded_maps

pooling = functools.partial(
    operator,
    types=NUMBERS,
    shape=shapes.windowed,
    gradient=gradients.pooling,
    work=work.pooling,
    keeps_channels=always,
    keeps_range=True,
)

limit("AVERAGE_POOL_2D", "MAX_POOL_2D")(same_quantization)


@limit("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
def pooled_images(op: Op) -> str | None:
    """Input and output must have four dimensions."""
    shapes = op.input().shape, op.output.shape
    return (
        None if len(shapes[0]) == len(shapes[1]) == 4 else f"they are {list(shapes[0])} and {list(shapes[1])}"
    )


@pooling("MAX_POOL_2D", scale=Scale.PICKED)
def max_pool(op: Op) -> Evaluator:
    lowest = integer_range(op.output.dtype)[0] if is_quantized(op.output) else -np.inf
    return lambda x: activate(op, _pool(op, x, np.maximum, lowest))


@pooling("AVERAGE_POOL_2D", scale=Scale.AVERAGED)
def average_pool(op: Op) -> Evaluator:
    counts = _counts(op)
    if op.option(UNSIGNED):  # halves are rounded up
        return lambda x: activate(op, (_pool(op, x.astype(np.int32), np.add) + counts // 2) // counts)
    if is_quantized(op.output):
        return lambda x: activate(op, divide_rounding(_pool(op, x.astype(np.int32), np.add), counts))
    return lambda x: activate(op, _pool(op, x, np.add) / counts.astype(np.float32))


@operator("L2_POOL_2D", types=FLOAT, shape=shapes.windowed, work=work.pooling)
def l2_pool(op: Op) -> Evaluator:
    counts = _counts(op).astype(np.float32)
    return lambda x: activate(op, np.sqrt(_pool(op, x * x, np.add) / counts))


def _pool(op: Op, x: np.ndarray, combine: np.ufunc, fill: float = 0) -> np.ndarray:
    rows, columns = windows(op)
    feature_map = padded_maps(x, rows, columns, fill)
    feature_map = functools.reduce(combine, (feature_map[:, rows.tap(k)] for k in range(rows.taps)))
    feature_map = functools.reduce(combine, (feature_map[:, :, columns.tap(k)] for k in range(columns.taps)))
    return feature_map.reshape(len(x), -1, *feature_map.shape[1:])


def _counts(op: Op) -> np.ndarray:
    def inside(axis: Window) -> np.ndarray:
        starts = np.arange(axis.outputs) * axis.stride - axis.before
        return np.minimum(starts + axis.taps, axis.size) - np.maximum(starts, 0)

    rows, columns = windows(op)
    return np.outer(inside(rows), inside(columns))[..., None]
