"""The model and the data of an adaptation, checked before any training."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...common.data import Dataset
from ...common.errors import EdgesmithError
from ...common.preprocessing import Preprocessing
from ...tasks.labels import labels_to_metadata
from ...tasks.task import Data, Task
from ..accuracy import class_targets
from ..describing import with_task
from ..graph.ir import Graph
from ..importers.input_shapes import InputShape
from ..importers.opening import open_source
from ..samples import Samples
from ..stages import calibration_samples, float_graph, needs_conversion, with_input_range
from ..training.lessons import Lesson, require_trainable
from .surgery import headless, trainable, with_fitted_head, with_head

FEWEST_SAMPLES = 50
FEWEST_A_CLASS = 10
_HEAD_BYTES = 512 << 20


@dataclass(frozen=True)
class Material:
    quantized: Graph | None  # the model as it was given, if that was in integers
    original: Graph  # in float
    samples: Samples  # their graph is the one to train
    lesson: Lesson
    test: Dataset  # never trained on


def open_material(
    model: Any,
    data: Data,
    preprocessing: Preprocessing | None,
    labels: list[str] | None,
    input_shape: InputShape | None,
    new_classes: bool,
    seed: int,
) -> Material:
    source = open_source(model, input_shape, ".keras")
    given = with_task(source.graph(), preprocessing=preprocessing, data=data)
    task = Task.of(given)
    dataset = task.input.for_calibration(task.open(data, "train"))
    if len(dataset) < FEWEST_SAMPLES:
        raise EdgesmithError(
            f"{dataset.path} has {len(dataset)} samples to train on.",
            f"Give at least {FEWEST_SAMPLES}; several hundred do much better.",
        )
    classes = _new_classes(dataset, labels) if new_classes else None
    given = replace(
        given, metadata=given.metadata | (labels_to_metadata(labels) if labels and not classes else {})
    )
    given = with_input_range(given, given, dataset)
    original = trainable(float_graph(given, source)[0])
    require_trainable(original, "`edgesmith convert` takes it as it is.")
    original = calibration_samples(original, dataset.subset(64)).graph
    samples = Samples(dataset, original)
    if classes:
        body = replace(headless(original), metadata=original.metadata | labels_to_metadata(classes))
        samples = Samples(dataset, with_head(body, len(classes)))
    try:
        class_targets(samples)
    except EdgesmithError as error:
        raise EdgesmithError(
            error.cause, f"{error.remedy} Or give --new-classes to learn the data's."
        ) from error
    lesson = Lesson.of(samples, seed)
    if classes and lesson.labels is not None:
        few = lesson.trained[: Samples.fitting(_HEAD_BYTES, original.inputs)]
        samples = replace(
            samples, graph=with_fitted_head(samples.graph, lesson.batch(few), lesson.labels[few, 0])
        )
    test = task.open(data, "test") if dataset.split else dataset.take(lesson.held_out)
    quantized = None if needs_conversion(given) else given
    return Material(quantized, original, samples, lesson.with_flips_if_harmless(samples.graph), test)


def _new_classes(dataset: Dataset, labels: list[str] | None) -> list[str]:
    targets = np.ravel(dataset.with_classes(labels).targets)
    if targets.size != len(dataset):
        raise EdgesmithError(f"{dataset.path} has several labels a sample.", "Give each sample one class.")
    if targets.max() >= len(dataset):
        raise EdgesmithError(f"{dataset.path} has the label {targets.max()}.", "Number the classes from 0.")
    names = labels or dataset.class_names or [str(number) for number in range(targets.max() + 1)]
    counts = np.bincount(targets[targets >= 0], minlength=len(names))
    if len(names) < 2:
        raise EdgesmithError(
            f"{dataset.path} has only one class.",
            "Add another, such as one for everything else that may be seen.",
        )
    if counts.min() < FEWEST_A_CLASS:
        raise EdgesmithError(
            f"The class {names[counts.argmin()]!r} has {counts.min()} samples to train on.",
            f"Give each class at least {FEWEST_A_CLASS}; a hundred do much better.",
        )
    return list(names)
