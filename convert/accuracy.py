"""How close the int8 graph is to the float one: at the outputs, and on labelled data."""

from dataclasses import dataclass, replace

import numpy as np

from ..common.console import progress
from ..common.preprocessing import dequantize, quantize
from ..tasks.network import final_operator
from ..tasks.outputs import Classes, Masks
from ..tasks.outputs.scores import Scores, with_class_targets
from ..tasks.task import Task
from .describing import reference_runner
from .detectors import post_process_of
from .graph.interpreter import Interpreter
from .graph.ir import Graph, Tensor
from .samples import Batch, Samples

MAX_DB = 99.0
_POOR_DB = 15.0
_POOR_AGREEMENT = 0.9
_NEAR_TIES_DB = 25.0  # above this, classes differ only where the float model could not tell them apart
_STEPS_OF_SHARES = (1 / 256, 1 / 128, 1 / 32768)  # probabilities and their like, which may stay small
_DROWNED_SHARE = 0.15  # one score beside a box's four numbers counts; a few idle features do not


@dataclass(frozen=True)
class Agreement:
    signal_db: float  # the float output's power over that of the int8 output's error; of the worst output
    same_class: float | None  # the share of samples for which both pick the same class
    within_rounding: bool  # no output is off by more than two steps, or in over a tenth of its choices
    drowned: tuple[str, ...] = ()  # outputs of which some part is too small for the scale of the whole

    @property
    def is_poor(self) -> bool:
        differs = self.same_class is not None and self.same_class < _POOR_AGREEMENT
        return not self.within_rounding and self.signal_db < (_NEAR_TIES_DB if differs else _POOR_DB)


@dataclass(frozen=True)
class Evaluation:
    samples: int
    float_metrics: dict[str, float]  # the task's, as `validate` names them
    int8_metrics: dict[str, float]
    agreement: Agreement | None
    intervals: dict[str, tuple[float, float]]  # of the "float" and the "int8" accuracy

    @property
    def float_accuracy(self) -> float | None:
        return self.float_metrics.get("accuracy")

    @property
    def int8_accuracy(self) -> float | None:
        return self.int8_metrics.get("accuracy")


def is_choice(tensor: Tensor) -> bool:
    """A class index or a flag has no size, so its error is the share of its values that change."""
    return tensor.dtype.kind != "f" and not tensor.scale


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
    def __init__(self, reference: Graph, outputs: list[Tensor]) -> None:
        self.scores = _class_scores(reference)
        self.steps = np.array([tensor.scale for tensor in outputs])
        self.are_choices = np.array([is_choice(tensor) for tensor in outputs])
        self.powers = np.zeros((len(outputs), 2))
        self.largest_errors = np.zeros(len(outputs))
        self.matches: list[float] = []

    def add(self, actual: list[np.ndarray], expected: list[np.ndarray]) -> None:
        pairs = list(zip(actual, expected, strict=True))
        for total, (got, wanted), chooses in zip(self.powers, pairs, self.are_choices, strict=True):
            total += np.array(
                (wanted.size, np.count_nonzero(got != wanted)) if chooses else powers(got, wanted)
            )
        self.largest_errors = np.maximum(self.largest_errors, [np.abs(a - b).max() for a, b in pairs])
        if self.scores:
            picked = self.scores.classes(actual[0]) == self.scores.classes(expected[0])
            self.matches += picked.mean(axis=1).tolist()

    def result(self) -> Agreement:
        # A sigmoid that stays near zero has little signal, however well it is rounded.
        is_off = self.largest_errors > 2 * self.steps
        counts, changed = self.powers[self.are_choices].T
        is_off[self.are_choices] = changed > (1 - _POOR_AGREEMENT) * counts
        signal_db = min(decibels(*pair) for pair in (self.powers[is_off] if is_off.any() else self.powers))
        same_class = float(np.mean(self.matches)) if self.scores else None
        return Agreement(signal_db, same_class, within_rounding=not is_off.any())


def agreement(reference: Graph, converted: Graph, batch: Batch) -> Agreement:
    comparison = _Comparison(reference, converted.outputs)
    expected = RealValued(reference)(batch)
    comparison.add(RealValued(converted)(batch), expected)
    outputs = zip(converted.outputs, expected, strict=True)
    drowned = tuple(tensor.name for tensor, values in outputs if _is_drowned(values, tensor.scale))
    return replace(comparison.result(), drowned=drowned)


def _is_drowned(values: np.ndarray, step: float) -> bool:
    """As a detector's scores are beside its boxes. The signal of the whole does not show that."""
    if not step or step in _STEPS_OF_SHARES:
        return False
    for axis in range(1, values.ndim):
        rows = np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1)
        is_lost = (np.abs(rows).max(axis=1) < 2 * step) & (np.ptp(rows, axis=1) > 0)
        if is_lost.mean() >= _DROWNED_SHARE:
            return True
    return False


def class_targets(samples: Samples) -> np.ndarray | None:
    """[samples, positions] in the model's numbering, or None if the data does not label its first output."""
    scores, dataset = _class_scores(samples.graph), with_class_targets(samples.dataset)
    if scores is None or dataset is None or dataset.target_size != scores.positions:
        return None
    names = Task.of(samples.graph).output.names
    matched = dataset.with_classes(names if scores.fit(names) else None, scores.count).targets
    return None if matched is None else matched.reshape(len(samples), -1)


def evaluate_models(reference: Graph | None, converted: Graph | None, samples: Samples) -> Evaluation:
    """The task's metric where the samples have answers, and agreement where there are two models."""
    dataset = samples.dataset if samples.examples is None else samples.examples
    given = {"float": reference, "int8": converted}
    graphs = {role: replace(graph, metadata=samples.graph.metadata) for role, graph in given.items() if graph}
    tasks = {role: Task.of(graph) for role, graph in graphs.items()}
    runners = {role: reference_runner(graphs[role], task) for role, task in tasks.items()}
    first = next(iter(tasks.values()))
    truth, predictions = first.truth(dataset), {role: [] for role in tasks}
    comparison = None
    if reference and converted and not post_process_of(reference):
        comparison = _Comparison(graphs["float"], converted.outputs)
    with progress("Evaluating", len(dataset)) as advance:
        for batch in first.input.batches(dataset, samples.batch_size):
            runs = {role: run(batch) for role, run in runners.items()}
            for role, task in tasks.items() if truth is not None else ():
                predictions[role].extend(task.output.predict(task.decoded(runs[role])))
            if comparison:
                real = {
                    role: list(map(dequantize, runs[role].outputs, graphs[role].outputs)) for role in runs
                }
                comparison.add(real["int8"], real["float"])
            advance(1 if batch.is_one_example else len(next(iter(runs.values()))))
    scored = {} if truth is None else tasks
    scores = {role: task.output.score(predictions[role], truth) for role, task in scored.items()}
    metrics = {role: score.figures for role, score in scores.items()}
    intervals = {role: score.accuracy.interval for role, score in scores.items() if score.accuracy}
    close = comparison and comparison.result()
    return Evaluation(len(dataset), metrics.get("float", {}), metrics.get("int8", {}), close, intervals)


def _class_scores(graph: Graph) -> Scores | None:
    """An unknown output is taken for class scores if it ends in a softmax, or is one vector and no copy."""
    task = Task.of(graph)
    if isinstance(task.output, Classes | Masks):
        return task.output.scores
    scores, op = Scores.of(graph), final_operator(graph)
    is_vector = len(graph.outputs) == 1 and scores.positions == 1 and scores.form == "scores"
    is_copy = any(tensor.size == scores.tensor.size for tensor in graph.inputs[:1])
    picks = (op is not None and op.kind.endswith(("SOFTMAX", "ARG_MAX"))) or (is_vector and not is_copy)
    return scores if task.is_unknown and picks else None


def powers(actual: np.ndarray, expected: np.ndarray) -> tuple[float, float]:
    signal = expected.astype(np.float64).ravel()
    error = actual.ravel() - signal
    return float(signal @ signal), float(error @ error)


def decibels(signal: float, error: float) -> float:
    if error == 0:
        return MAX_DB
    with np.errstate(all="ignore"):
        ratio = 10 * np.log10(np.divide(signal, error))
    return float(np.clip(np.nan_to_num(ratio, nan=-MAX_DB), -MAX_DB, MAX_DB))
