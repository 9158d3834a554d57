"""Ask the network which points are on temporary works."""

from pathlib import Path

import numpy as np

from ...segmentation.labelling import label_points
from ..geometry.surfels import nearest, thin, tree_of
from .formwork import Labels

VOXEL = 0.08
MIN_CONFIDENCE = 0.6


def labels_of(points: np.ndarray, model: str | Path | None) -> Labels:
    if model is None or str(model).casefold() == "none":
        return Labels.none(len(points))
    few = points[thin(points, VOXEL)]
    labels = label_points(few, model)
    temporary = labels.temporary & (labels.confidence > MIN_CONFIDENCE)
    formwork = np.isin(labels.names, ["formwork"])[labels.classes]
    index = nearest(tree_of(few), points, np.inf)[1]
    return Labels(temporary[index], formwork[index])
