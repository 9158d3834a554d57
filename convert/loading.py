"""The way every command opens a MODEL."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ..common.console import note
from ..common.preprocessing import Preprocessing, settle_preprocessing
from .graph.ir import Graph
from .importers.opening import open_source
from .importers.source import GraphSource

if TYPE_CHECKING:
    from .samples import Data


def load_graph(
    model: str | Path,
    calibration: "Data | None" = None,
    preprocessing: Preprocessing | None = None,
    *,
    check: bool = True,
) -> Graph:
    """The model as a graph whose metadata holds its preprocessing. `calibration` quantizes a float model.

    A .tflite keeps its types. Another format stays float, unless it pins its own int8 scales.
    Without `check`, the result is not compared with its source: for a model that is only to be timed.
    """
    source = open_source(model)
    if calibration is None and isinstance(source, GraphSource):
        return with_preprocessing(source.graph(), preprocessing)

    # Imported late: the commands that take a ready .tflite start faster without these.
    from .quantization.quantizer import quantize_graph
    from .rewrites.pins import has_pins
    from .stages import calibration_samples, check_accuracy, float_graph, needs_conversion

    graph = with_preprocessing(source.graph(), preprocessing)
    if not needs_conversion(graph):
        note(f"{graph.name} is already quantized, so --calibration is not used.")
        return graph
    graph, _ = float_graph(graph, source, strict=calibration is not None, verify=check)
    if calibration is None and not has_pins(graph):
        return graph
    samples = None if calibration is None else calibration_samples(graph, calibration)
    calibrated = quantize_graph(samples.graph if samples else graph, samples)
    if check:
        check_accuracy(graph, calibrated.quantized.graph, calibrated, samples)
    return calibrated.quantized.graph


def with_preprocessing(graph: Graph, stated: Preprocessing | None) -> Graph:
    settled = settle_preprocessing(graph.metadata, stated)
    return replace(graph, metadata=graph.metadata | (settled.to_metadata() if settled else {}))
