"""The model and the data of an adaptation, checked before any training."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ...common.console import warn
from ...common.data import Dataset
from ...common.errors import EdgesmithError
from ...common.preprocessing import Preprocessing
from ...models.training.parts import check_part
from ...tasks.labels import read_labels
from ...tasks.options import TaskOptions
from ...tasks.outputs.anomaly import Anomaly
from ...tasks.outputs.boxes import Boxes
from ...tasks.outputs.events import Events
from ...tasks.outputs.scores import with_class_targets
from ...tasks.task import Data, Task
from ..accuracy import class_targets
from ..describing import Labels, with_learnt_task, with_task
from ..detectors import with_post_process, without_post_process
from ..graph.ir import Graph
from ..importers.source import Source
from ..quantization.quantizer import quantize_graph
from ..samples import Samples
from ..stages import calibration_samples, float_graph, needs_conversion, with_input_range
from ..training.lessons import Lesson, require_trainable
from .surgery import headless, trainable, with_fitted_head, with_head

FEWEST_SAMPLES = 50
FEWEST_A_CLASS = 10
_CALIBRATION_SAMPLES = 500
_HEAD_BYTES = 512 << 20


@dataclass(frozen=True)
class Material:
    quantized: Graph | None  # the model as it was given, if that was in integers
    whole: Graph  # in float
    original: Graph  # the same, ready for training and without an SSD's post-processing
    start: Graph  # the same, or with a head for new classes
    lesson: Lesson
    examples: Dataset
    test: Dataset | None  # never trained on

    def quantize(self, graph: Graph, lesson: Lesson) -> Graph:
        samples = Samples(lesson.samples.dataset.take(lesson.trained[:_CALIBRATION_SAMPLES]), graph)
        body = quantize_graph(graph, samples, with_care=True).quantized.graph
        return with_learnt_task(with_post_process(body, self.whole), self.examples)


def open_material(
    source: Source,
    data: Data,
    task: TaskOptions | str | None,
    labels: Labels | None,
    preprocessing: Preprocessing | None,
    new_classes: bool,
    seed: int,
) -> Material:
    """With `new_classes`, `labels` gives their order."""
    given = with_task(source.graph(), task, None if new_classes else labels, preprocessing, data)
    job = Task.of(given)
    if new_classes and isinstance(job.output, Boxes):
        raise EdgesmithError(
            f"{given.name} is a detector, and --new-classes trains only classifiers.",
            "Train it for your classes in its own framework, then adapt it to a budget.",
        )
    examples = job.open(data, "train")
    check_part(examples.path, examples.split)
    if len(examples) < FEWEST_SAMPLES:
        raise EdgesmithError(
            f"{examples.path} has {len(examples)} samples to train on.",
            f"Give at least {FEWEST_SAMPLES}; several hundred do much better.",
        )
    names = read_labels(Path(labels)) if isinstance(labels, str | Path) else labels
    classes = _new_classes(with_class_targets(examples) or examples, names) if new_classes else None
    if any(tensor.quantization for tensor in given.tensors()):
        given = with_input_range(given, given, examples)
    whole = calibration_samples(float_graph(given, source)[0], examples.subset(64)).graph
    if isinstance(job.output, Anomaly) and TaskOptions.of(task).threshold is None:
        # A smaller model copies normal data less well, so it needs a threshold of its own.
        options = replace(TaskOptions.from_metadata(whole.metadata), threshold=None)
        whole = replace(whole, metadata=whole.metadata | options.to_metadata())
    start = original = trainable(without_post_process(whole))
    require_trainable(original, "`edgesmith convert` takes it as it is.")
    if classes:
        kind = Events.kind if isinstance(job.output, Events) else "classify"
        start = with_task(with_head(headless(original), len(classes)), kind, classes)
    try:
        class_targets(Samples(examples, start))
    except EdgesmithError as error:
        raise EdgesmithError(
            error.cause, f"{error.remedy} Or give --new-classes to learn the data's."
        ) from error
    lesson = Lesson.of(start, examples, seed)
    if classes and lesson.labels is not None:
        few = lesson.trained[: Samples.fitting(_HEAD_BYTES, original.inputs)]
        start = with_fitted_head(start, lesson.batch(few), lesson.labels[few, 0])
    test = _test_part(job, data, examples) or lesson.held_out_examples
    if test is None:
        warn("No whole file can be spared for testing, so accuracy is not measured. Add more.")
    else:
        class_targets(Samples(test, start))  # refuses classes that the model will lack
    quantized = None if needs_conversion(given) else given
    return Material(quantized, whole, original, start, lesson.with_flips_if_harmless(start), examples, test)


def _test_part(task: Task, data: Data, examples: Dataset) -> Dataset | None:
    """Data that has only one part gives that, whichever is asked for."""
    test = task.open(data, "test") if examples.split else examples
    return None if test.split == examples.split else test


def _new_classes(dataset: Dataset, labels: Sequence[str] | None) -> list[str]:
    targets = np.asarray(dataset.with_classes(labels).targets).ravel()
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
            f"The class {names[int(counts.argmin())]!r} has {counts.min()} samples to train on.",
            f"Give each class at least {FEWEST_A_CLASS}; a hundred do much better.",
        )
    return list(names)
