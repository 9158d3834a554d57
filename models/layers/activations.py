"""Activations. Mish and the fixed ELU are Keras's own."""

from typing import Any

from ..backend import keras, ops


@keras.saving.register_keras_serializable("edgesmith")
class TrainableELU(keras.layers.Layer):
    """x above zero, alpha * (exp(x) - 1) below, with one learnt alpha."""

    def build(self, input_shape: Any) -> None:
        self.alpha = self.add_weight(name="alpha", shape=(), initializer="ones")

    def call(self, inputs: Any) -> Any:
        # Stated through the fixed ELU, which TFLM has in int8, where EXP is float only.
        return self.alpha * ops.elu(inputs) + (1 - self.alpha) * ops.relu(inputs)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape


def activation(kind: str, name: str) -> keras.layers.Layer:
    if kind == "relu":
        return keras.layers.ReLU(name=name)
    if kind == "trainable_elu":
        return TrainableELU(name=name)
    return keras.layers.Activation(kind, name=name)
