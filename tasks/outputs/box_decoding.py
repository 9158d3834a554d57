"""From a detector's outputs to boxes in the input's pixels: the NumPy form of boxes.c.j2, in its float32."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...common.preprocessing import TensorLike, dequantize
from .detectors import Detector, Field, Head

BOX = np.dtype([("label", "<i4"), ("score", "<f4"), ("corners", "<f4", (4,))])
FOMO_CELLS = math.sqrt(2)  # a mark's side: it then overlaps those beside it by 17%, and diagonal ones by 4%
LARGEST_LOGIT = 20.0  # bounds exp(), for sizes
_ONE, _HALF = np.float32(1), np.float32(0.5)


@dataclass(frozen=True)
class BoxDecoder:
    detector: Detector
    tensors: Sequence[TensorLike]
    width: int
    height: int
    threshold: float
    overlap: float  # a box that overlaps a better one of its class by more than this is dropped
    most: int
    in_pixels: bool = False  # YOLOv5's and YOLOv8's boxes

    fomo_cells, largest_logit = FOMO_CELLS, LARGEST_LOGIT

    def least(self, field: Field) -> float | int:
        """No candidate whose value in `field` is below this can pass. It is in the output's own type."""
        tensor, real = self.tensors[field.output], self.threshold
        if self.detector.has_logits:
            real = math.log(real / (1 - real)) - 1e-3 if real else -1e30
        if not tensor.scale:
            return real
        limits = np.iinfo(tensor.dtype)
        return int(np.clip(np.floor(real / tensor.scale) + tensor.zero_point, limits.min + 1, limits.max))

    def values(
        self, outputs: Sequence[np.ndarray], field: Field, rows: np.ndarray, count: int = 1
    ) -> np.ndarray:
        """Real values, [rows, count]."""
        places = field.start + rows[:, None] * field.row_step + np.arange(count) * field.step
        return dequantize(outputs[field.output].ravel()[places], self.tensors[field.output])

    def boxes(self, outputs: Sequence[np.ndarray]) -> np.ndarray:
        """Of one run, best first."""
        with np.errstate(all="ignore"):
            found = np.concatenate([self._candidates(outputs, head) for head in self.detector.heads])
            kept = self._suppressed(found[np.argsort(-found["score"], kind="stable")])
        kept["corners"] = np.clip(kept["corners"], 0, [self.width, self.height] * 2)
        return kept

    def _candidates(self, outputs: Sequence[np.ndarray], head: Head) -> np.ndarray:
        rows = np.arange(head.count)
        if head.used:
            rows = rows[: int(self.values(outputs, head.used, rows[:1]).item())]
        values = self.values(outputs, head.scores, rows, 1 if head.label else self.detector.classes)
        scores = values.max(axis=1)
        labels = self.values(outputs, head.label, rows)[:, 0] if head.label else values.argmax(axis=1)
        if self.detector.family == "yolov2":
            scores = _ONE / np.exp(values - scores[:, None]).sum(axis=1)
        elif self.detector.has_logits:
            scores = _sigmoid(scores)
        if head.objectness:
            objectness = self.values(outputs, head.objectness, rows)[:, 0]
            scores = scores * (_sigmoid(objectness) if self.detector.has_logits else objectness)
        passes = scores > np.float32(self.threshold)
        found = np.empty(passes.sum(), BOX)
        found["label"], found["score"] = labels[passes], scores[passes]
        found["corners"] = self._corners(outputs, head, rows[passes])
        return found

    def _corners(self, outputs: Sequence[np.ndarray], head: Head, rows: np.ndarray) -> np.ndarray:
        size, anchor = np.array([(self.width, self.height), head.anchor], np.float32)
        place = np.stack(np.divmod(rows, head.grid[1])[::-1], axis=1).astype(np.float32)
        cell = np.array([self.width / head.grid[1], self.height / head.grid[0]], np.float32)
        if head.box is None:
            centre, sides = (place + _HALF) * cell, cell * np.float32(FOMO_CELLS)
        else:
            box = self.values(outputs, head.box, rows, 4)
            if self.detector.family == "ssd":
                return box[:, [1, 0, 3, 2]] * np.tile(size, 2)
            if self.detector.has_logits and self.detector.family == "yolov5":
                doubled = 2 * _sigmoid(box)
                centre, sides = (place + (doubled[:, :2] - _HALF)) * cell, np.square(doubled[:, 2:]) * anchor
            elif self.detector.has_logits:
                centre = (place + _sigmoid(box[:, :2])) * cell
                sides = np.exp(np.minimum(box[:, 2:], LARGEST_LOGIT)) * anchor
            else:
                centre, sides = np.hsplit(box if self.in_pixels else box * np.tile(size, 2), 2)
        return np.hstack([centre - sides * _HALF, centre + sides * _HALF])

    def _suppressed(self, ordered: np.ndarray) -> np.ndarray:
        kept = np.empty(self.most, BOX)
        count = 0
        while len(ordered) and count < self.most:
            kept[count], rest = ordered[0], ordered[1:]
            best, others = kept[count]["corners"], rest["corners"]
            sides = np.minimum(best[2:], others[:, 2:]) - np.maximum(best[:2], others[:, :2])
            shared = np.maximum(sides, 0).prod(axis=1)
            union = (best[2:] - best[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(axis=1) - shared
            is_copy = (rest["label"] == kept[count]["label"]) & (shared > np.float32(self.overlap) * union)
            ordered, count = rest if self.overlap >= 1 else rest[~is_copy], count + 1
        return kept[:count]


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return _ONE / (_ONE + np.exp(-logits))
