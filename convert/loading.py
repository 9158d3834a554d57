"""The way every command opens a MODEL."""

from dataclasses import replace
from pathlib import Path

from ..common.preprocessing import Preprocessing, settle_preprocessing
from ..common.zoo import resolve_model
from .graph.ir import Graph
from .graph.reader import read_tflite


def load_graph(
    model: str | Path, calibration: Path | None = None, preprocessing: Preprocessing | None = None
) -> Graph:
    """The model as a graph whose metadata holds its preprocessing. `calibration` quantizes a float model."""
    path = resolve_model(model)
    graph = read_tflite(path.read_bytes(), path.stem)
    settled = settle_preprocessing(graph.metadata, preprocessing)
    return replace(graph, metadata=graph.metadata | (settled.to_metadata() if settled else {}))
