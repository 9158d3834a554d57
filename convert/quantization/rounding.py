"""Rounds weights so that the errors of inputs which move together cancel.

Each weight in turn is rounded, and the later ones of its filter take up the error. The method is from
Frantar et al., "GPTQ" (2022).
"""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..graph.geometry import windows
from ..graph.interpreter import Interpreter
from ..graph.ir import Graph, Op
from ..graph.operators.weighted import padded_maps
from ..samples import Batch, Samples
from ..weights import bias_of, by_output, is_weighted, output_axis, with_weights
from .parameters import weight_scales

_LONGEST_FILTER = 2048  # the work grows with the cube
_MOST_POSITIONS = 8192
_HELD_BYTES = 256 << 20
_LEAST_DAMPING = 0.01


def round_weights(graph: Graph, batch: Batch) -> Graph:
    """Still float, with every weight on one of the levels that it will have in int8."""
    layers = [op for op in graph.ops if _is_rounded(op)]
    sources = list(dict.fromkeys(op.input() for op in layers))
    count = Samples.fitting(_HELD_BYTES, sources)
    values = Interpreter(graph).tensors([x[:count] for x in batch], sources)
    rounded = {op: _rounded(op, filter_inputs(op, values[op.input()])) for op in layers}
    return replace(graph, ops=[rounded.get(op, op) for op in graph.ops])


def _is_rounded(op: Op) -> bool:
    if not is_weighted(op) or op.kind == "TRANSPOSE_CONV":
        return False
    return 1 < op.input(1).size // op.output.shape[-1] <= _LONGEST_FILTER


def filter_inputs(op: Op, x: np.ndarray) -> np.ndarray:
    """What the filters meet, as [groups, positions, weights of a filter]."""
    if op.kind == "FULLY_CONNECTED":
        rows = x.reshape(1, -1, op.input(1).shape[1])
        return rows[:, :: -(-rows.shape[1] // _MOST_POSITIONS)]
    rows, columns = windows(op)
    view = sliding_window_view(padded_maps(x, rows, columns), (rows.span, columns.span), axis=(1, 2))
    view = view[:, :: rows.stride, :: columns.stride, :, :: rows.dilation, :: columns.dilation]
    depth = 1 if op.kind == "DEPTHWISE_CONV_2D" else op.input(1).shape[3]
    most = _MOST_POSITIONS if depth > 1 else _MOST_POSITIONS // 8
    picked = np.random.default_rng(0).permutation(int(np.prod(view.shape[:3])))[:most]
    patches = view[np.unravel_index(picked, view.shape[:3])]
    patches = patches.reshape(len(picked), -1, depth, rows.taps * columns.taps)
    return patches.transpose(1, 0, 3, 2).reshape(patches.shape[1], len(picked), -1)


def _rounded(op: Op, patches: np.ndarray) -> Op:
    groups, positions, length = patches.shape
    steps = weight_scales(op, np.inf, keep_grid=False).astype(np.float64)[:, None]
    levels = (by_output(op, op.input(1).values) / steps).reshape(groups, -1, length)
    # The largest weights stay, or the scale would change. Zeros stay too, for a model that came pruned.
    is_fixed = (np.abs(levels) > 126.99) | (levels == 0)

    centred = patches - patches.mean(axis=1, keepdims=True)  # bias correction takes up the means
    covariance = (centred.mT @ centred).astype(np.float64) / positions
    powers = np.square(patches).mean(axis=1, dtype=np.float64)
    damping = (_LEAST_DAMPING + length / positions / 4) * powers  # few positions prove less
    damping += 1e-6 * powers.mean(axis=1, keepdims=True) + 1e-30
    # With covariance = U Uᵀ and U upper triangular, each weight can cancel one term of the error's square.
    damped = covariance + damping[:, :, None] * np.eye(length)
    upper = np.linalg.cholesky(damped[:, ::-1, ::-1])[:, ::-1, ::-1]
    shares = np.ascontiguousarray((upper / np.diagonal(upper, axis1=1, axis2=2)[:, None]).mT, np.float32)

    errors = np.zeros(levels.shape, np.float32)
    for index in range(length):
        carried = (errors[:, :, :index] @ shares[:, index, :index, None])[..., 0]
        wanted = levels[:, :, index] + np.where(is_fixed[:, :, index], 0, carried)
        errors[:, :, index] = levels[:, :, index] - np.rint(wanted).clip(-127, 127)
    rows = np.rint(levels - errors).reshape(op.output.shape[-1], length) * steps
    weights = rows.T if output_axis(op) else rows
    return with_weights(op, weights.reshape(op.input(1).shape), bias_of(op))
