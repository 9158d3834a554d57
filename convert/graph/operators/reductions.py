"""Operators that combine the values along some axes."""

import functools
import math
from dataclasses import replace

import numpy as np

from ..fixed_point import Multiplier
from ..ir import Op
from ..requantization import Requantization, requantization
from . import gradients, shapes
from .arithmetic import SUM_SHIFT, sum_requantization
from .definition import (
    INT8_FLOAT,
    NUMBERS,
    Evaluator,
    Role,
    Scale,
    is_quantized,
    lacks_types,
    limit,
    operator,
    reduced_axes,
    same_quantization,
)

_ROLES = (Role.DATA, Role.CONSTANT)
_UFUNCS = {
    "REDUCE_MAX": np.maximum,
    "REDUCE_MIN": np.minimum,
    "REDUCE_PROD": np.multiply,
    "REDUCE_ALL": np.logical_and,
    "REDUCE_ANY": np.logical_or,
}


reduction = functools.partial(operator, roles=_ROLES, shape=shapes.reduced, tflm_fault=lacks_types("int64"))
_extreme = functools.partial(
    reduction, types=(*NUMBERS, "int32"), scale=Scale.PICKED, beyond_tflm=("int16", "int32")
)


def _spares_channels(op: Op) -> bool:
    return len(op.input().shape) - 1 not in reduced_axes(op)


def reduced_count(op: Op) -> int:
    return math.prod(op.input().shape[axis] for axis in reduced_axes(op))


def _reducer(op: Op, ufunc: np.ufunc) -> Evaluator:
    axes = tuple(axis + 1 for axis in reduced_axes(op))
    return lambda x, *_: ufunc.reduce(x, axes)


@_extreme("REDUCE_MAX", gradient=gradients.reducing("reduce_max"), keeps_channels=_spares_channels)
@_extreme("REDUCE_MIN", gradient=gradients.reducing("reduce_min"))
@reduction("REDUCE_PROD", types=("int32", "float32"), beyond_tflm=("int32", "float32"))
@reduction("REDUCE_ALL", types=("bool",))
@reduction("REDUCE_ANY", types=("bool",), beyond_tflm=("bool",))
def reduce(op: Op) -> Evaluator:
    return _reducer(op, _UFUNCS[op.kind])


limit("REDUCE_MAX", "REDUCE_MIN")(same_quantization)


def total_requantization(op: Op) -> Requantization:
    """For the sum of a MEAN or SUM. A mean's division is folded into the multiplier."""
    scale = requantization(op.input().scale / op.output.scale, op.output)
    if op.kind == "SUM":
        return scale
    count, (mantissa, shift) = reduced_count(op), scale.multiplier
    raised = min(count.bit_length() - 1, 32, 31 + int(shift))
    return replace(scale, multiplier=Multiplier((mantissa << raised) // count, shift - raised))


@reduction("MEAN", types=NUMBERS, gradient=gradients.reducing("reduce_mean"), keeps_channels=_spares_channels)
@reduction(
    "SUM", types=(*NUMBERS, "int32"), gradient=gradients.reducing("reduce_sum"), beyond_tflm=("int32",)
)
def total(op: Op) -> Evaluator:
    add_up = _reducer(op, np.add)
    if is_quantized(op.output):
        scale = total_requantization(op)
        return lambda x, _: scale(add_up(x) - op.input().zero_point * reduced_count(op))
    return add_up if op.kind == "SUM" else lambda x, _: add_up(x) / np.float32(reduced_count(op))


@reduction(
    "ARG_MAX",
    "ARG_MIN",
    types=dict.fromkeys(NUMBERS, ("int32", "int64")),
    quantized=False,
    beyond_tflm=("int16",),
)
def arg_extreme(op: Op) -> Evaluator:
    (axis,) = reduced_axes(op)
    find = np.argmax if op.kind == "ARG_MAX" else np.argmin
    return lambda x, _: find(x, axis + 1)


@operator("CUMSUM", types=INT8_FLOAT, roles=_ROLES, shape=shapes.of_input)
def cumsum(op: Op) -> Evaluator:
    (axis,) = reduced_axes(op)
    step = -1 if op.option("reverse") else 1

    def accumulate(x: np.ndarray, *_: np.ndarray) -> np.ndarray:
        sums = np.cumsum(np.moveaxis(x, axis + 1, 0)[::step], axis=0)
        if op.option("exclusive"):
            sums = np.concatenate([np.zeros_like(sums[:1]), sums[:-1]])
        return np.moveaxis(sums[::step], 0, axis + 1)

    if not is_quantized(op.output):
        return accumulate
    scale = sum_requantization(op)
    return lambda x, _: scale(accumulate(x.astype(np.int64)) << SUM_SHIFT)
