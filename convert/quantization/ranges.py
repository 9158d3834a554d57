"""The span of real values that each tensor's 256 levels cover."""

from collections.abc import Mapping

import numpy as np

from ..building import FLOAT32
from ..graph.ir import Graph, Tensor
from ..graph.operators.definition import Scale, scale_rule
from ..rewrites.functions import Function, find_functions
from .plan import fed_back, scale_owners
from .statistics import BIN_CENTRES, Statistics

Range = tuple[float, float]

_SHRINKS = np.geomspace(1, 0.2, 24)
_CLIPPING_WEIGHT = 4.0  # large activations sway a result more than their share of the squared error


def choose_ranges(
    graph: Graph, plan: Graph, statistics: Mapping[Tensor, Statistics], robust: bool
) -> dict[Tensor, Range]:
    """From minimum to maximum or, if `robust`, without the rare values that would coarsen all the others."""
    owners = scale_owners(plan)
    # Where the extremes are the answer, they are no outliers.
    choosing = ("SOFTMAX", "LOG_SOFTMAX", "ARG_MAX")
    picked = [op.input() for op in plan.ops if scale_rule(op) is Scale.PICKED or op.kind in choosing]
    kept_whole = {owners[tensor] for tensor in (*picked, *plan.inputs, *plan.outputs)}
    ranges = {}
    for tensor, seen in statistics.items():
        ranges[tensor] = seen.usual_extremes if robust else seen.extremes
        if robust and tensor not in kept_whole:
            ranges[tensor] = _least_error_range(seen, ranges[tensor])
    unshortened = {*plan.inputs, *fed_back(plan)}
    for tensor, functions in _sole_uses(graph).items():
        if tensor in ranges and tensor not in unshortened:
            ranges[tensor] = _without_flat_ends(functions, ranges[tensor])
    return ranges


def _least_error_range(seen: Statistics, bounds: Range) -> Range:
    low, high = min(bounds[0], 0.0), max(bounds[1], 0.0)
    filled = np.flatnonzero(seen.histogram[1:]) + 1  # zero is exact in any range
    values, counts = BIN_CENTRES[filled].astype(np.float64), seen.histogram[filled]
    inside = (values >= 1.1 * low) & (values <= 1.1 * high)
    values, counts = values[inside].clip(low, high), counts[inside]
    lows, highs = low * _SHRINKS, high * _SHRINKS
    below = np.square(np.minimum(values - lows[:, None], 0)) @ counts
    above = np.square(np.maximum(values - highs[:, None], 0)) @ counts
    rounding = counts.sum() * np.square((highs - lows[:, None]) / 255) / 12
    errors = rounding + _CLIPPING_WEIGHT * (below[:, None] + above)
    row, column = np.unravel_index(errors.argmin(), errors.shape)
    return max(float(lows[row]), bounds[0]), min(float(highs[column]), bounds[1])


def _sole_uses(graph: Graph) -> dict[Tensor, list[Function]]:
    """The tensors that are read only through functions of one value, with those functions."""
    functions, readers = find_functions(graph), graph.consumers()

    def stays_inside(tensor: Tensor, root: Tensor) -> bool:
        following = (functions.get(op.output) if op.outputs else None for op in readers[tensor])
        return tensor not in graph.outputs and all(found and found.root is root for found in following)

    uses: dict[Tensor, list[Function]] = {}
    for tensor, function in functions.items():
        if stays_inside(function.root, function.root) and not stays_inside(tensor, function.root):
            uses.setdefault(function.root, []).append(function)
    return {root: used for root, used in uses.items() if all(f.ops[-1].output.dtype == FLOAT32 for f in used)}


def _without_flat_ends(functions: list[Function], bounds: Range) -> Range:
    """Swish, ELU, a sigmoid and their like give the same output for all inputs beyond some point."""
    arguments = np.linspace(*bounds, 2048)
    results = np.hstack([function(arguments[:, None]) for function in functions])
    if not np.isfinite(results).all():
        return bounds
    # The flat part is often where most values lie, so its level may move by only a sliver of a step.
    tolerance = np.ptp(results, axis=0) / 255 / 16
    differs_from_first = np.flatnonzero((np.abs(results - results[0]) > tolerance).any(axis=1))
    differs_from_last = np.flatnonzero((np.abs(results - results[-1]) > tolerance).any(axis=1))
    if not differs_from_first.size or not differs_from_last.size:
        return bounds
    return float(arguments[differs_from_first[0] - 1]), float(arguments[differs_from_last[-1] + 1])
