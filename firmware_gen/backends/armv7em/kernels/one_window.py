"""A depthwise layer of one output, as streaming models have: four channels a word, read where they lie."""

import numpy as np

from ....layer import Layer, Sweep, Variant
from ....targets.target import Target
from ..asm.routine import Routine
from .geometry import Convolution
from .products import join_bytes
from .requantize import Requantizer

UNROLL_BUDGET = 192


def one_window_variants(conv: Convolution, requantizer: Requantizer, target: Target) -> list[Variant]:
    op, channels, taps = conv.op, conv.channels, conv.weights[0].size
    in_words = conv.item == 1 and conv.weights.dtype == np.int8 and channels % 4 == 0
    if not (in_words and conv.y.is_one_window and conv.x.is_one_window and len(conv.weights) == channels):
        return []
    code = Routine("one_window", UNROLL_BUDGET)
    source, stream, out = code.source("in"), code.source("weights"), code.target("out", cold=True)
    with code.repeat(channels // 4):
        sums = [code.do("ldr", stream, n=4 * lane) for lane in range(4)]
        code.advance(stream, 16)
        with code.repeat(taps):
            words = code.do("ldr", source), code.do("ldr", stream)
            for lane, widen in enumerate(("sxtb16", "sxtb16_odd")):
                values, weights = (code.do(widen, word) for word in words)
                code.update(sums[lane], "smlabb", values, weights, sums[lane])
                code.update(sums[lane + 2], "smlatt", values, weights, sums[lane + 2])
            code.advance(source, channels)
            code.advance(stream, 4)
        code.store(
            "str", join_bytes(code, [requantizer.apply(code, [total], stream)[0] for total in sums]), out
        )
        code.advance(source, 4 - taps * channels)
        code.advance(out, 4)

    def build() -> Layer:
        by_tap = conv.weights.reshape(-1, 4, taps).swapaxes(1, 2).copy().view("<u4")
        parts = (requantizer.seeds, by_tap, requantizer.parameters)
        words = np.hstack([part.astype(np.uint32).reshape(channels // 4, -1) for part in parts])
        layer = Layer()
        arguments = layer.read(op.input()), layer.constant(words, "weights"), layer.write(op.output)
        layer.add_code(f"{layer.call(code)}({', '.join(arguments)});")
        return layer

    reads, writes = {op.input(): Sweep(op.input().nbytes)}, {op.output: Sweep(channels)}
    return [Variant(op, build, reads, writes, int(code.cycles(target.core)))]
