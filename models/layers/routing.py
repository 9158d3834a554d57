"""Squash and routing by agreement, as functions of tensors."""

from collections.abc import Callable
from typing import Any

from ..backend import ops

EPSILON = 1e-7  # under the root, where the gradient at a zero vector would be infinite


def length(vectors: Any, keepdims: bool = False) -> Any:
    return ops.sqrt(ops.sum(vectors * vectors, axis=-1, keepdims=keepdims) + EPSILON)


def squash(vectors: Any) -> Any:
    """Keep each vector's direction, and take its length n to n² / (1 + n²)."""
    squared = ops.sum(vectors * vectors, axis=-1, keepdims=True)
    return vectors * (ops.sqrt(squared + EPSILON) / (1 + squared))


def route(first: Any, gather: Callable[[Any], Any], agreement: Callable[[Any], Any], rounds: int) -> Any:
    """Dynamic routing, from `first`, the total that even couplings give.

    `agreement(outputs)` dots each vote with its target's output, targets last; `gather(couplings)`
    sums the weighted votes. Agreement is linear, so the outputs are added up in place of the logits.
    """
    outputs = so_far = squash(first)
    for number in range(1, rounds):
        if number > 1:
            so_far = so_far + outputs
        outputs = squash(gather(ops.softmax(agreement(so_far), axis=-1)))
    return outputs


def route_votes(votes: Any, bias: Any, rounds: int) -> Any:
    """[batch, targets, sources, size] -> [batch, targets, 1, size]."""
    _, targets, _, size = votes.shape

    def gather(couplings: Any) -> Any:
        return ops.matmul(ops.expand_dims(ops.transpose(couplings, (0, 2, 1)), 2), votes) + bias

    def agreement(outputs: Any) -> Any:
        dots = ops.matmul(votes, ops.reshape(outputs, (-1, targets, size, 1)))
        return ops.transpose(ops.squeeze(dots, -1), (0, 2, 1))

    return route(ops.sum(votes, axis=2, keepdims=True) * (1 / targets) + bias, gather, agreement, rounds)
