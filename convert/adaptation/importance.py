"""What a model loses with each channel, and how the layers that read it can make up for that.

A channel counts by how far the outputs move with it, less the part of it that the remaining
channels predict. Its readers then take that prediction in its place.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from ..graph.ir import Graph, Op
from ..samples import Batch
from ..training.lessons import learnt_tensors
from ..training.network import Network
from ..weights import bias_of, data_input

_BATCH_SIZE = 32
_LEAST_DAMPING = 1e-3


class Reader:
    """One layer's view of the channels that it mixes."""

    def __init__(self, op: Op, width: int) -> None:
        self.op, self.width = op, width
        self._rows, self._sums, self._products = 0, np.zeros(width), np.zeros((width, width))
        self._effects = np.zeros(width)

    def observe(self, rows: np.ndarray, effects: np.ndarray) -> None:
        self._rows += len(rows)
        self._sums += rows.sum(axis=0, dtype=np.float64)
        self._products += rows.T @ rows
        self._effects += np.square(effects).sum(axis=0)

    def settle(self) -> None:
        self._means = self._sums / self._rows
        covariance = self._products / self._rows - np.outer(self._means, self._means)
        variances = (
            covariance.diagonal().clip(min=0)
            + 1e-6 * (self._products.trace() / self._rows / self.width)
            + 1e-30
        )
        damping = _LEAST_DAMPING + self.width / self._rows / 4  # few rows prove less
        self._covariance = covariance + np.diag(damping * variances + variances - covariance.diagonal())
        self._weights = self._effects / variances
        self.precision = np.linalg.inv(self._covariance)  # of the channels that remain

    def losses(self, precision: np.ndarray) -> np.ndarray:
        """What the others cannot predict of a channel has the variance 1 / precision."""
        return self._weights / precision.diagonal().clip(min=1e-300)

    def refit(self, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights = self.op.input(1).values.reshape(self.op.input(1).shape[0], -1, self.width)
        prediction = np.linalg.solve(
            self._covariance[np.ix_(kept, kept)], self._covariance[np.ix_(kept, ~kept)]
        ).T
        offsets = self._means[~kept] - prediction @ self._means[kept]
        gone = weights[:, :, ~kept]
        # Each output of a transposed convolution meets only some of the taps.
        met = (
            self.op.option("stride_h") * self.op.option("stride_w") if self.op.kind == "TRANSPOSE_CONV" else 1
        )
        return weights[:, :, kept] + gone @ prediction, bias_of(self.op) + (gone @ offsets).sum(axis=1) / met


def without_channel(precision: np.ndarray, index: int) -> np.ndarray:
    column = precision[:, index]
    return precision - np.outer(column, column / column[index])


def observe(graph: Graph, readers: dict[Op, Reader], batch: Batch) -> None:
    """Gradients of random blends of the outputs: their mean square is the effect on the outputs' error."""
    network, random = Network(graph, [x[:_BATCH_SIZE] for x in batch], learns=False), np.random.default_rng(0)
    results, are_scores = learnt_tensors(graph)
    for start in range(0, len(batch[0]), _BATCH_SIZE):
        inputs: dict[Op, Any] = {}

        def watch(op: Op, x: Any, inputs: dict[Op, Any] = inputs) -> Any:
            return inputs.setdefault(op, tf.identity(x)) if op in readers else x

        with tf.GradientTape() as tape:
            given = [tf.constant(x[start : start + _BATCH_SIZE]) for x in batch]
            tape.watch([x for x in given if x.dtype.is_floating])
            pairs = zip(network(given, results, watch), are_scores, strict=True)
            blend = tf.add_n(
                [tf.reduce_sum(x * _direction(x.numpy(), is_scores, random)) for x, is_scores in pairs]
            )
        for op, gradient in zip(
            inputs,
            tape.gradient(blend, list(inputs.values()), unconnected_gradients=tf.UnconnectedGradients.ZERO),
            strict=True,
        ):
            shape = (-1, data_input(op).size // readers[op].width, readers[op].width)
            x = inputs[op].numpy().reshape(shape)
            effects = np.einsum(
                "spc,spc->sc", x - x.mean(axis=(0, 1)), np.reshape(np.asarray(gradient), shape)
            )
            readers[op].observe(x.reshape(-1, shape[2]), effects)
    for reader in readers.values():
        reader.settle()


def _direction(results: np.ndarray, is_scores: bool, random: np.random.Generator) -> np.ndarray:
    noise = random.choice([-1, 1], results.shape).astype(np.float32)
    if not is_scores:
        return noise / np.float32(np.sqrt(results[0].size * results.var()) or 1)
    shares = tf.nn.softmax(results / 2).numpy()  # only the classes in the running count
    noise *= np.sqrt(shares)
    return noise - shares * noise.sum(axis=-1, keepdims=True)
