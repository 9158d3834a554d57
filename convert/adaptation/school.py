"""The runs of training that adaptation is made of."""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from ...models.training.hardware import has_bfloat16
from ..graph.ir import Graph
from ..graph.operators.definition import definition_of
from ..samples import Batch
from ..training.journal import Journal
from ..training.lessons import MANY_SAMPLES, Lesson
from ..training.loop import Trainer
from ..training.network import Network
from ..training.objective import TYPICAL_SAMPLES, Objective

_BATCH_SIZES = (32, 64)  # for few samples and for many
_PLAIN_KINDS = ("CONV_2D", "FULLY_CONNECTED", "RESHAPE", "MEAN", "SOFTMAX", "PAD", "CONCATENATION")


@dataclass
class School:
    lesson: Lesson
    journal: Journal
    seed: int

    @property
    def batch_size(self) -> int:
        count = len(self.lesson.trained)
        return min(count, _BATCH_SIZES[count >= MANY_SAMPLES])

    def steps(self, epochs: float) -> int:
        return max(1, round(epochs * len(self.lesson.trained) / self.batch_size))

    def typical(self, count: int) -> Batch:
        return self.lesson.batch(self.lesson.trained[:count])

    def train(
        self, name: str, graph: Graph, steps: int, rate: float, keeps_best: bool = False
    ) -> tuple[Graph, float]:
        """The trained graph and its held-out loss: from the journal, if an earlier attempt got that far."""
        if done := self.journal.result(name, graph.name):
            return done
        graph, at, state = self.journal.unfinished(name, graph.name) or (graph, None, None)
        typical, recovers = self.typical(TYPICAL_SAMPLES), self.lesson.teacher is not None
        network = Network(graph, typical, dtype=_quickest_type(graph), whitens=recovers)
        trainer = Trainer(
            Objective(network, self.lesson), True, self.seed + len(name) + steps, self.batch_size
        )
        if state:
            trainer.restore(state)
        loss = trainer.run(
            steps,
            rate,
            name,
            keeps_best,
            save=lambda at: self.journal.pause(name, graph, at, trainer.state()),
            at=at,
        )
        self.journal.finish(name, network.graph(), loss)
        return self.train(name, graph, steps, rate)  # read back, as a resumed run will have it


def _quickest_type(graph: Graph) -> tf.DType:
    """TensorFlow's depthwise layers are slower in bfloat16, and it lacks that for some other operators."""
    is_plain = all(
        op.kind in _PLAIN_KINDS or "POOL" in op.kind or definition_of(op).elementwise for op in graph.ops
    )
    return tf.bfloat16 if is_plain and has_bfloat16() else tf.float32


def usual_rate(steps: int, scale: float) -> float:
    """Steps add up like a random walk, so this moves the weights equally far in any long run."""
    return float(scale / np.sqrt(max(steps, 900)))
