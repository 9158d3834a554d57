"""ADD and SUB of int8 values as two multiplies that are checked on all 65,536 pairs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from .....convert.graph.evaluation import evaluate
from .....convert.graph.ir import Op
from .....convert.graph.requantization import activation_range
from .requantize import Clamp

_VALUES = np.arange(-128, 128)
# A slightly steeper line sends exact halves away from zero, as TFLite does.
_NUDGES = [(0, 0), (64, 64), *product((0, 16, -16, 48, -48, 128), repeat=2)]
_PLAIN_NUDGES = list(product((0, 1, -1), repeat=2))


@dataclass(frozen=True)
class SumLine:
    """output = clamp((a * factors[0] + b * factors[1] + offset) >> shift), but see `fit_sum`."""

    factors: tuple[int, int]
    offset: int
    shift: int
    clamp: Clamp


def fit_sum(op: Op) -> SumLine | None:
    """Its factors have 8 more bits, which each product drops."""
    return _fit(op, 8, _NUDGES)


def fit_plain_sum(op: Op) -> SumLine | None:
    return _fit(op, 0, _PLAIN_NUDGES)


def _fit(op: Op, dropped: int, all_nudges: Sequence[tuple[int, ...]]) -> SumLine | None:
    a, b, out = (replace(tensor, shape=(256, 256)) for tensor in (op.input(0), op.input(1), op.output))
    pairs = np.meshgrid(_VALUES.astype(np.int8), _VALUES.astype(np.int8), indexing="ij")
    (expected,) = evaluate(replace(op, inputs=[a, b], outputs=[out]), pairs)
    clamp = Clamp(*activation_range(op))
    slopes = np.array([a.scale, b.scale if op.kind == "ADD" else -b.scale]) / out.scale
    shift = 30 - int(np.log2(256 * (abs(slopes).sum() + 1.01)))
    shift = min(shift, 30 - dropped - int(np.floor(np.log2(abs(slopes).max() * 1.001))))
    if shift < 8:
        return None
    levels = expected.astype(np.int64) - clamp.origin << shift
    raised, capped = expected > clamp.lowest, expected < clamp.highest
    for nudges in all_nudges:
        first, second = (
            int(np.ldexp(s, shift + dropped) + n * np.sign(s)) for s, n in zip(slopes, nudges, strict=True)
        )
        sums = (_VALUES * first >> dropped)[:, None] + (_VALUES * second >> dropped)
        gaps = levels - sums
        least = int(gaps.max(where=raised, initial=-(1 << 40)))
        most = int(gaps.min(where=capped, initial=1 << 40)) + (1 << shift) - 1
        offset = least if raised.any() else most
        if least <= most and abs(sums + offset).max() < 1 << 31:
            return SumLine((first, second), offset, shift, clamp)
    return None
