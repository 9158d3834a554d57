"""Makes the most of the machine: every GPU, bfloat16, and TensorFlow's fused kernels.

All of it applies to a twin of the model that lives only while it trains. The model that is saved
stays float32 and made of stock layers.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from ..backend import keras, ops

layers = keras.layers

Step = Callable[[tuple[Any, ...]], float]  # trains on one batch, and gives its loss

# Layers that carry the bulk of the arithmetic and lose nothing in bfloat16.
LOW_PRECISION_LAYERS = (
    layers.Conv1D,
    layers.Conv2D,
    layers.Dense,
    layers.BatchNormalization,
    layers.ReLU,
    layers.Add,
    layers.Concatenate,
    layers.Dropout,
    layers.MaxPooling2D,
    layers.AveragePooling2D,
    layers.GlobalMaxPooling1D,
)


class FusedNormalization(layers.BatchNormalization):
    """One TensorFlow kernel in place of a dozen float32 passes over the activations."""

    gamma: Any
    beta: Any
    moving_mean: Any
    moving_variance: Any

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        import tensorflow as tf

        plain = self.scale and self.center and self.axis in (-1, len(inputs.shape) - 1)
        if not (training and self.trainable and plain):
            return super().call(inputs, training, mask)
        maps = inputs if len(inputs.shape) == 4 else tf.reshape(inputs, (-1, 1, 1, inputs.shape[-1]))
        outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(
            maps, self.gamma.value, self.beta.value, epsilon=self.epsilon
        )
        for moving, seen in ((self.moving_mean, mean), (self.moving_variance, variance)):
            moving.assign(moving * self.momentum + seen * (1 - self.momentum))
        return outputs if maps is inputs else tf.reshape(outputs, tf.shape(inputs))


class SplitConvolution(layers.Conv2D):
    """A grouped convolution as one convolution a group: TensorFlow has no fast one for CPUs."""

    def convolution_op(self, inputs: Any, kernel: Any) -> Any:
        pairs = zip(ops.split(inputs, self.groups, -1), ops.split(kernel, self.groups, -1), strict=True)
        convolve = super().convolution_op
        return ops.concatenate([convolve(part, weights) for part, weights in pairs], -1)


def gpu_count() -> int:
    return len(_gpus())


def has_bfloat16() -> bool:
    """Whether bfloat16 is faster here. Where it is emulated, it is several times slower."""
    if keras.backend.backend() != "tensorflow":
        return False
    import tensorflow as tf

    if gpus := tf.config.list_physical_devices("GPU"):
        details = (tf.config.experimental.get_device_details(gpu) for gpu in gpus)
        return all(detail.get("compute_capability", (0, 0)) >= (8, 0) for detail in details)
    processor = Path("/proc/cpuinfo")
    return processor.exists() and b"avx512_bf16" in processor.read_bytes()


def all_devices() -> AbstractContextManager[Any]:
    """A scope in which each batch is shared among the GPUs. Every backend finds a single GPU itself."""
    if gpu_count() > 1 and keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        return tf.distribute.MirroredStrategy(_gpus()).scope()
    if gpu_count() > 1 and keras.backend.backend() == "jax":
        return keras.distribution.DataParallel(devices=_gpus(), auto_shard_dataset=False).scope()
    return nullcontext()


def training_twin(model: keras.Model, bfloat16: bool) -> keras.Model:
    """A copy of `model`, weights included, that computes the same function faster."""
    on_tensorflow = keras.backend.backend() == "tensorflow"

    def copy(layer: keras.Layer) -> keras.Layer:
        kind, config = type(layer), layer.get_config()
        if bfloat16 and kind in LOW_PRECISION_LAYERS and layer.name not in model.output_names:
            config["dtype"] = "mixed_bfloat16"
        if on_tensorflow and kind is layers.BatchNormalization:
            kind = FusedNormalization
        if on_tensorflow and kind is layers.Conv2D and config["groups"] > 1 and not gpu_count():
            kind = SplitConvolution
        return kind.from_config(config)

    twin = keras.models.clone_model(model, clone_function=copy)
    twin.set_weights(model.get_weights())
    return twin


def training_step(twin: keras.Model) -> Step:
    """Keras would trace the step anew for several batches of a model whose inputs vary in length.

    Each trace takes seconds, so on TensorFlow it is done once, with that axis left open.
    """
    if keras.backend.backend() != "tensorflow":
        return lambda batch: float(twin.train_on_batch(*batch, return_dict=True)["loss"])
    import tensorflow as tf

    varies = any(None in tensor.shape[1:] for tensor in twin.inputs)

    def spec(array: np.ndarray) -> Any:
        shape = [None if axis == 1 and varies else size for axis, size in enumerate(array.shape)]
        return tf.TensorSpec(shape, tf.as_dtype(array.dtype))

    def loss_of(batch: tuple[Any, ...]) -> Any:
        twin.reset_metrics()
        return twin.train_step(batch)["loss"]

    traced: Any = None

    def step(batch: tuple[Any, ...]) -> float:
        nonlocal traced
        if traced is None:
            traced = tf.function(loss_of, [tf.nest.map_structure(spec, batch)], autograph=False)
        return float(traced(batch))

    return step


def evenly_shared(samples: int) -> int:
    """Rounded up until each GPU has as many: JAX refuses an uneven batch."""
    return samples + -samples % max(1, gpu_count())


def filled(batch: np.ndarray, size: int) -> np.ndarray:
    return batch[np.arange(size) % len(batch)]


def _gpus() -> list[str]:
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        return [device.name for device in tf.config.list_logical_devices("GPU")]
    if keras.backend.backend() == "jax":
        return [device for device in keras.distribution.list_devices() if device.startswith("gpu")]
    return []
