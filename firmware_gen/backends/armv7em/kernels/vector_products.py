"""Constant weights times one vector of halfwords, giving 32-bit sums, for C code to finish."""

import numpy as np

from ....targets.target import Target
from ..asm.routine import Routine
from ..asm.statements import Variable
from .crossed_products import PAIRS, CrossedInputs, weight_products
from .products import multiply, unroll_budget
from .staging import blocks_of

LONGEST_LOOP = 512  # instructions
PACKED_MAC_CYCLES, UNPACKED_MAC_CYCLES, SUM_CYCLES, CALL_CYCLES = 0.51, 0.7, 3, 30


def matrix_cycles(sums: int, length: int, packed: bool) -> int:
    per_mac = PACKED_MAC_CYCLES if packed else UNPACKED_MAC_CYCLES
    return int(sums * (length * per_mac + SUM_CYCLES)) + CALL_CYCLES


def matrix_stream(weights: np.ndarray, seeds: np.ndarray, packed: bool) -> np.ndarray:
    """Each block's first sums, then its weights, in the words that `matrix_routine` reads."""
    low, high = weights[0::2].astype(np.int32), weights[1::2].astype(np.int32)
    words = np.ascontiguousarray((high * 256 + (low if packed else low & 0xFF)).astype("<i2")).view("<u4")
    starts = seeds.reshape(-1, 2).copy()
    if packed:
        starts[:, 1] = starts[:, 0] + 256 * starts[:, 1]
        starts[:, 0] -= weight_products(low)
    blocks = [slice(at, at + PAIRS) for at in range(0, len(words), PAIRS)]
    return np.concatenate(
        [part.ravel() for at in blocks for part in (starts[at].astype(np.uint32), words[at].T)]
    )


def matrix_routine(
    lanes: int, terms: int, length: int, packed: bool, total_cycles: int, target: Target
) -> Routine:
    """(vector, weights, sums), for a layer that takes about `total_cycles` in all.

    The vector is padded from `terms` to `length` values, a multiple of four if the filters are packed.
    """
    code = Routine("product", min(unroll_budget(total_cycles, target), LONGEST_LOOP))
    vector, stream, out = code.target("vector"), code.source("weights"), code.target("sums", cold=True)
    if packed and terms < length:  # weights are added to the padding, which must not wrap
        zero = code.number(0)
        for at in range(terms, length):
            code.store("strh", zero, vector, 2 * at)
        code.fence()
    crossed = CrossedInputs(code, vector, length, is_wide=True) if packed else None
    for count, width in blocks_of(lanes, 2 * PAIRS):
        with code.repeat(count):
            sums = [[code.do("ldr", stream, n=4 * lane)] for lane in range(width)]
            code.advance(stream, 4 * width)
            if crossed:
                sums = crossed.accumulate(sums, stream)
            else:
                with code.repeat(length // 2):
                    multiply(code, sums, stream, False, lambda _: code.do("ldr", vector))
                    code.advance(vector, 4)
                code.advance(vector, -2 * length)
            for lane, (total,) in enumerate(sums):
                if packed and lane % 2:
                    total = code.do("asr_n", code.do("sub", total, sums[lane - 1][0]), n=8)
                code.store("str", total, out, 4 * lane)
            code.advance(out, 4 * width)
    return code


def channel_routine(taps: int, channels: int) -> Routine:
    """(vector [tap, channel], weights, sums), for an even number of channels."""
    width = 4 if channels % 4 == 0 else 2
    code = Routine("channel_product", unroll_budget=128)
    values, stream, out = code.source("vector"), code.source("weights"), code.target("sums")
    with code.repeat(channels // width):
        totals = [code.do("ldr", stream, n=4 * lane) for lane in range(width)]
        code.advance(stream, 4 * width)
        with code.repeat(taps):
            for lane in range(0, width, 2):
                pair, factors = code.do("ldr", values, n=2 * lane), code.do("ldr", stream, n=2 * lane)
                code.update(totals[lane], "smlabb", pair, factors, totals[lane])
                code.update(totals[lane + 1], "smlatt", pair, factors, totals[lane + 1])
            code.advance(values, 2 * channels)
            code.advance(stream, 2 * width)
        code.advance(values, 2 * (width - taps * channels))
        store_sums(code, totals, out)
    return code


def channel_stream(weights: np.ndarray, biases: np.ndarray) -> np.ndarray:
    taps, channels = weights.shape
    width = 4 if channels % 4 == 0 else 2
    blocks = weights.reshape(taps, -1, width).swapaxes(0, 1).astype("<i2", "C").reshape(channels // width, -1)
    return np.hstack([biases.astype(np.uint32).reshape(-1, width), blocks.view("<u4")])


def store_sums(code: Routine, sums: list[Variable], out: Variable) -> None:
    for total in sums:
        code.store("str", total, out)
        code.advance(out, 4)
