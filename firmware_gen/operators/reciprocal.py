"""A division by a constant as two multiplications, proven to round to the same whole number."""

import numpy as np

from ...convert.graph.fixed_point import round_half_away

NEIGHBOURS = 4  # floats on either side of a step; both ways of computing are within two of the truth
SMALLEST_REST = 2.0**-28  # of the leading part: the check below is then exact in double precision


def split_reciprocal(scale: float, most_steps: int) -> tuple[float, float] | None:
    """(high, low) such that fma(x, high, x * low) rounds as x / scale does, up to so many steps.

    Both rise with x, so they agree everywhere if they agree around each step. Neither part is negative, so an
    infinity stays one.
    """
    divisor = np.float32(scale)
    if not 1e-20 < divisor < 1e20:
        return None
    high = np.float32(1 / float(divisor))
    while 1 / float(divisor) - float(high) < float(high) * SMALLEST_REST:
        high = np.nextafter(high, np.float32(0))
    low = np.float32(1 / float(divisor) - float(high))
    halves = ((np.arange(most_steps + 1) + 0.5) * float(divisor)).astype(np.float32)
    distances = np.arange(-NEIGHBOURS, NEIGHBOURS + 1, dtype=np.int32)
    x = (halves.view(np.int32)[:, None] + distances).view(np.float32)
    fused = (x.astype(np.float64) * float(high) + x * low).astype(np.float32)
    agrees = np.array_equal(round_half_away(fused), round_half_away(x / divisor))
    return (float(high), float(low)) if agrees else None
