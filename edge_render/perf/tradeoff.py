"""What each setting of a learnt renderer is predicted to cost in time, memory and looks."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...common.errors import EdgesmithError
from ..camera import Camera
from ..ray_field import RAY_PIXEL_BYTES, SPARSE_FROM
from ..renderer import PIXEL_BYTES
from .predictor import Predictor
from .profiles import Profile
from .stage import Quality, even_directions
from .work import magnification

GRIDS, STEPS = 20, 13
DIRECTIONS, ZOOMS, WORST_VIEWS = 48, 4, 2
FILLING_ZOOM, MOST_ZOOM = 4, 12  # the bounds of the default's upper end
PANS = [(x, y) for x in (0, -0.4, 0.4) for y in (0, -0.4, 0.4)]  # in radii, at the greatest zoom


def zoom_range(least: float, most: float | None, profile: Profile | None, size: Sequence[int]) -> list[float]:
    """By default up to where what shows of the volume is as wide as the screen's longer side."""
    if most is None and profile is None:
        most = max(least, MOST_ZOOM)
    elif most is None and profile is not None:
        finest = profile[-1]
        width = max(float(np.median(np.ptp(finest.box, axis=0) * finest.spacing)), 1e-30)
        filling = 2 * finest.bounding_sphere[1] / width * max(size) / min(size)
        most = max(least, round(min(max(filling, FILLING_ZOOM), MOST_ZOOM), 1))
    if most is None or not 0.01 <= least <= most <= 1000:
        raise EdgesmithError(
            f"Zoom from {least:g} to {most:g} is no range.", "For example: --zoom 1 --max-zoom 4"
        )
    return [least, most]


class Tradeoff:
    """`looks` are the losses and the memory of each setting. Times are from the slowest view and zoom."""

    def __init__(self, predictor: Predictor, looks: Mapping[str, Any], zooms: Sequence[float]) -> None:
        self._predictor, self._facts, self._zooms = predictor, looks, zooms
        self.best = best = Quality(**self._facts["best"])
        ladders = {name: [value for value, _ in rungs] for name, rungs in self._facts["losses"].items()}
        self._narrowest, self._learnt_grids = ladders["width"][0], ladders["grid"]
        between = np.geomspace(ladders["grid"][0], best.grid, GRIDS).round().astype(int).tolist()
        grids = sorted(set(between)) if best.layers else ladders["grid"]  # a ray's time hardly depends on it
        if best.layers:
            details = [replace(best, layers=layers) for layers in ladders["layers"]]
        else:
            steps = np.geomspace(ladders["step"][0], ladders["step"][-1], STEPS).round(2).tolist()
            details = [replace(best, step=step) for step in steps]
        self.choices = [replace(item, grid=grid) for grid, item in itertools.product(grids, details)]
        self.lowest = self.choices[0].at_width(self._narrowest, best.size)
        self._slow_views = self._slowest_views()

    def _slowest_views(self) -> list[Camera]:
        """A few at each of several zooms: the slowest directions, and from those the slowest pans."""
        some = [
            item.at_width(self.best.width // 2, self.best.size)
            for item in self.choices[:: -len(self.choices) // 3]
        ]

        def slowest(views: list[Camera]) -> list[Camera]:
            slowness = np.log(self._times(some, [views] * len(some))[0]).mean(axis=0)
            return [views[index] for index in np.argsort(-slowness, kind="stable")[:WORST_VIEWS]]

        views, camera = [], self._predictor.camera
        for zoom in np.unique(np.geomspace(self._zooms[0], self._zooms[1], ZOOMS)).tolist():
            turned = slowest(
                [
                    replace(camera, azimuth=turn, elevation=rise, zoom=zoom)
                    for turn, rise in even_directions(DIRECTIONS)
                ]
            )
            reach = max(0, 1 - 1 / zoom)
            pans = dict.fromkeys((x * reach, y * reach) for x, y in PANS)
            views += slowest([replace(view, pan=pan) for view in turned for pan in pans])
        return views

    def worst_views(self, quality: Quality) -> list[Camera]:
        """They include the last zoom at which every ray is cast, since frames get faster just beyond it."""
        frames = self._predictor.frames
        if quality.layers or not frames or not frames.profile:
            return self._slow_views
        at_zoom_1 = float(magnification(frames.profile[-1], np.array(quality.grid), 1, min(quality.size)))
        zoom = min(max(0.995 * SPARSE_FROM / at_zoom_1, self._zooms[0]), self._zooms[1])
        nearest = sorted(self._slow_views, key=lambda view: abs(math.log(view.zoom / zoom)))[:WORST_VIEWS]
        return [*self._slow_views, *(replace(view, zoom=zoom) for view in nearest)]

    def worst_ms(self, qualities: Sequence[Quality], cautious: bool = False) -> np.ndarray:
        """From the slowest view: the expected time, or the upper end of its interval."""
        return self._times(qualities)[2 if cautious else 0].max(axis=1)

    def worst_case(self, quality: Quality) -> tuple[float, float]:
        """The expected time from the slowest view, and half the width of its interval."""
        times = self._times([quality])[:, 0]
        expected, low, high = times[:, times[0].argmax()].tolist()
        return expected, (high - low) / 2

    def memory_bytes(self, quality: Quality) -> int:
        logs = np.log(self._learnt_grids), np.log1p(self._facts["grid_bytes"])
        scene = np.expm1(np.interp(np.log(quality.grid), *logs))
        if quality.layers:
            scene *= self._facts["layer_bytes"][quality.layers - 1] / max(1, self._facts["layer_bytes"][-1])
        return round(
            scene + (PIXEL_BYTES if quality.layers else RAY_PIXEL_BYTES) * quality.width * quality.height
        )

    def loss(self, quality: Quality) -> float:
        """An estimate of 1 - SSIM. The worst blur hides the others, so they add as squares."""
        parts = []
        for name, rungs in self._facts["losses"].items():
            values, losses = np.array(rungs).T
            # A higher setting never counts as worse, and wins a tie.
            losses = np.maximum.accumulate(losses[::-1])[::-1] + np.linspace(1e-3, 0, len(losses))
            order = np.argsort(values)
            parts.append(np.interp(np.log(getattr(quality, name)), np.log(values[order]), losses[order]))
        return float(np.linalg.norm(parts))

    def widest(
        self, choices: Sequence[Quality], limit_ms: float, limit_bytes: float, cautious: bool
    ) -> list[Quality]:
        """Each choice that fits at all, at the largest picture that does, best-looking first."""
        shape = self.best.size
        fitting = np.full(len(choices), self._narrowest - 1)
        failing = np.full(len(choices), self.best.width + 1)
        while len(undecided := np.flatnonzero(failing - fitting > 1)):
            widths = (fitting[undecided] + failing[undecided]) // 2
            trials = [
                choices[index].at_width(int(width), shape)
                for index, width in zip(undecided.tolist(), widths, strict=True)
            ]
            fits = self.worst_ms(trials, cautious) <= limit_ms
            fits &= [self.memory_bytes(trial) <= limit_bytes for trial in trials]
            fitting[undecided[fits]], failing[undecided[~fits]] = widths[fits], widths[~fits]
        found = zip(choices, fitting.tolist(), strict=True)
        return sorted(
            (item.at_width(width, shape) for item, width in found if width >= self._narrowest), key=self.loss
        )

    def _times(self, qualities: Sequence[Quality], views: Sequence[Sequence[Camera]] = ()) -> np.ndarray:
        """[expected, low or high; quality; view]"""
        views = views or [self.worst_views(quality) for quality in qualities]
        names = ("width", "height", "grid", "layers" if self.best.layers else "step")
        rows = {
            name: np.repeat([float(getattr(item, name)) for item in qualities], len(views[0]))
            for name in names
        }
        poses = np.array(
            [(view.azimuth, view.elevation, view.zoom, *view.pan) for part in views for view in part], float
        )
        rows |= dict(zip(("azimuth", "elevation", "zoom", "pan x", "pan y"), poses.T, strict=True))
        return np.reshape(self._predictor.predict(rows), (3, len(qualities), -1))
