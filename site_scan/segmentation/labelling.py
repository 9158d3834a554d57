"""Label any number of points: thin them to voxels, label overlapping tiles, and hand the classes back."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from ...common.console import progress
from ...common.errors import EdgesmithError
from ...models.pointnet.context import REACH
from ...models.pointnet.grid import cell_of, voxels
from ...models.pointnet.segmenter import CompiledModel, Segmenter
from ..clouds.source import CHUNK_POINTS, MAX_COORDINATE, full_scale
from ..scenes.shapes import TEMPORARY_CLASSES
from ..workers import map_in_order
from .buckets import Box, Buckets, Spool, scratch_file

TILE_VOXELS = 600_000
VOXELS_WORTH_A_WORKER = 150_000
MERGE_RECORDS = 2_000_000

Tile = tuple[np.ndarray, np.ndarray]  # voxel records with their surroundings, and the rows to label


@dataclass(frozen=True)
class Labels:
    classes: np.ndarray
    confidence: np.ndarray  # 0 to 1
    names: list[str]

    @property
    def temporary(self) -> np.ndarray:
        """Which points are on scaffolds, plant, stores or clutter, and so no part of what is being built."""
        return np.isin(self.names, TEMPORARY_CLASSES)[self.classes]


def label_points(
    points: np.ndarray,
    model: str | Path | CompiledModel | Segmenter = "zoo:pointnet",
    workers: int | None = None,
    colours: np.ndarray | None = None,
) -> Labels:
    """The class of each of `points` [count, 3], which are in metres with z up."""
    points = np.asarray(points, np.float64)
    if (
        points.ndim != 2
        or points.shape[1] != 3
        or not len(points)
        or not np.abs(points).max() < MAX_COORDINATE
    ):
        raise EdgesmithError(
            f"Cannot label an array of shape {points.shape}.", "Give one or more rows of finite x, y and z."
        )
    segmenter = model if isinstance(model, Segmenter) else Segmenter(model)
    with Labeller(segmenter) as labeller:
        for start in range(0, len(points), CHUNK_POINTS):
            rows = slice(start, start + CHUNK_POINTS)
            labeller.add(points[rows], None if colours is None else colours[rows])
        labeller.run(workers)
        classes, confidence = np.concatenate(list(labeller.results()), axis=1)
    return Labels(classes, confidence / np.float32(100), segmenter.names)


class Labeller(ExitStack):
    """`add` chunks of points, `run`, then read the `results` of each chunk."""

    def __init__(self, segmenter: Segmenter) -> None:
        super().__init__()
        self.segmenter, self.voxel = segmenter, segmenter.settings.voxel
        self._record = np.dtype([("mean", "f8", 6 if segmenter.settings.colour else 3), ("count", "f8")])
        # Several chunks may meet in a voxel, so each chunk's share of it is a piece, merged later.
        self._pieces = Buckets(self.enter_context(scratch_file()), self._record)
        self._voxels = Buckets(self.enter_context(scratch_file()), self._record)
        self._piece_of_point = Spool(self.enter_context(scratch_file()), np.int32)
        self._voxel_of_piece = Spool(self.enter_context(scratch_file()), np.int64)
        self._chunks: list[tuple[int, int]] = []
        self._brightest = 0.0
        self._labels = np.empty((2, 0), np.uint8)

    def add(self, points: np.ndarray, colours: np.ndarray | None = None) -> None:
        if self.segmenter.settings.colour:
            if colours is None:
                raise EdgesmithError(
                    "The model was trained with colour, and these points have none.",
                    "Use a scan with red, green and blue, or a model trained without --colour.",
                )
            colours = np.nan_to_num(colours)
            self._brightest = max(self._brightest, float(colours.max()))
            points = np.column_stack([points, colours])
        first = self._pieces.records.length
        numbers = self._store(self._pieces, points, np.ones(len(points)))
        self._piece_of_point.write(numbers - first)
        self._chunks.append((len(points), self._pieces.records.length - first))

    def run(self, workers: int | None = None, scheduler: str | None = None) -> None:
        self._merge_pieces()
        self._labels = np.empty((2, self._voxels.records.length), np.uint8)
        boxes = list(self._voxels.boxes(TILE_VOXELS))
        work = partial(_label_tile, self.segmenter, full_scale(self._brightest))
        useful_workers = min(len(boxes), 1 + self._labels.shape[1] // VOXELS_WORTH_A_WORKER)
        with progress("labelling", self._labels.shape[1]) as advance:
            if is_shared := self.segmenter.is_portable:
                labelled = map_in_order(work, map(self._tile, boxes), useful_workers, workers, scheduler)
            else:  # one board, which is slow enough to count its slices
                labelled = map(partial(work, advance=advance), map(self._tile, boxes))
            for box, labels in zip(boxes, labelled, strict=True):
                self._labels[:, _numbers(self._voxels.spans(box))] = labels
                advance(labels.shape[1] if is_shared else 0)

    def results(self) -> Iterator[np.ndarray]:
        """For each chunk, [2, points]: the classes, and the confidence in percent."""
        first_point = first_piece = 0
        for points, pieces in self._chunks:
            by_piece = self._labels.take(self._voxel_of_piece.read(first_piece, pieces), axis=1)
            yield by_piece.take(self._piece_of_point.read(first_point, points), axis=1)
            first_point, first_piece = first_point + points, first_piece + pieces

    def _store(self, buckets: Buckets, values: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Average the rows in each voxel, and return the number that each row's voxel has in `buckets`."""
        groups = voxels(values[:, :3], self.voxel)
        records = np.empty(len(groups), self._record)
        records["count"] = np.bincount(groups.index, counts)
        # Offsets from a member are averaged, so that rounding cannot push a mean out of its voxel.
        anchors = values[groups.first]
        records["mean"] = anchors + groups.mean(values - anchors.take(groups.index, axis=0), counts)
        return buckets.append(records, cell_of(anchors[:, :2], self.voxel) // REACH)[groups.index]

    def _merge_pieces(self) -> None:
        with progress("thinning", self._pieces.records.length) as advance:
            for box in self._pieces.boxes(MERGE_RECORDS):
                spans = self._pieces.spans(box)
                pieces = self._pieces.fetch(spans)
                numbers = self._store(self._voxels, pieces["mean"], pieces["count"])
                for start, count in spans:
                    self._voxel_of_piece.write(numbers[:count], start)
                    numbers = numbers[count:]
                advance(len(pieces))

    def _tile(self, box: Box) -> Tile:
        spans = self._voxels.spans(box.grown())
        rows = np.searchsorted(_numbers(spans), _numbers(self._voxels.spans(box)))
        return np.ascontiguousarray(self._voxels.fetch(spans)["mean"]), rows


def _numbers(spans: list[tuple[int, int]]) -> np.ndarray:
    return np.concatenate([np.arange(start, start + count) for start, count in spans])


def _label_tile(
    segmenter: Segmenter, colour_scale: float, tile: Tile, advance: Callable[[int], object] | None = None
) -> np.ndarray:
    values, rows = tile
    colours = values[:, 3:] / colour_scale if segmenter.settings.colour else None
    return np.stack(segmenter.label(values[:, :3], colours, rows, advance))
