"""Which channels must go together, and the graph without some of them.

Every channel that a layer makes gets a number. Sums, gates and depthwise layers tie numbers together,
concatenations line them up, and any other operator fixes them.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..building import FLOAT32, integers
from ..graph.ir import Graph, Op, Tensor
from ..graph.operators.definition import data_operands, definition_of, reduced_axes
from ..weights import bias_of, data_input, is_weighted, output_axis, with_weights

FIXED = 0  # the number of every channel that cannot go
_ALONG_SPACE = ("AVERAGE_POOL_2D", "MAX_POOL_2D", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")

# A layer, and which channels of its input stay -> its weights as [filters, positions, kept], and its bias.
Refit = Callable[[Op, np.ndarray], tuple[np.ndarray, np.ndarray]]


def mixes_channels(op: Op) -> bool:
    """Every filter reads every channel."""
    if not is_weighted(op) or op.kind == "DEPTHWISE_CONV_2D":
        return False
    return op.input(1).shape[-1] % data_input(op).shape[-1] == 0


class Channels:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._leaders = [FIXED]
        # Along a tensor's last axis. In a flattened map they repeat, and only the first round is listed.
        self.numbers: dict[Tensor, np.ndarray] = {}
        for tensor in graph.inputs:
            self.numbers[tensor] = _fixed(tensor)
        for op in graph.ops:
            numbers = self._followed(op) if len(op.outputs) == 1 and op.output.shape else None
            if numbers is None:
                self._fix([tensor for tensor in op.inputs if tensor])
            self.numbers |= {tensor: _fixed(tensor) if numbers is None else numbers for tensor in op.outputs}
        self._fix(graph.outputs)
        leaders = np.array([self._leader(number) for number in range(len(self._leaders))])
        self.numbers = {tensor: leaders[numbers] for tensor, numbers in self.numbers.items()}
        self.count = len(leaders)

    def groups(self) -> list[np.ndarray]:
        """The numbers that may go, sorted by the layers that make them."""
        makers: dict[int, list[Op]] = {}
        for op in filter(mixes_channels, self.graph.ops):
            for number in set(self.numbers[op.output].tolist()) - {FIXED}:
                makers.setdefault(number, []).append(op)
        groups: dict[tuple[Op, ...], list[int]] = {}
        for number, ops in sorted(makers.items()):
            groups.setdefault(tuple(ops), []).append(number)
        return [np.array(numbers) for numbers in groups.values()]

    def narrowed(self, kept: np.ndarray, refit: Refit | None = None) -> Graph:
        """`kept` has a flag for each number."""
        tensors: dict[Tensor, Tensor] = {}
        ops = [self.narrowed_op(op, kept, tensors, refit) for op in self.graph.ops]
        return replace(self.graph, ops=ops)

    def narrowed_op(
        self, op: Op, kept: np.ndarray, tensors: dict[Tensor, Tensor], refit: Refit | None = None
    ) -> Op:
        """`tensors` gathers the narrower tensor that stands for each."""
        computed = [x for x in (*op.inputs, *op.outputs) if x in self.numbers and x is not None]
        if all(kept[self.numbers[tensor]].all() for tensor in computed):
            return op
        for tensor in computed:
            mask = self._mask(tensor, kept)
            if not mask.all():
                tensors.setdefault(tensor, replace(tensor, shape=(*tensor.shape[:-1], int(mask.sum()))))
        outputs = self._mask(op.output, kept)
        if is_weighted(op):
            op = self._with_fewer_weights(op, kept[self.numbers[data_input(op)]], outputs, refit)
        inputs = [tensor and tensors.get(tensor, tensor) for tensor in op.inputs]
        output, options = tensors.get(op.output, op.output), op.options
        if op.kind == "RESHAPE":
            inputs, options = [inputs[0], integers(output.shape)], {"new_shape": list(output.shape)}
        elif op.kind == "TRANSPOSE_CONV":
            inputs[0] = integers(output.shape)
        elif definition_of(op).elementwise:
            inputs = [_sliced(x, outputs) if x and x.is_constant else x for x in inputs]
        return replace(op, inputs=inputs, outputs=[output], options=options)

    def _with_fewer_weights(self, op: Op, inputs: np.ndarray, outputs: np.ndarray, refit: Refit | None) -> Op:
        weights, bias = op.input(1).values, bias_of(op)
        if mixes_channels(op) and not inputs.all():
            rows = weights.reshape(len(weights), -1, len(inputs))
            rows, bias = refit(op, inputs) if refit else (rows[:, :, inputs], bias)
            weights = rows.reshape(*weights.shape[:-1], -1)
        return with_weights(op, weights.compress(outputs, output_axis(op)), bias[outputs])

    def _mask(self, tensor: Tensor, kept: np.ndarray) -> np.ndarray:
        return np.resize(kept[self.numbers[tensor]], tensor.shape[-1:] or 1)

    def _followed(self, op: Op) -> np.ndarray | None:
        """The numbers of the output's channels, or None if they cannot be followed through `op`."""
        width, last = op.output.shape[-1], len(op.output.shape) - 1
        if mixes_channels(op):
            self._leaders += range(start := len(self._leaders), start + width)
            return np.arange(start, start + width)
        operands = [x for x in op.inputs if x and not x.is_constant]
        if not operands or op.subgraphs or op.output.dtype != FLOAT32 or op.input().is_variable:
            return None
        first = self.numbers[operands[0]]
        if definition_of(op).elementwise:
            self._fix([x for x in operands if x.shape[-1:] != (width,)])
            return self._tied([x for x in operands if x.shape[-1:] == (width,)])
        if op.kind == "CONCATENATION" and operands == data_operands(op):
            if op.option("axis") % (last + 1) < last:
                return self._tied(operands)
            return np.concatenate([np.resize(self.numbers[x], x.shape[-1]) for x in operands])
        if operands != [op.input()] or not op.input().shape:
            return None
        if op.kind == "DEPTHWISE_CONV_2D":
            return np.repeat(np.resize(first, op.input().shape[-1]), width // op.input().shape[-1])
        if op.kind == "RESHAPE":
            passes = width % len(first) == 0
        elif op.kind in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"):
            passes = len(op.input().shape) - 1 not in reduced_axes(op)
        else:
            passes = op.kind in _ALONG_SPACE or ("PAD" in op.kind and op.input().shape[-1] == width)
        return first if passes else None

    def _tied(self, tensors: list[Tensor]) -> np.ndarray | None:
        if len({len(self.numbers[tensor]) for tensor in tensors}) != 1:
            return None
        for tensor in tensors[1:]:
            for pair in zip(self.numbers[tensors[0]].tolist(), self.numbers[tensor].tolist(), strict=True):
                self._join(*pair)
        return self.numbers[tensors[0]]

    def _fix(self, tensors: list[Tensor]) -> None:
        for tensor in tensors:
            for number in self.numbers.get(tensor, ()):
                self._join(FIXED, int(number))

    def _join(self, a: int, b: int) -> None:
        low, high = sorted((self._leader(a), self._leader(b)))
        self._leaders[high] = low

    def _leader(self, number: int) -> int:
        while self._leaders[number] != number:
            number = self._leaders[number]
        return number


def _fixed(tensor: Tensor) -> np.ndarray:
    return np.full(tensor.shape[-1:] or 1, FIXED)


def _sliced(constant: Tensor, mask: np.ndarray) -> Tensor:
    if constant.shape[-1:] != mask.shape:
        return constant
    values = np.ascontiguousarray(constant.values[..., mask])
    return replace(constant, shape=values.shape, data=values)
