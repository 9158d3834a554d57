"""What each setting of a learnt renderer is predicted to cost in time, memory and looks."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...common.errors import EdgesmithError
from ..renderer import PIXEL_BYTES
from .predictor import Predictor
from .stage import Quality, even_directions

GRIDS, STEPS = 20, 13
DIRECTIONS, WORST_VIEWS = 96, 4


class Tradeoff:
    def __init__(self, predictor: Predictor) -> None:
        if predictor.rendering is None:
            raise EdgesmithError(
                "This predictor was learnt from a table or a command, and knows nothing of pictures.",
                "Learn one from a volume: edgesmith perf learn VOLUME -o P",
            )
        self._predictor, self._facts = predictor, predictor.rendering
        self.best = best = Quality(**self._facts["best"])
        ladders = {name: [value for value, _ in rungs] for name, rungs in self._facts["losses"].items()}
        self._narrowest, self._learnt_grids = ladders["width"][0], ladders["grid"]
        between = np.geomspace(ladders["grid"][0], best.grid, GRIDS).round().astype(int).tolist()
        if best.layers:
            details = [replace(best, layers=layers) for layers in ladders["layers"]]
        else:
            steps = np.geomspace(ladders["step"][0], ladders["step"][-1], STEPS).round(2).tolist()
            details = [replace(best, step=step) for step in steps]
        self.choices = [
            replace(item, grid=grid) for grid, item in itertools.product(sorted(set(between)), details)
        ]
        self.lowest = self.choices[0].at_width(self._narrowest, best.size)
        directions = even_directions(DIRECTIONS)
        middling = [
            item.at_width(best.width // 2, best.size) for item in self.choices[:: len(self.choices) // 8 + 1]
        ]
        slowness = np.log(self._times(middling, directions)[0]).mean(axis=0)
        self.worst_views = [directions[index] for index in np.argsort(-slowness)[:WORST_VIEWS]]

    def worst_ms(self, qualities: Sequence[Quality], cautious: bool = False) -> np.ndarray:
        """From the slowest view: the expected time, or the upper end of its interval."""
        return self._times(qualities, self.worst_views)[2 if cautious else 0].max(axis=1)

    def worst_case(self, quality: Quality) -> tuple[float, float]:
        """The expected time from the slowest view, and half the width of its interval."""
        times = self._times([quality], self.worst_views)[:, 0]
        expected, low, high = times[:, times[0].argmax()].tolist()
        return expected, (high - low) / 2

    def memory_bytes(self, quality: Quality) -> int:
        logs = np.log(self._learnt_grids), np.log1p(self._facts["grid_bytes"])
        scene = np.expm1(np.interp(np.log(quality.grid), *logs))
        if quality.layers:
            scene *= self._facts["layer_bytes"][quality.layers - 1] / max(1, self._facts["layer_bytes"][-1])
        return round(scene) + PIXEL_BYTES * quality.width * quality.height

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

    def _times(self, qualities: Sequence[Quality], views: Sequence[tuple[float, float]]) -> np.ndarray:
        """[expected, low or high; quality; view]"""
        names = ("width", "height", "grid", "layers" if self.best.layers else "step")
        rows = {
            name: np.repeat([float(getattr(item, name)) for item in qualities], len(views)) for name in names
        }
        rows["azimuth"], rows["elevation"] = np.tile(views, (len(qualities), 1)).T
        return np.reshape(self._predictor.predict(rows), (3, len(qualities), len(views)))
