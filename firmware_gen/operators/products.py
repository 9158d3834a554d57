"""Constant weights times one vector: the core of LSTM, SVDF, and int16 and float layers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ...convert.graph.fixed_point import INT32_MAX
from ...convert.graph.ir import Tensor
from ...convert.graph.operators.weighted import reach
from ..asm.routine import Routine, Variable
from ..kernels.products import multiply, unroll_budget
from ..layer import Layer, round_up
from .c_code import loop, plus, times, unrolled
from .scaling import centred

PAIRS = 4  # of filters in a block: eight sums, and just enough registers left to feed them
FLOAT_BLOCK = 8
SAFE_TERMS = 508  # products of int16 and int8 that always fit 32 bits


@dataclass(frozen=True)
class Product:
    """`run(group)` multiplies the staged `vector`; then `total(filter)` is a sum with its bias."""

    vector: str  # int16 less the zero point, or float
    run: Callable[[str], str]
    total: Callable[[str, str], str]  # of the filter in its group, and of the filter in all
    bound: int  # of a total
    cycles: int  # of a run


def matrix_product(
    layer: Layer, source: Tensor, weights: np.ndarray, biases: np.ndarray | None, calls: int, groups: int = 1
) -> Product:
    """For weights [filter, term]. `calls` counts the runs of all groups in one inference."""
    biases = np.zeros(len(weights), weights.dtype) if biases is None else biases.ravel()
    build = _float_product if source.dtype == np.float32 else _integer_product
    return build(layer, source, weights.reshape(groups, len(weights) // groups, -1), biases, calls)


def stage(vector: str, values: str, count: int, source: Tensor) -> str:
    """Copy `count` values of `source` to a product's vector."""
    held_as = "float" if source.dtype == np.float32 else "int16_t"

    def turns(indices: list[str]) -> Iterator[str]:
        for turn, index in enumerate(indices):
            yield f"const {held_as} v{turn} = ({held_as}){centred(f'{values}[{index}]', source)};"
        yield from (f"{vector}[{index}] = v{turn};" for turn, index in enumerate(indices))

    return unrolled("j", count, turns)


def _float_product(layer: Layer, _: Tensor, weights: np.ndarray, biases: np.ndarray, calls: int) -> Product:
    groups, filters, terms = weights.shape
    width = min(filters, FLOAT_BLOCK)
    padded = np.pad(weights, [(0, 0), (0, -filters % width), (0, 0)])
    interleaved = padded.reshape(groups, -1, width, terms).swapaxes(2, 3)
    table = layer.constant(interleaved, "weights", bytes_read=calls * padded[0].nbytes)
    vector, sums = layer.scratch(np.float32, terms), layer.scratch(np.float32, padded.shape[1])
    lanes = range(width)

    def step(indices: list[str]) -> Iterator[str]:
        for k in indices:
            yield from (
                f"s{n} = add_product(s{n}, {vector}[{k}], w[{plus(times(k, width), n)}]);" for n in lanes
            )

    def run(group: str) -> str:
        return loop(
            "f",
            padded.shape[1] // width,
            f"const float *const w = {plus(table, times(group, padded[0].size), times('f', width * terms))};",
            f"float {', '.join(f's{lane} = 0' for lane in lanes)};",
            unrolled("k", terms, step, width=2),
            *(f"{sums}[{plus(times('f', width), lane)}] = s{lane};" for lane in lanes),
        )

    def total(index: str, channel: str) -> str:
        return (
            f"({sums}[{index}] + {layer.constant(biases, 'biases')}[{channel}])"
            if biases.any()
            else f"{sums}[{index}]"
        )

    return Product(vector, run, total, 0, 3 * padded[0].size // 2)


def _integer_product(
    layer: Layer, source: Tensor, weights: np.ndarray, biases: np.ndarray, calls: int
) -> Product:
    groups, filters, terms = weights.shape
    biases = biases.astype(np.int64)
    sizes = np.abs(weights.astype(np.int32)).sum(axis=2, dtype=np.int64).ravel() * reach(source)
    bound = int((sizes + np.abs(biases)).max())
    # An int16 layer's sum may need 64 bits: it is then made of pieces that each fit 32.
    wide = bound > INT32_MAX and source.dtype == np.int16
    pieces = -(-terms // SAFE_TERMS) if wide and sizes.max() > INT32_MAX else 1
    length, lanes = round_up(-(-terms // pieces), 2), round_up(filters, 2)
    padded = np.pad(weights, [(0, 0), (0, lanes - filters), (0, pieces * length - terms)])
    seeds = np.pad((biases * (not wide)).reshape(groups, filters), [(0, 0), (0, lanes - filters)])
    packed = bound < 1 << 23 and weights.min() > -128
    parts = [
        _stream(part, seed, packed)
        for group, seed in zip(padded, seeds, strict=True)
        for part in np.hsplit(group, pieces)
    ]
    table = layer.constant(np.concatenate(parts), "weights", bytes_read=calls * pieces * parts[0].nbytes)
    cycles = int(pieces * lanes * (length * (0.55 if packed else 0.66) + 3)) + 30
    kernel = layer.call(
        _routine(lanes, length, packed, min(unroll_budget(calls * cycles), 512)), calls * pieces
    )
    vector, sums = layer.scratch(np.int16, pieces * length), layer.scratch(np.int32, pieces * lanes)

    def run(group: str) -> str:
        stream = plus(table, times(group, pieces * parts[0].size))
        if pieces == 1:
            return f"{kernel}({vector}, {stream}, {sums});"
        return loop(
            "p",
            pieces,
            f"{kernel}({vector} + p * {length}, {stream} + p * {parts[0].size}, {sums} + p * {lanes});",
        )

    def total(index: str, channel: str) -> str:
        if not wide:
            return f"{sums}[{index}]"
        return (
            f"wide_total({sums} + {index}, {pieces}, {lanes}, {layer.constant(biases, 'biases')}[{channel}])"
        )

    return Product(vector, run, total, bound, cycles)


def _stream(weights: np.ndarray, seeds: np.ndarray, packed: bool) -> np.ndarray:
    """Each block's first sums, then its weights, in the words that `kernels.products.multiply` reads."""
    low, high = weights[0::2].astype(np.int32), weights[1::2].astype(np.int32)
    words = np.ascontiguousarray((high * 256 + (low if packed else low & 0xFF)).astype("<i2")).view("<u4")
    starts = seeds.reshape(-1, 2).copy()
    if packed:
        starts[:, 1] = starts[:, 0] + 256 * starts[:, 1]
    blocks = [slice(at, at + PAIRS) for at in range(0, len(words), PAIRS)]
    return np.concatenate(
        [part.ravel() for at in blocks for part in (starts[at].astype(np.uint32), words[at].T)]
    )


def _routine(lanes: int, length: int, packed: bool, budget: int) -> Routine:
    code = Routine("product", budget)
    vector, stream, out = code.source("vector"), code.source("weights"), code.target("sums", cold=True)
    full, rest = divmod(lanes, 2 * PAIRS)
    for count, width in filter(all, ((full, 2 * PAIRS), (1, rest))):
        with code.repeat(count):
            sums = [[code.do("ldr", stream, n=4 * lane)] for lane in range(width)]
            code.advance(stream, 4 * width)
            with code.repeat(length // 2):
                multiply(code, sums, stream, packed, lambda _: code.do("ldr", vector))
                code.advance(vector, 4)
            code.advance(vector, -2 * length)
            for lane, (total,) in enumerate(sums):
                if packed and lane % 2:
                    total = code.do("asr_n", code.do("sub", total, sums[lane - 1][0]), n=8)
                code.store("str", total, out, 4 * lane)
            code.advance(out, 4 * width)
    return code


def channel_product(
    layer: Layer, source: Tensor, weights: np.ndarray, biases: np.ndarray, calls: int
) -> Product | None:
    """For weights [tap, channel], with a sum for each channel. None unless they pair up and fit 32 bits."""
    taps, channels = weights.shape
    if source.dtype == np.float32 or channels % 2:
        return None
    bound = int(
        (np.abs(weights.astype(np.int64)).sum(axis=0) * reach(source) + np.abs(biases.astype(np.int64))).max()
    )
    if bound > INT32_MAX:
        return None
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
    blocks = weights.reshape(taps, -1, width).swapaxes(0, 1).astype("<i2", "C").reshape(channels // width, -1)
    words = np.hstack([biases.astype(np.uint32).reshape(-1, width), blocks.view("<u4")])
    table = layer.constant(words, "weights", bytes_read=calls * words.nbytes)
    vector, sums = layer.scratch(np.int16, weights.size), layer.scratch(np.int32, channels)
    call = f"{layer.call(code, calls)}({vector}, {table}, {sums});"
    return Product(vector, lambda _: call, lambda index, _: f"{sums}[{index}]", bound, 5 * weights.size // 4)


def store_sums(code: Routine, sums: list[Variable], out: Variable) -> None:
    for total in sums:
        code.store("str", total, out)
        code.advance(out, 4)
