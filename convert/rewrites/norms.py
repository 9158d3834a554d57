"""Lengths and normalisations, restated so that no sum of squares is held in 8 bits.

A squared length spans far more than 256 levels, and the small ones matter most. The length itself
is the vector's dot product with its direction, and L2_NORMALIZATION finds that in 32 bits.
"""

import math
from collections.abc import Iterator

import numpy as np

from ..building import FLOAT32, Builder
from ..graph.folding import remove_unused
from ..graph.interpreter import Interpreter
from ..graph.ir import Graph, Op, Tensor
from ..graph.operators import DEFINITIONS
from ..graph.operators.definition import reduced_axes
from ..graph.operators.reductions import reduced_count
from .driver import Rewriter, rewrite_once
from .fusion import is_linear

# A direction's parts shrink with the square root of their number, and its scale is fixed.
MAX_DIRECTION_SIZE = 256
_MAX_NORM_STEPS = 16


def restate_layer_norms(graph: Graph) -> Graph:
    """Keras computes x * k - mean * k, whose terms cancel. This centres first."""
    readers, order = graph.consumers(), {op: index for index, op in enumerate(graph.ops)}
    found: dict[Tensor, tuple[Op, float, np.ndarray, np.ndarray]] = {}
    for mean in graph.ops:
        if mean.kind == "MEAN" and mean.output.dtype == FLOAT32 and reduced_count(mean) > 1:
            for steps in _spans_from(mean.input(), readers, order):
                if mean in steps and (fit := _fit_layer_norm(mean, steps)):
                    found[steps[-1].output] = (mean, *fit)
                    break
    successors: dict[Tensor, Tensor] = {}

    def rule(built: Rewriter, op: Op) -> Tensor | None:
        if op.output not in found:
            return None
        mean, epsilon, gain, offset = found[op.output]
        x = built.standardize(successors.get(mean.input(), mean.input()), reduced_axes(mean), epsilon)
        x = built.binary("MUL", x, gain)
        activation = op.option("fused_activation_function")
        successors[op.output] = built.binary("ADD", x, offset, fused_activation_function=activation)
        return successors[op.output]

    return rewrite_once(graph, [rule])


def _spans_from(x: Tensor, readers: dict[Tensor, list[Op]], order: dict[Op, int]) -> Iterator[list[Op]]:
    """Growing lists of operators that depend on `x` alone, take a root, and end in `x`'s shape."""
    known, steps, waiting = {x}, [], set(readers[x])
    while waiting and len(steps) < _MAX_NORM_STEPS:
        op = min(waiting, key=order.__getitem__)
        waiting.remove(op)
        plain = op.kind in ("MEAN", "RESHAPE") or (
            op.kind in DEFINITIONS and DEFINITIONS[op.kind].elementwise
        )
        if plain and all(tensor in known or tensor.is_constant for tensor in op.inputs if tensor):
            known.add(op.output)
            steps.append(op)
            waiting.update(readers[op.output])
            if op.output.shape == x.shape and any(step.kind in ("RSQRT", "SQRT") for step in steps):
                yield list(steps)


def _fit_layer_norm(mean: Op, steps: list[Op]) -> tuple[float, np.ndarray, np.ndarray] | None:
    """Epsilon, gain and offset, if the steps are a layer normalisation over the axes of `mean`."""
    x, axes = mean.input(), tuple(axis + 1 for axis in reduced_axes(mean))
    *earlier, last = steps
    last = Op(last.kind, last.inputs, last.outputs, last.options | {"fused_activation_function": "NONE"})
    span = remove_unused(Graph([*earlier, last], [x], [last.output]))
    root = next((op for op in span.ops if op.kind in ("RSQRT", "SQRT")), None)
    if root is None or last.output.dtype != FLOAT32:
        return None
    probes = np.random.default_rng(0).normal(size=(8, *x.shape)).astype(np.float32)
    probes[0], probes[1::2] = 0, probes[1::2] + 1
    values = Interpreter(span).tensors([probes], [root.input(), last.output])
    epsilon, results = float(values[root.input()][0].max()), values[last.output]
    if not epsilon > 0:
        return None
    standard = (probes - probes.mean(axes, keepdims=True)) / np.sqrt(
        probes.var(axes, keepdims=True) + epsilon
    )
    offset = results[0]
    gain = ((results - offset) * standard).sum(axis=0) / np.square(standard).sum(axis=0)
    if not np.allclose(results, standard * gain + offset, rtol=1e-3, atol=1e-4):
        return None
    return epsilon, _without_repeats(gain), _without_repeats(offset)


def _without_repeats(values: np.ndarray) -> np.ndarray:
    for axis in range(values.ndim):
        average = values.mean(axis, keepdims=True, dtype=np.float64)
        if np.allclose(values, average, rtol=1e-4, atol=1e-5):
            values = average
    return np.where(np.abs(values - values.round()) < 1e-6, values.round(), values)


def sum_of_squares(built: Rewriter, op: Op) -> Tensor | None:
    square = built.producer(_before_reshapes(built, op.input())) if op.kind in ("SUM", "MEAN") else None
    if not square or op.output.dtype != FLOAT32 or not (x := _squared(built, square)):
        return None
    x, axes, count = built.reshape(x, op.input().shape), reduced_axes(op), reduced_count(op)
    if axes == (len(x.shape) - 1,) and count <= MAX_DIRECTION_SIZE and len(x.shape) <= 4:
        length = _dot(built, x, built.unary("L2_NORMALIZATION", x), axes)
        total = built.unary("SQUARE", built.reshape(length, op.output.shape))
    else:
        total = built.reshape(_dot(built, x, x, axes), op.output.shape)
    return built.binary("MUL", total, 1 / count) if op.kind == "MEAN" else total


def _squared(built: Rewriter, op: Op) -> Tensor | None:
    if op.kind == "SQUARED_DIFFERENCE":
        return built.binary("SUB", op.input(0), op.input(1))
    is_product = op.kind == "MUL" and is_linear(op) and op.input(0) is op.input(1)
    is_power = op.kind == "POW" and op.input(1).is_constant and bool((op.input(1).values == 2).all())
    return op.input() if op.kind == "SQUARE" or is_product or is_power else None


def _dot(built: Builder, a: Tensor, b: Tensor, axes: tuple[int, ...]) -> Tensor:
    count = math.prod(a.shape[axis] for axis in axes)
    left = built.reshape(built.rows(a, axes), (-1, 1, count))
    right = left if b is a else built.reshape(built.rows(b, axes), (-1, 1, count))
    return built.matmul(left, right, adj_y=True)


def scale_direction(built: Rewriter, op: Op) -> Tensor | None:
    """x * f(length) becomes direction * (length * f(length)): f may be huge where the product is not."""
    if op.kind not in ("MUL", "DIV") or op.input(0).shape == op.input(1).shape:
        return None
    swapped = op.kind == "MUL" and op.input(1).shape == op.output.shape
    vector, factor = (op.input(1), op.input(0)) if swapped else (op.input(0), op.input(1))
    if factor.shape != (*vector.shape[:-1], 1) or not (measured := _length_behind(built, factor)):
        return None
    length, normalization = measured
    direction, earlier = normalization.output, built.producer(vector, "MUL")
    if vector.shape == direction.shape and _before_reshapes(built, vector) is _before_reshapes(
        built, normalization.input()
    ):
        gain = length
    elif (
        earlier
        and is_linear(earlier)
        and earlier.input(0) is direction
        and earlier.input(1).shape == factor.shape
    ):
        gain = earlier.input(1)
    else:
        return None
    return built.binary("MUL", direction, built.binary(op.kind, gain, factor), **op.options)


def _length_behind(built: Rewriter, factor: Tensor) -> tuple[Tensor, Op] | None:
    """The length that `factor` is computed from, and the operator that gives that vector's direction."""
    length = factor
    while (op := built.producer(length)) and op.kind in DEFINITIONS and DEFINITIONS[op.kind].elementwise:
        length = next((tensor for tensor in op.inputs if tensor and not tensor.is_constant), op.input())
    product = built.producer(_before_reshapes(built, length), "BATCH_MATMUL")
    normalization = product and built.producer(_before_reshapes(built, product.input(1)), "L2_NORMALIZATION")
    if not product or not normalization or length.shape != factor.shape:
        return None
    same = _before_reshapes(built, product.input(0)) is _before_reshapes(built, normalization.input())
    return (length, normalization) if same else None


def _before_reshapes(built: Rewriter, tensor: Tensor) -> Tensor:
    while op := built.producer(tensor, "RESHAPE"):
        tensor = op.input()
    return tensor
