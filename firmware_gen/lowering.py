"""The table of lowerings to C, and the variants that they offer the planner."""

from collections.abc import Callable
from dataclasses import replace

from ..common.errors import EdgesmithError
from ..convert.graph.ir import Op, Tensor
from .layer import ALIGNMENT, SAME_ADDRESS, Layer, Sweep, Variant
from .targets.target import Target

Lowering = Callable[[Op, Layer], None]
RowRule = Callable[[Op, int], list[int] | None]

CALL_CYCLES = 20
SINGLE_ISSUE_SLOWDOWN = 1.7  # lowerings state their cycles for a core that issues two instructions at once
BAND_ROWS = (1, 2, 4, 8, 16, 64)

_LOWERINGS: dict[str, tuple[Lowering, RowRule | None]] = {}


def lowering(*kinds: str, by_rows: RowRule | None = None) -> Callable[[Lowering], Lowering]:
    """Register the function that writes an operator's C.

    `by_rows(op, axis)` lets the operator stream. `axis` is the output's first that is longer than 1.
    The rule returns the indices of the inputs whose row i alone makes row i of the outputs (the others
    are read whole), or None. The lowering is then called on an operator that is a few rows high.
    """

    def register(function: Lowering) -> Lowering:
        _LOWERINGS.update(dict.fromkeys(kinds, (function, by_rows)))
        return function

    return register


def c_variants(op: Op, target: Target) -> list[Variant]:
    if op.kind not in _LOWERINGS:
        raise EdgesmithError(
            f"Layer '{op.name}' is a {op.kind}, which cannot be compiled.",
            "Replace it with operators from docs/operators.md.",
        )
    lower, rule = _LOWERINGS[op.kind]
    whole = _variant(op, target, lower, {}, bands=1)
    return [whole] if whole.views or rule is None else [whole, *_banded(op, target, lower, rule)]


def row_axis(tensor: Tensor) -> int | None:
    """The first axis that is longer than 1, unless it is the last."""
    return next((axis for axis, length in enumerate(tensor.shape[:-1]) if length > 1), None)


def band_heights(rows: int, row_bytes: list[int]) -> list[int]:
    """Heights below `rows` that divide it and keep each band of each tensor aligned."""
    fitting = [
        height
        for height in range(1, min(rows, BAND_ROWS[-1] + 1))
        if rows % height == 0 and all(height * size % ALIGNMENT == 0 for size in row_bytes)
    ]
    return sorted(
        {max(h for h in fitting if h <= most) for most in BAND_ROWS if fitting and fitting[0] <= most}
    )


def _banded(op: Op, target: Target, lower: Lowering, rule: RowRule) -> list[Variant]:
    axis = row_axis(op.output)
    indices = None if axis is None else rule(op, axis)
    if axis is None or indices is None:
        return []
    rows = op.output.shape[axis]
    sliced = [*(op.input(index) for index in indices), *op.outputs]
    axes = {tensor: found for tensor in sliced if (found := row_axis(tensor)) is not None}
    read_whole = {tensor for index, tensor in enumerate(op.inputs) if index not in indices}
    for tensor in sliced:
        if tensor not in axes or tensor.shape[axes[tensor]] != rows:
            return []
        if tensor.is_constant or tensor.is_variable or tensor in read_whole:
            return []
    found_variants = []
    for height in band_heights(rows, [tensor.nbytes // rows for tensor in sliced]):
        parts = {t: replace(t, shape=(*t.shape[:a], height, *t.shape[a + 1 :])) for t, a in axes.items()}
        found_variants.append(replace(_variant(op, target, lower, parts, rows // height), rows=height))
    return [variant for variant in found_variants if not variant.views]


def _variant(op: Op, target: Target, lower: Lowering, parts: dict[Tensor, Tensor], bands: int) -> Variant:
    """Lower `op` with some tensors replaced by one band of theirs."""
    layer = Layer(target)
    inputs = [tensor and parts.get(tensor, tensor) for tensor in op.inputs]
    lower(replace(op, inputs=inputs, outputs=[parts.get(tensor, tensor) for tensor in op.outputs]), layer)
    wholes = {part: whole for whole, part in parts.items()}
    reads: dict[Tensor, Sweep] = {}
    writes: dict[Tensor, Sweep] = {}
    for operand in layer.operands:
        size = operand.tensor.nbytes
        sweep = Sweep(size, step=size if operand.tensor in wholes else 0)
        operand.tensor = wholes.get(operand.tensor, operand.tensor)
        (writes if operand.writes else reads)[operand.tensor] = sweep
    for constant in layer.constants.values():
        constant.bytes_read *= bands
    layer.routines = {name: (routine, calls * bands) for name, (routine, calls) in layer.routines.items()}
    cycles = layer.cycles or 4 * sum(sweep.length for sweep in writes.values())
    if target.core.issue_width == 1:
        cycles = int(cycles * SINGLE_ISSUE_SLOWDOWN)
    return Variant(
        op,
        lambda: layer,
        reads,
        writes,
        cycles=0 if layer.views else bands * (cycles + CALL_CYCLES),
        bands=bands,
        scratch_bytes=layer.scratch_bytes,
        overlap_period=SAME_ADDRESS if layer.in_place else None,
        views=layer.views,
    )
