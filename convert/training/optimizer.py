"""Adam, or orthogonalised (Muon) steps for the layers that mix channels."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from ...models.training.optimizer import ADAM_BETAS, orthogonalise
from .network import Layer

_WIDEST_TURNED = 512  # the work grows with the cube
_ADAM_SHARE = 0.5  # of the rate, beside orthogonalised steps


class Optimizer:
    """At a rate of 1, a step changes a typical weight by its own size."""

    def __init__(self, layers: Sequence[Layer], orthogonal: bool) -> None:
        self.variables = [variable for layer in layers for variable in (layer.change, layer.shift)]
        self._is_turned = [flag for layer in layers for flag in (orthogonal and _mixes(layer), False)]
        self._adam_share = _ADAM_SHARE if orthogonal else 1.0
        self._means = [tf.Variable(tf.zeros_like(variable)) for variable in self.variables]
        self._squares = [tf.Variable(tf.zeros_like(variable)) for variable in self.variables]
        self._count = tf.Variable(tf.zeros(()))
        self.state = [
            *self.variables,
            *(layer.mask for layer in layers),
            *self._means,
            *self._squares,
            self._count,
        ]

    def apply(self, gradients: Sequence[Any], rate: Any) -> None:
        first, second = ADAM_BETAS
        count = self._count.assign_add(1.0)
        rows = zip(self.variables, gradients, self._means, self._squares, self._is_turned, strict=True)
        for variable, gradient, mean, square, is_turned in rows:
            if gradient is None:
                continue
            if is_turned:
                ahead = first * mean.assign(first * mean + gradient) + gradient
                step = tf.reshape(orthogonalise(tf.reshape(ahead, (ahead.shape[0], -1))), ahead.shape)
                variable.assign_sub(step * (rate * tf.math.rsqrt(tf.reduce_mean(tf.square(step)) + 1e-20)))
            else:
                tf.raw_ops.ResourceApplyAdam(
                    var=variable.handle,
                    m=mean.handle,
                    v=square.handle,
                    beta1_power=first**count,
                    beta2_power=second**count,
                    lr=self._adam_share * rate,
                    beta1=first,
                    beta2=second,
                    epsilon=1e-8,
                    grad=gradient,
                )


def _mixes(layer: Layer) -> bool:
    filters = layer.op.output.shape[-1]
    is_small = min(filters, layer.op.input(1).size // filters) <= _WIDEST_TURNED
    return layer.op.kind != "DEPTHWISE_CONV_2D" and is_small
