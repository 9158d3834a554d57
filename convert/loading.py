"""The way every command opens a MODEL."""

from dataclasses import replace
from pathlib import Path

from ..common.console import note
from ..common.preprocessing import Preprocessing
from ..tasks.options import TaskOptions
from ..tasks.task import Data
from .describing import Labels, with_learnt_task, with_task
from .graph.ir import Graph
from .importers.opening import open_source
from .importers.source import GraphSource, Source


def load_graph(
    model: str | Path,
    calibration: Data | None = None,
    preprocessing: Preprocessing | None = None,
    *,
    task: TaskOptions | str | None = None,
    labels: Labels | None = None,
    data: Data | None = None,
    check: bool = True,
) -> Graph:
    """The model as a graph whose metadata holds its task. `calibration` quantizes a float model.

    A .tflite keeps its types. Another format stays float, unless it pins its own int8 scales.
    `data` is what the model is about to take, which may show that it takes a series.
    Without `check`, the result is not compared with its source: for a model that is only to be timed.
    """
    source = open_source(model)
    graph = with_task(
        source.graph(), task, labels, preprocessing, data if calibration is None else calibration
    )
    if calibration is not None or not isinstance(source, GraphSource):
        graph = _converted(graph, source, calibration, check)
    return with_learnt_task(graph, calibration)


def _converted(graph: Graph, source: Source, calibration: Data | None, check: bool) -> Graph:
    # Imported late: the commands that take a ready .tflite start faster without these.
    from .detectors import with_post_process, without_post_process
    from .quantization.quantizer import quantize_graph
    from .rewrites.pins import has_pins
    from .stages import calibration_samples, check_accuracy, float_graph, needs_conversion

    if not needs_conversion(graph):
        note(f"{graph.name} is already quantized, so --calibration does not change its weights or scales.")
        return graph
    graph, _ = float_graph(graph, source, strict=calibration is not None, verify=check)
    if calibration is None and not has_pins(graph):
        return graph
    samples = None if calibration is None else calibration_samples(graph, calibration)
    graph = samples.graph if samples else graph
    body = without_post_process(graph)
    calibrated = quantize_graph(body, samples and replace(samples, graph=body))
    if check:
        check_accuracy(body, calibrated.quantized.graph, calibrated, samples)
    return with_post_process(calibrated.quantized.graph, graph)
