"""Transfer functions: the colour and opacity of each voxel value."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..common.errors import EdgesmithError
from ..common.tables import Table, read_table
from .colours import parse_colour
from .volume import Volume

# Fraction of the volume's range, colour, and opacity a voxel in a volume of PRESET_SIDE voxels.
PRESETS = {
    "warm": [(0.1, "#1d3f73", 0), (0.3, "#3f8fb5", 0.012), (0.55, "#e0913f", 0.04), (1, "#fffbe8", 0.45)],
    "grey": [(0.1, "#303030", 0), (1, "#ffffff", 0.2)],
    "xray": [(0, "#ffffff", 0), (1, "#ffffff", 0.025)],
}
PRESET_SIDE = 256
TABLE_SIDE = 256
SAMPLES_AN_ENTRY = 16
PADDING_GAP = 0.1  # of the range
MANY_VALUES = 64  # more than a volume of labels has


@dataclass(frozen=True, eq=False)
class TransferFunction:
    """Linear between points and level beyond them. Opacity is that of a layer one voxel thick."""

    values: np.ndarray
    rgba: np.ndarray

    def __post_init__(self) -> None:
        if len(self.values) < 2 or not np.isfinite(self.values).all() or np.ptp(self.values) == 0:
            raise EdgesmithError(
                "A transfer function has a missing value, or fewer than two.", "Give a value in every row."
            )
        if (np.diff(self.values) < 0).any():
            raise EdgesmithError("The transfer function's values do not rise.", "Sort its points by value.")
        if not ((self.rgba >= 0) & (self.rgba <= 1)).all():
            raise EdgesmithError(
                "The transfer function has a colour or opacity that is missing or outside 0 to 1.",
                "Fill every cell, with numbers from 0 to 1.",
            )

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return np.stack([np.interp(values, self.values, channel) for channel in self.rgba.T], axis=-1)

    def window(self, volume: Volume) -> tuple[float, float]:
        """The values that a lookup table must tell apart: outliers far beyond the points need no entries."""
        margin = np.ptp(self.values) / 2
        low, high = np.clip(volume.range, self.values[0] - margin, self.values[-1] + margin)
        return float(low), float(high if high > low else low + margin)

    def segment_means(self, window: tuple[float, float]) -> np.ndarray:
        """Emission and extinction a voxel along a piece of ray, by the values at its two ends.

        Integrating over all values between the ends catches thin features that both samples miss.
        """
        fine = self(np.linspace(*window, (TABLE_SIDE - 1) * SAMPLES_AN_ENTRY + 1))
        fine[:, 3] = -np.log1p(-np.minimum(fine[:, 3], 1 - 1e-6))
        fine[:, :3] *= fine[:, 3:]
        integral = (np.cumsum(fine, axis=0) - (fine + fine[0]) / 2)[::SAMPLES_AN_ENTRY] / SAMPLES_AN_ENTRY
        entries = np.arange(TABLE_SIDE)
        spans = entries[:, None] - entries + np.eye(TABLE_SIDE)
        mean = (integral[:, None] - integral) / spans[..., None]
        mean[entries, entries] = fine[::SAMPLES_AN_ENTRY]
        return mean.astype(np.float32)


def segment_table(means: np.ndarray, step: float) -> np.ndarray:
    """Premultiplied RGBA of pieces of ray that are `step` voxels long."""
    extinction = means[..., 3]
    return means * (-np.expm1(-extinction * float(step)) / np.maximum(extinction, 1e-12))[..., None]


def load_transfer(source: str | Path, volume: Volume) -> TransferFunction:
    """A preset, fitted to the volume, or a table of value, opacity, and colour or red, green, blue."""
    if isinstance(source, str) and source.lower() in PRESETS:
        fractions, colours, opacities = zip(*PRESETS[source.lower()], strict=True)
        side = float((volume.spacing * volume.size).max() / volume.spacing.min())
        opacity = 1 - (1 - np.array(opacities)) ** (PRESET_SIDE / side)
        values = np.interp(fractions, (0, 1), _usual_range(volume))
        return TransferFunction(values, np.column_stack([[parse_colour(name) for name in colours], opacity]))
    if not Path(source).is_file():
        raise EdgesmithError(
            f"There is no transfer function {str(source)!r}.",
            f"Name a table, or one of: {', '.join(PRESETS)}.",
        )
    return _from_table(read_table(Path(source), expected=("value", "opacity")))


def _from_table(table: Table) -> TransferFunction:
    values = _filled(table, table.require("value"))
    if table.find("colour", "color") is None and table.find("red", "r") is not None:
        rgb = np.column_stack(
            [_filled(table, table.require(name, name[0])) for name in ("red", "green", "blue")]
        )
        rgb = rgb / 255 if rgb.max() > 1 else rgb
    else:
        rgb = []
        for line, text in zip(table.lines, table.texts(table.require("colour", "color", "red")), strict=True):
            try:
                rgb.append(parse_colour(text))
            except EdgesmithError as error:
                raise EdgesmithError(f"{table.path}, line {line}: {error.cause}", error.remedy) from error
    rgba = np.column_stack([rgb, _filled(table, table.require("opacity", "alpha", "a"))])
    order = np.argsort(values, kind="stable")
    return TransferFunction(values[order], rgba[order])


def _filled(table: Table, column: int) -> np.ndarray:
    numbers = table.numbers(column)
    if len(gaps := np.flatnonzero(~np.isfinite(numbers))):
        raise EdgesmithError(
            f"{table.path}, line {table.lines[gaps[0]]}: {table.columns[column]!r} has no finite number.",
            "Fill that cell, or delete the row.",
        )
    return numbers


def _usual_range(volume: Volume) -> tuple[float, float]:
    """The range without the few extreme voxels that would leave everything else transparent."""
    sample = volume.voxels.ravel()[:: volume.voxels.size // 200_000 | 1]
    low = float(np.quantile(sample, 0.001))
    above = sample[sample > low]
    if not above.size:
        return volume.range
    next_low, high = np.quantile(above, [0.001, 0.999]).tolist()
    # CT scanners fill the corners with a value far below that of air, and simulations mark "no data" so.
    is_padding = low < 0 and next_low - low > PADDING_GAP * (high - low)
    if is_padding and next_low < high and len(np.unique(above)) > MANY_VALUES:
        return next_low, high
    return low, high
