"""What the float graph's tensors hold over the calibration samples, gathered in one pass."""

from collections.abc import Iterator, Sequence

import numpy as np

from ...common.errors import EdgesmithError
from ..graph.interpreter import Interpreter
from ..graph.ir import Graph, Tensor
from ..samples import Samples
from .gates import gate_floors

# A float's sign, exponent and first four fraction bits make a histogram that needs no range beforehand.
_DROPPED_BITS = 19
_BINS = 1 << (32 - _DROPPED_BITS)
BIN_CENTRES = ((np.arange(_BINS, dtype=np.uint32) << _DROPPED_BITS) | 1 << _DROPPED_BITS - 1).view(np.float32)
_MAX_COUNTED = 1 << 14  # values of one sample

OUTLIER_FACTOR = 4.0


class Statistics:
    """Of one tensor."""

    def __init__(self) -> None:
        self._lows: list[np.ndarray] = []
        self._highs: list[np.ndarray] = []
        self.histogram = np.zeros(_BINS, np.int64)

    def observe(self, values: np.ndarray) -> None:
        rows = values.reshape(len(values), -1)
        self._lows.append(rows.min(axis=1))
        self._highs.append(rows.max(axis=1))
        if rows.shape[1] > _MAX_COUNTED:
            rows = rows[:, np.random.default_rng(len(self._lows)).integers(rows.shape[1], size=_MAX_COUNTED)]
        bins = np.ascontiguousarray(rows).view(np.uint32).ravel() >> _DROPPED_BITS
        self.histogram += np.bincount(bins, minlength=_BINS)

    @property
    def extremes(self) -> tuple[float, float]:
        return float(np.concatenate(self._lows).min()), float(np.concatenate(self._highs).max())

    @property
    def usual_extremes(self) -> tuple[float, float]:
        """Without the few samples that reach several times as far as all the others."""
        lows, highs = np.concatenate(self._lows), np.concatenate(self._highs)
        usual = ~are_outliers(np.maximum(-lows, highs))
        return float(lows[usual].min()), float(highs[usual].max())


class SoftmaxStatistics(Statistics):
    """Scores far below the best of their row all come out as zero, so they need no range."""

    def __init__(self, beta: float) -> None:
        super().__init__()
        self._beta = beta

    def observe(self, values: np.ndarray) -> None:
        reach = np.float32(np.log(512 * values.shape[-1]) / self._beta)
        super().observe(np.maximum(values, values.max(axis=-1, keepdims=True) - reach))


def are_outliers(peaks: np.ndarray) -> np.ndarray:
    usual = np.quantile(peaks, 0.95, method="lower")
    return (peaks > OUTLIER_FACTOR * usual) & (usual > 0)


def gather_statistics(graph: Graph, tensors: Sequence[Tensor], samples: Samples) -> dict[Tensor, Statistics]:
    readers, statistics = graph.consumers(), {}
    for tensor in tensors:
        match readers[tensor]:
            case [op] if op.kind == "SOFTMAX" and op.option("beta") > 0 and tensor not in graph.outputs:
                statistics[tensor] = SoftmaxStatistics(op.option("beta"))
            case _:
                statistics[tensor] = Statistics()
    for tensor, values in _values(graph, tensors, samples, "Calibrating"):
        statistics[tensor].observe(values)
    producers = graph.producers()
    for tensor in tensors:
        if not np.isfinite(statistics[tensor].extremes).all():
            name = producers.get(tensor, tensor).name
            raise EdgesmithError(
                f"Layer {name!r} gives NaN or infinity on the calibration data.",
                "Check that the data has the range that the model was trained on.",
            )
    return statistics


def channel_peaks(graph: Graph, tensors: Sequence[Tensor], samples: Samples) -> dict[Tensor, np.ndarray]:
    """The greatest magnitude in each channel. An outlying sample is scaled down to the others first."""
    found: dict[Tensor, list[np.ndarray]] = {tensor: [] for tensor in tensors}
    for tensor, values in _values(graph, tensors, samples, "Measuring channels"):
        magnitudes = np.abs(values, out=values)
        while magnitudes.ndim > 2:  # an outer axis at a time is the quick way round
            magnitudes = magnitudes.max(axis=1)
        found[tensor].append(magnitudes)
    return {tensor: _tamed(np.concatenate(parts)).max(axis=0) for tensor, parts in found.items()}


def _values(
    graph: Graph, tensors: Sequence[Tensor], samples: Samples, description: str
) -> Iterator[tuple[Tensor, np.ndarray]]:
    interpreter, floors = Interpreter(graph), gate_floors(graph)
    for batch in samples.batches(description):
        for tensor, values in interpreter.tensors(batch, tensors).items():
            yield tensor, np.maximum(values, floors[tensor], out=values) if tensor in floors else values


def _tamed(rows: np.ndarray) -> np.ndarray:
    peaks = rows.max(axis=1)
    wild = are_outliers(peaks)
    rows[wild] *= peaks[~wild].max() / peaks[wild, None]
    return rows
