"""Constant weights times one vector: the core of LSTM, SVDF, and int16 and float layers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ...convert.graph.fixed_point import INT32_MAX
from ...convert.graph.ir import Tensor
from ...convert.graph.operators.weighted import reach
from ..backends.armv7em.kernels import vector_products
from ..backends.armv7em.kernels.any_sums import SAFE_TERMS
from ..layer import Layer, round_up
from .c_code import loop, plus, times, unrolled
from .scaling import centred

FLOAT_BLOCK = 8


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
    build = {"float32": _float_product, "int16": _nine_bit_product}.get(weights.dtype.name, _integer_product)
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


def _nine_bit_product(
    layer: Layer, source: Tensor, weights: np.ndarray, biases: np.ndarray, calls: int
) -> Product:
    """For the rare layer of a uint8 model that no generated kernel takes."""
    _, filters, terms = weights.shape
    table, seeds = (
        layer.constant(weights, "weights", calls * weights[0].nbytes),
        layer.constant(biases.astype(np.int32), "biases"),
    )
    vector, sums = layer.scratch(np.int16, terms), layer.scratch(np.int32, filters)

    def run(group: str) -> str:
        row = f"const int16_t *const w = {table} + ({plus(times(group, filters), 'f')}) * {terms};"
        step = unrolled(
            "k", terms, lambda turns: (f"s = add_wrapping(s, {vector}[{k}] * w[{k}]);" for k in turns)
        )
        return loop("f", filters, row, "int32_t s = 0;", step, f"{sums}[f] = s;")

    bound = terms * 255 * reach(source) + int(np.abs(biases.astype(np.int64)).max())
    return Product(
        vector,
        run,
        lambda index, channel: f"add_wrapping({sums}[{index}], {seeds}[{channel}])",
        bound,
        2 * weights[0].size,
    )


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
    packed = source.dtype.itemsize == 1 and bound < 1 << 23 and weights.min() > -128
    length, lanes = round_up(-(-terms // pieces), 4 if packed else 2), round_up(filters, 2)
    padded = np.pad(weights, [(0, 0), (0, lanes - filters), (0, pieces * length - terms)])
    seeds = np.pad((biases * (not wide)).reshape(groups, filters), [(0, 0), (0, lanes - filters)])
    parts = [
        vector_products.matrix_stream(part, seed, packed)
        for group, seed in zip(padded, seeds, strict=True)
        for part in np.hsplit(group, pieces)
    ]
    table = layer.constant(np.concatenate(parts), "weights", bytes_read=calls * pieces * parts[0].nbytes)
    cycles = vector_products.matrix_cycles(pieces * lanes, length, packed)
    routine = layer.call(
        vector_products.matrix_routine(lanes, terms, length, packed, calls * cycles, layer.target),
        calls * pieces,
    )
    vector, sums = layer.scratch(np.int16, pieces * length), layer.scratch(np.int32, pieces * lanes)

    def run(group: str) -> str:
        stream = plus(table, times(group, pieces * parts[0].size))
        if pieces == 1:
            return f"{routine}({vector}, {stream}, {sums});"
        return loop(
            "p",
            pieces,
            f"{routine}({vector} + p * {length}, {stream} + p * {parts[0].size}, {sums} + p * {lanes});",
        )

    def total(index: str, channel: str) -> str:
        if not wide:
            return f"{sums}[{index}]"
        return (
            f"wide_total({sums} + {index}, {pieces}, {lanes}, {layer.constant(biases, 'biases')}[{channel}])"
        )

    return Product(vector, run, total, bound, cycles)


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
    code, words = (
        vector_products.channel_routine(taps, channels),
        vector_products.channel_stream(weights, biases),
    )
    table = layer.constant(words, "weights", bytes_read=calls * words.nbytes)
    vector, sums = layer.scratch(np.int16, weights.size), layer.scratch(np.int32, channels)
    call = f"{layer.call(code, calls)}({vector}, {table}, {sums});"
    return Product(vector, lambda _: call, lambda index, _: f"{sums}[{index}]", bound, 5 * weights.size // 4)
