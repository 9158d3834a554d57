"""Transfer functions: the colour and opacity of each voxel value."""

from dataclasses import dataclass, replace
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
# In a signed map the fractions are of its magnitude, and warm has a ramp for each sign.
SIGNED_WARM = {
    1: [(0.1, "#8c2a12", 0), (0.3, "#d9542b", 0.03), (0.55, "#f2a03d", 0.1), (1, "#fff3c9", 0.45)],
    -1: [(0.1, "#1d3f8c", 0), (0.3, "#2f6fd0", 0.03), (0.55, "#55b8e8", 0.1), (1, "#dcf6ff", 0.45)],
}
SIGNED_CLEAR = 0.05  # what lies this near zero is background
PRESET_SIDE = 256
TABLE_SIDE = 256
SAMPLES_AN_ENTRY = 16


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

    def maximum_colours(self, window: tuple[float, float]) -> np.ndarray:
        """Premultiplied RGBA by a ray's highest value, on a table's diagonal. The peak opacity is solid."""
        rgba = self(np.linspace(*window, TABLE_SIDE))
        rgba[:, 3] /= max(self.rgba[:, 3].max(), 1e-12)
        rgba[:, :3] *= rgba[:, 3:]
        return np.ascontiguousarray(np.broadcast_to(rgba, (TABLE_SIDE, TABLE_SIDE, 4)), np.float32)


def segment_table(means: np.ndarray, step: float) -> np.ndarray:
    """Premultiplied RGBA of pieces of ray that are `step` voxels long."""
    extinction = means[..., 3]
    return means * (-np.expm1(-extinction * float(step)) / np.maximum(extinction, 1e-12))[..., None]


def load_transfer(
    source: str | Path, volume: Volume, span: tuple[float, float] | None = None
) -> TransferFunction:
    """A preset, or a table of value, opacity, and colour or red, green, blue.

    It is stretched over the values of `span`. Without that, a preset is fitted to the volume.
    """
    if isinstance(source, str) and source.lower() in PRESETS:
        return _from_preset(source.lower(), volume, span)
    if not Path(source).is_file():
        raise EdgesmithError(
            f"There is no transfer function {str(source)!r}.",
            f"Name a table, or one of: {', '.join(PRESETS)}.",
        )
    table = _from_table(read_table(Path(source), expected=("value", "opacity")))
    return replace(table, values=np.interp(table.values, table.values[[0, -1]], span)) if span else table


def _from_preset(name: str, volume: Volume, span: tuple[float, float] | None) -> TransferFunction:
    if volume.signed_reach and not span:
        ramps = SIGNED_WARM if name == "warm" else dict.fromkeys(SIGNED_WARM, PRESETS[name])
        points = [
            (sign * max(share, SIGNED_CLEAR) * volume.signed_reach, *look)
            for sign in ramps
            for share, *look in ramps[sign]
        ]
    else:
        low, high = span or volume.usual_range
        points = [(low + share * (high - low), *look) for share, *look in PRESETS[name]]
    values, colours, opacities = zip(*sorted(points), strict=True)
    side = float((volume.spacing * volume.size).max() / volume.spacing.min())
    opacity = 1 - (1 - np.array(opacities)) ** (PRESET_SIDE / side)
    return TransferFunction(
        np.array(values), np.column_stack([[parse_colour(name) for name in colours], opacity])
    )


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
