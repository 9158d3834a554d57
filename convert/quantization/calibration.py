"""From samples to ranges, and from ranges to a quantized graph."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np

from ...common.errors import EdgesmithError
from ..accuracy import Agreement, RealValued, agreement
from ..building import FLOAT32
from ..graph.checking import Problem, find_problems, refusal
from ..graph.ir import Graph, Quantization, Tensor
from ..graph.limits import runs_in_tflm
from ..graph.operators.definition import fixed_scale
from ..rewrites.pins import has_pins
from ..samples import Batch, Samples, pixel_range
from .biases import correct_biases, float_levels
from .emission import Quantized, integer_graph
from .plan import compared_tensors, plan_operators, scale_owners
from .ranges import Range, choose_ranges
from .rounding import round_weights
from .scales import assign_scales
from .statistics import Statistics, gather_statistics
from .subgraphs import inner_ranges, kept_states
from .widths import Wide, wide_tensors

_TRIAL_SAMPLES = 128
_TRIAL_BYTES = 256 << 20
_SCORE_REACH = 6.0  # a score further below the best has a probability under 1/256
_HEADROOM = 2.0  # 16 bits can spare one for values that calibration did not meet


@dataclass(frozen=True)
class Calibration:
    """A float graph that is ready for int8, with the scales that were chosen for it."""

    graph: Graph
    ranges: dict[Tensor, Range]
    scales: dict[Tensor, Quantization]  # in int8, of the wide tensors too
    quantized: Quantized
    wide: Wide = field(default_factory=dict)


def with_ranges(
    graph: Graph, ranges: dict[Tensor, Range], wide: Wide | None = None, keep_grid: bool = False
) -> Calibration:
    """`keep_grid` is for weights that were rounded before, as they are in a graph with pins."""
    plan = plan_operators(graph)
    scales = assign_scales(plan, ranges)
    wide = wide_tensors(plan, {**(wide or {}), **kept_states(plan, ranges)})

    def inner(subgraph: Graph, inner_wide: Wide) -> Graph:
        return with_ranges(subgraph, ranges, inner_wide).quantized.graph

    quantized = integer_graph(graph, plan, scales, ranges, wide, keep_grid or has_pins(graph), inner)
    _require_tflm(quantized.graph)
    return Calibration(graph, ranges, scales, quantized, wide)


class Calibrator:
    """Measures a graph once, and then quantizes it in as many ways as are asked for.

    `pinned` has the tensors that the source model held in 16 bits. `rounds_with_care` takes longer.
    """

    def __init__(self, graph: Graph, samples: Samples, pinned: Wide, rounds_with_care: bool = False) -> None:
        self.graph, self.plan, self._pinned = graph, plan_operators(graph), pinned
        measured = _measured_tensors(self.plan)
        statistics = gather_statistics(graph, list(measured), samples)
        stated = _picture_range(graph, samples, statistics) | inner_ranges(graph, samples)
        self._ranges = {
            robust: {
                measured[x]: span for x, span in choose_ranges(graph, self.plan, statistics, robust).items()
            }
            | stated
            for robust in (True, False)
        }
        self.peaks = {x: _HEADROOM * max(-low, high) for x, (low, high) in self._ranges[False].items()}
        self.peaks |= {op.output: 1.0 for op in self.plan.ops if op.kind in ("LOGISTIC", "TANH", "SOFTMAX")}

        drawn = samples.draw_trial(
            min(_TRIAL_SAMPLES, max(32, Samples.fitting(_TRIAL_BYTES, list(measured))))
        )
        has_state = any(op.has_state for op in graph.ops)  # then the samples are consecutive runs
        self._fitting, self.trial = (
            (drawn, drawn) if has_state or len(drawn[0]) < 2 else ([x[k::2] for x in drawn] for k in (1, 0))
        )
        self._levels = float_levels(graph, self._fitting) if len(drawn[0]) >= 8 and not has_state else None
        self._rounded = round_weights(graph, self._fitting) if rounds_with_care else graph
        self._method = (True, False)

    def best(self, wide: Collection[Tensor] = ()) -> Calibration:
        """No method suits every model, so each is tried on samples that it was not fitted to."""
        methods = [(True, False), (False, False), *([(False, True), (True, True)] if self._levels else [])]
        candidates = [self._build(wide, *method) for method in methods]
        expected = _trial_results(self.graph, self.trial)
        errors = [_trial_error(_trial_results(x.quantized.graph, self.trial), expected) for x in candidates]
        self._method = methods[int(np.argmin(errors))]
        return candidates[int(np.argmin(errors))]

    def build(self, wide: Collection[Tensor]) -> Calibration:
        """By the method that was last found best."""
        return self._build(wide, *self._method)

    def agreement(self, calibrated: Calibration) -> Agreement:
        return agreement(self.graph, calibrated.quantized.graph, self.trial)

    def _build(self, wide: Collection[Tensor], robust: bool, corrects_biases: bool) -> Calibration:
        peaks = {tensor: self.peaks[tensor] for tensor in wide} | dict(self._pinned)
        calibrated = with_ranges(self._rounded, self._ranges[robust], peaks, keep_grid=bool(self._pinned))
        if corrects_biases and self._levels:
            correct_biases(calibrated.quantized, self._levels, self._fitting)
        return replace(
            calibrated, graph=self.graph, quantized=replace(calibrated.quantized, source=self.graph)
        )


def _measured_tensors(plan: Graph) -> dict[Tensor, Tensor]:
    """The tensors to observe, each with the one whose range it gives: itself, or its variable."""
    fixed = {op.output for op in plan.ops if fixed_scale(op)}
    owners = dict.fromkeys(scale_owners(plan).values())
    measured = {t: t for t in owners if t.dtype == FLOAT32 and t.data is None and not t.is_variable}
    states = {op.input() for op in plan.ops if op.kind == "ASSIGN_VARIABLE" and op.input().dtype == FLOAT32}
    reads = {op.output: op.input() for op in plan.ops if op.kind == "READ_VARIABLE" and op.input() in states}
    return {tensor: owner for tensor, owner in (measured | reads).items() if tensor not in fixed}


def _picture_range(
    graph: Graph, samples: Samples, statistics: dict[Tensor, Statistics]
) -> dict[Tensor, Range]:
    """Every pixel value gets a level of its own, whether or not the samples hold it."""
    picture, stated = graph.inputs[0], pixel_range(graph)
    if stated is None or picture not in statistics:
        return {}
    (low, high), margin = statistics[picture].extremes, (stated[1] - stated[0]) / 255
    agrees = stated[0] - margin <= low and high <= stated[1] + margin and high - low > 64 * margin
    return {picture: stated} if agrees or samples.dataset.holds_pictures else {}


def _trial_results(graph: Graph, batch: Batch) -> list[np.ndarray]:
    tensors, are_scores = compared_tensors(graph)
    return compared_rows(RealValued(replace(graph, outputs=tensors))(batch), are_scores)


def compared_rows(results: list[np.ndarray], are_scores: list[bool]) -> list[np.ndarray]:
    """One row a sample for each output. A softmax is read at its scores, which show errors that it hides."""
    return [
        (np.maximum(x - x.max(axis=-1, keepdims=True), -_SCORE_REACH) if is_scores else x).reshape(len(x), -1)
        for x, is_scores in zip(results, are_scores, strict=True)
    ]


def _trial_error(actual: list[np.ndarray], expected: list[np.ndarray]) -> float:
    """Relative to each output's size. Roots are averaged, so that one odd sample does not decide."""
    total = 0.0
    for got, wanted in zip(actual, expected, strict=True):
        sizes, errors = (np.linalg.norm(rows.astype(np.float64), axis=1) for rows in (wanted, got - wanted))
        total += float(np.sqrt(errors / (np.maximum(sizes, np.median(sizes)) + 1e-30)).mean())
    return total


def _require_tflm(graph: Graph) -> None:
    if problems := find_problems(graph):
        raise refusal(graph, problems)
    if lacking := [
        Problem(op, ["tflite-micro lacks it in int8."]) for op in graph.ops if not runs_in_tflm(op)
    ]:
        raise EdgesmithError(refusal(graph, lacking).cause, "Replace them in the source model.")
