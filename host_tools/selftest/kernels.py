"""A small model that has one layer of each kind that matters, each with an output of its own."""

import math

import numpy as np

from ...convert.graph.ir import Graph, Op, Quantization, Tensor

SIDE, CHANNELS, UNITS = 12, 16, 8
INPUT_SCALE, WEIGHT_SCALE = 1 / 64, 1 / 128


def kernel_graph() -> Graph:
    random = np.random.default_rng(0)
    x = _activations("input", (1, SIDE, SIDE, CHANNELS), INPUT_SCALE)

    def weighted(name: str, kind: str, shape: tuple[int, ...], result: tuple[int, ...], **options: int) -> Op:
        values = random.integers(-127, 128, shape, np.int8)
        offsets = random.integers(-999, 1000, result[-1:], np.int32)
        weights = Tensor(
            f"{name} weights", shape, values.dtype, Quantization.per_tensor(WEIGHT_SCALE), values
        )
        bias_scale = Quantization.per_tensor(INPUT_SCALE * WEIGHT_SCALE)
        bias = Tensor(f"{name} bias", offsets.shape, offsets.dtype, bias_scale, offsets)
        scale = INPUT_SCALE * math.sqrt(values.size / result[-1])  # so that few values saturate
        return Op(kind, [x, weights, bias], [_activations(name, result, scale)], dict(options), name)

    halved = (1, SIDE // 2, SIDE // 2, CHANNELS)
    window = {"filter_height": 2, "filter_width": 2, "stride_h": 2, "stride_w": 2}
    convolution = weighted("convolution 3x3", "CONV_2D", (CHANNELS, 3, 3, CHANNELS), x.shape)
    ops = [
        convolution,
        weighted("convolution 1x1", "CONV_2D", (CHANNELS, 1, 1, CHANNELS), x.shape),
        weighted("depthwise 3x3", "DEPTHWISE_CONV_2D", (1, 3, 3, CHANNELS), x.shape, depth_multiplier=1),
        weighted("fully connected", "FULLY_CONNECTED", (UNITS, x.size), (1, UNITS)),
        Op("MAX_POOL_2D", [x], [_activations("pooling", halved, INPUT_SCALE)], window, "max pooling"),
        Op("ADD", [x, convolution.output], [_activations("sum", x.shape, 1 / 4)], {}, "addition"),
    ]
    return Graph(ops, [x], [op.output for op in ops], "selftest")


def kernel_input(graph: Graph) -> np.ndarray:
    """As selftest.c makes it."""
    steps = np.arange(graph.inputs[0].size, dtype=np.uint32)
    return (steps * steps * np.uint32(2654435761) >> 24).astype(np.int8).reshape(graph.inputs[0].shape)


def _activations(name: str, shape: tuple[int, ...], scale: float) -> Tensor:
    return Tensor(name, shape, np.dtype(np.int8), Quantization.per_tensor(scale, -3))
