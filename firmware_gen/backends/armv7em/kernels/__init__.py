"""Generated kernels, specialised to each layer's shape, weights and scales."""
