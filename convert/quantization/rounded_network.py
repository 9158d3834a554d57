"""The int8 graph as a Keras layer that can be trained: it rounds where the board will."""

from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..graph.ir import Graph, Op, Quantization, Tensor
from ..graph.operators.definition import Scale, scale_rule
from ..importers.model_optimization import import_model_optimization
from ..weights import bias_of, data_input, is_weighted, output_axis
from .differentiable import other_layer, weighted_layer
from .plan import compared_tensors, value_operands
from .scales import range_of
from .tuning_plan import Tuning

_PRUNING_SHARE = 0.6  # of the run; the rest recovers with the zeros fixed
_SMALLEST_PRUNED = 256  # weights in a layer


@dataclass(frozen=True, eq=False)
class Design:
    plan: Graph
    scales: dict[Tensor, Quantization]
    units: dict[Tensor, tuple[np.ndarray, np.ndarray]]  # of a layer's weights and biases, by its output
    tuning: Tuning
    steps: int

    @property
    def layers(self) -> list[Op]:
        return [op for op in self.plan.ops if is_weighted(op)]

    @property
    def results(self) -> list[Tensor]:
        return compared_tensors(self.plan)[0]


class RoundedNetwork(keras.layers.Layer):
    """It learns each weight's change, in the design's units, so that one learning rate suits every layer."""

    def __init__(self, design: Design) -> None:
        super().__init__(name="rounded")
        self.design = design
        layers = design.layers
        self.changes = [self.add_weight(shape=op.input(1).shape, initializer="zeros") for op in layers]
        self.shifts = [self.add_weight(shape=op.output.shape[-1:], initializer="zeros") for op in layers]
        self.masks = [self.add_weight(shape=op.input(1).shape, trainable=False) for op in layers]
        self.step = self.add_weight(shape=(), initializer="zeros", trainable=False)
        for op, mask in zip(layers, self.masks, strict=True):  # a model that came pruned stays so
            zeros = op.input(1).values == 0
            mask.assign(~zeros if zeros.mean() > 0.1 else np.ones_like(zeros))
        self.built = True

    def get_config(self) -> dict[str, Any]:
        return {"design": self.design}

    def compute_output_shape(self, input_shape: Any) -> list[tuple[int | None, ...]]:
        return [(None, *tensor.shape) for tensor in self.design.results]

    def parameters(self, index: int, op: Op) -> tuple[Any, Any]:
        """A layer's weights and bias as they now stand, before rounding."""
        weight_units, bias_units = self.design.units[op.output]
        weights = (op.input(1).values + self.changes[index] * weight_units) * self.masks[index]
        return weights, bias_of(op) + self.shifts[index] * bias_units

    def call(self, inputs: Any, training: bool = False) -> list[Any]:
        plan, scales = self.design.plan, self.design.scales
        if training and self.design.tuning.sparsity:
            self._prune()
        values = {t: tf.constant(t.values[None]) for t in plan.tensors() if t.is_constant}
        values |= {
            t: _rounded(x, scales[t]) for t, x in zip(plan.inputs, tf.nest.flatten(inputs), strict=True)
        }
        numbers = {op: index for index, op in enumerate(self.design.layers)}
        for op in plan.ops:
            if op in numbers:
                weights, bias = self.parameters(numbers[op], op)
                outputs = [weighted_layer(op, values[data_input(op)], _rounded_weights(op, weights), bias)]
            else:
                operands = [op.input(0), op.input(1)] if op.kind == "PRELU" else value_operands(op)
                outputs = other_layer(op, [values[t] for t in operands], range_of(scales[operands[0]]))
            is_exact = scale_rule(op) in (Scale.KEPT, Scale.PICKED)
            for tensor, output in zip(op.outputs, outputs, strict=True):
                values[tensor] = output if is_exact else _rounded(output, scales[tensor])
        return [values[tensor] for tensor in self.design.results]

    def _prune(self) -> None:
        tuning, layers = self.design.tuning, self.design.layers
        last_step = max(1, int(_PRUNING_SHARE * self.design.steps))
        schedule = import_model_optimization().sparsity.keras.PolynomialDecay(
            0.0, tuning.sparsity, 0, last_step
        )
        self.step.assign_add(1.0)
        _, sparsity = schedule(tf.cast(self.step, tf.int32))
        for index, op in enumerate(layers):
            if _is_prunable(op):
                weights, (weight_units, _) = self.parameters(index, op)[0], self.design.units[op.output]
                # In these units a weight's size is its share in its channel's output.
                sizes = tf.math.divide_no_nan(tf.abs(weights), weight_units)
                ordered = tf.sort(tf.reshape(sizes, [-1]))
                count = tf.cast(tf.math.ceil(sparsity * ordered.shape[0] - 1e-3), tf.int32)
                kept = sizes >= ordered[tf.minimum(count, ordered.shape[0] - 1)]
                self.masks[index].assign(self.masks[index] * tf.cast(kept, tf.float32))


def _is_prunable(op: Op) -> bool:
    """Depthwise and tiny layers cost little and lose much."""
    return op.kind != "DEPTHWISE_CONV_2D" and op.input(1).size >= _SMALLEST_PRUNED


def _rounded(x: Any, quantization: Quantization) -> Any:
    low, high = range_of(quantization)
    quantizers = import_model_optimization().quantization.keras.quantizers
    quantizer = quantizers.FixedQuantizer(num_bits=8, init_min=low, init_max=high, narrow_range=False)
    return quantizer(x, False, {"min_var": tf.constant(low), "max_var": tf.constant(high)})


def _rounded_weights(op: Op, weights: Any) -> Any:
    """Gradients pass straight through."""
    others = [axis for axis in range(len(weights.shape)) if axis != output_axis(op)]
    axes = None if op.kind == "FULLY_CONNECTED" else others
    steps = tf.maximum(tf.reduce_max(tf.abs(weights), axes, keepdims=True), 1e-20) / 127
    return weights + tf.stop_gradient(tf.round(weights / steps) * steps - weights)
