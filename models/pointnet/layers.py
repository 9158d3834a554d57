"""The two layers that PointNet needs and Keras lacks."""

from typing import Any

from ..backend import keras, ops


@keras.saving.register_keras_serializable("edgesmith")
class GroupMax(keras.layers.Layer):
    """For features [batch, rows, width] and row numbers [batch, groups, size], each group's maximum."""

    def call(self, inputs: list[Any]) -> Any:
        features, rows = inputs
        batch, count, width = ops.shape(features)
        rows = rows + (ops.arange(batch, dtype="int32") * count)[:, None, None]
        grouped = ops.take(ops.reshape(features, (-1, width)), rows, axis=0)
        return grouped[:, :, 0] if rows.shape[2] == 1 else ops.max(grouped, axis=2)

    def compute_output_shape(self, input_shape: Any) -> tuple[int | None, ...]:
        features, rows = input_shape
        return (*rows[:2], features[2])


@keras.saving.register_keras_serializable("edgesmith")
class OrthogonalityLoss(keras.layers.Layer):
    """Passes square matrices A on, and in training adds `weight` times |I - A A'|^2 to the loss."""

    def __init__(self, weight: float = 0.001, **options: Any) -> None:
        super().__init__(**options)
        self.weight = weight

    def call(self, matrices: Any, training: bool | None = None) -> Any:
        if training:
            error = ops.matmul(matrices, ops.transpose(matrices, (0, 2, 1))) - ops.eye(matrices.shape[-1])
            self.add_loss(self.weight * ops.mean(ops.sum(ops.square(error), axis=(1, 2))))
        return matrices

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"weight": self.weight}
