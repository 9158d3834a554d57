"""Quantization-aware fine-tuning and pruning.

What is trained is the calibrated graph itself, folded and equalised, so a model from any framework
can be tuned. It learns to match the float model, and the labels too where there are any.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...common.console import note
from ...common.errors import EdgesmithError
from ...common.quiet import quietly
from ...models.training.task import Recipe, Task
from ..accuracy import RealValued, agreement, class_targets
from ..building import FLOAT32
from ..graph.interpreter import Interpreter
from ..graph.ir import Graph, Op, Tensor
from ..importers.model_optimization import import_model_optimization
from ..samples import Batch, Samples
from ..weights import along_inputs, along_outputs, bias_of, by_output, data_input, is_weighted, with_weights
from .plan import compared_tensors, plan_operators
from .quantizer import Calibration, with_ranges
from .tuning_plan import Tuning

BATCH_SIZE = 32
MAX_BYTES = 2 << 30  # of the samples and their float results
_LABEL_WEIGHT = 0.25
_MOST_HELD_OUT = 1000
_PRUNING_RATE = 0.03
_RATE_PER_ERROR = 0.05  # weights need to move about as far as the outputs are off


@dataclass(frozen=True)
class _Lesson:
    """What the int8 model should give for each sample, and how a miss is counted."""

    inputs: Batch
    targets: list[np.ndarray]
    losses: list[Callable[[Any, Any], Any]]

    def batch(self, indices: np.ndarray) -> tuple[Batch, list[np.ndarray]]:
        return [x[indices] for x in self.inputs], [y[indices] for y in self.targets]

    def loss_of(self, graph: Graph, indices: np.ndarray) -> float:
        inputs, targets = self.batch(indices)
        results = RealValued(replace(graph, outputs=compared_tensors(graph)[0]))(inputs)
        return sum(
            float(np.mean(loss(*pair))) for loss, *pair in zip(self.losses, targets, results, strict=True)
        )


def fine_tune(calibrated: Calibration, samples: Samples, tuning: Tuning) -> Calibration:
    """A tenth of the samples is held out, and tuning that does no good on those is dropped."""
    graph = calibrated.graph
    most = Samples.fitting(MAX_BYTES, [*graph.inputs, *compared_tensors(graph)[0]])
    if len(samples) > most:
        note(f"Fine-tuning on {most:,} of {len(samples):,} samples: as many as {MAX_BYTES >> 30} GiB holds.")
    samples = samples.subset(most)
    order = np.random.default_rng(tuning.seed).permutation(len(samples))
    held_out, trained = np.split(order, [min(len(samples) // 10, _MOST_HELD_OUT)])
    with quietly("convert"):
        lesson = _lesson(graph, samples)
        tuned = with_ranges(_trained(calibrated, lesson, trained, tuning), calibrated.ranges)
        if tuning.sparsity or not held_out.size:
            return tuned
        before, after = (lesson.loss_of(x.quantized.graph, held_out) for x in (calibrated, tuned))
    verdict = "" if after < before else " That is no better, so the weights from before it are kept."
    note(f"Fine-tuning took the held-out loss from {before:.3g} to {after:.3g}.{verdict}")
    return calibrated if verdict else tuned


def _trained(calibrated: Calibration, lesson: _Lesson, indices: np.ndarray, tuning: Tuning) -> Graph:
    import keras

    import_model_optimization()
    from ...models.training.loop import fit
    from ...models.training.optimizer import ADAM_SHARE
    from .rounded_network import Design, RoundedNetwork

    graph, few = _with_corrected_biases(calibrated), lesson.batch(indices[:64])[0]
    error = 10 ** (-agreement(calibrated.graph, calibrated.quantized.graph, few).signal_db / 20)
    rate = tuning.learning_rate or (_PRUNING_RATE if tuning.sparsity else _RATE_PER_ERROR * min(error, 0.5))
    recipe = Recipe(tuning.epochs, BATCH_SIZE, rate / ADAM_SHARE, tuning.seed, "adam", bfloat16=False)
    steps = tuning.epochs * (len(indices) // recipe.samples_a_step(len(indices)))
    units = _step_units(graph, calibrated, few)
    network = RoundedNetwork(Design(_trainable_plan(graph), calibrated.scales, units, tuning, steps))
    inputs = [keras.Input(tensor.shape) for tensor in graph.inputs]
    task = Task(len(indices), lambda picked, _: lesson.batch(indices[picked]), list, lesson.losses, [], "")
    fit(keras.Model(inputs, network(inputs)), task, recipe)
    tuned = {}
    for index, op in enumerate(network.design.layers):
        weights, bias = network.parameters(index, op)
        tuned[op] = with_weights(op, np.asarray(weights), np.asarray(bias))
    return replace(graph, ops=[tuned.get(op, op) for op in graph.ops])


def _with_corrected_biases(calibrated: Calibration) -> Graph:
    """Training starts where calibration left off."""
    rounded = {
        planned.output: ops[-1] for planned, ops in calibrated.quantized.steps.items() if is_weighted(planned)
    }

    def corrected(op: Op) -> Op:
        bias = rounded[op.output].input(-1)
        assert bias.quantization is not None
        return with_weights(op, op.input(1).values, bias_of(rounded[op.output]) * bias.quantization.scales)

    return replace(
        calibrated.graph, ops=[corrected(op) if is_weighted(op) else op for op in calibrated.graph.ops]
    )


def _step_units(
    graph: Graph, calibrated: Calibration, batch: Batch
) -> dict[Tensor, tuple[np.ndarray, np.ndarray]]:
    """For each layer, the changes of weights and biases that move a channel by about its own size."""
    layers = [op for op in graph.ops if is_weighted(op)]
    values = Interpreter(graph).tensors(batch, [data_input(op) for op in layers])
    units = {}
    for op in layers:
        x, weights = values[data_input(op)], op.input(1).values
        sizes = np.sqrt(np.square(x).reshape(-1, x.shape[-1]).mean(axis=0))
        input_sizes = along_inputs(op, np.maximum(sizes, calibrated.scales[data_input(op)].scales[0]))
        terms = by_output(op, weights * input_sizes)
        output_sizes = np.linalg.norm(terms, axis=1)
        share = np.float32(terms.shape[1] ** -0.5)
        units[op.output] = along_outputs(op, output_sizes) * share / input_sizes, output_sizes
    return units


def _trainable_plan(graph: Graph) -> Graph:
    from .differentiable import is_differentiable

    plan, remedy = plan_operators(graph), "Convert without --qat and --prune."
    for op in plan.ops:
        if not is_differentiable(op) or op.output.dtype.name not in ("float32", "int8"):
            raise EdgesmithError(f"Layer {op.name!r} ({op.kind}) cannot be fine-tuned.", remedy)
    if not any(map(is_weighted, plan.ops)) or any(x.dtype != FLOAT32 for x in plan.inputs):
        raise EdgesmithError(f"{graph.name} has integer inputs, or no weights to tune.", remedy)
    return plan


def _lesson(graph: Graph, samples: Samples) -> _Lesson:
    (results, are_scores), teacher = compared_tensors(graph), Interpreter(graph)
    inputs = samples.arrays
    parts = [teacher.tensors(batch, results) for batch in samples.batches("Running the float model")]
    targets = [np.concatenate([part[tensor] for part in parts]) for tensor in results]
    losses = []
    for index, is_scores in enumerate(are_scores):
        if is_scores:
            targets[index] = _probabilities(targets[index], class_targets(samples) if index == 0 else None)
        losses.append(_divergence if is_scores else _relative_error(float(targets[index].var()) or 1.0))
    return _Lesson(inputs, targets, losses)


def _probabilities(scores: np.ndarray, labels: np.ndarray | None) -> np.ndarray:
    powers = np.exp(scores - scores.max(axis=-1, keepdims=True))
    shares = powers / powers.sum(axis=-1, keepdims=True)
    if labels is None:
        return shares
    truth = labels.reshape(*shares.shape[:-1], 1)
    mixed = (1 - _LABEL_WEIGHT) * shares + _LABEL_WEIGHT * (truth == np.arange(shares.shape[-1]))
    return np.where(truth >= 0, mixed, shares).astype(np.float32)


def _divergence(wanted: Any, scores: Any) -> Any:
    import tensorflow as tf

    return tf.reduce_sum(wanted * (tf.math.log(wanted + 1e-12) - tf.nn.log_softmax(scores)), axis=-1)


def _relative_error(variance: float) -> Any:
    import tensorflow as tf

    def loss(wanted: Any, actual: Any) -> Any:
        return tf.reduce_mean(tf.square(wanted - actual), axis=-1) / variance

    return loss
