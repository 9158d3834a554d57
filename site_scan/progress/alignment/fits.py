"""How well a placement puts a scan on the design."""

from dataclasses import dataclass, replace

import numpy as np

MIN_POINTS = 100
MIN_SHARPNESS = 0.65
MIN_SHARE = 0.3
CONVINCING = 0.4
SURE_IN_EVERY_WAY = 0.6


@dataclass(frozen=True)
class Fit:
    placement: np.ndarray
    residual: float  # root mean square distance of the points on the design
    matched: int
    sharpness: float  # of the points near the design, the share that are on it
    share: float  # of the flat points within the design's bounds, the share that are on it
    explained: float  # of all the points above the ground, the share that are on it
    wall_area: float  # of the upright surfaces that are on it
    misfit_area: float  # of the flat surfaces within the design's bounds that are not on it
    least_share: float  # `share` for the surfaces that face one axis, whichever is least
    rival: np.ndarray | None = None  # another placement that fits about as well

    @property
    def poor(self) -> bool:
        return self.matched < MIN_POINTS or self.sharpness < MIN_SHARPNESS or self.share < MIN_SHARE

    def after(self, move: np.ndarray) -> "Fit":
        """The same fit, for the scan as it was before `move`."""
        return replace(
            self, placement=self.placement @ move, rival=None if self.rival is None else self.rival @ move
        )

    @property
    def is_convincing(self) -> bool:
        return not self.poor and self.explained > CONVINCING

    @property
    def is_sure(self) -> bool:
        """A scan that has slid along its walls still fits most of the design, but not those across them."""
        return self.is_convincing and self.least_share > SURE_IN_EVERY_WAY
