"""A class for each pixel or point."""

import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from ...common.accuracy import Accuracy
from ...common.data import Dataset
from ...common.data.arrays import ARRAY_SUFFIXES
from ...common.data.files import Member, PictureFiles, is_picture, list_members
from ...common.data.source import Split
from ...common.errors import EdgesmithError
from ...common.pictures import filled_part, opened_picture, read_picture
from ..inputs import Input, Picture
from ..inputs.picture import has_planes_last, picture_shape
from ..network import Network
from ..options import TaskOptions
from ..runs import Decoded, Runs
from .annotations import companions, contents_of, pictures_in
from .base import NUMBER, Output, Result, Score, short
from .drawing import with_mask
from .scores import MAX_MATRIX_CLASSES, Scores, confusion_matrix, with_class_targets

UNLABELLED = 255  # in a mask picture, as in Pascal VOC and Cityscapes
_MASK_FOLDER = re.compile(r"(\w+_)?(masks?|labels?|annotations?|segmentationclass|gt)", re.IGNORECASE)
_MASK_ENDING = re.compile(r"[_-](mask|label|seg|gt)$", re.IGNORECASE)


class Masks(Output):
    kind = "segment"
    template = "outputs/masks.c.j2"
    heading = "Mask"
    columns = ("label", "share")
    figures = {"mean_iou": "Mean IoU", "accuracy": "Accuracy"}
    picture_fit = "stretch"

    def __init__(self, network: Network, options: TaskOptions, names: list[str] | None, input: Input) -> None:
        super().__init__(network, options, names, input)
        self.scores = _scores_of(network, names)
        if self.scores.positions == 1 or self.scores.count > MAX_MATRIX_CLASSES:
            raise self.misfit("has no class for each pixel or point", "Check --task.")
        self.labels = self.scores.labels(names)
        self.record = np.dtype([("counts", "<i4", (self.scores.count,))])

    @classmethod
    def suits(cls, network: Network, options: TaskOptions, names: list[str] | None) -> bool:
        """Labels that fit, and a position for each of the input's: a coarser grid may be a detector's."""
        scores, picture = _scores_of(network, names), picture_shape(network)
        places = [(picture.height, picture.width)] if picture else []
        places += [tuple(size for size in tensor.shape[:-1] if size != 1) for tensor in network.inputs]
        return scores.positions > 1 and scores.fit(names) and scores.shape in places

    def describe(self) -> str:
        size = "x".join(map(str, self.scores.shape[::-1]))
        return f"Result: one of {self.scores.count} classes at each of {size} positions"

    def decode(self, runs: Runs) -> np.ndarray:
        records = np.empty(len(runs), self.record)
        for record, classes in zip(records, self.scores.classes(runs.outputs[0]), strict=True):
            record["counts"] = np.bincount(classes, minlength=self.scores.count)
        return records

    def masks(self, runs: Runs) -> list[np.ndarray]:
        """Each covers its whole picture: a letterbox's borders are cut off."""
        classes = self.scores.classes(runs.outputs[0]).astype(np.min_scalar_type(self.scores.count))
        masks = list(classes.reshape(-1, *self.scores.shape))
        if not (isinstance(self.input, Picture) and runs.batch.frames and len(self.scores.shape) == 2):
            return masks
        height, width = self.scores.shape
        parts = (filled_part(*frame, width, height, self.input.fit) for frame in runs.batch.frames)
        return [
            mask[y : y + rows, x : x + columns]
            for mask, (x, y, columns, rows) in zip(masks, parts, strict=True)
        ]

    def results(self, runs: Decoded) -> list[Result]:
        return [
            {"shares": self._shares(record["counts"]), "mask": mask}
            for record, mask in zip(runs.records, self.masks(runs), strict=True)
        ]

    def _shares(self, counts: np.ndarray) -> dict[str, float]:
        return {
            self.labels[at]: short(counts[at] / self.scores.positions)
            for at in np.flatnonzero(counts).tolist()
        }

    @staticmethod
    def parse(line: str) -> Result | None:
        part = rf"(.{{1,200}}?) \(({NUMBER})%\)(?:; |$)"
        found = re.findall(part, line)
        is_whole = found and line == "; ".join(f"{label} ({share}%)" for label, share in found)
        return {"shares": {label: short(float(share) / 100) for label, share in found}} if is_whole else None

    @staticmethod
    def show(result: Result) -> str:
        return "; ".join(f"{label} ({share:.1%})" for label, share in result["shares"].items())

    @staticmethod
    def rows(result: Result) -> Iterable[Sequence[object]]:
        return result["shares"].items()

    def draw(self, path: Path, runs: Decoded) -> Image.Image | None:
        if not runs.batch.frames or len(self.scores.shape) != 2:
            return None
        picture, (mask,) = read_picture(path), self.masks(runs)
        present = {int(at): self.labels[int(at)] for at in np.unique(mask)}
        return with_mask(picture, _resized(mask, picture.shape[:2]), present)

    def open(self, path: Path, split: Split) -> Dataset:
        """Pictures, each with a mask of its name in a folder such as masks/, or named NAME_mask.png."""
        if not isinstance(self.input, Picture) or not path.exists() or path.suffix.lower() in ARRAY_SUFFIXES:
            return super().open(path, split)
        files = [file for file in list_members(path, split) if is_picture(file.parts[-1])]
        masks = [file for file in files if _is_mask(file)]
        dataset = pictures_in(path, [file for file in files if not _is_mask(file)], split)
        if not masks:
            return dataset
        assert isinstance(dataset.source, PictureFiles)
        paired = companions(dataset.source.members, masks, lambda stem: _MASK_ENDING.sub("", stem))
        if None in paired:
            lone = dataset.source.members[paired.index(None)]
            raise EdgesmithError(f"{lone.label} has no mask.", "Give each picture a mask of the same name.")
        contents = contents_of(masks, paired)
        targets = np.fromiter(((mask.label, contents[mask]) for mask in paired if mask), object)
        return replace(dataset, targets=targets)

    def truth(self, dataset: Dataset) -> np.ndarray | None:
        if dataset.targets is not None and dataset.targets.dtype == object:
            return dataset.targets
        classed = with_class_targets(dataset)
        if classed is None or classed.target_size != self.scores.positions:
            return None
        targets = np.asarray(classed.targets)
        if self.scores.count <= UNLABELLED and not classed.class_names:
            classed = replace(classed, targets=np.where(targets == UNLABELLED, -1, targets.astype(np.int32)))
        numbered = classed.with_classes(self.names, self.scores.count)
        return np.asarray(numbered.targets).reshape(-1, *self.scores.shape)

    def predict(self, runs: Decoded) -> list[np.ndarray]:
        return self.masks(runs)

    def score(self, predictions: list[np.ndarray], truth: np.ndarray) -> Score:
        count = self.scores.count
        confusion, tallies = np.zeros((count, count), np.int64), []
        for predicted, given in zip(predictions, truth, strict=True):
            answer = _read_mask(given[0], given[1], count) if isinstance(given, tuple) else given
            predicted = predicted if predicted.shape == answer.shape else _resized(predicted, answer.shape)
            counts = confusion_matrix(answer.ravel(), predicted.ravel(), count)
            confusion += counts
            tallies.append((counts.trace(), counts.sum()))
        if not confusion.any():
            return Score({})
        both = confusion.diagonal()
        either = confusion.sum(axis=0) + confusion.sum(axis=1) - both
        present = np.flatnonzero(either).tolist()
        ious = both[present] / either[present]
        figures = {"mean_iou": float(ious.mean()), "accuracy": float(both.sum() / confusion.sum())}
        by_class = {self.labels[at]: float(iou) for at, iou in zip(present, ious, strict=True)}
        return Score(
            figures, list(self.labels), confusion, by_class, Accuracy.of_groups(*np.transpose(tallies))
        )


def _scores_of(network: Network, names: list[str] | None) -> Scores:
    """Classes come last, unless the labels or the picture's proportions say that they come first."""
    shape, picture = network.outputs[0].shape, picture_shape(network)
    if len(shape) > 2 and names and len(names) == max(shape[1], 2) != max(shape[-1], 2):
        return Scores.of(network, 1)
    if len(shape) == 4 and picture and has_planes_last(shape, picture):
        return Scores.of(network, 1)
    return Scores.of(network)


def _is_mask(file: Member) -> bool:
    in_folder = any(map(_MASK_FOLDER.fullmatch, file.parts[:-1]))
    return in_folder or bool(_MASK_ENDING.search(PurePosixPath(file.parts[-1]).stem))


def _read_mask(name: str, content: bytes, count: int) -> np.ndarray:
    """Grey levels or palette indices are class numbers. With two classes, white is the second."""
    with opened_picture(io.BytesIO(content), name) as picture:
        values = np.asarray(picture).astype(np.int32)
    if values.ndim == 3 and (values[..., :3] != values[..., :1]).any() and values.shape[-1] > 2:
        raise EdgesmithError(
            f"The mask {name} is in colour.", "Save class numbers, as grey levels or a palette."
        )
    values = values[..., 0] if values.ndim == 3 else values
    if count == 2 and not (values == 1).any():
        return (values > 127).astype(np.int32)
    values[values == UNLABELLED] = -1
    if values.max() >= count:
        raise EdgesmithError(
            f"The mask {name} has the value {values.max()}, and the model has {count} classes.",
            f"Number the classes from 0 to {count - 1}; {UNLABELLED} is left out.",
        )
    return values


def _resized(mask: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    rows, columns = (
        (2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip(mask.shape, shape, strict=True)
    )
    return mask[rows[:, None], columns]
