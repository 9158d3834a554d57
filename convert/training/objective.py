"""The loss of a network on a batch of a lesson."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ..graph.interpreter import Interpreter
from ..graph.ir import Graph, Tensor
from ..weights import data_input, is_weighted
from .lessons import MANY_SAMPLES, Lesson, learnt_tensors
from .network import Network

TYPICAL_SAMPLES = 32
_TEMPERATURE = 2.0  # softens a teacher's answers, so that its second choices teach too
_LABEL_WEIGHT = 0.25  # beside a teacher
_SMOOTHING = 0.05  # of labels that stand alone
_SHIFTS = (1 / 8, 1 / 16)  # for few samples and for many
_SMALLEST_ZOOMED = 64  # pixels; resampling would blur a smaller picture away
_LEAST_CROP = 0.65


class Objective:
    """`with_features` also compares what the last layer reads: few samples say little through few outputs."""

    def __init__(self, network: Network, lesson: Lesson, with_features: bool = False) -> None:
        self.network, self.lesson, self.teacher = network, lesson, None
        self.results, self.are_scores = _compared(network.source, with_features)
        first = self.results[0]
        self.are_scores[0] |= (
            lesson.labels is not None
            and first.size > lesson.labels.shape[1]
            and _is_linear_layer(network.source, first)
        )
        if lesson.teacher:
            typical = lesson.teacher_batch(lesson.trained[:TYPICAL_SAMPLES])
            self.teacher = Network(lesson.teacher, typical, learns=False, dtype=network.dtype)
            self.answers = _compared(lesson.teacher, with_features)[0]
            seen = Interpreter(lesson.teacher).tensors(typical, self.answers)
            self.variances = [float(seen[tensor].var()) or 1.0 for tensor in self.answers]

    def batch(self, numbers: np.ndarray, random: np.random.Generator | None) -> dict[str, Any]:
        """With `random`, pictures are varied."""
        lesson = self.lesson
        batch: dict[str, Any] = {"inputs": lesson.batch(numbers)}
        if self.teacher and lesson.teacher_inputs:
            batch["teacher_inputs"] = lesson.teacher_batch(numbers)
        if random and lesson.are_pictures:
            batch["boxes"] = self._boxes(len(numbers), random)
        # A mask would not move with its picture, so the teacher alone answers for that.
        if lesson.labels is not None and not (lesson.are_pictures and lesson.labels.shape[1] > 1):
            batch["labels"] = lesson.labels[numbers].astype(np.int32)
        return batch

    def __call__(self, batch: dict[str, Any]) -> Any:
        results = self.network(self._varied(batch["inputs"], batch), self.results)
        answers: Sequence[Any] = [None] * len(results)
        if self.teacher:
            answers = self.teacher(
                self._varied(batch.get("teacher_inputs", batch["inputs"]), batch), self.answers
            )
        loss = tf.constant(0.0)
        for index, (result, answer) in enumerate(zip(results, answers, strict=True)):
            labels = batch.get("labels") if index == 0 else None
            if self.are_scores[index]:
                loss += self._class_loss(result, answer, labels)
            elif answer is not None:
                loss += tf.reduce_mean(tf.square(result - answer)) / self.variances[index]
        return loss

    def _class_loss(self, scores: Any, answer: Any, labels: Any) -> Any:
        loss, share = 0.0, 1.0 if answer is None else _LABEL_WEIGHT * (labels is not None)
        if answer is not None:
            wanted, given = (tf.nn.log_softmax(x / _TEMPERATURE) for x in (answer, scores))
            divergence = tf.reduce_mean(tf.reduce_sum(tf.exp(wanted) * (wanted - given), axis=-1))
            loss += (1 - share) * _TEMPERATURE**2 * divergence
        if labels is not None:
            classes, smoothing = scores.shape[-1], _SMOOTHING * (answer is None)
            truth = tf.one_hot(labels, classes)  # all zero where there is no label
            truth = (1 - smoothing) * truth + smoothing * tf.reduce_mean(truth, axis=-1, keepdims=True)
            given = tf.nn.log_softmax(tf.reshape(scores, (-1, labels.shape[1], classes)))
            loss -= share * tf.reduce_mean(tf.reduce_sum(truth * given, axis=-1))
        return loss

    @property
    def _zooms(self) -> bool:
        return min((self.lesson.teacher_inputs or self.lesson.inputs)[0].shape[2:4]) >= _SMALLEST_ZOOMED

    def _boxes(self, count: int, random: np.random.Generator) -> np.ndarray:
        """Top, left, bottom and right, as shares of the picture."""
        if self._zooms:
            sizes = (
                random.uniform(_LEAST_CROP, 1.1, (count, 1)) * random.uniform(0.9, 1.1, (count, 2))
            ).clip(max=1)
            corners = random.uniform(size=(count, 2)) * (1 - sizes)
        else:
            shift = _SHIFTS[len(self.lesson.trained) >= MANY_SAMPLES]
            sizes, corners = 1, random.uniform(-shift, shift, (count, 2))
        boxes = np.hstack([corners, corners + sizes]).astype(np.float32)
        mirrored = (random.random(count) < 0.5) & self.lesson.flips
        boxes[mirrored] = boxes[mirrored][:, [0, 3, 2, 1]]
        return boxes

    def _varied(self, inputs: list[Any], batch: dict[str, Any]) -> list[Any]:
        if "boxes" not in batch:
            return inputs
        pictures, method = inputs[0][:, 0], "bilinear" if self._zooms else "nearest"
        grey = float(self.lesson.batch(self.lesson.trained[:TYPICAL_SAMPLES])[0].mean())
        numbers = tf.range(tf.shape(pictures)[0])
        return [
            tf.image.crop_and_resize(pictures, batch["boxes"], numbers, pictures.shape[1:3], method, grey)[
                :, None
            ]
        ]


def _compared(graph: Graph, with_features: bool) -> tuple[list[Tensor], list[bool]]:
    pairs = list(zip(*learnt_tensors(graph), strict=True))
    layer_inputs = [data_input(op) for op in graph.ops if is_weighted(op)]
    if with_features and layer_inputs and layer_inputs[-1] not in graph.inputs:
        pairs.append((layer_inputs[-1], False))
    return [tensor for tensor, _ in pairs], [is_scores for _, is_scores in pairs]


def _is_linear_layer(graph: Graph, tensor: Tensor) -> bool:
    """Then its values are logits, and not probabilities or lengths."""
    producers = graph.producers()
    while (op := producers.get(tensor)) and op.kind in ("RESHAPE", "MEAN"):
        tensor = op.input()
    return op is not None and is_weighted(op) and op.option("fused_activation_function") == "NONE"
