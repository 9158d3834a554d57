"""The latency of a network that is still in Keras, which is what tuning asks for."""

from pathlib import Path
from typing import Any

import numpy as np

from ..convert.loading import load_graph
from ..firmware_gen.targets.board import DEFAULT_BOARD, BoardSpec
from .estimate import estimate_latency


def estimate_network_ms(
    network: Any, samples: np.ndarray, board: str | Path | BoardSpec = DEFAULT_BOARD
) -> float:
    """Quantize `network` on `samples`, compile it, and time one inference on the virtual board."""
    return estimate_latency(load_graph(network, samples, check=False), board).ms
