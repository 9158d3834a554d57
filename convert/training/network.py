"""A graph as a TensorFlow function with weights to learn. Given scales, it rounds where the board will."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from ..building import FLOAT32
from ..graph.interpreter import Interpreter
from ..graph.ir import Graph, Op, Tensor, map_subgraphs
from ..graph.loop import Loop
from ..graph.operators.control import LoopRunner
from ..graph.operators.definition import Scale, scale_rule
from ..quantization.calibration import Calibration
from ..quantization.plan import FUNCTION, plan_operators
from ..quantization.rounding import filter_inputs
from ..quantization.scales import range_of
from ..samples import Batch
from ..weights import (
    along_inputs,
    along_outputs,
    bias_of,
    by_output,
    data_input,
    is_weighted,
    output_axis,
    with_weights,
)
from .differentiable import looped, other_layer, weighted_layer
from .lessons import cell_layers

_QUIET_CHANNEL = 0.1  # of a layer's typical input: a quieter one learns no faster than this would
_LONGEST_WHITENED = 1200  # weights in a filter
_DAMPING = 0.1
_PRUNED_SHARE = 0.1  # of zeros, from which a layer came pruned and stays so


class Layer:
    """It learns each weight's change, in units that move its channel by about its own size.

    The bias takes up what a change does to the mean. So one step size suits every layer, much as
    it would with the batch normalisations that were folded away.
    """

    def __init__(self, op: Op, inputs: np.ndarray, whitens: bool) -> None:
        self.op, weights = op, op.input(1).values
        rows = inputs.reshape(-1, inputs.shape[-1])
        spreads = rows.std(axis=0)
        input_sizes = along_inputs(op, np.maximum(spreads, _QUIET_CHANNEL * spreads.mean() or 1))
        terms = by_output(op, weights * input_sizes)
        self._bias_units = np.linalg.norm(terms, axis=1)
        self._units = along_outputs(op, self._bias_units) * np.float32(terms.shape[1] ** -0.5) / input_sizes
        self._means = along_inputs(op, rows.mean(axis=0) * (op.kind != "TRANSPOSE_CONV"))
        self._whitening = _whitening(op, inputs, input_sizes) if whitens else None
        self._others = [axis for axis in range(weights.ndim) if axis != output_axis(op)]
        self.change = tf.Variable(tf.zeros(weights.shape))
        self.shift = tf.Variable(tf.zeros(self._bias_units.shape))
        self.mask = tf.Variable(tf.cast((weights != 0) | ((weights == 0).mean() < _PRUNED_SHARE), tf.float32))

    def parameters(self) -> tuple[Any, Any]:
        """The weights and the bias as they now stand."""
        original, change = self.op.input(1).values, self.change
        if self._whitening is not None:
            change = tf.reshape(tf.reshape(change, (len(original), -1)) @ self._whitening, original.shape)
        weights = (original + change * self._units) * self.mask
        drift = tf.reduce_sum((weights - original) * self._means, self._others)
        return weights, bias_of(self.op) + self.shift * self._bias_units - drift

    def as_it_stands(self) -> Op:
        weights, bias = self.parameters()
        return with_weights(self.op, weights.numpy(), bias.numpy())

    def rounded(self, weights: Any) -> Any:
        """Gradients pass straight through."""
        axes = None if self.op.kind == "FULLY_CONNECTED" else self._others
        steps = tf.maximum(tf.reduce_max(tf.abs(weights), axes, keepdims=True), 1e-20) / 127
        return weights + tf.stop_gradient(tf.round(weights / steps) * steps - weights)

    def prune(self, sparsity: float) -> None:
        """In its units, a weight's size is its share in its channel's output."""
        sizes = tf.math.divide_no_nan(tf.abs(self.parameters()[0]), self._units).numpy()
        least = np.sort(sizes, axis=None)[min(int(np.ceil(sparsity * sizes.size - 1e-3)), sizes.size - 1)]
        self.mask.assign(self.mask * np.float32(sizes >= least))


def _whitening(op: Op, inputs: np.ndarray, input_sizes: np.ndarray) -> np.ndarray | None:
    """Neighbouring inputs move together, so a step along what they share would count many times over."""
    length = op.input(1).size // op.output.shape[-1]
    if op.kind not in ("CONV_2D", "FULLY_CONNECTED") or length > _LONGEST_WHITENED:
        return None
    rows = filter_inputs(op, inputs)[0]
    rows = (rows - rows.mean(axis=0)) / np.broadcast_to(input_sizes, op.input(1).shape)[0].ravel()
    powers, directions = np.linalg.eigh(rows.T @ rows / len(rows))
    return (directions / np.sqrt(powers + _DAMPING + length / len(rows)) @ directions.T).astype(np.float32)


def _layers_in_loop(graph: Graph, loop: Op, batch: Batch) -> dict[Op, Layer]:
    """What a layer reads at each step counts as a sample of its own."""
    operands = list(filter(None, loop.inputs))
    outer = Interpreter(graph).tensors(batch, [x for x in operands if not x.is_constant])
    seen: dict[Op, list[np.ndarray]] = {op: [] for op in cell_layers(loop)}
    for _, values in LoopRunner(loop).turns(
        *(x.values[None] if x.is_constant else outer[x] for x in operands)
    ):
        for op, steps in seen.items():
            steps.append(values[data_input(op)])
    return {op: Layer(op, np.concatenate(steps), whitens=False) for op, steps in seen.items()}


class Network:
    """`batch` has typical inputs. Values take the type `dtype`, and weights are kept in float32.

    With `rounding`, recurrent weights learn too. `whitens` speeds up learning that has far to go.
    """

    def __init__(
        self,
        graph: Graph,
        batch: Batch,
        rounding: Calibration | None = None,
        learns: bool = True,
        dtype: Any = tf.float32,
        whitens: bool = False,
    ) -> None:
        self.source, self.plan, self.dtype = graph, plan_operators(graph), dtype
        weighted = [op for op in self.plan.ops if is_weighted(op) and learns]
        tabled = [op.input() for op in self.plan.ops if op.kind == FUNCTION]
        seen = Interpreter(graph).tensors(batch, [*map(data_input, weighted), *tabled])
        self.layers = {op: Layer(op, seen[data_input(op)], whitens) for op in weighted}
        self._ranges = {x: (1.5 * min(seen[x].min(), 0), 1.5 * max(seen[x].max(), 1e-6)) for x in tabled}
        self._rounds_weights, self._rounded = rounding is not None, {}
        if rounding:
            self._rounded = {x: range_of(y) for x, y in rounding.scales.items() if x not in rounding.wide}
            for loop in filter(cell_layers, self.plan.ops if learns else []):
                self.layers |= _layers_in_loop(graph, loop, batch)

    def __call__(self, inputs: Sequence[Any], wanted: Sequence[Tensor], watch: Any = None) -> list[Any]:
        """`watch(op, values)` sees and may replace what each weighted layer reads."""
        values = {x: self._typed(tf.constant(x.values[None])) for x in self.plan.tensors() if x.is_constant}
        values |= {x: self._stored(x, given) for x, given in zip(self.plan.inputs, inputs, strict=True)}
        for op in self.plan.ops:
            if is_weighted(op):
                parameters = map(self._typed, self._parameters(op))
                x = values[data_input(op)]
                outputs = [weighted_layer(op, watch(op, x) if watch else x, *parameters)]
            elif inside := cell_layers(op):
                outputs = looped(Loop.of(op), values, {layer: self._parameters(layer) for layer in inside})
            else:
                outputs = other_layer(op, values, self._rounded.get(op.input(), self._ranges.get(op.input())))
            is_exact = scale_rule(op) in (Scale.KEPT, Scale.PICKED)
            for tensor, output in zip(op.outputs, outputs, strict=True):
                values[tensor] = self._typed(output) if is_exact else self._stored(tensor, output)
        return [tf.cast(values[tensor], tf.float32) for tensor in wanted]

    def graph(self) -> Graph:
        """With the weights as they now stand, and the same tensors between them."""
        tuned = {op: layer.as_it_stands() for op, layer in self.layers.items()}

        def with_tuned(graph: Graph) -> Graph:
            is_tuned = any(op in tuned for op in graph.ops)
            return replace(graph, ops=[tuned.get(op, op) for op in graph.ops]) if is_tuned else graph

        return map_subgraphs(with_tuned(self.source), with_tuned)

    def _parameters(self, op: Op) -> tuple[Any, Any]:
        if op not in self.layers:
            return tf.constant(op.input(1).values), tf.constant(bias_of(op))
        weights, bias = self.layers[op].parameters()
        return self.layers[op].rounded(weights) if self._rounds_weights else weights, bias

    def _typed(self, x: Any) -> Any:
        return tf.cast(x, self.dtype) if x.dtype.is_floating else x

    def _stored(self, tensor: Tensor, x: Any) -> Any:
        x = self._typed(tf.convert_to_tensor(x))
        if tensor not in self._rounded or (tensor.dtype != FLOAT32 and not tensor.scale):
            return x
        return tf.quantization.fake_quant_with_min_max_vars(x, *self._rounded[tensor])
