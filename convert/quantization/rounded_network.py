"""The int8 graph as a Keras layer that can be trained: it rounds where the board will."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..graph.ir import Graph, Op, Quantization, Tensor
from ..importers.model_optimization import import_model_optimization
from ..weights import along_outputs, bias_of, by_output, data_input, is_weighted, output_axis
from .differentiable import other_layer, weighted_layer
from .plan import AVERAGING, INHERITING, value_operands
from .scales import range_of
from .tuning_plan import Tuning

_PRUNING_SHARE = 0.6  # of the run; the rest recovers with the zeros fixed
_SMALLEST_PRUNED = 256  # weights in a layer


class RoundedNetwork(keras.layers.Layer):
    """Gives the tensors in `results`. It learns each weight's change, in units of its channel's largest."""

    def __init__(
        self,
        plan: Graph,
        scales: dict[Tensor, Quantization],
        results: list[Tensor],
        tuning: Tuning,
        steps: int,
    ) -> None:
        super().__init__(name="rounded")
        # In a closure, because Keras would copy and track every list and dictionary that it finds.
        self.settings = lambda: dict(plan=plan, scales=scales, results=results, tuning=tuning, steps=steps)
        layers = self.layers_of_plan
        self.changes = [self.add_weight(op.input(1).shape, "zeros") for op in layers]
        self.shifts = [self.add_weight(op.output.shape[-1:], "zeros") for op in layers]
        self.masks = [self.add_weight(op.input(1).shape, "ones", trainable=False) for op in layers]
        self.step = self.add_weight((), "zeros", trainable=False)
        for op, mask in zip(layers, self.masks, strict=True):  # a model that came pruned stays so
            zeros = op.input(1).values == 0
            mask.assign(~zeros if zeros.mean() > 0.1 else np.ones_like(zeros))
        self.built = True

    @property
    def layers_of_plan(self) -> list[Op]:
        return [op for op in self.settings()["plan"].ops if is_weighted(op)]

    def get_config(self) -> dict[str, Any]:
        return self.settings()

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "RoundedNetwork":
        return cls(**config)

    def compute_output_shape(self, input_shape: Any) -> list[tuple[int | None, ...]]:
        return [(None, *tensor.shape) for tensor in self.settings()["results"]]

    def parameters(self, index: int, op: Op) -> tuple[Any, Any]:
        """A layer's weights and bias as they now stand, before rounding."""
        first = op.input(1).values
        peaks = np.abs(by_output(op, first)).max(axis=1)
        low, high = range_of(self.settings()["scales"][op.output])
        weights = (first + self.changes[index] * along_outputs(op, peaks)) * self.masks[index]
        bias = bias_of(op) + self.shifts[index] * np.float32((high - low) / 4)
        if self.settings()["tuning"].whole_filters:
            bias *= tf.reduce_max(self.masks[index], _other_axes(op))
        return weights, bias

    def call(self, inputs: Any, training: bool = False) -> list[Any]:
        plan, scales = self.settings()["plan"], self.settings()["scales"]
        if training and self.settings()["tuning"].sparsity:
            self._prune()
        values = {t: tf.constant(t.values[None]) for t in plan.tensors() if t.is_constant}
        values |= {
            t: _rounded(x, scales[t]) for t, x in zip(plan.inputs, tf.nest.flatten(inputs), strict=True)
        }
        numbers = {op: index for index, op in enumerate(self.layers_of_plan)}
        for op in plan.ops:
            if op in numbers:
                weights, bias = self.parameters(numbers[op], op)
                outputs = [weighted_layer(op, values[data_input(op)], _rounded_weights(op, weights), bias)]
            else:
                operands = [op.input(0), op.input(1)] if op.kind == "PRELU" else value_operands(op)
                outputs = other_layer(op, [values[t] for t in operands], range_of(scales[operands[0]]))
            is_exact = op.kind in INHERITING and op.kind not in AVERAGING
            for tensor, output in zip(op.outputs, outputs, strict=True):
                values[tensor] = output if is_exact else _rounded(output, scales[tensor])
        return [values[tensor] for tensor in self.settings()["results"]]

    def _prune(self) -> None:
        tuning, layers = self.settings()["tuning"], self.layers_of_plan
        last_step = max(1, int(_PRUNING_SHARE * self.settings()["steps"]))
        schedule = import_model_optimization().sparsity.keras.PolynomialDecay(
            0.0, tuning.sparsity, 0, last_step
        )
        self.step.assign_add(1.0)
        _, sparsity = schedule(tf.cast(self.step, tf.int32))
        for index, op in enumerate(layers):
            if _is_prunable(op, layers, tuning):
                sizes = tf.abs(self.parameters(index, op)[0])
                if tuning.whole_filters:
                    sizes = tf.reduce_sum(tf.square(sizes), _other_axes(op), keepdims=True)
                ordered = tf.sort(tf.reshape(sizes, [-1]))
                count = tf.cast(tf.math.ceil(sparsity * ordered.shape[0] - 1e-3), tf.int32)
                kept = sizes >= ordered[tf.minimum(count, ordered.shape[0] - 1)]
                self.masks[index].assign(self.masks[index] * tf.cast(kept, tf.float32))


def _is_prunable(op: Op, layers: list[Op], tuning: Tuning) -> bool:
    """Depthwise and tiny layers cost little and lose much. The last layer's filters are the outputs."""
    if op.kind == "DEPTHWISE_CONV_2D" or op.input(1).size < _SMALLEST_PRUNED:
        return False
    feeds_a_layer = op is not layers[-1] and op.option("fused_activation_function") != "NONE"
    return feeds_a_layer or not tuning.whole_filters


def _other_axes(op: Op) -> list[int]:
    return [axis for axis in range(len(op.input(1).shape)) if axis != output_axis(op)]


def _rounded(x: Any, quantization: Quantization) -> Any:
    low, high = range_of(quantization)
    quantizers = import_model_optimization().quantization.keras.quantizers
    quantizer = quantizers.FixedQuantizer(num_bits=8, init_min=low, init_max=high, narrow_range=False)
    return quantizer(x, False, {"min_var": tf.constant(low), "max_var": tf.constant(high)})


def _rounded_weights(op: Op, weights: Any) -> Any:
    """Gradients pass straight through."""
    axes = None if op.kind == "FULLY_CONNECTED" else _other_axes(op)
    steps = tf.maximum(tf.reduce_max(tf.abs(weights), axes, keepdims=True), 1e-20) / 127
    return weights + tf.stop_gradient(tf.round(weights / steps) * steps - weights)
