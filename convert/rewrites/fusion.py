"""Rules that fold scales, offsets and activations into the layers beside them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..building import FLOAT32
from ..graph.geometry import windows
from ..graph.ir import Op, Tensor
from ..weights import (
    ACTIVATION,
    along_inputs,
    along_outputs,
    bias_of,
    by_output,
    data_input,
    is_weighted,
    with_weights,
)
from .driver import Rewriter, Rule


class Affine(NamedTuple):
    """gain * x + offset, each with one value for each channel."""

    x: Tensor
    gain: np.ndarray
    offset: np.ndarray


def as_affine(op: Op) -> Affine | None:
    if op.kind not in ("ADD", "SUB", "MUL", "DIV") or op.output.dtype != FLOAT32 or not op.output.shape:
        return None
    constant_first = op.input(0).is_constant
    x, other = (op.input(1), op.input(0)) if constant_first else (op.input(0), op.input(1))
    if not other.is_constant or x.shape != op.output.shape or other.size not in (1, *other.shape[-1:]):
        return None
    values, ones = np.resize(other.values, x.shape[-1]), np.ones(x.shape[-1], np.float32)
    match op.kind:
        case "ADD":
            return Affine(x, ones, values)
        case "SUB":
            return Affine(x, -ones, values) if constant_first else Affine(x, ones, -values)
        case "MUL":
            return Affine(x, values, 0 * ones)
    return None if constant_first or not values.all() else Affine(x, 1 / values, 0 * ones)


def is_linear(op: Op) -> bool:
    return op.option(ACTIVATION) == "NONE"


def drop_identity(built: Rewriter, op: Op) -> Tensor | None:
    affine = as_affine(op)
    is_identity = affine and is_linear(op) and (affine.gain == 1).all() and not affine.offset.any()
    return affine.x if affine and is_identity else None


def product_as_dense(built: Rewriter, op: Op) -> Tensor | None:
    if op.kind != "BATCH_MATMUL" or op.option("adj_x") or op.output.dtype != FLOAT32:
        return None
    matrix = op.input(1)
    if not matrix.is_constant or matrix.size != np.prod(matrix.shape[-2:]):
        return None
    weights = matrix.values.reshape(matrix.shape[-2:])
    return built.reshape(
        built.dense(op.input(), weights if op.option("adj_y") else weights.T), op.output.shape
    )


def affine_into_last_layer(built: Rewriter, op: Op) -> Tensor | None:
    affine = as_affine(op)
    layer = affine and built.sole_producer(affine.x)
    if not (affine and layer and is_weighted(layer) and is_linear(layer)):
        return None
    weights = layer.input(1).values * along_outputs(layer, affine.gain)
    folded = with_weights(layer, weights, bias_of(layer) * affine.gain + affine.offset)
    return built.copy(folded, fused_activation_function=op.option(ACTIVATION))


def affine_into_next_layer(built: Rewriter, op: Op) -> Tensor | None:
    earlier = built.producer(data_input(op)) if is_weighted(op) else None
    affine = earlier and is_linear(earlier) and as_affine(earlier)
    if not affine or (op.kind == "FULLY_CONNECTED" and op.input(1).shape[1] % len(affine.gain)):
        return None
    # Padding is zero after the offset, not before it.
    padded = op.kind == "TRANSPOSE_CONV" or (
        op.kind != "FULLY_CONNECTED" and any(w.after for w in windows(op))
    )
    if padded and affine.offset.any():
        return None
    weights = op.input(1).values
    bias = bias_of(op) + by_output(op, weights * along_inputs(op, affine.offset)).sum(axis=1)
    return built.copy(with_weights(op, weights * along_inputs(op, affine.gain), bias, affine.x))


def fuse_activation(built: Rewriter, op: Op) -> Tensor | None:
    if op.kind not in ("RELU", "RELU6", "RELU_N1_TO_1") or not (layer := built.sole_producer(op.input())):
        return None
    if layer.kind == "MAX_POOL_2D" and is_linear(layer) and built.sole_producer(layer.input()):
        return built.copy(replace(layer, inputs=[built.unary(op.kind, layer.input())]))
    if (is_weighted(layer) or layer.kind in ("ADD", "SUB", "MUL")) and is_linear(layer):
        return built.copy(layer, fused_activation_function=op.kind)
    return None


RULES: list[Rule] = [
    drop_identity,
    product_as_dense,
    affine_into_last_layer,
    affine_into_next_layer,
    fuse_activation,
]
