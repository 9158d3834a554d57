"""What `adapt` reports."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...common.accuracy import Accuracy
from ...common.data import Dataset
from ...convert.accuracy import RealValued, decibels, powers
from ...convert.graph.ir import Graph
from ...convert.graph.operators.definition import count_macs
from ...convert.weights import is_weighted
from ...tasks.outputs import show_figure
from ..validate import validate_graph
from .meter import Meter

if TYPE_CHECKING:
    from ...convert.adaptation.shrinking import Stage


@dataclass(frozen=True)
class Figures:
    """Of one int8 model: `profile`'s on the virtual board, and `validate`'s on samples never trained on."""

    ms: float
    ram_bytes: int
    flash_bytes: int
    macs: int
    input_shape: tuple[int, ...]
    channels: dict[str, int]  # of each layer with weights
    accuracy: float | None
    accuracy_interval: tuple[float, float] | None
    samples: int
    metrics: dict[str, float]  # the task's, such as mae or ap50

    @property
    def use(self) -> np.ndarray:
        return np.array([self.ms, self.ram_bytes, self.flash_bytes])

    def describe_accuracy(self) -> str:
        if self.accuracy is None or self.accuracy_interval is None:
            figures = [f"{key} {show_figure(key, value)}" for key, value in self.metrics.items()]
            return f"{', '.join(figures)} on {self.samples:,} samples" if figures else "not measured"
        return Accuracy(self.accuracy, self.samples, self.accuracy_interval).describe()


@dataclass(frozen=True)
class Step:
    """A model on the way, in float, on the held-out part of the training data."""

    name: str
    ms: float
    accuracy: float | None
    signal_db: float | None  # against the original, where there are no labels
    samples: int
    accuracy_interval: tuple[float, float] | None = None

    def describe(self) -> str:
        if self.accuracy is None or self.accuracy_interval is None:
            return f"Signal {self.signal_db:.1f} dB over its difference from the original."
        return f"Held-out accuracy {Accuracy(self.accuracy, self.samples, self.accuracy_interval)}."


@dataclass(frozen=True)
class Adaptation:
    output: Path
    page: Path
    ms: float
    original_ms: float
    accuracy: float | None
    original_accuracy: float | None  # None with new classes
    before: Figures
    after: Figures
    steps: list[Step]
    max_ms: float | None
    estimated: bool = True

    @staticmethod
    def of(
        output: Path, page: Path, before: Figures, after: Figures, steps: list[Step], max_ms: float | None
    ) -> "Adaptation":
        return Adaptation(
            output, page, after.ms, before.ms, after.accuracy, before.accuracy, before, after, steps, max_ms
        )

    def rows(self) -> list[tuple[str, str, str]]:
        """Each figure's name, with its text before and after."""
        before, after = (
            {
                "Time, estimated": f"{figures.ms:.3f} ms",
                "RAM of that build": f"{figures.ram_bytes:,} bytes",
                "Flash": f"{figures.flash_bytes:,} bytes",
                "MACs": f"{figures.macs:,}",
                "Input": "x".join(map(str, figures.input_shape[1:])),
                "Accuracy": figures.describe_accuracy(),
            }
            for figures in (self.before, self.after)
        )
        return [(name, before[name], after[name]) for name in before]


def figures_of(graph: Graph, meter: Meter, test: Dataset | None) -> Figures:
    ms, ram, flash = meter.use(graph).tolist()
    channels = {op.name: op.output.shape[-1] for op in graph.ops if is_weighted(op)}
    sizes = (ms, int(ram), int(flash), sum(map(count_macs, graph.ops)), graph.inputs[0].shape, channels)
    if test is None:
        return Figures(*sizes, None, None, 0, {})
    checked = validate_graph(graph, test)
    checked.require()
    return Figures(*sizes, checked.accuracy, checked.accuracy_interval, checked.samples, checked.metrics)


def step_of(stage: "Stage") -> Step:
    lesson = stage.school.lesson
    batch, count = lesson.batch(lesson.held_out), len(lesson.held_out)
    if lesson.labels is not None and lesson.held_out_examples is not None:
        accuracy = lesson.accuracy(stage.graph, batch, lesson.held_out)
        return Step(stage.name, float(stage.use[0]), accuracy.value, None, count, accuracy.interval)
    results = RealValued(stage.graph)(batch)
    assert lesson.teacher is not None
    expected = RealValued(lesson.teacher)(lesson.teacher_batch(lesson.held_out))
    signal_db = min(decibels(*powers(*pair)) for pair in zip(results, expected, strict=True))
    return Step(stage.name, float(stage.use[0]), None, signal_db, count)
