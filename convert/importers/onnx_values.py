"""ONNX values during import. Each stays in the order that its producer gave it, until a reader objects."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..building import FLOAT32, INT32, Builder, constant
from ..graph.ir import Tensor

Order = tuple[int, ...]


class UnsupportedError(Exception):
    """A form of an operator that has no TFLite equivalent. The text completes 'Node X is a Conv ...'."""


def plain(rank: int) -> Order:
    return tuple(range(rank))


def channels_last(rank: int) -> Order:
    return (0, *range(2, rank), 1)


class Levels(NamedTuple):
    scale: float
    zero_point: int

    def real(self, level: float) -> float:
        return (level - self.zero_point) * self.scale


@dataclass(frozen=True)
class Value:
    """Axis i of `tensor` is axis `order[i]` of the ONNX value."""

    tensor: Tensor
    order: Order
    levels: Levels | None = None  # set where ONNX has quantized integers, whose real values `tensor` holds

    @staticmethod
    def of(tensor: Tensor) -> "Value":
        return Value(tensor, plain(len(tensor.shape)))

    @property
    def rank(self) -> int:
        return len(self.order)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape[self.axis(axis)] for axis in range(self.rank))

    def axis(self, onnx_axis: int) -> int:
        return self.order.index(range(self.rank)[onnx_axis])

    def holding(self, tensor: Tensor) -> "Value":
        return Value(tensor, self.order)


Operand = Value | np.ndarray


@dataclass
class Node(Builder):
    """The node being imported, and the builder that its operators go to."""

    kind: str
    operands: list[Operand | None]
    attributes: dict[str, Any]
    outputs: int
    opset: int
    layer: str
    ops: list[Any] = field(default_factory=list)
    asked: set[str] = field(default_factory=set)  # the attributes that the importer has looked at

    def value(self, index: int = 0) -> Value:
        operand = self.operands[index]
        if operand is None:
            raise ValueError(f"input {index} is missing")
        return operand if isinstance(operand, Value) else Value.of(as_constant(operand))

    def given(self, index: int) -> bool:
        return index < len(self.operands) and self.operands[index] is not None

    def array(self, index: int, default: Any = None) -> Any:
        """An operand that must be known before the run."""
        if not self.given(index):
            return default
        operand = self.operands[index]
        if isinstance(operand, Value):
            raise UnsupportedError(f"whose input {index} is computed at run time")
        return operand

    def setting(self, name: str, index: int | None = None, default: Any = None) -> Any:
        """An attribute, which later opsets may have made into the operand at `index`."""
        self.asked.add(name)
        if index is not None and self.given(index):
            return self.array(index).tolist()
        return self.attributes.get(name, default)

    def stored(self, value: Value, order: Order) -> Tensor:
        """`value` in `order`, with leading axes of 1 added as broadcasting would."""
        added = len(order) - value.rank
        tensor = self.reshape(value.tensor, (1,) * added + value.tensor.shape)
        current = (*range(added), *(axis + added for axis in value.order))
        return self.transpose(tensor, [current.index(axis) for axis in order])

    def aligned(self, indices: Sequence[int]) -> tuple[list[Tensor], Order]:
        """Operands in one order: that of the largest computed one, and channels last if there is a choice."""
        values = [self.value(index) for index in indices]
        rank = max(value.rank for value in values)

        def weight(value: Value) -> tuple[bool, bool, int, bool]:
            return (
                value.rank == rank,
                not value.tensor.is_constant,
                value.tensor.size,
                value.order != plain(rank),
            )

        leader = max(values, key=weight)
        order = leader.order if leader.rank == rank else plain(rank)
        return [self.stored(value, order) for value in values], order

    def reshaped(self, value: Value, shape: Sequence[int]) -> Value:
        """Moves no data if the axes that merge or split already lie together."""
        shape = np.broadcast_to(0, value.tensor.size).reshape(shape).shape
        if value.order == plain(value.rank):
            return Value.of(self.reshape(value.tensor, shape))
        placed = []
        for old, new in _groups(value.shape, shape):
            positions = [value.axis(axis) for axis in old if value.shape[axis] != 1] or [
                value.axis(a) for a in old
            ]
            between = value.order[min(positions, default=0) : max(positions, default=-1) + 1]
            if [axis for axis in between if value.shape[axis] != 1] != [
                a for a in old if value.shape[a] != 1
            ]:
                return Value.of(self.reshape(self.stored(value, plain(value.rank)), shape))
            placed.append((min(positions, default=0), new))
        order = tuple(axis for _, new in sorted(placed, key=lambda pair: pair[0]) for axis in new)
        return Value(self.reshape(value.tensor, [shape[axis] for axis in order]), order)


def _groups(old: Sequence[int], new: Sequence[int]) -> list[tuple[range, range]]:
    """The shortest runs of old axes and of new axes that hold the same values."""
    groups, i, j = [], 0, 0
    while i < len(old) or j < len(new):
        old_is_one, new_is_one = old[i : i + 1] == (1,), new[j : j + 1] == (1,)
        end_i, end_j = (i + old_is_one, j + new_is_one) if old_is_one or new_is_one else (i + 1, j + 1)
        while (held := math.prod(old[i:end_i])) != (wanted := math.prod(new[j:end_j])):
            end_i, end_j = (end_i + 1, end_j) if held < wanted else (end_i, end_j + 1)
        groups.append((range(i, end_i), range(j, end_j)))
        i, j = end_i, end_j
    return groups


def narrowed(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type that a microcontroller holds such values in."""
    return FLOAT32 if dtype in (np.float16, np.float64) else INT32 if dtype.itemsize == 8 else dtype


def as_constant(array: np.ndarray) -> Tensor:
    if array.dtype == np.int64:  # its extremes stand for "no bound"
        array = array.clip(np.iinfo(INT32).min, np.iinfo(INT32).max)
    return constant(array, narrowed(array.dtype))


Importer = Callable[[Node], Operand | Sequence[Operand]]
AnImporter = TypeVar("AnImporter", bound=Importer)
IMPORTERS: dict[str, Importer] = {}
IGNORED: dict[str, Sequence[str]] = {}


def imports(*kinds: str, ignoring: Sequence[str] = ()) -> Callable[[AnImporter], AnImporter]:
    """`ignoring` lists attributes that cannot change the result. Any other that goes unread is refused."""

    def register(importer: AnImporter) -> AnImporter:
        IGNORED.update(dict.fromkeys(kinds, ignoring))
        IMPORTERS.update(dict.fromkeys(kinds, importer))
        return importer

    return register
