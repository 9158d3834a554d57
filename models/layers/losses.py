"""The margin loss of Sabour, Frosst and Hinton (2017)."""

from typing import Any

from ..backend import keras, ops


@keras.saving.register_keras_serializable("edgesmith")
class MarginLoss(keras.losses.Loss):
    """Wants the true class's capsule longer than `present`, and the others shorter than `absent`."""

    def __init__(
        self, present: float = 0.9, absent: float = 0.1, absent_weight: float = 0.5, **options: Any
    ) -> None:
        super().__init__(**options)
        self.present = present
        self.absent = absent
        self.absent_weight = absent_weight

    def call(self, y_true: Any, y_pred: Any) -> Any:
        """`y_true` is one-hot and `y_pred` holds the lengths."""
        too_short = y_true * ops.square(ops.relu(self.present - y_pred))
        too_long = (1 - y_true) * ops.square(ops.relu(y_pred - self.absent))
        return ops.sum(too_short + self.absent_weight * too_long, axis=-1)

    def get_config(self) -> dict[str, Any]:
        margins = {"present": self.present, "absent": self.absent, "absent_weight": self.absent_weight}
        return super().get_config() | margins
