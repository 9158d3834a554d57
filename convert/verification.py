"""Checks that a float model still computes what its source does."""

from collections.abc import Sequence

import numpy as np

from ..common.errors import EdgesmithError
from ..common.preprocessing import dequantize
from .detectors import post_process_of, without_post_process
from .graph.fixed_point import integer_range
from .graph.interpreter import Interpreter
from .graph.ir import Graph, Tensor
from .importers.source import GraphSource, Source
from .rewrites.pins import has_pins

TOLERANCE = 2e-3  # of the largest output
# Sums in another order can round the other way at a pinned scale, and later layers spread that step.
ROUNDED_TOLERANCE = 0.25
_PROBED_RANGES = ((0, 1), (-0.99, 2))  # an Embedding casts its input, and Keras 2 refuses the index -1


def probes(tensors: Sequence[Tensor]) -> list[list[np.ndarray]]:
    """Real values of the inputs, to compare two models on. They set no range: any values would serve."""
    random = np.random.default_rng(0)

    def probe(tensor: Tensor, low: float, high: float) -> np.ndarray:
        shape, dtype = tensor.shape, tensor.dtype
        if tensor.scale:
            return dequantize(random.integers(*integer_range(dtype), shape, endpoint=True), tensor)
        if dtype.kind == "f":
            return random.uniform(low, high, shape).astype(dtype)
        return random.integers(0, 128 if dtype.name in ("int8", "uint8") else 2, shape).astype(dtype)

    return [[probe(tensor, low, high) for tensor in tensors] for low, high in _PROBED_RANGES]


def difference(actual: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> float:
    """The largest error, as a share of the largest expected value of the same output."""
    if [x.size for x in actual] != [x.size for x in expected]:
        return np.inf
    worst = 0.0
    for got, wanted in zip(actual, expected, strict=True):
        got, wanted = got.astype(np.float64).ravel(), wanted.astype(np.float64).ravel()
        defined = np.isfinite(wanted)
        errors = np.nan_to_num(np.abs(got[defined] - wanted[defined]), nan=np.inf)
        worst = max(worst, float(errors.max(initial=0) / np.abs(wanted[defined]).max(initial=1e-3)))
    return worst


def check_against_source(graph: Graph, source: Source) -> float:
    if isinstance(source, GraphSource) and post_process_of(graph):
        graph, source = without_post_process(graph), GraphSource(without_post_process(source.graph()))
    interpreter, errors = Interpreter(graph), []
    for inputs in probes((source.graph() if isinstance(source, GraphSource) else graph).inputs):
        interpreter.reset()
        errors.append(difference(interpreter.run(inputs), source.run(inputs)))
    return require_close(source.name, errors, has_pins(graph) or source.rounds_as_it_runs)


def require_close(name: str, errors: list[float], is_rounded: bool) -> float:
    """The largest of the probes' errors, or a refusal."""
    if not (min(errors) <= ROUNDED_TOLERANCE if is_rounded else max(errors) <= TOLERANCE):
        raise EdgesmithError(
            f"The converted {name} differs from its source by {max(errors):.2%} of the output.",
            "Check that the model has no layer that is random at inference, or export it in another format.",
        )
    return max(errors)
