"""The steps that `convert` shares with the commands that convert on the way."""

from dataclasses import replace

import numpy as np

from ..common.console import note, warn
from ..common.data import Dataset
from ..common.errors import EdgesmithError
from ..common.preprocessing import Preprocessing, dequantize
from ..tasks.task import Data, Task
from .accuracy import Agreement, agreement
from .building import INT16
from .describing import with_task
from .detectors import without_post_process
from .graph.checking import check_graph, find_problems
from .graph.fixed_point import integer_range
from .graph.folding import simplify
from .graph.hybrid import with_float_weights
from .graph.ir import Graph
from .graph.limits import runs_in_tflm
from .graph.operators.weighted import WEIGHTED
from .importers.source import GraphSource, Source, require_finite
from .input_range import check_input_range
from .quantization.calibration import Calibration
from .quantization.diagnosis import LayerError, layer_errors, worst_layer
from .rewrites.integer_types import with_index_inputs
from .rewrites.pins import as_float_graph, float_layers, is_partly_quantized
from .rewrites.pipeline import tidy
from .samples import Batch, Samples
from .verification import check_against_source

CALIBRATION_SAMPLES = 1000
_FEW_SAMPLES = 20
_SPOT_SAMPLES = 64
_LOST_SIGNAL_DB = 3.0  # as when a classifier that is sure of itself changes one answer in four


def float_graph(
    graph: Graph, source: Source, strict: bool = True, verify: bool = True
) -> tuple[Graph, float | None]:
    """The tidied float graph, and its difference from the source.

    Unless `strict`, a graph that cannot run is returned as it is, for `inspect` to explain.
    """
    if isinstance(source, GraphSource) and is_partly_quantized(graph):
        graph = check_graph(with_float_weights(simplify(graph)))
        if any(is_partly_quantized(inner) for op in graph.ops for inner in op.subgraphs):
            graph = as_float_graph(graph)  # a loop's own ranges are dropped, so it no longer clips
        source = GraphSource(graph)
    graph = simplify(as_float_graph(graph))
    if not strict and find_problems(graph):
        return graph, None
    for op in graph.all_ops():
        if op.kind in WEIGHTED:
            for tensor in filter(None, op.inputs):
                require_finite(op.name, tensor.data)
    graph = tidy(check_graph(graph))
    return graph, check_against_source(graph, source) if verify else None


def calibration_samples(graph: Graph, data: Data, limit: int = CALIBRATION_SAMPLES) -> Samples:
    """Their graph states how pictures were fed, so that every later stage does the same."""
    dataset, graph = Task.of(graph).open(data, "train"), with_index_inputs(graph)
    stated = Preprocessing.from_metadata(graph.metadata) or Preprocessing()
    if dataset.holds_pictures and not stated.mean:
        note("The model is given pixels 0-255. If it was trained on other values, state --mean and --std.")
        graph = with_task(graph, preprocessing=Preprocessing((0.0,), (1.0,), stated.bgr))
    task = Task.of(graph)
    if task.stream:
        note(task.stream.describe())
    dataset = task.input.for_calibration(dataset, limit)
    if len(dataset) > limit:
        note(f"Calibrating on {limit:,} of {len(dataset):,} samples.")
    elif len(dataset) < _FEW_SAMPLES:
        warn(f"{len(dataset)} calibration samples may miss what other inputs reach. Give 100 or more.")
    samples = Samples(dataset, graph).subset(limit)
    if all(np.ptp(values.astype(np.float32)) == 0 for values in samples.draw(64)):
        raise EdgesmithError(
            f"The samples in {dataset.path} hold one value throughout, which sets no range.",
            "Calibrate on real inputs.",
        )
    check_input_range(samples)
    return samples


def with_input_range(graph: Graph, converted: Graph, dataset: Dataset) -> Graph:
    """Pictures are fed to `graph` as the board will feed them to `converted`."""
    picture = Task.of(replace(converted, metadata=graph.metadata)).picture
    if dataset.holds_pictures and picture and not picture.preprocessing.mean:
        note(picture.describe())
        return with_task(graph, preprocessing=picture.scaling)
    return graph


def evaluation_samples(graph: Graph, converted: Graph, data: Data) -> Samples:
    graph = replace(graph, metadata=graph.metadata | converted.metadata)
    task = Task.of(graph)
    dataset = task.open(data, "test")
    task.input.batches(dataset, 1)  # refuses data of another kind
    graph = with_input_range(with_task(graph, task.for_scoring(dataset)), converted, dataset)
    samples = Samples(task.input.for_calibration(dataset, _SPOT_SAMPLES), graph, dataset)
    check_input_range(samples)
    return samples


def needs_conversion(graph: Graph) -> bool:
    """False for a model that tflite-micro runs, and that is integer but for functions that int16 lacks."""
    is_wide = any(tensor.dtype == INT16 for op in graph.ops for tensor in op.outputs)
    in_float = [op for op in float_layers(graph) if op.kind in WEIGHTED or not is_wide]
    return bool(in_float) or not all(map(runs_in_tflm, check_graph(graph).ops))


def check_accuracy(
    reference: Graph,
    converted: Graph,
    calibrated: Calibration,
    samples: Samples | None,
    keep_poor: bool = False,
    advice: str = "`edgesmith convert --eval` shows every layer.",
) -> tuple[Agreement, list[LayerError]]:
    """Compare the quantized model with float. If they are far apart, rank the layers and name the worst.

    A model whose error on real samples is about as large as its output is refused, unless `keep_poor`.
    """
    batch = samples.draw_trial(64) if samples else _spanning_inputs(converted)
    close = agreement(without_post_process(reference), without_post_process(converted), batch)
    layers = layer_errors(calibrated.quantized, batch) if close.is_poor else []
    if layers:
        worst = worst_layer(layers)
        classes = (
            "" if close.same_class is None else f", and {close.same_class:.0%} of samples keep their class"
        )
        place = (
            f"the input {worst.name!r}" if worst.kind == "input" else f"layer {worst.name!r} ({worst.kind})"
        )
        cause = (
            f"The quantized model is far from float: its signal is {close.signal_db:.1f} dB above its error"
            f"{classes}. Most is lost in {place}, which alone leaves {worst.own_db:.1f} dB."
        )
        advice = f"{advice} docs/quantization.md says what else helps.".strip()
        if samples and close.signal_db < _LOST_SIGNAL_DB and not keep_poor:
            raise EdgesmithError(cause, f"{advice} `edgesmith convert --keep-poor` writes it anyway.")
        warn(f"{cause} {advice}")
    for output in close.drowned if samples else ():
        warn(
            f"The output {output!r} mixes large and small values under one scale, which rounds the "
            "small ones away. Make them separate outputs, or bring them to similar sizes."
        )
    return close, layers


def _spanning_inputs(graph: Graph) -> Batch:
    """For a model that pins its own scales: random levels of each input."""
    random = np.random.default_rng(0)
    return [
        dequantize(random.integers(*integer_range(x.dtype), (8, *x.shape), endpoint=True), x)
        if x.scale
        else np.zeros((8, *x.shape), x.dtype)
        for x in graph.inputs
    ]
