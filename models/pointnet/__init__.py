"""PointNet and its presets. Only `networks`, `layers` and `fitting` import Keras."""
