"""What the user states of a model's task. It travels in the model's metadata."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..common.errors import EdgesmithError, refuse_newer
from .sound.recipe import AudioRecipe, read_recipe, recipe_from

METADATA_KEY = "edgesmith.task"
FORMAT_VERSION = 1
MOST_BOXES = 1000
_OF_ONE_TASK = ("decoder", "anchors", "box_units", "threshold", "iou", "max_boxes", "normal", "fit")
_CHOICES = {"fit": ("crop", "stretch", "letterbox"), "box_units": ("fractions", "pixels")}
_RANGES = {"iou": (0, 1), "max_boxes": (1, MOST_BOXES), "window": (1, 1 << 24), "stride": (1, 1 << 24)}


@dataclass(frozen=True)
class TaskOptions:
    """Each field is the command-line option of its name. None leaves it to the model."""

    task: str | None = None
    input: str | None = None
    threshold: float | None = None
    # Pictures and detectors
    fit: str | None = None
    decoder: str | None = None
    anchors: tuple[float, ...] | None = None  # width, height, width, height, ...
    box_units: str | None = None
    iou: float | None = None
    max_boxes: int | None = None
    # Values and anomalies
    names: tuple[str, ...] | None = None
    units: tuple[str, ...] | None = None
    normal: tuple[str, ...] | None = None
    # Sound: a recipe, or what `--audio` takes
    audio: AudioRecipe | str | Path | None = None
    # Series
    window: int | None = None
    stride: int | None = None
    columns: tuple[str, ...] | None = None
    target: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        def normalise(name: str, convert: Any) -> None:
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, convert(value))

        for name in ("task", "input", "fit", "decoder", "box_units"):
            normalise(name, lambda word: str(word).strip().lower())
        for name in ("names", "units", "normal", "columns", "target"):
            normalise(name, _texts)
        for name in ("max_boxes", "window", "stride"):
            normalise(name, int)
        for name in ("threshold", "iou"):
            normalise(name, float)
        normalise("anchors", lambda sizes: tuple(map(float, sizes)))
        normalise("audio", lambda given: given if isinstance(given, AudioRecipe) else read_recipe(given))
        self._check()

    @property
    def recipe(self) -> AudioRecipe | None:
        return self.audio if isinstance(self.audio, AudioRecipe) else None

    def _check(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in (None, *choices):
                raise unknown_choice(name, getattr(self, name), choices)
        for name, (low, high) in _RANGES.items():
            if (value := getattr(self, name)) is not None and not low <= value <= high:
                raise EdgesmithError(f"{_flag(name)} is {value}.", f"Give a value from {low} to {high:,}.")
        if self.threshold is not None and not math.isfinite(self.threshold):
            raise EdgesmithError(f"--threshold is {self.threshold}.", "Give a finite number.")
        if self.anchors and (len(self.anchors) % 2 or not all(0 < size < 1e6 for size in self.anchors)):
            raise EdgesmithError(
                "--anchors are not pairs of sizes above zero.", "Give each width and height: 10,14,23,27."
            )

    @staticmethod
    def of(given: "TaskOptions | str | None") -> "TaskOptions":
        return given if isinstance(given, TaskOptions) else TaskOptions(given)

    @staticmethod
    def from_metadata(metadata: Mapping[str, bytes]) -> "TaskOptions":
        if METADATA_KEY not in metadata:
            return TaskOptions()
        try:
            stored = json.loads(metadata[METADATA_KEY])
            refuse_newer(stored.pop("version"), FORMAT_VERSION, "The model's task")
            if "audio" in stored:  # always its settings: a model may not name a file for us to read
                stored["audio"] = recipe_from(stored["audio"], "in the model")
            return TaskOptions(**stored)
        except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError) as error:
            raise EdgesmithError("The model's task is damaged.", "Convert the model again.") from error

    def to_metadata(self) -> dict[str, bytes]:
        stated = self.stated() | ({"audio": self.recipe.settings()} if self.recipe else {})
        return {METADATA_KEY: json.dumps({"version": FORMAT_VERSION} | stated).encode()} if stated else {}

    def stated(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def over(self, stored: "TaskOptions") -> "TaskOptions":
        """These, completed by what a model carries. One task's threshold means nothing to another."""
        if self.task and stored.task and self.task != stored.task:
            stored = replace(stored, **dict.fromkeys(_OF_ONE_TASK))
        return replace(stored, **self.stated())


def unknown_choice(name: str, value: object, choices: Any) -> EdgesmithError:
    return EdgesmithError(f"{_flag(name)} {value!r} is not known.", f"Give one of: {', '.join(choices)}.")


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _texts(given: Any) -> tuple[str, ...]:
    words = given.split(",") if isinstance(given, str) else given
    return tuple(str(word).strip().encode().decode() for word in words)  # refuses lone surrogates
