"""Quantization-aware fine-tuning and pruning.

What is trained is the calibrated graph itself, folded and equalised, so a model from any framework
can be tuned. It learns to match the float model, and the labels too where there are any.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from ...common.console import note
from ...common.errors import EdgesmithError
from ...common.quiet import quietly
from ...models.training.task import Recipe, Task
from ..accuracy import class_targets
from ..building import FLOAT32
from ..graph.interpreter import Interpreter
from ..graph.ir import Graph, Tensor
from ..importers.model_optimization import import_model_optimization
from ..samples import Samples
from ..weights import is_weighted, with_weights
from .plan import plan_operators
from .quantizer import Calibration, with_ranges
from .tuning_plan import Tuning

BATCH_SIZE = 32
MAX_BYTES = 2 << 30  # of the samples and their float results
_LABEL_WEIGHT = 0.25


def fine_tune(calibrated: Calibration, samples: Samples, tuning: Tuning) -> Calibration:
    graph = calibrated.graph
    results, scores_classes = _compared_tensors(graph)
    most = Samples.fitting(MAX_BYTES, [*graph.inputs, *results])
    if len(samples) > most:
        note(
            f"Fine-tuning on {most:,} of {len(samples):,} samples, which is what {MAX_BYTES >> 30} GiB holds."
        )
    samples = samples.subset(most)
    with quietly("convert"):
        import keras

        import_model_optimization()
        from ...models.training.loop import fit
        from ...models.training.optimizer import ADAM_SHARE
        from .rounded_network import RoundedNetwork

        plan = _trainable_plan(graph)
        recipe = Recipe(
            tuning.epochs, BATCH_SIZE, tuning.learning_rate / ADAM_SHARE, tuning.seed, "adam", False
        )
        steps = tuning.epochs * (len(samples) // recipe.samples_a_step(len(samples)))
        network = RoundedNetwork(plan, calibrated.scales, results, tuning, steps)
        inputs = [keras.Input(tensor.shape) for tensor in graph.inputs]
        fit(keras.Model(inputs, network(inputs)), _task(graph, results, scores_classes, samples), recipe)
        tuned = {
            op.output: [np.asarray(values) for values in network.parameters(index, op)]
            for index, op in enumerate(network.layers_of_plan)
        }
    ops = [with_weights(op, *tuned[op.output]) if is_weighted(op) else op for op in graph.ops]
    return with_ranges(replace(graph, ops=ops), calibrated.ranges)


def _trainable_plan(graph: Graph) -> Graph:
    from .differentiable import DIFFERENTIABLE

    plan = plan_operators(graph)
    for op in plan.ops:
        if not (is_weighted(op) or op.kind in DIFFERENTIABLE) or any(x.dtype != FLOAT32 for x in plan.inputs):
            raise EdgesmithError(
                f"Layer {op.name!r} ({op.kind}) cannot be fine-tuned.", "Convert without --qat and --prune."
            )
    if not any(map(is_weighted, plan.ops)):
        raise EdgesmithError(f"{graph.name} has no weights to tune.", "Convert without --qat and --prune.")
    return plan


def _compared_tensors(graph: Graph) -> tuple[list[Tensor], list[bool]]:
    """For each output, the tensor to compare, and whether it holds a softmax's scores."""
    producers, results, are_scores = graph.producers(), [], []
    for tensor in graph.outputs:
        op = producers.get(tensor)
        is_softmax = op is not None and op.kind.endswith("SOFTMAX")
        results.append(op.input() if op and is_softmax else tensor)
        are_scores.append(is_softmax)
    return results, are_scores


def _task(graph: Graph, results: list[Tensor], are_scores: list[bool], samples: Samples) -> Task:
    teacher = Interpreter(graph)
    parts = [teacher.tensors(batch, results) for batch in samples.batches("Running the float model")]
    targets = [np.concatenate([part[tensor] for part in parts]) for tensor in results]
    losses: list[Any] = []
    for index, is_scores in enumerate(are_scores):
        if is_scores:
            targets[index] = _probabilities(targets[index], class_targets(samples) if index == 0 else None)
        losses.append(_divergence if is_scores else _relative_error(float(targets[index].var()) or 1.0))
    inputs = samples.arrays

    def batch(indices: np.ndarray, _: np.random.Generator) -> tuple[Any, ...]:
        return [x[indices] for x in inputs], [y[indices] for y in targets]

    return Task(len(samples), batch, validation=list, loss=losses, labels=[], identity="")


def _probabilities(scores: np.ndarray, labels: np.ndarray | None) -> np.ndarray:
    powers = np.exp(scores - scores.max(axis=-1, keepdims=True))
    shares = powers / powers.sum(axis=-1, keepdims=True)
    if labels is None:
        return shares
    truth = labels.reshape(*shares.shape[:-1], 1)
    mixed = (1 - _LABEL_WEIGHT) * shares + _LABEL_WEIGHT * (truth == np.arange(shares.shape[-1]))
    return np.where(truth >= 0, mixed, shares).astype(np.float32)


def _divergence(wanted: Any, scores: Any) -> Any:
    from keras import ops

    return ops.sum(wanted * (ops.log(wanted + 1e-12) - ops.log_softmax(scores)), axis=-1)


def _relative_error(variance: float) -> Any:
    from keras import ops

    def loss(wanted: Any, actual: Any) -> Any:
        return ops.mean(ops.square(wanted - actual), axis=-1) / variance

    return loss
