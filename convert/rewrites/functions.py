"""Runs of operators that are, together, a function of one value.

Frameworks spell one activation in many ways, so they are known here by their values.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..building import FLOAT32, constant
from ..graph.evaluation import prepare
from ..graph.ir import Graph, Op, Tensor
from ..graph.operators import DEFINITIONS
from .driver import Rewriter, rewrite_once

MAX_STEPS = 64
_MAGNITUDES = np.concatenate(
    [np.geomspace(1e-5, 0.03, 24), np.linspace(0.03, 8, 160), np.geomspace(8, 1e9, 40)]
)
_PROBES = np.concatenate([[-1.0, 0.0], -_MAGNITUDES, _MAGNITUDES]).astype(np.float32)[:, None]
_ELU = np.where(_PROBES < 0, np.expm1(np.minimum(_PROBES, 0)), _PROBES)
_KNOWN = {
    "RELU": np.maximum(_PROBES, 0),
    "RELU6": np.clip(_PROBES, 0, 6),
    "HARD_SWISH": _PROBES * np.clip(_PROBES + 3, 0, 6) / 6,
    "LOGISTIC": (1 + np.tanh(_PROBES / 2)) / 2,
    "TANH": np.tanh(_PROBES),
    "ABS": np.abs(_PROBES),
    "ELU": _ELU,
    "GELU": _PROBES * np.vectorize(math.erfc)(-_PROBES / math.sqrt(2)) / 2,
}


@dataclass(frozen=True)
class Function:
    """`ops`, in order, compute their last output from `root` alone, value by value."""

    root: Tensor
    ops: tuple[Op, ...]

    def __call__(self, arguments: np.ndarray) -> np.ndarray:
        """[count, 1] to [count, 1], or to [count, channels] if a constant varies by channel."""
        values = {self.root: arguments.astype(np.float32)}
        for op in self.ops:
            tensors = list(filter(None, op.inputs))
            operands = [t.values.reshape(1, -1) if t.is_constant else values[t] for t in tensors]
            inputs = [replace(t, shape=x.shape[1:]) for t, x in zip(tensors, operands, strict=True)]
            output = replace(op.output, shape=(max(tensor.size for tensor in inputs),))
            (values[op.output],) = prepare(replace(op, inputs=inputs, outputs=[output]))(operands)
        return values[self.ops[-1].output]


def find_functions(graph: Graph, by_channel: bool = False) -> dict[Tensor, Function]:
    """The longest function that ends at each tensor. Its constants are single values unless `by_channel`."""
    found: dict[Tensor, Function] = {}
    for op in filter(lambda op: _is_pointwise(op, by_channel), graph.ops):
        computed = [tensor for tensor in op.inputs if tensor and not tensor.is_constant]
        earlier = [found.get(tensor, Function(tensor, ())) for tensor in computed]
        steps = (*dict.fromkeys(step for function in earlier for step in function.ops), op)
        if len({function.root for function in earlier}) == 1 and len(steps) <= MAX_STEPS:
            if earlier[0].root.dtype == FLOAT32:
                found[op.output] = Function(earlier[0].root, steps)
        elif len(set(computed)) == 1 and computed[0].dtype == FLOAT32:
            found[op.output] = Function(computed[0], (op,))
    return found


def _is_pointwise(op: Op, by_channel: bool) -> bool:
    if op.kind not in DEFINITIONS or not DEFINITIONS[op.kind].elementwise or op.kind.endswith("QUANTIZE"):
        return False
    if op.kind in ("EQUAL", "NOT_EQUAL"):  # a table's arguments would miss the one value that counts
        return False
    return all(
        tensor.size == 1 or (by_channel and (tensor.size,) == tensor.shape[-1:])
        if tensor.is_constant
        else tensor.shape == op.output.shape
        for tensor in filter(None, op.inputs)
    )


def name_activations(graph: Graph) -> Graph:
    """Replace spelled-out activations by single operators."""
    functions = find_functions(graph, by_channel=True)
    roots = {function.root for function in functions.values()}

    def rule(built: Rewriter, op: Op) -> Tensor | None:
        function = functions.get(op.output)
        if not function or len(function.ops) < 2 or op.output.dtype != FLOAT32 or op.output in roots:
            return None
        with np.errstate(over="ignore"):
            return _named_activation(built, function.root, function(_PROBES))

    return rewrite_once(graph, [rule])


def _named_activation(built: Rewriter, x: Tensor, values: np.ndarray) -> Tensor | None:
    def matches(expected: np.ndarray) -> bool:
        return np.allclose(values, expected, rtol=1e-5, atol=1e-5)

    if not np.isfinite(values).all():
        return None
    for kind, expected in _KNOWN.items():
        if matches(expected):
            return built.unary(kind, x)
    # A slope below zero, straight or after an ELU. The first probe is -1.
    bases: list[tuple[np.ndarray, Callable[[], Tensor]]] = [
        (_PROBES, lambda: x),
        (_ELU, lambda: built.unary("ELU", x)),
    ]
    for base, make in bases:
        slopes = values[0] / base[0]
        if matches(np.where(base < 0, base * slopes, base)):
            if len(slopes) == 1:
                return built.unary("LEAKY_RELU", make(), alpha=float(slopes[0]))
            return built.binary("PRELU", make(), constant(slopes))
    return None
