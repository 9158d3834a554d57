"""Rules that restate operators which tflite-micro lacks in int8, or runs with little precision."""

import functools
from dataclasses import replace

import numpy as np

from ..building import BOOL, FLOAT32, INT32, constant
from ..graph.ir import Op, Tensor
from ..graph.operators.movement import fill_value
from ..weights import ACTIVATION, bias_of, by_output, is_weighted
from .driver import Rewriter, Rule
from .fusion import as_affine, is_linear
from .ranks import fewer_dimensions, fewer_operands

MAX_ROW_IMBALANCE = 2.0
_MINUS_INFINITY = -1e4  # this and all below it stand for "never the greatest"


def division_as_product(built: Rewriter, op: Op) -> Tensor | None:
    """The int8 DIV aborts when a divisor rounds to zero. A table of reciprocals cannot."""
    if op.kind != "DIV" or op.output.dtype != FLOAT32:
        return None
    dividend, divisor = op.input(0), op.input(1)
    if dividend.is_constant and dividend.size == 1:
        return None
    with np.errstate(divide="ignore"):
        inverse = constant(1 / divisor.values) if divisor.is_constant else built.binary("DIV", 1.0, divisor)
    return built.binary("MUL", dividend, inverse, **op.options)


def negation_as_product(built: Rewriter, op: Op) -> Tensor | None:
    return built.binary("MUL", op.input(), -1.0) if op.kind == "NEG" and op.output.dtype == FLOAT32 else None


def sum_as_additions(built: Rewriter, op: Op) -> Tensor | None:
    """ADD_N needs one scale for all its terms."""
    if op.kind != "ADD_N":
        return None
    return functools.reduce(lambda total, term: built.binary("ADD", total, term), filter(None, op.inputs))


def plain_selection(built: Rewriter, op: Op) -> Tensor | None:
    """tflite-micro has only SELECT_V2, and that not for int32, in which Keras's Embedding wraps indices."""
    if op.kind not in ("SELECT", "SELECT_V2"):
        return None
    if op.output.dtype != INT32:
        return built.copy(replace(op, kind="SELECT_V2")) if op.kind == "SELECT" else None
    chosen = built.add("CAST", [op.input(0)], op.input(0).shape, INT32)
    gap = built.binary("SUB", op.input(1), op.input(2))
    return built.binary("ADD", op.input(2), built.binary("MUL", chosen, gap))


def zeros_as_constant(built: Rewriter, op: Op) -> Tensor | None:
    """ZEROS_LIKE writes the integer 0, whatever the zero point."""
    return constant(np.zeros(op.output.shape), op.output.dtype) if op.kind == "ZEROS_LIKE" else None


def fill_as_offset(built: Rewriter, op: Op) -> Tensor | None:
    """A padding keeps its input's scale, whose range always holds zero but may not hold another fill."""
    if op.kind not in ("PAD", "PADV2") or op.output.dtype != FLOAT32:
        return None
    fill = float(fill_value(op))
    if not 0 < abs(fill) < -_MINUS_INFINITY:
        return None
    return built.binary("ADD", built.pad(built.binary("SUB", op.input(), fill), op.input(1).values), fill)


def mask_as_selection(built: Rewriter, op: Op) -> Tensor | None:
    """No scale holds both the scores before a softmax and the huge numbers that mask some of them."""
    addition = built.producer(op.input(), "ADD") if op.kind == "SOFTMAX" else None
    if not addition or not is_linear(addition):
        return None
    scores, mask = sorted((addition.input(0), addition.input(1)), key=lambda tensor: tensor.is_constant)
    if not mask.is_constant or not mask.shape or scores.shape != op.output.shape:
        return None
    kept = mask.values > _MINUS_INFINITY
    if kept.all() or not kept.any(axis=-1).all():
        return None
    if (offsets := np.where(kept, mask.values, 0)).any():
        scores = built.binary("ADD", scores, offsets)
    operands = [constant(kept, BOOL), scores, constant(mask.values[~kept].max())]
    return built.copy(replace(op, inputs=[built.add("SELECT_V2", operands, scores.shape)]))


def gains_as_depthwise(built: Rewriter, op: Op) -> Tensor | None:
    """MUL has one scale for all its gains. A depthwise layer has one each, and a 32-bit offset."""
    affine = as_affine(op)
    if not affine or np.ptp(affine.gain) == 0:
        return None
    shape, channels = affine.x.shape, len(affine.gain)
    x = built.reshape(affine.x, shape if len(shape) == 4 else (1, -1, 1, channels))
    operands = [x, constant(affine.gain.reshape(1, 1, 1, -1)), constant(affine.offset)]
    options = {"padding": "VALID", ACTIVATION: op.option(ACTIVATION)}
    return built.reshape(built.windowed("DEPTHWISE_CONV_2D", operands, channels, **options), shape)


def global_pool_as_mean(built: Rewriter, op: Op) -> Tensor | None:
    """A pooling keeps its input's scale, and averages are far smaller than peaks. MEAN has its own."""
    if op.kind != "AVERAGE_POOL_2D" or not is_linear(op) or op.output.shape[1:3] != (1, 1):
        return None
    covers = (op.option("filter_height"), op.option("filter_width")) == op.input().shape[1:3]
    return built.reduce("MEAN", op.input(), [1, 2]) if covers else None


def plain_products(built: Rewriter, op: Op) -> Tensor | None:
    """Releases of tflite-micro get `adj_x` wrong, and dense layers whose weights have a zero point."""
    if op.kind == "BATCH_MATMUL" and op.option("adj_x"):
        rank = len(op.input().shape)
        left = built.transpose(op.input(), [*range(rank - 2), rank - 1, rank - 2])
        return built.copy(replace(op, inputs=[left, op.input(1)]), adj_x=False)
    if op.kind != "FULLY_CONNECTED" or is_weighted(op):
        return None
    x = built.matmul(built.reshape(op.input(), (-1, op.input(1).shape[1])), op.input(1), adj_y=True)
    if bias := op.optional_input(2):
        x = built.binary("ADD", x, bias)
    return built.reshape(x if is_linear(op) else built.unary(op.option(ACTIVATION), x), op.output.shape)


def uneven_dense_as_convolution(built: Rewriter, op: Op) -> Tensor | None:
    """Older tflite-micro reads only the first scale of a dense layer, but all of a convolution's."""
    if op.kind != "FULLY_CONNECTED" or not is_weighted(op):
        return None
    weights = op.input(1).values
    peaks = np.abs(by_output(op, weights)).max(axis=1)
    if not peaks.any() or peaks.max() <= MAX_ROW_IMBALANCE * np.quantile(peaks[peaks > 0], 0.1):
        return None
    return dense_as_convolution(built, op)


def dense_as_convolution(built: Rewriter, op: Op) -> Tensor:
    weights = op.input(1).values
    x = built.reshape(op.input(), (1, -1, 1, weights.shape[1]))
    operands = [x, constant(weights[:, None, None, :]), constant(bias_of(op))]
    options = {"padding": "VALID", ACTIVATION: op.option(ACTIVATION)}
    return built.reshape(built.windowed("CONV_2D", operands, len(weights), **options), op.output.shape)


RULES: list[Rule] = [
    division_as_product,
    negation_as_product,
    sum_as_additions,
    plain_selection,
    zeros_as_constant,
    fill_as_offset,
    mask_as_selection,
    gains_as_depthwise,
    global_pool_as_mean,
    plain_products,
    fewer_dimensions,
    fewer_operands,
]
