"""How close the int8 graph is to the float one: at the outputs, and on labelled data."""

from dataclasses import dataclass, replace

import numpy as np

from ..common.preprocessing import dequantize, quantize
from ..tasks.labels import labels_from_metadata
from .graph.interpreter import Interpreter
from .graph.ir import Graph, Tensor
from .samples import Batch, Samples

MAX_DB = 99.0
_POOR_DB = 15.0
_POOR_AGREEMENT = 0.9
_NEAR_TIES_DB = 25.0  # above this, classes differ only where the float model could not tell them apart
_DROWNED_SHARE = 0.15  # one score beside a box's four numbers counts; a few idle features do not


@dataclass(frozen=True)
class Agreement:
    signal_db: float  # the float output's power over that of the int8 output's error; of the worst output
    same_class: float | None  # the share of samples for which both pick the same class
    within_rounding: bool  # no output is off by more than two steps
    drowned: tuple[str, ...] = ()  # outputs of which some part is too small for the scale of the whole

    @property
    def is_poor(self) -> bool:
        differs = self.same_class is not None and self.same_class < _POOR_AGREEMENT
        return not self.within_rounding and self.signal_db < (_NEAR_TIES_DB if differs else _POOR_DB)


@dataclass(frozen=True)
class Evaluation:
    samples: int
    float_accuracy: float | None
    int8_accuracy: float | None
    agreement: Agreement | None


class RealValued:
    """A graph of any type, taking and giving real values."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.interpreter = Interpreter(graph)

    def __call__(self, batch: Batch) -> list[np.ndarray]:
        inputs = [quantize(x, tensor) for x, tensor in zip(batch, self.graph.inputs, strict=True)]
        outputs = zip(self.interpreter.run_batch(inputs), self.graph.outputs, strict=True)
        return [dequantize(values, tensor) for values, tensor in outputs]


class _Comparison:
    def __init__(self, outputs: list[Tensor]) -> None:
        self.steps = np.array([tensor.scale for tensor in outputs])
        self.powers = np.zeros((len(outputs), 2))
        self.largest_errors = np.zeros(len(outputs))
        self.matches: list[float] = []

    def add(self, actual: list[np.ndarray], expected: list[np.ndarray]) -> None:
        pairs = list(zip(actual, expected, strict=True))
        self.powers += [powers(got, wanted) for got, wanted in pairs]
        self.largest_errors = np.maximum(self.largest_errors, [np.abs(a - b).max() for a, b in pairs])
        self.matches += (_classes(actual[0]) == _classes(expected[0])).mean(axis=1).tolist()

    def result(self, graph: Graph) -> Agreement:
        # A sigmoid that stays near zero has little signal, however well it is rounded.
        is_off = self.largest_errors > 2 * self.steps
        signal_db = min(decibels(*pair) for pair in (self.powers[is_off] if is_off.any() else self.powers))
        same_class = float(np.mean(self.matches)) if _scores_classes(graph) else None
        return Agreement(signal_db, same_class, within_rounding=not is_off.any())


def agreement(reference: Graph, converted: Graph, batch: Batch) -> Agreement:
    comparison = _Comparison(converted.outputs)
    expected = RealValued(reference)(batch)
    comparison.add(RealValued(converted)(batch), expected)
    outputs = zip(converted.outputs, expected, strict=True)
    drowned = tuple(tensor.name for tensor, values in outputs if _is_drowned(values, tensor.scale))
    return replace(comparison.result(reference), drowned=drowned)


def _is_drowned(values: np.ndarray, step: float) -> bool:
    """As a detector's scores are beside its boxes. The signal of the whole does not show that."""
    if step in (
        0,
        1 / 256,
        1 / 128,
        1 / 32768,
    ):  # not quantized, or probabilities and their like, which may stay small
        return False
    for axis in range(1, values.ndim):
        rows = np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1)
        is_lost = (np.abs(rows).max(axis=1) < 2 * step) & (np.ptp(rows, axis=1) > 0)
        if is_lost.mean() >= _DROWNED_SHARE:
            return True
    return False


def class_targets(samples: Samples) -> np.ndarray | None:
    """[samples, positions] in the model's numbering, or None if the data does not label its first output."""
    output, targets = samples.graph.outputs[0], samples.dataset.targets
    if targets is None or targets.dtype.kind not in "iu" or not output.shape:
        return None
    if targets[0].size != output.size // output.shape[-1]:
        return None
    labels = labels_from_metadata(samples.graph.metadata)
    count = max(output.shape[-1], 2)
    matched = samples.dataset.with_classes(labels if labels and len(labels) == count else None, count).targets
    return None if matched is None else matched.reshape(len(samples), -1)


def evaluate_models(reference: Graph | None, converted: Graph | None, samples: Samples) -> Evaluation:
    """Accuracy where the samples have class labels, and agreement where there are two models."""
    models = [graph and RealValued(graph) for graph in (reference, converted)]
    targets, comparison = class_targets(samples), _Comparison(converted.outputs if converted else [])
    picked: list[list[np.ndarray]] = [[], []]
    for batch in samples.batches("Evaluating"):
        expected, actual = (model and model(batch) for model in models)
        for classes, outputs in zip(picked, (expected, actual), strict=True):
            classes += [_classes(outputs[0])] if outputs and targets is not None else []
        if expected and actual:
            comparison.add(actual, expected)
    float_accuracy, int8_accuracy = (
        float((np.concatenate(classes) == targets)[targets >= 0].mean())
        if classes and targets is not None
        else None
        for classes in picked
    )
    close = comparison.result(reference) if reference and converted else None
    return Evaluation(len(samples), float_accuracy, int8_accuracy, close)


def _scores_classes(graph: Graph) -> bool:
    output = graph.outputs[0]
    is_softmax = any(op.kind.endswith("SOFTMAX") and op.output is output for op in graph.ops)
    is_vector = len(graph.outputs) == 1 and output.shape[-1:] == (output.size,) and output.size > 1
    return is_softmax or (is_vector and output.size != graph.inputs[0].size)


def _classes(scores: np.ndarray) -> np.ndarray:
    """A single score is the probability of class 1."""
    rows = scores.reshape(len(scores), -1, scores.shape[-1] if scores.ndim > 1 else 1)
    return rows.argmax(axis=-1) if rows.shape[-1] > 1 else (rows[..., 0] > 0.5).astype(np.int64)


def powers(actual: np.ndarray, expected: np.ndarray) -> tuple[float, float]:
    signal = expected.astype(np.float64).ravel()
    error = actual.ravel() - signal
    return float(signal @ signal), float(error @ error)


def decibels(signal: float, error: float) -> float:
    with np.errstate(all="ignore"):
        return float(
            np.clip(np.nan_to_num(10 * np.log10(np.divide(signal, error)), nan=MAX_DB), -MAX_DB, MAX_DB)
        )
