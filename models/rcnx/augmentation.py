"""Random changes to training pictures that leave their class alone."""

import numpy as np

SHIFT = 0.1  # of the picture's side
CONTRAST = 0.15
BRIGHTNESS = 0.25  # in deviations of the data
CUT_OUT = 0.35  # side of the patch that half of the pictures lose


def augment(pictures: np.ndarray, random: np.random.Generator, flip: bool = True) -> np.ndarray:
    """Shift, mirror, relight and patch float32 [count, rows, columns, channels], on any scale."""
    sample = pictures[:, ::4, ::4]
    grey, spread = sample.mean(), sample.std()
    count, rows, columns, _ = pictures.shape
    reach = np.array([round(SHIFT * rows), round(SHIFT * columns)])
    padded = np.pad(pictures, [(0, 0), (reach[0],) * 2, (reach[1],) * 2, (0, 0)], "reflect")
    windows = np.lib.stride_tricks.sliding_window_view(padded, pictures.shape[1:], axis=(1, 2, 3))
    tops, lefts = random.integers(0, 2 * reach + 1, (count, 2)).T
    result = windows[np.arange(count), tops, lefts, 0]
    if flip:
        mirrored = random.random(count) < 0.5
        result[mirrored] = result[mirrored, :, ::-1]
    contrast, brightness = random.uniform(-1, 1, (2, count, 1, 1, 1)).astype(np.float32)
    result *= 1 + CONTRAST * contrast
    result += BRIGHTNESS * spread * brightness - CONTRAST * contrast * grey

    patched = random.random((count, 1)) < 0.5
    in_rows, in_columns = (
        np.abs(np.arange(side) - random.uniform(0, side, (count, 1))) < CUT_OUT * side / 2
        for side in (rows, columns)
    )
    result[(in_rows & patched)[:, :, None] & in_columns[:, None, :]] = grey
    return result
