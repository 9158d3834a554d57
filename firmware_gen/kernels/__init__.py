"""Generated int8 kernels, specialised to each layer's shape, weights and scales."""

from . import addition, convolution, pooling, reduction, shared_vector

__all__ = ["addition", "convolution", "pooling", "reduction", "shared_vector"]
