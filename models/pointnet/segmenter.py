"""A trained model, ready to label points that fit in memory."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ...common.errors import EdgesmithError
from ...common.zoo import resolve_model
from ...tasks.labels import labels_from_metadata
from ..storage import read_metadata
from .context import Context
from .runtime import Network
from .settings import MAX_CLASSES, Settings
from .slices import cut_slices

POINTS_AT_ONCE = 8192  # their features stay in the processor's cache


class Segmenter:
    def __init__(self, model: str | Path) -> None:
        metadata = read_metadata(model)
        self.settings = Settings.from_metadata(metadata, str(model))
        self.names = labels_from_metadata(metadata) or []
        self.network = Network(resolve_model(model, ".keras"))
        if not len(self.names) == self.network.classes <= MAX_CLASSES:
            raise EdgesmithError(f"The class names in {model} do not match its outputs.", "Train it again.")

    def label(
        self, points: np.ndarray, colours: np.ndarray | None, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The class of each of `rows`, and the confidence in percent. `points` are about one a voxel."""
        classes, confidence = np.zeros((2, len(points)), np.uint8)
        score = self._in_context if self.settings.has_context else self._in_slices
        for scored, scores in score(points, colours, rows):
            by_class = np.ascontiguousarray(scores.T)
            classes[scored] = scores.argmax(axis=1)
            confidence[scored] = np.round(100 / np.exp(by_class - by_class.max(axis=0)).sum(axis=0))
        return classes[rows], confidence[rows]

    def _in_context(
        self, points: np.ndarray, colours: np.ndarray | None, rows: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        context = Context(points, self.settings.voxel, colours)
        cells = self.network.advance(_batch_of_one(context.cell_inputs()))
        for start in range(0, len(rows), POINTS_AT_ONCE):
            part = rows[start : start + POINTS_AT_ONCE]
            yield part, self.network.scores(cells | _batch_of_one(context.point_inputs(part)))[0]

    def _in_slices(
        self, points: np.ndarray, colours: np.ndarray | None, rows: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        wanted = np.zeros(len(points), bool)
        wanted[rows] = True
        for inputs, members in zip(*cut_slices(points, colours, self.settings), strict=True):
            if wanted[members].any():
                scores = self.network.scores({"points": inputs[None]})[0]
                yield members, np.broadcast_to(scores, (len(members), len(self.names)))


def _batch_of_one(inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: values[None] for name, values in inputs.items()}
