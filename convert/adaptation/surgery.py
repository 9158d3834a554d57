"""A model made ready for training, for a smaller picture, or for other classes."""

from dataclasses import replace

import numpy as np

from ...common.errors import EdgesmithError
from ..building import Builder
from ..graph.checking import find_problems
from ..graph.fixed_point import integer_range
from ..graph.folding import remove_unused
from ..graph.interpreter import Interpreter
from ..graph.ir import Graph, Op, Tensor
from ..graph.limits import MALFORMED
from ..graph.operators.definition import definition_of
from ..rewrites.driver import Rewriter, rewrite_once
from ..rewrites.fusion import is_linear
from ..rewrites.pipeline import prepare_for_int8, tidy, with_output_names
from ..samples import Batch
from ..weights import data_input, is_weighted, with_weights

_HEAD_STEPS = 300
_HEAD_DECAY = 1.0  # beside the summed loss of standardised features


def trainable(graph: Graph) -> Graph:
    """`graph` is float and has been through `tidy`. The scales of a quantized original are dropped."""
    producers = graph.producers()
    for op in graph.ops:
        if op.kind == "CAST" and (pin := producers.get(op.input())) and pin.kind == "DEQUANTIZE":
            raise EdgesmithError(
                f"Layer {op.name!r} of {graph.name} is a table of integers, which cannot be trained.",
                "Give the float model that it was converted from.",
            )
    return prepare_for_int8(tidy(with_output_names(rewrite_once(graph, [_without_pin]), graph)))


def _without_pin(built: Rewriter, op: Op) -> Tensor | None:
    """Old converters leave out a ReLU or ReLU6 whose work the range of the integers does."""
    if op.kind != "DEQUANTIZE" or not (pin := built.producer(op.input(), "QUANTIZE")):
        return None
    x, steps = pin.input(), pin.output
    low, high = ((level - steps.zero_point) * steps.scale for level in integer_range(steps.dtype))
    layer = built.producer(x)
    if low == 0 and layer and (is_weighted(layer) or layer.kind == "ADD") and is_linear(layer):
        return built.unary("RELU6" if abs(high - 6) < 0.05 else "RELU", x)
    return x


def resized(graph: Graph, height: int, width: int) -> Graph | None:
    """For pictures of another size. None unless the model pools over whatever size it is given."""
    (picture,) = graph.inputs
    tensors = {picture: replace(picture, shape=(1, height, width, picture.shape[3]))}
    ops = []
    try:
        for op in graph.ops:
            inputs = [tensor and tensors.get(tensor, tensor) for tensor in op.inputs]
            if inputs != op.inputs:
                op = replace(op, inputs=inputs)
                if (shape := _output_shape(op)) != op.output.shape:
                    op.outputs = [tensors.setdefault(op.output, replace(op.output, shape=shape))]
            ops.append(op)
    except MALFORMED:
        return None
    smaller = replace(graph, ops=ops, inputs=[tensors[picture]])
    return None if tensors.keys() & graph.outputs or find_problems(smaller) else smaller


def _output_shape(op: Op) -> tuple[int, ...]:
    rule = definition_of(op).shape
    shapes = [tensor.shape for tensor in op.inputs if tensor]
    if op.kind == "CONCATENATION":
        return Builder().concatenate([tensor for tensor in op.inputs if tensor], op.option("axis")).shape
    if op.kind == "TRANSPOSE":
        return tuple(op.input().shape[axis] for axis in op.input(1).values)
    return tuple(map(int, rule(op) if rule else np.broadcast_shapes(*shapes)))


def headless(graph: Graph) -> Graph:
    """Up to what the last layer reads, as one row of features."""
    head = [op for op in remove_unused(replace(graph, outputs=graph.outputs[:1])).ops if is_weighted(op)][-1]
    built, x = Builder(), data_input(head)
    built.layer = "features"
    positions = x.size // x.shape[-1]
    if head.output.size > head.output.shape[-1] and positions > 1:
        x = built.reduce("MEAN", x, range(len(x.shape) - 1))
    return remove_unused(replace(graph, ops=[*graph.ops, *built.ops], outputs=[x]))


def with_head(body: Graph, classes: int) -> Graph:
    """A dense layer of zeros, and a softmax."""
    built = Builder()
    built.layer = "head"
    scores = built.dense(built.reshape(body.outputs[0], (1, -1)), np.zeros((classes, body.outputs[0].size)))
    built.layer = "scores"
    return replace(body, outputs=[built.unary("SOFTMAX", scores)], ops=[*body.ops, *built.ops])


def with_fitted_head(graph: Graph, batch: Batch, labels: np.ndarray) -> Graph:
    """It is fitted before the rest is trained, so that its errors do not upset what that knows."""
    *body, head, softmax = graph.ops
    features = Interpreter(graph).tensors(batch, [head.input()])[head.input()][:, 0]
    truth = np.eye(head.output.size, dtype=np.float32)[labels]
    fitted = with_weights(head, *_logistic_regression(features[labels >= 0], truth[labels >= 0]))
    return replace(graph, ops=[*body, fitted, softmax])


def _logistic_regression(features: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    means, spreads = features.mean(axis=0), features.std(axis=0)
    spreads = np.maximum(spreads, 0.3 * spreads.mean() or 1)
    x = np.hstack([(features - means) / spreads, np.ones((len(features), 1), np.float32)])
    decay = _HEAD_DECAY * np.sqrt(x.shape[1])
    step = 2 / (np.linalg.norm(x, 2) ** 2 + 2 * decay)  # the loss curves no faster than this allows
    weights = ahead = np.zeros((x.shape[1], truth.shape[1]), np.float32)
    for number in range(_HEAD_STEPS):  # Nesterov's method
        scores = x @ ahead
        shares = np.exp(scores - scores.max(axis=1, keepdims=True))
        moved = ahead - step * (x.T @ (shares / shares.sum(axis=1, keepdims=True) - truth) + decay * ahead)
        weights, ahead = moved, moved + number / (number + 3) * (moved - weights)
    plain = weights[:-1].T / spreads
    return plain, weights[-1] - plain @ means
