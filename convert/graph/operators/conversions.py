"""From one type or scale to another."""

import numpy as np

from ..fixed_point import round_half_away, saturate
from ..ir import UNSIGNED, Op
from ..requantization import Requantization, requantization
from . import gradients
from .definition import Evaluator, Scale, centred, lacks_types, limit, operator, tabulated

_QUANTIZE_TYPES = {
    "float32": ("int8", "uint8", "int16"),
    "int8": ("int8", "uint8", "int16", "int32"),
    "uint8": ("int8",),
    "int16": ("int8", "int16", "int32"),
    "int32": ("int8", "int16"),
}
_CAST_TYPES = ("int8", "uint8", "int16", "int32", "int64", "float32", "bool")


def quantize_requantization(op: Op) -> Requantization:
    return requantization(op.input().scale / op.output.scale, op.output)


@operator(
    "QUANTIZE", types=_QUANTIZE_TYPES, elementwise=True, scale=Scale.JOINED, gradient=gradients.unchanged
)
def quantize(op: Op) -> Evaluator:
    if op.option(UNSIGNED):
        return tabulated(op, lambda x: _for_concatenation(op, x))
    if op.input().dtype != np.float32:
        scale = quantize_requantization(op)
        return tabulated(op, lambda x: scale(centred(x, op.input())))

    def run(x: np.ndarray) -> np.ndarray:
        steps = round_half_away(np.nan_to_num(x / np.float32(op.output.scale)))
        return saturate(steps + op.output.zero_point, op.output.dtype)

    return run


def _for_concatenation(op: Op, x: np.ndarray) -> np.ndarray:
    """A uint8 CONCATENATION rescales its inputs, in float32."""
    gain = np.float32(op.input().scale) * (1 / np.float32(op.output.scale))
    steps = (x.astype(np.float32) + 128) * gain - np.float32(op.input().zero_point + 128) * gain
    return saturate(round_half_away(steps) + op.output.zero_point, op.output.dtype)


@limit("QUANTIZE")
def integer_scales(op: Op) -> str | None:
    """An int32 input or output must have a scale."""
    bare = [t for t in (op.input(), op.output) if t.dtype == np.int32 and not 0 < t.scale < np.inf]
    return f"{bare[0].name!r} has none" if bare else None


@operator(
    "DEQUANTIZE",
    types=dict.fromkeys(("int8", "uint8", "int16"), ("float32",)),
    elementwise=True,
    scale=Scale.KEPT,
    gradient=gradients.unchanged,
)
def dequantize(op: Op) -> Evaluator:
    return lambda x: centred(x, op.input()).astype(np.float32) * np.float32(op.input().scale)


@operator(
    "CAST",
    types=dict.fromkeys(_CAST_TYPES, _CAST_TYPES),
    elementwise=True,
    quantized=False,
    tflm_fault=lacks_types("uint8", "int64"),
)
def cast(op: Op) -> Evaluator:
    if op.input().dtype == np.float32 and op.output.dtype.kind in "iu":
        # Out of range, C leaves the result open. This is what the FPU does: saturate to 32 bits.
        return lambda x: np.clip(np.nan_to_num(x.astype(np.float64)), -(2**31), 2**31 - 1).astype(np.int32)
    return lambda x: x
