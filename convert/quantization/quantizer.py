"""Post-training quantization, top to bottom. Each step after the first is for models that need it."""

from typing import Literal, get_args

from ...common.console import note
from ...common.errors import EdgesmithError
from ..building import FLOAT32
from ..graph.checking import check_graph
from ..graph.ir import Graph, Op, Tensor
from ..rewrites import int8_forms
from ..rewrites.driver import Rewriter, Rule, rewrite_throughout
from ..rewrites.layout import plain_reshape
from ..rewrites.pins import has_pins
from ..rewrites.pipeline import prepare_for_int8, with_output_names
from ..samples import Samples
from ..weights import is_weighted
from .calibration import Calibration, Calibrator, with_ranges
from .equalization import equalize
from .gates import with_gates
from .parameters import existing_steps
from .plan import plan_operators
from .widening import widened
from .widths import wide_tensors, without_wide_pins

Activations = Literal["auto", "int8", "int16"]


def quantize_graph(
    graph: Graph, samples: Samples | None, activations: Activations = "auto", with_care: bool = False
) -> Calibration:
    """`graph` has been through `tidy`. Without `samples`, it must pin every scale itself.

    `with_care` spends the time on better rounding even where the plain result would be good.
    """
    prepared = check_graph(prepare_for_int8(graph))
    _refuse_truncation(prepared)
    if samples is None or has_pins(prepared):
        return _with_own_scales(
            _finished(prepared, graph, _rounded_dense_as_convolution), samples, activations
        )

    def calibrator_of(equalized: Graph, rounds_with_care: bool) -> Calibrator:
        finished = _finished(equalized, graph, int8_forms.uneven_dense_as_convolution)
        return Calibrator(finished, samples, {}, rounds_with_care)

    plain = calibrator_of(equalize(prepared, samples), with_care or activations == "int16")
    if activations == "int16":
        return plain.best(plain.peaks)
    calibrator, calibrated = plain, plain.best()
    close = plain.agreement(calibrated)
    if close.is_poor:
        note(f"Plain int8 gives {close.signal_db:.1f} dB. Trying closer equalisation and rounding.")
        gated = equalize(with_gates(prepared, samples.draw(16)), samples, through_products=True)
        careful = calibrator_of(gated, rounds_with_care=True)
        improved = careful.best()
        if careful.agreement(improved).signal_db > close.signal_db:
            calibrator, calibrated = careful, improved
    if activations == "auto" and (close.is_poor or close.drowned):
        return widened(calibrator, calibrated, close.is_poor)
    return calibrated


def check_activations(activations: str) -> None:
    if activations not in get_args(Activations):
        raise EdgesmithError(f"Activations cannot be {activations!r}.", "Choose auto, int8 or int16.")


def _finished(prepared: Graph, original: Graph, dense_rule: Rule) -> Graph:
    return with_output_names(rewrite_throughout(prepared, [dense_rule, plain_reshape]), original)


def _with_own_scales(graph: Graph, samples: Samples | None, activations: Activations) -> Calibration:
    """A model that was quantized before keeps its scales and types. Samples supply those that it lacks."""
    graph, wide = without_wide_pins(graph)
    if activations == ("int8" if wide else "int16"):
        raise EdgesmithError(
            f"{graph.name} brings its own {16 if wide else 8}-bit scales, which --activations cannot change.",
            "Leave that option out, or convert the float original.",
        )
    if samples is not None:
        return Calibrator(graph, samples, wide).best()
    ranges = {tensor: (-peak, peak) for tensor, peak in wide_tensors(graph, wide).items()}
    return with_ranges(graph, ranges, wide, keep_grid=True)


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
