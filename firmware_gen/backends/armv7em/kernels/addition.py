"""ADD and SUB of two int8 tensors of one shape, as two multiplies that are checked on all 65,536 pairs."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from .....convert.graph.evaluation import evaluate
from .....convert.graph.ir import Op
from .....convert.graph.requantization import activation_range
from ....layer import SAME_ADDRESS, Layer, Sweep, Variant
from ....lowering import CALL_CYCLES, band_heights, row_axis
from ....targets.target import Target
from ..asm.routine import Routine
from .reduction import join_bytes
from .requantize import Clamp

_VALUES = np.arange(-128, 128)
# A slightly steeper line sends exact halves away from zero, as TFLite does.
_NUDGES = [(0, 0), (64, 64), *product((0, 16, -16, 48, -48, 128), repeat=2)]


@dataclass(frozen=True)
class _Line:
    """output = clamp(((a * factors[0] >> 8) + (b * factors[1] >> 8) + offset) >> shift)"""

    factors: tuple[int, int]
    offset: int
    shift: int
    clamp: Clamp


def addition_variants(op: Op, target: Target) -> list[Variant]:
    a, b, out = op.input(0), op.input(1), op.output
    if out.dtype != np.int8 or out.size % 4 or any(t.size != out.size or t.is_constant for t in (a, b)):
        return []
    if (line := _fit_line(op)) is None:
        return []
    rows = 1 if (axis := row_axis(out)) is None else out.shape[axis]

    def variant(height: int) -> Variant:
        bands = rows // height
        sweep = Sweep(out.size // bands, out.size // bands)

        def build() -> Layer:
            layer = Layer()
            add = layer.call(_routine(line, sweep.length // 4), bands)
            layer.emit(f"{add}({layer.read(a)}, {layer.read(b)}, {layer.write(out)});")
            return layer

        cycles = 3 * out.size + 2 * CALL_CYCLES * bands
        reads = dict.fromkeys((a, b), sweep)
        return Variant(op, build, reads, {out: sweep}, cycles, bands, height, overlap_period=SAME_ADDRESS)

    return [variant(height) for height in (rows, *band_heights(rows, [out.size // rows]))]


def _fit_line(op: Op) -> _Line | None:
    a, b, out = (replace(tensor, shape=(256, 256)) for tensor in (op.input(0), op.input(1), op.output))
    pairs = np.meshgrid(_VALUES.astype(np.int8), _VALUES.astype(np.int8), indexing="ij")
    (expected,) = evaluate(replace(op, inputs=[a, b], outputs=[out]), pairs)
    clamp = Clamp(*activation_range(op))
    slopes = np.array([a.scale, b.scale if op.kind == "ADD" else -b.scale]) / out.scale
    shift = 30 - int(np.log2(256 * (abs(slopes).sum() + 1.01)))
    shift = min(shift, 22 - int(np.floor(np.log2(abs(slopes).max() * 1.001))))
    if shift < 8:
        return None
    levels = expected.astype(np.int64) - clamp.origin << shift
    raised, capped = expected > clamp.lowest, expected < clamp.highest
    for nudges in _NUDGES:
        first, second = (
            int(np.ldexp(s, shift + 8) + n * np.sign(s)) for s, n in zip(slopes, nudges, strict=True)
        )
        sums = (_VALUES * first >> 8)[:, None] + (_VALUES * second >> 8)
        gaps = levels - sums
        least = int(gaps.max(where=raised, initial=-(1 << 40)))
        most = int(gaps.min(where=capped, initial=1 << 40)) + (1 << shift) - 1
        offset = least if raised.any() else most
        if least <= most and abs(sums + offset).max() < 1 << 31:
            return _Line((first, second), offset, shift, clamp)
    return None


def _routine(line: _Line, words: int) -> Routine:
    code = Routine("add", unroll_budget=96)
    sources, out = (code.source("a"), code.source("b")), code.target("out", cold=True)
    factors = [code.number(factor) for factor in line.factors]
    offset, high_bytes = code.number(line.offset), code.number(0xFF00FF00)
    with code.repeat(words):
        sums = [offset] * 4
        for source, factor in zip(sources, factors, strict=True):
            word = code.do("ldr", source)
            for first, halves in enumerate(
                (code.do("and_lsl", high_bytes, word, n=8), code.do("and", high_bytes, word))
            ):
                for index, opcode in ((first, "smlawb"), (first + 2, "smlawt")):
                    sums[index] = code.do(opcode, factor, halves, sums[index])
            code.advance(source, 4)
        code.store(
            "str", join_bytes(code, [line.clamp.apply(code, total, line.shift) for total in sums]), out
        )
        code.advance(out, 4)
    return code
