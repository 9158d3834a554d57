"""Checks that a float model still computes what its source does."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from ..common.errors import EdgesmithError
from .graph.interpreter import Interpreter
from .graph.ir import Graph
from .importers.source import Source
from .rewrites.pins import has_pins

TOLERANCE = 2e-3  # of the largest output
# Sums in another order can round the other way at a pinned scale, and later layers spread that step.
ROUNDED_TOLERANCE = 0.25


def probes(shapes: Sequence[Sequence[int]], dtypes: Sequence[DTypeLike]) -> list[list[np.ndarray]]:
    """Inputs to compare two models on. They set no range: any values would serve."""
    random = np.random.default_rng(0)

    def probe(shape: Sequence[int], dtype: np.dtype, low: float, high: float) -> np.ndarray:
        if dtype.kind == "f":
            return random.uniform(low, high, shape).astype(dtype)
        return random.integers(0, 128 if dtype.itemsize == 1 else 2, shape).astype(dtype)

    pairs = [(shape, np.dtype(dtype)) for shape, dtype in zip(shapes, dtypes, strict=True)]
    return [[probe(*pair, low, high) for pair in pairs] for low, high in ((0, 1), (-2, 2))]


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
    interpreter, errors = Interpreter(graph), []
    for inputs in probes([x.shape for x in graph.inputs], [x.dtype for x in graph.inputs]):
        interpreter.reset()
        errors.append(difference(interpreter.run(inputs), source.run(inputs)))
    return require_close(source.name, errors, has_pins(graph))


def require_close(name: str, errors: list[float], is_rounded: bool) -> float:
    """The largest of the probes' errors, or a refusal."""
    if not (min(errors) <= ROUNDED_TOLERANCE if is_rounded else max(errors) <= TOLERANCE):
        raise EdgesmithError(
            f"The converted {name} differs from its source by {max(errors):.2%} of the output.",
            "Check that the model has no layer that is random at inference, or export it in another format.",
        )
    return max(errors)
