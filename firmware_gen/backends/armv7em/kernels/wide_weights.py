"""Weights as halfwords, for layers with few products to an output, where finishing each one weighs much.

Such weights need no unpacking, and have room for a factor that makes requantization shorter.
"""

from typing import NamedTuple

import numpy as np

from ....staircase import Scaling
from .bent_line import fit_bent_line
from .geometry import Convolution
from .requantize import Form, Requantizer, find_requantizer

MOST_TAPS = 32
FLASH_BYTE_CYCLES = 10  # of QSPI
LINE_SAVING, ROUNDING_SAVING = 0.12, 1.2  # cycles for each output


class WideWeights(NamedTuple):
    requantizer: Requantizer
    factors: np.ndarray  # by which each filter's weights are multiplied
    gain: int  # for the requantizer; doubled sums save TFLite's rounding a shift


def pays_to_widen(conv: Convolution, is_line: bool) -> bool:
    """Even if the added bytes come from flash. `is_line` says that the layer's ending is short already."""
    taps, pixels = conv.weights[0].size, conv.y.outputs * conv.x.outputs
    saved = pixels * (LINE_SAVING if is_line else ROUNDING_SAVING)
    return conv.item == 1 and taps <= MOST_TAPS and saved > taps * FLASH_BYTE_CYCLES


def widen_weights(scaling: Scaling, weights: np.ndarray) -> WideWeights | None:
    gain = int(scaling.bits == 8)
    if (requantizer := find_requantizer(scaling, gain)) is None:
        return None
    if requantizer.form is Form.TWO_ROUNDINGS and requantizer.shift is None:
        most_factor = ((1 << 15) - 1) // max(int(abs(weights.astype(np.int16)).max()), 1)
        if bent := fit_bent_line(scaling, most_factor):
            return WideWeights(*bent, gain)
    return WideWeights(requantizer, np.full(len(weights), 1 << gain), gain)
