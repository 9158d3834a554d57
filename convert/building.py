"""Appends operators to a graph, and works out their shapes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .graph.geometry import windows
from .graph.ir import Op, Quantization, Tensor, integers

FLOAT32 = np.dtype(np.float32)
INT8 = np.dtype(np.int8)
INT16 = np.dtype(np.int16)
INT32 = np.dtype(np.int32)
BOOL = np.dtype(np.bool_)

Operand = Tensor | np.ndarray | float


def constant(values: ArrayLike, dtype: np.dtype[Any] = FLOAT32, name: str = "constant") -> Tensor:
    data = np.asarray(values, dtype, order="C")
    return Tensor(name, data.shape, dtype, data=data)


def as_tensor(operand: Operand) -> Tensor:
    return operand if isinstance(operand, Tensor) else constant(operand)


class Builder:
    """New operators are named after `layer`, the user's layer that they stand for."""

    def __init__(self) -> None:
        self.ops: list[Op] = []
        self.layer = ""

    def append(self, op: Op) -> None:
        self.ops.append(op)

    def add(
        self,
        kind: str,
        inputs: Sequence[Tensor | None],
        shape: Sequence[int],
        dtype: np.dtype[Any] = FLOAT32,
        **options: Any,
    ) -> Tensor:
        output = Tensor(self.layer, tuple(int(size) for size in shape), dtype)
        self.append(Op(kind, list(inputs), [output], options, self.layer))
        return output

    def unary(self, kind: str, x: Tensor, **options: Any) -> Tensor:
        return self.add(kind, [x], x.shape, x.dtype, **options)

    def binary(self, kind: str, a: Operand, b: Operand, **options: Any) -> Tensor:
        a, b = as_tensor(a), as_tensor(b)
        return self.add(kind, [a, b], np.broadcast_shapes(a.shape, b.shape), a.dtype, **options)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        shape = np.broadcast_to(0, x.size).reshape(shape).shape  # checks the size, and resolves a -1
        if shape == x.shape:
            return x
        if x.is_constant:
            return constant(x.values.reshape(shape), x.dtype, x.name)
        output = Tensor(self.layer, shape, x.dtype, x.quantization)
        self.append(Op("RESHAPE", [x, integers(shape)], [output], {"new_shape": list(shape)}, self.layer))
        return output

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        shape = [x.shape[axis] for axis in order]
        if x.is_constant:
            return constant(x.values.transpose(order), x.dtype, x.name)
        moved = [axis for axis in order if x.shape[axis] != 1]
        if moved == sorted(moved):
            return self.reshape(x, shape)
        return self.add("TRANSPOSE", [x, integers(order)], shape, x.dtype)

    def reduce(self, kind: str, x: Tensor, axes: Sequence[int]) -> Tensor:
        """The reduced axes stay, with a length of 1."""
        axes = sorted(axis % len(x.shape) for axis in axes)
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        return self.add(kind, [x, integers(axes)], shape, x.dtype, keep_dims=True)

    def concatenate(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return self.add("CONCATENATION", parts, shape, parts[0].dtype, axis=axis % len(shape))

    def slice(self, x: Tensor, axis: int, picked: range) -> Tensor:
        rank = len(x.shape)
        begin, end, strides, shape = [0] * rank, list(x.shape), [1] * rank, list(x.shape)
        begin[axis], end[axis], strides[axis], shape[axis] = (
            picked.start,
            picked.stop,
            picked.step,
            len(picked),
        )
        if picked == range(x.shape[axis]):
            return x
        if picked.step == 1:
            return self.add("SLICE", [x, integers(begin), integers(shape)], shape, x.dtype)
        to_the_start = (picked.stop < 0) << axis
        operands = [x, integers(begin), integers(end), integers(strides)]
        return self.add("STRIDED_SLICE", operands, shape, x.dtype, end_mask=to_the_start)

    def pad(self, x: Tensor, margins: ArrayLike, value: float = 0.0) -> Tensor:
        amounts = integers(margins)
        if not amounts.values.any():
            return x
        shape = amounts.values.sum(axis=1) + x.shape
        if value:
            return self.add("PADV2", [x, amounts, constant(value, x.dtype)], shape, x.dtype)
        return self.add("PAD", [x, amounts], shape, x.dtype)

    def gather(self, x: Tensor, axis: int, indices: ArrayLike | Tensor) -> Tensor:
        picked = indices if isinstance(indices, Tensor) else integers(indices)
        shape = (*x.shape[:axis], *picked.shape, *x.shape[axis + 1 :])
        return self.add("GATHER", [x, picked], shape, x.dtype, axis=axis)

    def windowed(self, kind: str, inputs: Sequence[Tensor], channels: int, **options: Any) -> Tensor:
        """A convolution or a pooling."""
        rows, columns = windows(Op(kind, list(inputs), [], options))
        return self.add(
            kind, inputs, (inputs[0].shape[0], rows.outputs, columns.outputs, channels), **options
        )

    def dense(self, x: Tensor, weights: np.ndarray, bias: np.ndarray | None = None) -> Tensor:
        """`weights` is [outputs, inputs], and applies to the last axis."""
        if x.shape[-1] != weights.shape[1]:
            raise ValueError(f"it has weights for {weights.shape[1]} inputs, and is given {x.shape[-1]}")
        operands = [x, constant(weights), constant(np.zeros(len(weights)) if bias is None else bias)]
        return self.add("FULLY_CONNECTED", operands, (*x.shape[:-1], len(weights)))

    def matmul(self, a: Tensor, b: Tensor, adj_y: bool = False) -> Tensor:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        shape = (*batch, a.shape[-2], b.shape[-2 if adj_y else -1])
        return self.add("BATCH_MATMUL", [a, b], shape, adj_y=adj_y)

    def pin(self, x: Tensor, quantization: Quantization, dtype: np.dtype[Any] = INT8) -> Tensor:
        """Round `x` as a quantization-aware model did. The quantizer keeps this scale."""
        steps = Tensor(self.layer, x.shape, dtype, quantization)
        self.append(Op("QUANTIZE", [x], [steps], name=self.layer))
        return self.add("DEQUANTIZE", [steps], x.shape)

    def standardize(self, x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
        """Zero mean and unit variance over `axes`."""
        centred = self.binary("SUB", x, self.reduce("MEAN", x, axes))
        variance = self.reduce("MEAN", self.unary("SQUARE", centred), axes)
        return self.binary("MUL", centred, self.unary("RSQRT", self.binary("ADD", variance, epsilon)))

    def rows(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        """`x` as a matrix with `axes` along its rows."""
        others = [axis for axis in range(len(x.shape)) if axis not in axes]
        length = math.prod(x.shape[axis] for axis in axes)
        return self.reshape(self.transpose(x, [*others, *axes]), (-1, length))
