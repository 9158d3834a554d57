"""Post-training quantization, top to bottom."""

from dataclasses import dataclass, replace

import numpy as np

from ...common.errors import EdgesmithError
from ..accuracy import RealValued
from ..building import FLOAT32
from ..graph.checking import Problem, check_graph, find_problems, refusal
from ..graph.ir import Graph, Op, Quantization, Tensor
from ..graph.limits import runs_in_tflm
from ..graph.operators.definition import fixed_scale
from ..rewrites import int8_forms
from ..rewrites.driver import Rewriter, rewrite
from ..rewrites.layout import plain_reshape
from ..rewrites.pins import has_pins
from ..rewrites.pipeline import prepare_for_int8, with_output_names
from ..samples import Batch, Samples, pixel_range
from ..weights import is_weighted
from .biases import correct_biases, float_levels
from .emission import Quantized, emit
from .equalization import equalize
from .parameters import existing_steps
from .plan import compared_tensors, plan_operators, scale_owners
from .ranges import Range, choose_ranges
from .scales import assign_scales
from .statistics import Statistics, gather_statistics

_TRIAL_SAMPLES = 128
_TRIAL_BYTES = 256 << 20
_SCORE_REACH = 6.0  # a score further below the best has a probability under 1/256


@dataclass(frozen=True)
class Calibration:
    """A float graph that is ready for int8, with the scales that were chosen for it."""

    graph: Graph
    ranges: dict[Tensor, Range]
    scales: dict[Tensor, Quantization]
    quantized: Quantized


def quantize_graph(graph: Graph, samples: Samples | None) -> Calibration:
    """`graph` has been through `tidy`. Without `samples`, it must pin every scale itself."""
    prepared = check_graph(prepare_for_int8(graph))
    _refuse_truncation(prepared)
    if samples is not None and not has_pins(prepared):
        prepared = equalize(prepared, samples)
    dense_rule = (
        _rounded_dense_as_convolution if has_pins(prepared) else int8_forms.uneven_dense_as_convolution
    )
    prepared = with_output_names(rewrite(prepared, [dense_rule, plain_reshape]), graph)
    if samples is None:
        return with_ranges(prepared, {})
    return _calibrate(prepared, samples)


def with_ranges(graph: Graph, ranges: dict[Tensor, Range]) -> Calibration:
    plan = plan_operators(graph)
    scales = assign_scales(plan, ranges)
    quantized = emit(graph, plan, scales, ranges, keep_grid=has_pins(graph))
    _require_tflm(quantized.graph)
    return Calibration(graph, ranges, scales, quantized)


def _calibrate(graph: Graph, samples: Samples) -> Calibration:
    """No method suits every model, so each is tried on samples that it was not fitted to."""
    plan = plan_operators(graph)
    measured = _measured_tensors(plan)
    statistics = gather_statistics(graph, list(measured), samples)
    stated = _picture_range(graph, samples, statistics)

    def candidate(robust: bool) -> Calibration:
        ranges = choose_ranges(graph, plan, statistics, robust)
        return with_ranges(graph, {measured[tensor]: span for tensor, span in ranges.items()} | stated)

    candidates = [candidate(robust=True), candidate(robust=False)]
    count = min(_TRIAL_SAMPLES, max(32, Samples.fitting(_TRIAL_BYTES, list(measured))))
    drawn = samples.draw(count)
    fitting, trial = [x[1::2] for x in drawn], [x[::2] for x in drawn]
    if len(fitting[0]) >= 4 and not any(op.has_state for op in graph.ops):
        levels = float_levels(graph, fitting)
        for robust in (False, True):
            candidates.append(candidate(robust))
            correct_biases(candidates[-1].quantized, levels, fitting)
    expected = _trial_results(graph, trial)
    errors = [_trial_error(_trial_results(tried.quantized.graph, trial), expected) for tried in candidates]
    return candidates[int(np.argmin(errors))]


def _measured_tensors(plan: Graph) -> dict[Tensor, Tensor]:
    """The tensors to observe, each with the one whose range it gives: itself, or its variable."""
    fixed = {op.output for op in plan.ops if fixed_scale(op)}
    owners = dict.fromkeys(scale_owners(plan).values())
    measured = {t: t for t in owners if t.dtype == FLOAT32 and t.data is None and not t.is_variable}
    states = {op.input(1): op.input() for op in plan.ops if op.kind == "ASSIGN_VARIABLE"}
    reads = {
        op.output: op.input()
        for op in plan.ops
        if op.kind == "READ_VARIABLE" and op.input() in states.values()
    }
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
    """One row a sample for each output. A softmax is read at its scores, which show errors that it hides."""
    tensors, are_scores = compared_tensors(graph)
    results = RealValued(replace(graph, outputs=tensors))(batch)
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


def _rounded_dense_as_convolution(built: Rewriter, op: Op) -> Tensor | None:
    """Weights that were rounded row by row keep their steps only in a convolution."""
    if op.kind != "FULLY_CONNECTED" or not is_weighted(op):
        return None
    weights = op.input(1).values
    if existing_steps(weights.reshape(1, -1))[1].all():
        return None
    return int8_forms.dense_as_convolution(built, op)


def _refuse_truncation(graph: Graph) -> None:
    """In int8, CAST would read the levels and not the values that they stand for."""
    for op in plan_operators(graph).ops:
        if op.kind == "CAST" and op.input().dtype == FLOAT32:
            raise EdgesmithError(
                f"Layer {op.name!r} casts real values to {op.output.dtype}, which has no int8 form.",
                "Do that outside the model, or keep it in float with --float.",
            )


def _require_tflm(graph: Graph) -> None:
    if problems := find_problems(graph):
        raise refusal(graph, problems)
    if lacking := [
        Problem(op, ["tflite-micro lacks it in int8."]) for op in graph.ops if not runs_in_tflm(op)
    ]:
        raise EdgesmithError(refusal(graph, lacking).cause, "Replace them in the source model.")
