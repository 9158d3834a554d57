"""Seeded random graphs in which views, state and shared tensors meet the passes and the planner."""

import numpy as np
from support.graphs import ACTIVATIONS, GraphBuilder


def tangle(seed):
    """Each layer reads a recent tensor, and any tensor may be an output too."""
    b = GraphBuilder(seed, "int16" if seed % 6 == 5 else "int8")
    made = [b.input((1, b.pick(4, 8, 12), b.pick(1, 4, 6), b.pick(3, 4, 8)))]
    for _ in range(b.between(4, 9)):
        made.append(b.pick(*_LAYERS)(b, made[-b.pick(1, 1, 1, min(3, len(made)))], made))
    read = {tensor for op in b.ops for tensor in op.inputs}
    return b.graph(
        *dict.fromkeys(t for t in made[1:] if t not in read or t is made[-1] or not b.between(0, 7))
    )


def _convolution(b, x, _):
    kernel, window = b.random_window(x, largest=3)
    y = b.conv(x, b.pick(4, 5, 12), kernel, **window)
    weights = b.ops[-1].input(1).data
    weights[b.random.random(len(weights)) < 0.4] = 0
    return y


def _padded(b, x, made):
    padded = b.pad(
        x, [(0, 0), (b.between(0, 4), b.between(0, 4)), (b.between(0, 3), b.between(0, 3)), (0, 0)]
    )
    return b.pick(_convolution, _depthwise)(b, padded, made)


def _depthwise(b, x, _):
    kernel, window = b.random_window(x, largest=3)
    return b.depthwise(x, kernel, **window)


def _pool(b, x, _):
    kernel, window = b.random_window(x, dilated=False)
    return b.pool(x, b.pick("MAX_POOL_2D", "AVERAGE_POOL_2D"), kernel, **window)


def _combined(b, x, made):
    other = b.pick(*(t for t in made if all(n in (1, m) for n, m in zip(t.shape, x.shape, strict=True))))
    return b.binary(b.pick("ADD", "SUB", "MUL"), *b.pick((x, other), (other, x)), b.pick(*ACTIVATIONS))


def _gated(b, x, _):
    return b.binary("MUL", x, b.reduce("MEAN", x, b.pick((1, 2), (3,), (2,)), keep_dims=True))


def _reshaped(b, x, _):
    _, height, width, depth = x.shape
    return b.reshape(
        x, b.pick((1, width, height, depth), (1, -1, 1, depth), (1, height, 1, -1), (1, 1, 1, -1))
    )


def _sliced(b, x, _):
    axis, begin, size = b.pick(1, 1, 2, 3), [0] * 4, list(x.shape)
    begin[axis] = b.between(0, size[axis] - 1)
    size[axis] = b.between(1, size[axis] - begin[axis])
    return b.op("SLICE", [x, b.integers(begin), b.integers(size)], b.like(x, size))


def _transposed(b, x, _):
    order = b.pick((0, 2, 1, 3), (0, 1, 3, 2))
    return b.op("TRANSPOSE", [x, b.integers(order)], b.like(x, np.take(x.shape, order)))


def _joined(b, x, _):
    return b.concatenate([x, b.op("RELU", [x], b.like(x))], b.between(1, 3))


def _dense(b, x, _):
    return b.dense(x, b.pick(3, 8))


def _softmax(b, x, _):
    return b.softmax(x)


def _remembered(b, x, _):
    """The input beside the one before it."""
    state = b.like(x)
    state.is_variable = True
    earlier = b.op("READ_VARIABLE", [state], b.like(x))
    b.op("ASSIGN_VARIABLE", [state, x], [])
    return b.concatenate([earlier, x], 1) if b.between(0, 1) else b.add(earlier, x)


_LAYERS = (
    *(_convolution, _convolution, _padded, _depthwise, _pool, _combined, _combined, _gated),
    *(_reshaped, _reshaped, _sliced, _sliced, _transposed, _joined, _dense, _softmax, _remembered),
)
