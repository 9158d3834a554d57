"""What a task needs to know of a model's graph, and the facts that it reads there."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from ..common.preprocessing import TensorLike, dequantize

_CHANGES_TYPE = ("QUANTIZE", "DEQUANTIZE", "CAST")
_MOVES_VALUES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "GATHER", "SLICE", "STRIDED_SLICE", "PAD")
_BLENDS_VALUES = ("MEAN", "AVERAGE_POOL_2D", "MAX_POOL_2D", "REDUCE_MAX", "RESIZE_BILINEAR")
_GIVES_SHARES = ("SOFTMAX", "LOGISTIC", "HARD_SIGMOID", "SQRT")  # a root is the length of a capsule
_RANGE_SLACK = 0.01


class Operator(Protocol):
    @property
    def kind(self) -> str: ...
    @property
    def inputs(self) -> Sequence[TensorLike | None]: ...
    @property
    def outputs(self) -> Sequence[TensorLike]: ...
    @property
    def options(self) -> Mapping[str, object]: ...
    @property
    def has_state(self) -> bool: ...
    def input(self, index: int = 0) -> TensorLike: ...


class Network(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def ops(self) -> Sequence[Operator]: ...
    @property
    def inputs(self) -> Sequence[TensorLike]: ...
    @property
    def outputs(self) -> Sequence[TensorLike]: ...
    @property
    def metadata(self) -> Mapping[str, bytes]: ...


def sample_shape(tensor: TensorLike) -> tuple[int, ...]:
    return tensor.shape[1:] if tensor.shape[:1] == (1,) else tensor.shape


def listed(tensors: Sequence[TensorLike]) -> str:
    return " and ".join(f"{tensor.dtype} {list(tensor.shape)}" for tensor in tensors) or "nothing"


def real_range(tensor: TensorLike) -> tuple[float, float]:
    """Of a quantized tensor."""
    limits = np.iinfo(tensor.dtype)
    low, high = dequantize(np.array([limits.min, limits.max]), tensor).tolist()
    return low, high


def quantized_input(network: Network) -> TensorLike | None:
    """The tensor whose range bounds the first input: itself, or what a QUANTIZE at the start makes of it."""
    tensor = network.inputs[0]
    while not tensor.scale:
        readers = [op for op in network.ops if any(operand is tensor for operand in op.inputs)]
        if not readers or any(op.kind not in ("QUANTIZE", *_MOVES_VALUES) for op in readers):
            return None
        tensor = readers[0].outputs[0]
    return tensor


def final_operator(network: Network, through: Sequence[str] = ()) -> Operator | None:
    """The last one that computes the first output's values. Those in `through` are passed over too."""
    return _trace(network, through)[0]


def gives_probabilities(network: Network) -> bool:
    """Whether the first output lies from 0 to 1 for any input. If not, scores are logits."""
    op, tensors = _trace(network, _BLENDS_VALUES)
    ranges = [real_range(tensor) for tensor in tensors if tensor.scale]
    is_bounded = any(low >= -_RANGE_SLACK and high <= 1 + _RANGE_SLACK for low, high in ranges)
    return is_bounded or (op is not None and op.kind in _GIVES_SHARES)


def _trace(network: Network, through: Sequence[str]) -> tuple[Operator | None, list[TensorLike]]:
    producers = {id(tensor): op for op in network.ops for tensor in op.outputs}
    tensors = [network.outputs[0]]
    while (op := producers.get(id(tensors[-1]))) and op.kind in (*_CHANGES_TYPE, *_MOVES_VALUES, *through):
        tensors.append(op.input())
    return op, tensors
