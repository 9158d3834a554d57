"""A detector's boxes, in the pixels of the original picture."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from ...common.console import note
from ...common.data import Dataset, loosely
from ...common.data.arrays import ARRAY_SUFFIXES
from ...common.data.source import Split
from ...common.errors import EdgesmithError
from ...common.pictures import BORDER_GREY, filled_part, read_picture
from ..inputs import Input, Picture
from ..network import Network
from ..options import TaskOptions
from ..runs import Batch, Decoded, Runs
from .annotations import TrueBox, open_boxes
from .base import Output, Result, Score, short
from .box_decoding import BOX, BoxDecoder
from .detectors import detector_of, ends_in_post_process
from .drawing import with_boxes
from .precision import average_precision, centre_inside, intersection_over_union
from .scores import wrong_labels

MAX_BOXES = 50
SCORING = TaskOptions(threshold=0.01, max_boxes=100)  # average precision needs the doubtful boxes too
_THRESHOLDS = {"fomo": 0.5, "ssd": 0.5}
_YOLO_THRESHOLD = 0.25
_OVERLAPS = {"fomo": 0.1, "ssd": 1.0}  # an SSD has suppressed its own
_YOLO_OVERLAP = 0.5
_SCORE_SLACK = 0.01
_LARGEST_FRACTION = 4.0  # a coordinate above this is in pixels
_BOX = r"(.{1,200}?) \((100|\d\d?)%\) at (\d{1,5}),(\d{1,5}) to (\d{1,5}),(\d{1,5})(?:; |$)"


class Boxes(Output):
    kind = "detect"
    template = "outputs/boxes.c.j2"
    heading = "Boxes"
    columns = ("label", "score", "x0", "y0", "x1", "y1")
    figures = {"ap50": "AP50"}
    picture_fit = "stretch"
    needs_frame_size = True

    def __init__(self, network: Network, options: TaskOptions, names: list[str] | None, input: Input) -> None:
        super().__init__(network, options, names, input)
        if not isinstance(input, Picture):
            raise EdgesmithError(
                f"A detector takes pictures, and {network.name}'s input is not plainly one.",
                "If it is, give --input picture.",
            )
        if input.fit == "crop":
            raise EdgesmithError("A detector must see the whole picture.", "Give --fit stretch or letterbox.")
        if options.threshold is not None and not 0 <= options.threshold < 1:
            raise EdgesmithError(f"--threshold is {options.threshold:g}.", "Give a score from 0 to below 1.")
        self.picture = input
        self.detector = detector = detector_of(network, options, input.shape, len(names) if names else None)
        self.decoder = BoxDecoder(
            detector,
            self.tensors,
            input.shape.width,
            input.shape.height,
            _THRESHOLDS.get(detector.family, _YOLO_THRESHOLD)
            if options.threshold is None
            else options.threshold,
            _OVERLAPS.get(detector.family, _YOLO_OVERLAP) if options.iou is None else options.iou,
            options.max_boxes or MAX_BOXES,
            in_pixels=options.box_units == "pixels",
        )
        if names and len(names) == detector.classes + 1 and detector.family in ("fomo", "ssd"):
            self.names = names = names[1:]  # the background's
        if names and len(names) != detector.classes:
            raise wrong_labels(names, detector.classes)
        self.labels = names or [str(number) for number in range(detector.classes)]
        self.record = np.dtype([("count", "<i4"), ("boxes", BOX, (self.decoder.most,))])

    @classmethod
    def suits(cls, network: Network, options: TaskOptions, names: list[str] | None) -> bool:
        is_ssd = ends_in_post_process(network) and Picture.suits(network, options)
        return is_ssd or bool(options.decoder or options.anchors)

    def describe(self) -> str:
        decoder, count = self.decoder, self.detector.classes
        return (
            f"Result: up to {decoder.most} boxes of {count} class{'es' * (count > 1)} that score over "
            f"{decoder.threshold:g}, decoded as {self.detector.family}"
        )

    def learn(self, run: Callable[[Batch], Runs], calibration: Callable[[], Dataset] | None) -> TaskOptions:
        """Whatever the picture, the candidates' centres span it, which shows their unit.

        Scores that are no probabilities show that the model only has the shape of such a detector.
        """
        if (
            self.options.box_units
            or self.detector.family not in ("yolov5", "yolov8")
            or self.detector.has_logits
        ):
            return TaskOptions()
        shape, (head,) = self.picture.shape, self.detector.heads
        runs = run(
            Batch(pixels=np.full((1, shape.height, shape.width, shape.channels), BORDER_GREY, np.uint8))
        )
        assert head.box is not None
        outputs, rows = [each[0] for each in runs.outputs], np.arange(head.count)
        scores = self.decoder.values(outputs, head.scores, rows, self.detector.classes)
        step = self.tensors[head.scores.output].scale
        if scores.min() < -_SCORE_SLACK - step or scores.max() > 1 + _SCORE_SLACK + step:
            raise self.misfit(
                f"has values from {scores.min():.3g} to {scores.max():.3g} where {self.detector.family} "
                "has scores from 0 to 1",
                "Export the model with its final decoding, or give --task raw and decode it yourself.",
            )
        centres = self.decoder.values(outputs, head.box, rows, 2)
        return TaskOptions(box_units="pixels" if centres.max() > _LARGEST_FRACTION else "fractions")

    def decode(self, runs: Runs) -> np.ndarray:
        records = np.zeros(len(runs), self.record)
        for record, outputs in zip(records, zip(*runs.outputs, strict=True), strict=True):
            boxes = self.decoder.boxes(outputs)
            record["count"], record["boxes"][: len(boxes)] = len(boxes), boxes
        return records

    def _found(self, runs: Decoded) -> Iterable[tuple[np.ndarray, np.ndarray, tuple[int, int]]]:
        """For each picture: its boxes, their corners as fractions of it, and its size."""
        width, height = self.decoder.width, self.decoder.height
        for record, frame in zip(
            runs.records, runs.batch.frames or [(width, height)] * len(runs), strict=True
        ):
            boxes = record["boxes"][: record["count"]]
            left, top, across, down = filled_part(*frame, width, height, self.picture.fit)
            corners = (boxes["corners"].astype(float) - (left, top, left, top)) / (across, down, across, down)
            yield boxes, np.clip(corners, 0, 1), frame

    def results(self, runs: Decoded) -> list[Result]:
        def listed(boxes: np.ndarray, corners: np.ndarray, frame: tuple[int, int]) -> list[Result]:
            in_pixels = np.round(corners * (*frame, *frame), 2).tolist()
            return [
                {"label": self.labels[box["label"]], "score": short(box["score"]), "box": place}
                for box, place in zip(boxes, in_pixels, strict=True)
            ]

        return [{"boxes": listed(*found)} for found in self._found(runs)]

    @staticmethod
    def parse(line: str) -> Result | None:
        count, _, rest = line.partition("; ")
        found = re.findall(_BOX, rest)
        if count != str(len(found)):
            return None
        return {
            "boxes": [
                {"label": label, "score": int(percent) / 100, "box": list(map(int, corners))}
                for label, percent, *corners in found
            ]
        }

    @staticmethod
    def show(result: Result) -> str:
        text = "{} ({:.0%}) at {:.0f},{:.0f} to {:.0f},{:.0f}"
        return "; ".join(text.format(*row) for row in Boxes.rows(result)) or "nothing"

    @staticmethod
    def rows(result: Result) -> Iterable[Sequence[object]]:
        return [(box["label"], box["score"], *box["box"]) for box in result["boxes"]]

    @staticmethod
    def counted(result: Result) -> Iterable[str]:
        return dict.fromkeys(box["label"] for box in result["boxes"])

    def draw(self, path: Path, runs: Decoded) -> Image.Image | None:
        if not runs.batch.frames:
            return None
        ((boxes, corners, frame),) = self._found(runs)
        shown = [
            (int(box["label"]), f"{self.labels[box['label']]} {box['score']:.0%}", place)
            for box, place in zip(boxes, (corners * (*frame, *frame)).tolist(), strict=True)
        ]
        return with_boxes(read_picture(path), shown)

    def for_scoring(self) -> TaskOptions:
        return SCORING

    def open(self, path: Path, split: Split) -> Dataset:
        if not path.exists() or path.suffix.lower() in ARRAY_SUFFIXES:
            return super().open(path, split)
        return open_boxes(path, split)

    def truth(self, dataset: Dataset) -> list[dict[int, list[TrueBox]]] | None:
        """For each picture, its boxes by the model's class numbers."""
        if dataset.targets is None or dataset.targets.dtype != object:
            return None
        numbers = self._class_numbers(dataset)
        pictures: list[dict[int, list[TrueBox]]] = [{} for _ in dataset.targets]
        for by_class, boxes in zip(pictures, dataset.targets, strict=True):
            for box in boxes:
                if box.label in numbers:
                    by_class.setdefault(numbers[box.label], []).append(box)
        return pictures

    def _class_numbers(self, dataset: Dataset) -> dict[int, int]:
        """From the data's classes to the model's. Those that the model lacks are left out."""
        count, theirs = self.detector.classes, dataset.class_names
        if not (theirs and self.names):
            if theirs:
                assumed = ", ".join(theirs[: min(count, 6)]) + ", ..." * (count > 6)
                note(f"The model has no labels, so its classes are taken to be {assumed}.")
            return {number: number for number in range(count)}
        ours = {loosely(name): number for number, name in enumerate(self.names)}
        numbers = {at: ours[loosely(name)] for at, name in enumerate(theirs) if loosely(name) in ours}
        if not numbers:
            raise EdgesmithError(
                f"No class in {dataset.path} ({', '.join(theirs[:8])}) is among the model's labels.",
                "Give --labels that name them alike.",
            )
        if others := [name for at, name in enumerate(theirs) if at not in numbers]:
            note(f"Left out: {len(others)} classes of the data that the model lacks, such as {others[0]!r}.")
        return numbers

    def predict(self, runs: Decoded) -> list[tuple[np.ndarray, np.ndarray]]:
        return [(boxes["label"], np.c_[boxes["score"], corners]) for boxes, corners, _ in self._found(runs)]

    def score(
        self, predictions: list[tuple[np.ndarray, np.ndarray]], truth: list[dict[int, list[TrueBox]]]
    ) -> Score:
        overlap = centre_inside if self.detector.family == "fomo" else intersection_over_union
        precisions: dict[int, float] = {}
        for number in sorted({number for picture in truth for number in picture}):
            found = [rows[labels == number] for labels, rows in predictions]
            precision = average_precision(found, [picture.get(number, []) for picture in truth], overlap)
            if precision is not None:
                precisions[number] = precision
        figures = {"ap50": float(np.mean(list(precisions.values())))} if precisions else {}
        return Score(figures, by_class={self.labels[number]: value for number, value in precisions.items()})
