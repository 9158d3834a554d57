"""A scale and zero point for every tensor. A wide operand of a join never coarsens a narrow one elsewhere."""

from collections.abc import Mapping

import numpy as np

from ...common.errors import EdgesmithError
from ..building import FLOAT32
from ..graph.ir import Graph, Op, Quantization, Tensor
from ..graph.operators import DEFINITIONS
from ..graph.operators.definition import Scale, fixed_scale, scale_rule
from ..graph.requantization import activate
from ..rewrites.functions import Function
from ..weights import data_input, is_weighted
from .plan import FUNCTION, fed_back, scale_owners, value_operands
from .ranges import Range

MIN_SCALE = 2.0**-23  # below this, tflite-micro's SOFTMAX has no multiplier
_SIMILAR_SCALES = 1.25


def spanning(low: float, high: float, finest: float = MIN_SCALE) -> Quantization:
    """Zero is always one of the levels."""
    low, high = min(low, 0.0), max(high, 0.0)
    scale = max((high - low) / 255, finest, MIN_SCALE)
    return Quantization.per_tensor(scale, int(np.clip(round(-128 - low / scale), -128, 127)))


def spanning_constant(values: np.ndarray) -> Quantization:
    finite = values[np.abs(values) < 1e30]
    return spanning(float(finite.min(initial=0)), float(finite.max(initial=0)))


def range_of(quantization: Quantization) -> Range:
    scale, zero_point = float(quantization.scales[0]), int(quantization.zero_points[0])
    return scale * (-128 - zero_point), scale * (127 - zero_point)


def assign_scales(plan: Graph, ranges: Mapping[Tensor, Range]) -> dict[Tensor, Quantization]:
    """`ranges` may leave out the tensors whose scale the graph pins."""
    owners, producers = scale_owners(plan), plan.producers()
    scales: dict[Tensor, Quantization] = {}
    locked = {tensor for tensor in (*plan.inputs, *fed_back(plan)) if tensor in ranges}
    for tensor in dict.fromkeys(owners.values()):
        op = producers.get(tensor)
        if given := tensor.quantization or (op and fixed_scale(op)):
            scales[tensor] = given
            locked.add(tensor)
        elif tensor.dtype == FLOAT32 and tensor.is_constant:
            scales[tensor] = spanning_constant(tensor.values)
        elif tensor in ranges:
            known = [scales.get(owners[operand]) for operand in value_operands(op)] if op else []
            scales[tensor] = spanning(*ranges[tensor], least_scale(op, known))
    _share_with_joins(plan, owners, scales, locked)

    for op in plan.ops:
        if op.outputs and op.output.dtype == FLOAT32 and owners[op.output] not in scales:
            known = [scales.get(owners[operand]) for operand in value_operands(op)]
            if all(known) and (span := _widest_range(op, [range_of(scale) for scale in known if scale])):
                scales[op.output] = spanning(*span)
    for tensor, owner in owners.items():
        if tensor.dtype == FLOAT32 and owner not in scales and not tensor.is_variable:
            place = f"layer {producers[owner].name!r}" if owner in producers else f"input {owner.name!r}"
            raise EdgesmithError(
                f"{plan.name} is partly quantized, and has no range for {place}.",
                "Give --calibration DATA: a few hundred typical inputs.",
            )
    return {tensor: scales[owner] for tensor, owner in owners.items() if owner in scales}


def _widest_range(op: Op, operands: list[Range]) -> Range | None:
    """For want of data: all that an operator can give for any inputs, where that is not far too wide."""
    if op.kind == "MEAN" or scale_rule(op) is Scale.JOINED:
        return min(low for low, _ in operands), max(high for _, high in operands)
    if op.kind in ("ADD", "SUB", "MUL"):
        combine = {"ADD": np.add, "SUB": np.subtract, "MUL": np.multiply}[op.kind]
        results = activate(op, combine.outer(*np.array(operands, np.float32)))
    elif op.kind == FUNCTION or (DEFINITIONS[op.kind].elementwise and len(operands) == 1):
        function = op.options.get("function") or Function(op.input(), (op,))
        results = function(np.linspace(*operands[0], 256)[:, None])
    else:
        return None
    return (float(results.min()), float(results.max())) if np.isfinite(results).all() else None


def least_scale(op: Op | None, operands: list[Quantization | None]) -> float:
    """No finer than the operator's own resolution, which also keeps its multiplier in range."""
    steps = [float(operand.scales[0]) for operand in operands if operand]
    if op is None or not steps or scale_rule(op) is Scale.JOINED or op.kind == FUNCTION:
        return 0.0
    if is_weighted(op) and data_input(op).dtype == FLOAT32:
        return steps[0] * float(np.abs(op.input(1).values).max()) / 127 / 2**8
    if op.kind in ("MUL", "BATCH_MATMUL", "SQUARED_DIFFERENCE"):
        return min(steps) * max(steps)
    return max(steps) / 64


def _share_with_joins(
    plan: Graph, owners: dict[Tensor, Tensor], scales: dict[Tensor, Quantization], locked: set[Tensor]
) -> None:
    """An operand is computed at the join's scale where that harms no other reader. Else it is rescaled."""
    readers, producers = plan.consumers(), plan.producers()

    def serves_only_this(tensor: Tensor) -> bool:
        while len(readers[tensor]) == 1 and tensor not in plan.outputs:
            op = producers.get(tensor)
            if op is None or not scale_rule(op).is_inherited:
                return True
            if scale_rule(op) is Scale.AVERAGED or len(op.outputs) > 1:
                break
            tensor = value_operands(op)[0]
        return False

    for op in reversed(plan.ops):
        if scale_rule(op) is not Scale.JOINED or op.output not in scales:
            continue
        joint = scales[op.output]
        for operand in value_operands(op):
            owner = owners[operand]
            if owner in locked and not (op.kind == "QUANTIZE" and owner in plan.inputs):
                continue
            if owner not in scales or serves_only_this(operand) or _nearly_covers(joint, scales[owner]):
                scales[owner] = joint
                locked.add(owner)


def _nearly_covers(joint: Quantization, own: Quantization) -> bool:
    (joint_low, joint_high), (low, high) = range_of(joint), range_of(own)
    step = float(joint.scales[0])
    return joint_low - step <= low and high <= joint_high + step and step <= _SIMILAR_SCALES * own.scales[0]
