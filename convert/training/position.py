"""How far a run has come. No TensorFlow here."""

import math
from dataclasses import dataclass, field

import numpy as np


@dataclass
class Position:
    """All that a run needs to go on, beside the optimizer's state."""

    step: int = 0
    rate_factor: float = 1.0
    best_loss: float = math.inf
    best: list[np.ndarray] = field(default_factory=list)  # the state that gave it
