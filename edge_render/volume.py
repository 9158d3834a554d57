"""A volume in memory: voxels, and where they lie in the world."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ..common.console import warn
from ..common.errors import EdgesmithError
from .resampling import resample

MAX_VOXELS = 2**31
MIN_GRID = 4
KEPT_GRID_BYTES = 2**28  # learning and sizing come back to the same grids again and again
PADDING_GAP = 0.1  # of the range
MANY_VALUES = 64  # more than a volume of labels has
NATIVE_TYPES = (np.uint8, np.int16, np.uint16, np.float32)

Contents = tuple[np.ndarray, np.ndarray]  # of a file: voxels [z, y, x], and the affine


def make_affine(axes: np.ndarray, origin: Sequence[float] = (0, 0, 0)) -> np.ndarray:
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = axes, origin
    return affine


def check_shape(shape: tuple[int, ...], name: str) -> tuple[int, ...]:
    """The three sides of a shape from a file's header, which is checked before the voxels are read."""
    sides = shape if len(shape) == 3 else tuple(side for side in shape if side != 1)
    shown = " x ".join(map(str, shape))
    if len(sides) != 3 or min(sides) < 2:
        raise EdgesmithError(
            f"{name} holds an array of {shown or 'one value'}, which is not a volume.",
            "Save one time step and one channel, with at least 2 voxels along each of 3 axes.",
        )
    if math.prod(sides) > MAX_VOXELS:
        raise EdgesmithError(f"{name} has {shown} voxels; the limit is {MAX_VOXELS:,}.", "Crop it first.")
    return sides


class Placed:
    """A grid of `size` voxels along x, y and z, which `affine` puts in the world."""

    affine: np.ndarray

    @property
    def size(self) -> tuple[int, int, int]:
        raise NotImplementedError

    @property
    def spacing(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @cached_property
    def bounding_sphere(self) -> tuple[np.ndarray, float]:
        """The centre and radius in the world. Resampling leaves them unchanged."""
        corners = np.array(list(itertools.product(*[(-0.5, side - 0.5) for side in self.size])))
        corners = corners @ self.affine[:3, :3].T + self.affine[:3, 3]
        centre = corners.mean(axis=0)
        return centre, float(np.linalg.norm(corners - centre, axis=1).max())


@dataclass(frozen=True, eq=False)
class Volume(Placed):
    """`voxels` is indexed [z, y, x]; `affine` takes a voxel's (x, y, z, 1) to the world."""

    voxels: np.ndarray
    affine: np.ndarray
    _grids: dict[tuple[int, int, int], np.ndarray] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def from_array(
        cls, voxels: np.ndarray, affine: np.ndarray | None = None, name: str = "The volume"
    ) -> "Volume":
        """Check an array, and bring it to a voxel type that textures can hold."""
        voxels = voxels.reshape(check_shape(voxels.shape, name))
        if voxels.dtype.kind not in "biuf":
            raise EdgesmithError(
                f"{name} has voxels of type {voxels.dtype}.", "Save one real number a voxel."
            )
        affine = np.eye(4) if affine is None else np.asarray(affine, dtype=float)
        if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
            raise EdgesmithError(
                f"{name} has a spacing or orientation that is zero or not a number.",
                "Correct its header, or give --spacing.",
            )
        kind = np.uint8 if voxels.dtype.kind == "b" else voxels.dtype.type
        with np.errstate(over="ignore"):
            voxels = np.ascontiguousarray(voxels, dtype=kind if kind in NATIVE_TYPES else np.float32)
        volume = cls(voxels, affine)
        if not np.isfinite(volume.range).all():
            volume = cls(_made_finite(voxels, name), affine)
        if volume.range[0] == volume.range[1]:
            raise EdgesmithError(
                f"{name} is flat: every voxel is {volume.range[0]:g}.",
                "There is nothing to draw. Check how it was exported.",
            )
        return volume

    @cached_property
    def range(self) -> tuple[float, float]:
        return float(self.voxels.min()), float(self.voxels.max())

    @property
    def size(self) -> tuple[int, int, int]:
        depth, height, width = self.voxels.shape
        return width, height, depth

    @cached_property
    def usual_range(self) -> tuple[float, float]:
        """The range without the few extreme voxels that would leave everything else transparent."""
        low = float(np.quantile(self._sample, 0.001))
        above = self._sample[self._sample > low]
        if not above.size:
            return self.range
        next_low, high = np.quantile(above, [0.001, 0.999]).tolist()
        # CT scanners fill the corners with a value far below that of air, and simulations mark "no data" so.
        is_padding = low < 0 and next_low - low > PADDING_GAP * (high - low)
        if is_padding and next_low < high and len(np.unique(above)) > MANY_VALUES:
            return next_low, high
        return low, high

    @cached_property
    def signed_reach(self) -> float:
        """The usual magnitude of a signed map, whose background is zero and not its lowest value. Else 0."""
        low = self.usual_range[0] if self.usual_range[0] < 0 else self.range[0]
        values = self._sample[(self._sample >= low) & (self._sample != 0)]
        if low >= 0 or not values.size:
            return 0
        least, most = np.quantile(values, [0.001, 0.999]).tolist()
        reach = max(-least, most)
        # A CT scan's median may be near zero too, but much of it is air, near its lowest value.
        has_air = np.mean(self._sample < 0.85 * least) > 0.02 and -1100 < least < -800
        is_signed = -least > 0.15 * reach and abs(np.median(self._sample)) < 0.1 * reach and not has_air
        return reach if is_signed else 0

    @property
    def background(self) -> float:
        return 0 if self.signed_reach else self.range[0]

    @cached_property
    def _sample(self) -> np.ndarray:
        return self.voxels.ravel()[:: self.voxels.size // 200_000 | 1].astype(float)

    def quantile(self, fraction: float) -> float:
        """Taken over the voxels above the lowest value, since most of a volume is often background."""
        return float(np.quantile(self.voxels[self.voxels > self.range[0]], fraction))

    def size_on_grid(self, grid: int | None) -> tuple[int, int, int]:
        scale = 1 if grid is None else grid / max(self.size)
        width, height, depth = (max(2, round(side * scale)) for side in self.size)
        return width, height, depth

    def resampled(self, grid: int | None) -> "Volume":
        """The same volume with `grid` voxels along its longest axis, filtered against aliasing."""
        if grid is not None and grid < MIN_GRID:
            raise EdgesmithError(f"A grid of {grid} is too coarse.", f"Use {MIN_GRID} or more.")
        width, height, depth = size = self.size_on_grid(grid)
        if size == self.size:
            return self
        check_shape(size, "The grid")
        voxels = self._grids.get(size)
        if voxels is None:
            voxels = resample(self.voxels, (depth, height, width))
            if sum(kept.nbytes for kept in self._grids.values()) + voxels.nbytes <= KEPT_GRID_BYTES:
                self._grids[size] = voxels
        scale = np.divide(self.size, size)
        old_from_new = np.diag([*scale, 1.0])
        old_from_new[:3, 3] = (scale - 1) / 2
        return Volume(voxels, self.affine @ old_from_new)


def _made_finite(voxels: np.ndarray, name: str) -> np.ndarray:
    values = voxels[np.isfinite(voxels)]
    if not values.size:
        raise EdgesmithError(
            f"{name} has no finite voxel: all are NaN or infinite.", "Check how it was made."
        )
    count = voxels.size - values.size
    warn(
        f"{name} has {count:,} NaN or infinite voxels. NaN is drawn as its lowest value; infinity is clipped."
    )
    return np.nan_to_num(voxels, nan=values.min(), neginf=values.min(), posinf=values.max())
