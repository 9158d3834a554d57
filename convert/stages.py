"""The steps that `convert` shares with the commands that convert on the way."""

from dataclasses import replace

import numpy as np

from ..common.console import note, warn
from ..common.errors import EdgesmithError
from ..common.preprocessing import Preprocessing, dequantize
from ..tasks.labels import labels_from_metadata
from .accuracy import Agreement, agreement, class_targets, layer_errors
from .graph.checking import check_graph, find_problems
from .graph.folding import simplify
from .graph.ir import Graph
from .graph.limits import runs_in_tflm
from .graph.operators.weighted import WEIGHTED
from .importers.source import GraphSource, Source, require_finite
from .input_range import check_input_range
from .quantization.quantizer import Calibration
from .rewrites.pins import as_float_graph, float_layers
from .rewrites.pipeline import tidy, with_index_inputs
from .samples import Batch, Data, Samples, as_dataset
from .verification import check_against_source

CALIBRATION_SAMPLES = 1000
_FEW_SAMPLES = 20
_POOR_SIGNAL_DB = 15.0
_POOR_AGREEMENT = 0.9
_LOST_SIGNAL_DB = 3.0  # as when a classifier that is sure of itself changes one answer in four


def float_graph(
    graph: Graph, source: Source, strict: bool = True, verify: bool = True
) -> tuple[Graph, float | None]:
    """The tidied float graph, and its difference from the source.

    Unless `strict`, a graph that cannot run is returned as it is, for `inspect` to explain.
    """
    if isinstance(source, GraphSource) and any(tensor.quantization for tensor in graph.tensors()):
        check_graph(graph)  # names a hybrid model as one
    graph = simplify(as_float_graph(graph))
    if not strict and find_problems(graph):
        return graph, None
    for op in graph.ops:
        if op.kind in WEIGHTED:
            for tensor in filter(None, op.inputs):
                require_finite(op.name, tensor.data)
    graph = tidy(check_graph(graph))
    return graph, check_against_source(graph, source) if verify else None


def calibration_samples(graph: Graph, data: Data, limit: int = CALIBRATION_SAMPLES) -> Samples:
    """Their graph states how pictures were fed, so that every later stage does the same."""
    dataset, graph = as_dataset(data, "train"), with_index_inputs(graph)
    if len(dataset) > limit:
        note(f"Calibrating on {limit:,} of {len(dataset):,} samples.")
    elif len(dataset) < _FEW_SAMPLES:
        warn(f"{len(dataset)} calibration samples may miss what other inputs reach. Give 100 or more.")
    stated = Preprocessing.from_metadata(graph.metadata) or Preprocessing()
    if dataset.holds_pictures and not stated.mean:
        note("The model is given pixels 0-255. If it was trained on other values, state --mean and --std.")
        graph = replace(
            graph, metadata=graph.metadata | Preprocessing((0.0,), (1.0,), stated.bgr).to_metadata()
        )
    samples = Samples(dataset.subset(limit), graph)
    if all(np.ptp(values.astype(np.float32)) == 0 for values in samples.draw(64)):
        raise EdgesmithError(
            f"The samples in {dataset.path} hold one value throughout, which sets no range.",
            "Calibrate on real inputs.",
        )
    check_input_range(samples)
    return samples


def evaluation_samples(graph: Graph, converted: Graph, data: Data) -> Samples:
    """Pictures are fed to `graph` as the board will feed them to `converted`."""
    dataset, x = as_dataset(data, "test"), converted.inputs[0]
    stated = Preprocessing.from_metadata(graph.metadata) or Preprocessing()
    if dataset.holds_pictures and not stated.mean and x.scale:
        limits = np.iinfo(x.dtype)
        low, high = dequantize(np.array([limits.min, limits.max]), x).tolist()
        note(f"Pixels 0-255 are taken to span {low:.3g} to {high:.3g}, the input's range; see --mean, --std.")
        std = 255 / (high - low)
        graph = replace(
            graph, metadata=graph.metadata | Preprocessing((-low * std,), (std,), stated.bgr).to_metadata()
        )
    samples = Samples(dataset, graph)
    if class_targets(samples) is None:
        note(f"{dataset.path} has no class labels for the model's output, so accuracy is not measured.")
    elif dataset.class_names and not labels_from_metadata(graph.metadata):
        note("The model has no labels, so classes are numbered in the sorted order of their names.")
    check_input_range(samples)
    return samples


def needs_conversion(graph: Graph) -> bool:
    """False for a model that is all integer, and that tflite-micro runs."""
    return bool(float_layers(graph)) or not all(map(runs_in_tflm, check_graph(graph).ops))


def check_accuracy(
    reference: Graph,
    converted: Graph,
    calibrated: Calibration,
    samples: Samples | None,
    keep_poor: bool = False,
) -> Agreement:
    """Compare int8 with float, and name the layer at fault if they are far apart.

    A model whose error on real samples is about as large as its output is refused, unless `keep_poor`.
    """
    batch = samples.draw(64) if samples else _spanning_inputs(converted)
    close = agreement(reference, converted, batch)
    sign = None
    if close.signal_db < _POOR_SIGNAL_DB:
        sign = f"the output's signal is only {close.signal_db:.1f} dB above its error"
    elif close.same_class is not None and close.same_class < _POOR_AGREEMENT:
        sign = f"they pick the same class for only {close.same_class:.0%} of samples"
    if sign and not close.within_rounding and (layers := layer_errors(calibrated.quantized, batch)):
        worst = min(layers, key=lambda layer: layer.own_db)
        cause = f"int8 is far from float: {sign}. Most is lost in layer {worst.name!r} ({worst.kind})."
        if samples and close.signal_db < _LOST_SIGNAL_DB and not keep_poor:
            raise EdgesmithError(
                cause,
                "docs/quantization.md says what helps. `edgesmith convert --keep-poor` writes it anyway, "
                "and --eval then shows every layer.",
            )
        warn(f"{cause} --eval shows every layer, and docs/quantization.md what helps.")
    for output in close.drowned if samples else ():
        warn(
            f"The output {output!r} mixes large and small values under one int8 scale, which rounds the "
            "small ones away. Make them separate outputs, or bring them to similar sizes."
        )
    return close


def _spanning_inputs(graph: Graph) -> Batch:
    """For a model that pins its own scales: random levels of each input."""
    random = np.random.default_rng(0)
    return [
        dequantize(random.integers(-128, 128, (8, *x.shape)), x)
        if x.scale
        else np.zeros((8, *x.shape), x.dtype)
        for x in graph.inputs
    ]
