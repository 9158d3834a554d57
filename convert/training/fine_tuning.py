"""Quantization-aware fine-tuning and pruning.

What is trained is the calibrated graph itself, folded and equalised. It learns to match the float model,
and the labels too where there are any.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ...common.console import note
from ...common.data import Dataset
from ...common.quiet import quietly
from ..accuracy import agreement
from ..graph.ir import Graph, Op
from ..importers.model_optimization import import_model_optimization
from ..importers.source import loading_tensorflow
from ..quantization.calibration import Calibration, with_ranges
from ..quantization.tuning_plan import Tuning
from ..weights import along_outputs, bias_of, is_weighted, with_weights
from .lessons import Lesson

if TYPE_CHECKING:
    from .loop import Trainer

_BATCH_SIZE = 16
_USUAL_EPOCHS, _LEAST_STEPS, _MOST_EPOCHS = 2, 200, 30
_RATE_PER_ERROR = 0.02  # weights need to move about as far as the outputs are off
_RATE_FACTORS = (1, 1 / 4, 1 / 16, 4)
_TRIAL_STEPS = 12
_PRUNING_RATE = 0.03
_PRUNING_SHARE = 0.6  # of the run; the rest recovers with the zeros fixed
_PRUNINGS = 20
_SMALLEST_PRUNED = 256  # weights in a layer


def fine_tune(calibrated: Calibration, examples: Dataset, tuning: Tuning) -> Calibration:
    """The weights that do best on the held-out samples are kept, even if those are the first."""
    lesson = replace(Lesson.of(calibrated.graph, examples, tuning.seed), teacher=calibrated.graph)
    lesson = lesson.with_flips_if_harmless(calibrated.graph)
    an_epoch = max(len(lesson.trained) // _BATCH_SIZE, 1)
    usual = np.clip(_LEAST_STEPS, _USUAL_EPOCHS * an_epoch, _MOST_EPOCHS * an_epoch)
    steps = tuning.epochs * an_epoch if tuning.epochs else int(usual)
    with quietly("convert"), loading_tensorflow():
        from .loop import Trainer
        from .network import Network
        from .objective import TYPICAL_SAMPLES, Objective

        typical = lesson.batch(lesson.trained[:TYPICAL_SAMPLES])
        network = Network(as_rounded(calibrated), typical, calibrated)
    with quietly("convert"):
        trainer = Trainer(Objective(network, lesson, with_features=True), False, tuning.seed, _BATCH_SIZE)
        if tuning.sparsity:
            pruning = _pruning(trainer, tuning.sparsity, steps)
            trainer.run(steps, tuning.learning_rate or _PRUNING_RATE, "Pruning", False, pruning)
            return with_ranges(network.graph(), calibrated.ranges, calibrated.wide)
        error = 10 ** (-agreement(calibrated.graph, calibrated.quantized.graph, typical).signal_db / 20)
        rate = tuning.learning_rate or _best_rate(trainer, _RATE_PER_ERROR * min(error, 0.5))
        before, after = trainer.held_out_loss(), trainer.run(steps, rate, "Fine-tuning")
    if after >= before:
        note(f"Fine-tuning is no better than the held-out loss of {before:.3g} before it, and is dropped.")
        return calibrated
    note(f"Fine-tuning took the held-out loss from {before:.3g} to {after:.3g}, at a rate of {rate:.2g}.")
    return with_ranges(network.graph(), calibrated.ranges, calibrated.wide)


def as_rounded(calibrated: Calibration) -> Graph:
    """The float graph with the weights and biases that calibration gave it, where training starts."""
    rounded = {
        planned.output: next(op for op in ops if is_weighted(op))
        for planned, ops in calibrated.quantized.steps.items()
        if is_weighted(planned)
    }

    def restated(op: Op) -> Op:
        weights, bias = rounded[op.output].input(1), rounded[op.output].input(-1)
        assert weights.quantization is not None and bias.quantization is not None
        real = weights.values * along_outputs(op, weights.quantization.scales)
        return with_weights(op, real, bias_of(rounded[op.output]) * bias.quantization.scales)

    return replace(
        calibrated.graph, ops=[restated(op) if is_weighted(op) else op for op in calibrated.graph.ops]
    )


def _best_rate(trainer: "Trainer", guess: float) -> float:
    """Each is tried for a few steps from the same start. A long run bears less than a short one."""
    start, losses = trainer.state(), []
    for factor in _RATE_FACTORS:
        losses.append(trainer.run(_TRIAL_STEPS, guess * factor, "Choosing the step size", keeps_best=False))
        trainer.restore(start)
    return guess * _RATE_FACTORS[int(np.argmin(losses))] / 2


def _pruning(trainer: "Trainer", sparsity: float, steps: int) -> Callable[[int], None]:
    last = max(1, int(_PRUNING_SHARE * steps))
    schedule = import_model_optimization().sparsity.keras.PolynomialDecay(0.0, sparsity, 0, last)
    # Depthwise and tiny layers cost little and lose much.
    layers = [
        layer
        for op, layer in trainer.objective.network.layers.items()
        if op.kind != "DEPTHWISE_CONV_2D" and op.input(1).size >= _SMALLEST_PRUNED
    ]
    moments = {round(last * (number + 1) / _PRUNINGS) for number in range(_PRUNINGS)}

    def prune(step: int) -> None:
        for layer in layers if step + 1 in moments else ():
            layer.prune(float(schedule(step + 1)[1]))

    return prune
