"""Layers that some of NXP's releases compute wrongly, with no error, restated with the same bits.

An int16 layer may round by one step differently, as those kernels do anyway.
Each fault was found by running NXP's own libraries beside the reference interpreter.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ...convert.building import integers
from ...convert.graph.folding import simplify
from ...convert.graph.ir import Graph, Op, Quantization, Tensor
from ...convert.graph.loop_recovery import RECOVERED
from ...convert.rewrites.driver import Rewriter, Rule, rewrite_throughout
from .releases import Release

MOST_JOINED = 10  # inputs of TFLM's CONCATENATION
WITH_GROUPS = Release(24, 12)
WITH_DENSE_SCALES = Release(25, 9)
WITH_EXACT_KERNELS = Release(24, 12)


def for_older_kernels(graph: Graph, oldest: Release) -> Graph:
    """The same object, if every release from `oldest` on computes it rightly."""
    rules: list[Rule] = [_pool_each_sample, _widen_bias]
    if oldest < WITH_DENSE_SCALES:
        rules.append(_dense_as_convolution)

    def groups(built: Rewriter, op: Op) -> Tensor | None:
        is_mended = oldest >= WITH_GROUPS and op.output.dtype != np.int16
        return None if is_mended else _convolve_each_group(built, op)

    if any(op.subgraphs for op in graph.ops) and any(
        op.option(RECOVERED) for op in simplify(graph).all_ops()
    ):
        graph = simplify(graph)  # its loops are then written with static shapes
    return rewrite_throughout(graph, [*rules, groups])


def beyond_older_kernels(graph: Graph) -> list[Op]:
    """Layers that have no other form, and need `WITH_EXACT_KERNELS`."""

    def is_wrong(op: Op) -> bool:
        if op.kind == "FULLY_CONNECTED":
            return op.output.dtype == np.int8 and not op.input(1).is_constant
        return op.kind == "CAST" and op.input().dtype == np.bool_

    return [op for op in graph.all_ops() if op.optional_input(0) and is_wrong(op)]


def _dense_as_convolution(built: Rewriter, op: Op) -> Tensor | None:
    """FULLY_CONNECTED takes the first channel's scale for all, or refuses. CONV_2D has always had them."""
    weights = op.optional_input(1) if op.kind == "FULLY_CONNECTED" else None
    if not (weights and weights.is_constant and weights.quantization and op.output.quantization):
        return None
    if weights.quantization.scales.size == 1:
        return None
    units, depth = weights.shape
    rows = built.reshape(op.input(), (1, 1, -1, depth))
    filters = replace(weights, shape=(units, 1, 1, depth), data=weights.values.reshape(units, 1, 1, depth))
    output = replace(op.output, shape=(*rows.shape[:3], units))
    options = {"padding": "VALID", "fused_activation_function": op.option("fused_activation_function")}
    operands: list[Tensor | None] = [rows, filters, *filter(None, op.inputs[2:])]
    built.append(Op("CONV_2D", operands, [output], options, op.name))
    return built.reshape(output, op.output.shape)


def _convolve_each_group(built: Rewriter, op: Op) -> Tensor | None:
    """CONV_2D ignores groups."""
    constants = list(filter(None, op.inputs[1:])) if op.kind == "CONV_2D" else []
    if not constants or not all(tensor.is_constant for tensor in constants):
        return None
    groups = op.input().shape[3] // constants[0].shape[3]
    if groups == 1:
        return None
    return _in_parts(built, op, 3, groups, lambda part: [_rows(each, part, groups) for each in constants])


def _pool_each_sample(built: Rewriter, op: Op) -> Tensor | None:
    """CMSIS-NN's pooling is given the first sample alone."""
    if op.kind not in ("MAX_POOL_2D", "AVERAGE_POOL_2D") or not op.output.quantization:
        return None
    samples = op.output.shape[0]
    return _in_parts(built, op, 0, samples, lambda _: []) if samples > 1 else None


def _widen_bias(built: Rewriter, op: Op) -> Tensor | None:
    """The int16 kernels read every bias as int64."""
    bias = op.optional_input(2) if op.kind in ("CONV_2D", "FULLY_CONNECTED") else None
    if not (bias and bias.is_constant and bias.dtype == np.int32 and op.output.dtype == np.int16):
        return None
    wide = replace(bias, dtype=np.dtype(np.int64), data=bias.values.astype(np.int64))
    options = {name: value for name, value in op.options.items() if name != "quantized_bias_type"}
    return built.copy(replace(op, inputs=[*op.inputs[:2], wide], options=options))


def _in_parts(
    built: Rewriter, op: Op, axis: int, count: int, constants: Callable[[int], Sequence[Tensor]]
) -> Tensor:
    """Split the input, run a copy of `op` on each part, and join the results."""
    parts = [_resized(op.input(), axis, op.input().shape[axis] // count) for _ in range(count)]
    built.append(Op("SPLIT", [integers(axis), op.input()], parts, {"num_splits": count}, op.name))
    shape = _resized(op.output, axis, op.output.shape[axis] // count).shape
    copies = (replace(op, inputs=[part, *constants(index)]) for index, part in enumerate(parts))
    results = [built.copy(copy, shape) for copy in copies]
    while len(results) > 1:
        taken = results[:MOST_JOINED]
        joined = _resized(op.output, axis, sum(part.shape[axis] for part in taken))
        built.append(Op("CONCATENATION", list(taken), [joined], {"axis": axis}, op.name))
        results[:MOST_JOINED] = [joined]
    return results[0]


def _resized(tensor: Tensor, axis: int, length: int) -> Tensor:
    return replace(tensor, shape=(*tensor.shape[:axis], length, *tensor.shape[axis + 1 :]))


def _rows(constant: Tensor, part: int, count: int) -> Tensor:
    """One of `count` equal parts of the filters or biases, with its scales."""
    data, steps = np.split(constant.values, count)[part], constant.quantization
    if steps and steps.scales.size > 1:
        steps = Quantization(np.split(steps.scales, count)[part], np.split(steps.zero_points, count)[part])
    return replace(constant, shape=data.shape, data=data, quantization=steps)
