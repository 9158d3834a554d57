"""Capsule layers. A capsule is a vector along the last axis."""

import math
from typing import Any

from ..backend import keras, ops
from .routing import length, route, route_votes, squash

LARGE_KERNEL = 512 * 1024  # weights; as bytes, all of the RT1060's tightly coupled memory
WEIGHTS_A_VOTE = 8
MANY_ROUNDS = 3  # with fewer, the votes cost their memory and save no time

register = keras.saving.register_keras_serializable("edgesmith")


@register
class Squash(keras.layers.Layer):
    def call(self, inputs: Any) -> Any:
        return squash(inputs)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape


@register
class CapsuleLength(keras.layers.Layer):
    """Lengths from 0 to 1, of vectors that join the squashed capsules of `heads` heads."""

    def __init__(self, heads: int = 1, **options: Any) -> None:
        super().__init__(**options)
        self.heads = heads

    def call(self, inputs: Any) -> Any:
        return length(inputs) if self.heads == 1 else length(inputs) * (1 / math.sqrt(self.heads))

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape[:-1]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"heads": self.heads}


@register
class ClassCapsules(keras.layers.Layer):
    """[batch, capsules, depth] -> [batch, classes, size], by dynamic routing.

    As a rule the votes are not formed. Couplings weight the inputs before the kernel, and agreement
    sends the outputs back through it. That is the same sum, but it reads the kernel in every round.
    So a kernel too large for a microcontroller's fast memory is read once, if it would be read
    many times and its votes are few.
    """

    def __init__(self, classes: int, size: int, rounds: int = 3, **options: Any) -> None:
        super().__init__(**options)
        self.classes = classes
        self.size = size
        self.rounds = rounds

    def build(self, input_shape: Any) -> None:
        _, capsules, depth = input_shape
        # The first outputs start well short of saturation, whatever the counts.
        spread = 0.5 * self.classes / math.sqrt(capsules * self.size)
        self.kernel = self.add_weight(
            name="kernel",
            shape=(self.classes, depth * capsules, self.size),
            initializer=keras.initializers.RandomNormal(stddev=spread),
        )
        self.bias = self.add_weight(name="bias", shape=(self.classes, 1, self.size), initializer="zeros")

    def call(self, inputs: Any, training: bool = False) -> Any:
        kernel = ops.convert_to_tensor(self.kernel)
        costly_kernel = math.prod(kernel.shape) > LARGE_KERNEL and self.rounds >= MANY_ROUNDS
        if costly_kernel and inputs.shape[-1] >= WEIGHTS_A_VOTE and not training:
            return self._with_votes(inputs, kernel)
        return self._without_votes(inputs, kernel)

    def _with_votes(self, inputs: Any, kernel: Any) -> Any:
        _, capsules, depth = inputs.shape
        by_capsule = ops.transpose(ops.reshape(kernel, (self.classes, depth, capsules, -1)), (0, 2, 1, 3))
        votes = ops.matmul(ops.expand_dims(ops.transpose(inputs, (1, 0, 2)), 0), by_capsule)
        return ops.squeeze(route_votes(ops.transpose(votes, (2, 0, 1, 3)), self.bias, self.rounds), 2)

    def _without_votes(self, inputs: Any, kernel: Any) -> Any:
        _, capsules, depth = inputs.shape
        # Capsules go last: a last axis as short as `depth` would make every broadcast slow.
        lower = ops.transpose(inputs, (0, 2, 1))

        def gather(couplings: Any) -> Any:
            weighted = ops.expand_dims(ops.transpose(couplings, (2, 0, 1)), 2) * lower
            return ops.matmul(ops.reshape(weighted, (self.classes, -1, depth * capsules)), kernel) + self.bias

        def agreement(outputs: Any) -> Any:
            wanted = ops.transpose(ops.matmul(kernel, ops.transpose(outputs, (0, 2, 1))), (0, 2, 1))
            wanted = ops.reshape(wanted, (self.classes, -1, depth, capsules))
            return ops.transpose(ops.sum(wanted * lower, axis=2), (1, 2, 0))

        evenly = ops.reshape(lower, (1, -1, depth * capsules)) * (1 / self.classes)
        outputs = route(ops.matmul(evenly, kernel) + self.bias, gather, agreement, self.rounds)
        return ops.transpose(outputs, (1, 0, 2))

    def compute_output_shape(self, input_shape: Any) -> Any:
        return (input_shape[0], self.classes, self.size)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"classes": self.classes, "size": self.size, "rounds": self.rounds}


@register
class ConvCapsules3D(keras.layers.Layer):
    """DeepCaps's 3D-convolution routing: [batch, rows, columns, types, depth] -> [..., types, size].

    The 3D kernel covers one input capsule and strides one capsule, so it is a 2D convolution that all
    input types share. Each position routes its own votes, with the softmax over the output types.
    """

    def __init__(self, types: int, size: int, kernel_size: int = 3, rounds: int = 3, **options: Any) -> None:
        super().__init__(**options)
        self.types = types
        self.size = size
        self.kernel_size = kernel_size
        self.rounds = rounds

    def build(self, input_shape: Any) -> None:
        shape = (self.kernel_size, self.kernel_size, input_shape[-1], self.types * self.size)
        self.kernel = self.add_weight(name="kernel", shape=shape, initializer="he_normal")
        self.bias = self.add_weight(
            name="bias", shape=(self.types, 1, self.size), initializer=keras.initializers.Constant(0.1)
        )

    def call(self, inputs: Any) -> Any:
        _, rows, columns, lower_types, depth = inputs.shape
        places = rows * columns
        by_type = ops.transpose(ops.reshape(inputs, (-1, places, lower_types, depth)), (0, 2, 1, 3))
        maps = ops.reshape(by_type, (-1, rows, columns, depth))
        votes = ops.conv(maps, self.kernel, padding="same", data_format="channels_last")
        votes = ops.reshape(votes, (-1, lower_types, places * self.types, self.size))
        votes = ops.reshape(ops.transpose(votes, (0, 2, 1, 3)), (-1, self.types, lower_types, self.size))
        outputs = route_votes(votes, self.bias, self.rounds)
        return ops.reshape(outputs, (-1, rows, columns, self.types, self.size))

    def compute_output_shape(self, input_shape: Any) -> Any:
        return (*input_shape[:3], self.types, self.size)

    def get_config(self) -> dict[str, Any]:
        names = ("types", "size", "kernel_size", "rounds")
        return super().get_config() | {name: getattr(self, name) for name in names}


@register
class SelectCapsule(keras.layers.Layer):
    """([batch, classes, size], one-hot classes) -> [batch, size]: all that the decoder may see."""

    def call(self, inputs: Any) -> Any:
        capsules, chosen = inputs
        return ops.sum(capsules * ops.expand_dims(chosen, -1), axis=1)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return (input_shape[0][0], input_shape[0][2])
