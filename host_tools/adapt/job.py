"""The training of one adaptation, in order. Importing this imports TensorFlow."""

from dataclasses import replace

import numpy as np

from ...common.console import note
from ...convert.adaptation.material import Material
from ...convert.adaptation.school import School, usual_rate
from ...convert.adaptation.shrinking import Budget, Stage, last_round, shrink
from ...convert.graph.ir import Graph
from ...convert.graph.operators.definition import count_macs
from ...convert.training.journal import Journal
from .meter import Meter
from .record import Step, step_of

_NEW_CLASS_EPOCHS, _NEW_CLASS_RATE = 40, 0.05
_LEAST_EPOCHS, _MOST_EPOCHS = 4, 150
_USUAL_WORK = 3.5e13  # MACs of the original model, over all the samples that are seen
_CORRECTIONS = 2


class Job:
    def __init__(
        self, material: Material, meter: Meter, journal: Journal, epochs: int | None, seed: int
    ) -> None:
        self.material, self.meter, self.epochs = material, meter, epochs
        self.school = School(material.lesson, journal, seed)
        an_epoch = len(material.lesson.trained) * sum(map(count_macs, material.start.ops))
        self.usual_epochs = float(np.clip(_USUAL_WORK / an_epoch, _LEAST_EPOCHS, _MOST_EPOCHS))
        self.steps: list[Step] = []

    def run(self, quantized: Graph, use: np.ndarray) -> Graph:
        """From the quantized original, and what that takes, to the quantized result."""
        stage = Stage("Original", self.material.start, use, self.school)
        if self.material.start is not self.material.original:
            count = self.school.steps(self.epochs or min(self.usual_epochs, _NEW_CLASS_EPOCHS))
            graph, _ = self.school.train(
                "Learning the classes", stage.graph, count, usual_rate(count, _NEW_CLASS_RATE)
            )
            stage, quantized = self._finished(replace(stage, name="New classes", graph=graph))
        school = replace(self.school, lesson=replace(self.school.lesson, teacher=stage.graph))
        stage = self._noted(replace(stage, school=school))
        if self.meter.exceeded(stage.use):
            return self._shrunk(stage)
        if np.isfinite(self.meter.limits).any():
            note("That is within the budget, so no channel is removed.")
        return quantized

    def _shrunk(self, start: Stage) -> Graph:
        meter, count = self.meter, self.school.steps(self.epochs or self.usual_epochs)
        budget = Budget(meter.limits, meter.use, meter.cycles)
        expected = shrink(start, budget, count, self._noted)
        stage, quantized = self._finished(expected)
        for number in range(1, _CORRECTIONS + 1):
            if not meter.exceeded(stage.use) or meter.exceeded(expected.use):
                break
            # Calibration added layers or wider tensors, which the quick estimates lack.
            budget = replace(
                budget, limits=meter.limits * np.minimum(expected.use / self._noted(stage).use, 1)
            )
            expected = last_round(f"Correction {number}", expected, budget, max(count // 10, 1), gently=True)
            stage, quantized = self._finished(expected)
        self._noted(stage)
        return quantized

    def _finished(self, stage: Stage) -> tuple[Stage, Graph]:
        quantized = self.material.quantize(stage.graph, stage.school.lesson)
        return replace(stage, use=self.meter.use(quantized)), quantized

    def _noted(self, stage: Stage) -> Stage:
        self.steps.append(step_of(stage))
        is_compared = len(self.steps) > 1 or self.steps[0].accuracy is not None  # the first is the teacher
        note(
            f"{stage.name}: {self.meter.describe(stage.use)}." + f" {self.steps[-1].describe()}" * is_compared
        )
        return stage
