"""The forms of Winograd's convolution that are exact for a layer, and that could pay."""

from collections.abc import Iterator
from functools import cache
from itertools import product

import numpy as np

from .....convert.graph.fixed_point import integer_range
from ....layer import Variant
from ....targets.target import Target
from .geometry import Convolution
from .requantize import find_requantizer
from .transforms import LOW_SIGN, Transforms, transforms
from .wide_weights import FLASH_BYTE_CYCLES
from .winograd import Winograd
from .winograd_tiles import TAPS, TiledWinograd

PRODUCT_COUNTS = (4, 6, 8)
TILE_SIDES = (2, 4)
FEWEST_STEPS = 6  # in a product; with fewer, the transforms cost more than they save
FEWEST_STEPS_IN_TCM = 4  # where the weights can be stored transformed


def winograd_variants(conv: Convolution, target: Target, direct_cycles: int) -> list[Variant]:
    """Only those that beat `direct_cycles`, even if each band reads the weights again from flash."""
    found, cache_bytes = [], target.chip.data_cache.useful_bytes
    for kernel in winograd_kernels(conv, target):
        found.append(kernel.variant(is_stored=False))
        # It shares the cache with its neighbours' weights.
        if target.weights_in_tcm or kernel.stored_bytes <= cache_bytes // 2:
            found.append(kernel.variant(is_stored=True))
    refetches = not target.weights_in_tcm and conv.weights.size > cache_bytes
    band_cycles = refetches * conv.weights.size * FLASH_BYTE_CYCLES
    return [each for each in found if each.cycles + (each.bands - 1) * band_cycles < direct_cycles]


def winograd_kernels(conv: Convolution, target: Target) -> Iterator[Winograd]:
    """Those whose transformed values provably fit halfwords, and whose final sums fit words."""
    y, x, source = conv.y, conv.x, conv.layer.input()
    taps = -(-y.taps // y.stride)
    if conv.item > 1 or conv.groups > 1 or y.dilation > 1 or taps < 2 or x.outputs < 2:
        return
    fewest_steps = FEWEST_STEPS_IN_TCM if target.weights_in_tcm else FEWEST_STEPS
    if abs(conv.weights.astype(int)).max() > 127 or y.stride * conv.weights[0, 0].size < 2 * fewest_steps:
        return
    lanes = np.minimum(np.arange(len(conv.weights) + len(conv.weights) % 2), len(conv.weights) - 1)
    requantizer_for = cache(lambda gain: find_requantizer(conv.scaling.select(lanes), gain))
    inputs = np.array(integer_range(source.dtype))
    for height in (count - taps + 1 for count in PRODUCT_COUNTS):
        if 2 <= height <= y.outputs:
            rows = transforms(height, taps)
            if _fits_halfwords(inputs, rows) and (requantizer := requantizer_for(rows.gain)):
                yield Winograd(target, conv, rows, requantizer, lanes)
    for height, width in product(TILE_SIDES, TILE_SIDES) if _suits_tiles(conv) else ():
        rows, columns = transforms(height, TAPS), transforms(width, TAPS)
        is_filled = 2 * y.outputs > height and 2 * x.outputs > width
        fits = _fits_halfwords(inputs - source.zero_point, rows, columns)
        if is_filled and fits and (requantizer := requantizer_for(rows.gain + columns.gain)):
            yield TiledWinograd(target, conv, rows, requantizer, lanes, columns)


def _suits_tiles(conv: Convolution) -> bool:
    is_plain = all((axis.taps, axis.stride, axis.dilation) == (TAPS, 1, 1) for axis in (conv.y, conv.x))
    return is_plain and conv.op.input().dtype == np.int8 and conv.channels % 4 == 0


def _fits_halfwords(inputs: np.ndarray, *axes: Transforms) -> bool:
    growth = np.prod([matrices.growth() for matrices in axes], axis=0)
    return bool((growth * (abs(inputs).max(), 128) < LOW_SIGN).all())
