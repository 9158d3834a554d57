"""How well a model labels scenes, counted over every labelled point as `segment` would label it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ...common.accuracy import Accuracy
from ...common.console import track
from ...models.pointnet.examples import IGNORED
from ...models.pointnet.segmenter import Segmenter
from ..workers import map_in_order
from .labelling import label_points
from .training_data import Scene

SCENES_WORTH_A_WORKER = 4


@dataclass(frozen=True)
class Scores:
    names: Sequence[str]
    by_scene: np.ndarray  # counts [scene, true class, predicted class]

    @property
    def confusion(self) -> np.ndarray:
        return self.by_scene.sum(axis=0)

    @property
    def certainty(self) -> Accuracy:
        """The accuracy with its interval, which rests on the scenes more than on their points."""
        return Accuracy.of_groups(self.by_scene.trace(axis1=1, axis2=2), self.by_scene.sum(axis=(1, 2)))

    @property
    def accuracy(self) -> float:
        return float(self.confusion.trace() / self.confusion.sum())

    @property
    def iou(self) -> dict[str, float]:
        """Intersection over union, for each class that the scenes have."""
        truth, hits = self.confusion.sum(axis=1), self.confusion.diagonal()
        union = truth + self.confusion.sum(axis=0) - hits
        return {
            name: float(hits[index] / union[index]) for index, name in enumerate(self.names) if truth[index]
        }

    @property
    def mean_iou(self) -> float:
        return float(np.mean(list(self.iou.values())))


def score_scenes(
    segmenter: Segmenter, scenes: Sequence[Scene], names: Sequence[str], workers: int | None = None
) -> Scores:
    """`names` are those of the scenes' labels. They start with the model's own."""
    work = partial(_confusion, segmenter, len(names))
    counts = map_in_order(work, scenes, 1 + len(scenes) // SCENES_WORTH_A_WORKER, workers)
    return Scores(names, np.stack(list(track(counts, "testing", len(scenes)))))


def _confusion(segmenter: Segmenter, classes: int, scene: Scene) -> np.ndarray:
    truth = scene.load()
    predicted = label_points(truth.points, segmenter, 1, truth.colours).classes
    pairs = (truth.labels.astype(np.int64) * classes + predicted)[truth.labels != IGNORED]
    return np.bincount(pairs, minlength=classes**2).reshape(classes, classes)
