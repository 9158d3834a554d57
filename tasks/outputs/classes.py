"""One class for the whole input."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ...common.accuracy import Accuracy
from ...common.console import note
from ...common.data import Dataset
from ..inputs import Input
from ..network import Network, final_operator
from ..options import TaskOptions
from ..runs import Decoded, Runs
from .base import Output, Result, Score, pooled, short
from .scores import MAX_MATRIX_CLASSES, Scores, confusion_matrix, with_class_targets


class Classes(Output):
    kind = "classify"
    template = "outputs/classes.c.j2"
    heading = "Detected"  # eIQ's line, which the monitor parses in bulk
    columns = ("label", "score")
    figures = {"accuracy": "Accuracy"}
    record = np.dtype([("label", "<i4"), ("score", "<f4")])

    def __init__(self, network: Network, options: TaskOptions, names: list[str] | None, input: Input) -> None:
        super().__init__(network, options, names, input)
        self.scores = Scores.of(network)
        if self.scores.positions > 1:
            raise self.misfit(
                f"scores {self.scores.positions:,} positions, where a classifier scores one",
                "Give --task segment for a class at each position, or --task detect for boxes.",
            )
        self.labels = self.scores.labels(names)

    @classmethod
    def suits(cls, network: Network, options: TaskOptions, names: list[str] | None) -> bool:
        scores, op = Scores.of(network), final_operator(network)
        picks_one = op is not None and op.kind in ("SOFTMAX", "LOG_SOFTMAX", "ARG_MAX")
        return scores.positions == 1 and (picks_one or scores.fit(names))

    def describe(self) -> str:
        return f"Result: one of {self.scores.count:,} classes" + ", scored by logits" * self.scores.are_logits

    def decode(self, runs: Runs) -> np.ndarray:
        records = np.empty(len(runs), self.record)
        records["label"] = self.scores.classes(runs.outputs[0])[:, 0]
        records["score"] = self.scores.probabilities(runs.outputs[0])[:, 0].max(axis=-1)
        return records

    def results(self, runs: Decoded) -> list[Result]:
        return [
            {"label": self.labels[label], "score": short(score)} for label, score in runs.records.tolist()
        ]

    def summarise(self, runs: Decoded) -> Result:
        if len(runs) == 1:
            return self.results(runs)[0]
        mean = self.scores.probabilities(runs.outputs[0])[:, 0].mean(axis=0)
        return {"label": self.labels[mean.argmax()], "score": short(mean.max())}

    @staticmethod
    def show(result: Result) -> str:
        return f"{result['label']} ({result['score']:.0%})"

    @staticmethod
    def rows(result: Result) -> Iterable[Sequence[object]]:
        return [(result["label"], result["score"])]

    def truth(self, dataset: Dataset) -> Any:
        classed = with_class_targets(dataset)
        if classed is None or classed.target_size != 1:
            return None
        if dataset.class_names and not self.names:
            note("The model has no labels, so classes are numbered in the sorted order of their names.")
        return classed.with_classes(self.names, self.scores.count)

    def predict(self, runs: Decoded) -> Sequence[Any] | np.ndarray:
        if len(runs) == 1 or not runs.batch.is_one_example:
            return runs.records["label"]
        return pooled(self.scores.probabilities(runs.outputs[0])[:, 0], runs).argmax(axis=-1)

    def score(self, predictions: list[int], truth: Dataset) -> Score:
        count, answers, predicted = (
            self.scores.count,
            np.asarray(truth.targets).ravel(),
            np.array(predictions),
        )
        if (answers < 0).all():
            return Score({})
        known = truth.class_names or ()
        groups = truth.source.recordings(truth.indices)
        accuracy = Accuracy.of_groups(
            np.bincount(groups, predicted == answers), np.bincount(groups, answers >= 0)
        )
        return Score(
            {"accuracy": accuracy.value},
            list(known if len(known) == count else self.labels),
            confusion_matrix(answers, predicted, count) if count <= MAX_MATRIX_CLASSES else None,
            accuracy=accuracy,
        )
