"""Pictures, ready for any capsule network to learn from."""

from typing import Any

import numpy as np

from ..training.task import Task
from .examples import Examples
from .presets import Architecture

CALIBRATION_PICTURES = 24


class Pictures:
    def __init__(self, examples: Examples, flip: bool) -> None:
        self.examples, self.flip = examples, flip
        self.samples, self.largest_batch = len(examples.training), examples.largest_batch
        self.validation = examples.validation

    def identity(self) -> str:
        return self.examples.identity()

    def calibration(self) -> np.ndarray:
        return self.examples.inputs(self.examples.training[:CALIBRATION_PICTURES])

    def build(self, architecture: Architecture) -> tuple[Any, Any, Task]:
        from .network import build_network
        from .task import prepare

        network = build_network(architecture, len(self.examples.labels), self.examples.shape)
        return network, *prepare(network, architecture, self.examples, self.flip)
