"""One Tensor, one Op and one Graph, from import to C."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

# What an option means when an Op leaves it out. Any other is 0.
OPTION_DEFAULTS: dict[str, Any] = {
    "fused_activation_function": "NONE",
    "padding": "SAME",
    "stride_h": 1,
    "stride_w": 1,
    "dilation_h_factor": 1,
    "dilation_w_factor": 1,
    "beta": 1.0,
    "mode": "REFLECT",
    "weights_format": "DEFAULT",
}
UNSIGNED = "unsigned"  # an option: the file has the operator in uint8, and `unsigned.py` restated it


@dataclass(frozen=True, eq=False)
class Quantization:
    """real = scale * (integer - zero_point), with one pair for the tensor or one for each index of `axis`."""

    scales: np.ndarray  # float32
    zero_points: np.ndarray  # int64
    axis: int = 0

    @staticmethod
    def per_tensor(scale: float, zero_point: int = 0) -> "Quantization":
        return Quantization(np.array([scale], np.float32), np.array([zero_point], np.int64))


@dataclass(eq=False)
class Tensor:
    """Compared and hashed by identity. Passes make new tensors and never change one."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    quantization: Quantization | None = None
    data: np.ndarray | None = field(default=None, repr=False)  # set for constants
    is_variable: bool = False  # keeps its value from one run to the next

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_constant(self) -> bool:
        return self.data is not None and not self.is_variable

    @property
    def values(self) -> np.ndarray:
        assert self.data is not None, f"{self.name} is not a constant"
        return self.data

    @property
    def initial_value(self) -> np.ndarray:
        """A variable's value before the first run."""
        if self.data is not None:
            return self.data
        return np.full(self.shape, self.zero_point if self.dtype == np.int8 else 0, self.dtype)

    @property
    def scale(self) -> float:
        return float(self.quantization.scales[0]) if self.quantization else 0.0

    @property
    def zero_point(self) -> int:
        return int(self.quantization.zero_points[0]) if self.quantization else 0


@dataclass(eq=False)
class Op:
    """A TFLite builtin operator, with its operands in the schema's order.

    `options` has the schema's field names (`stride_w`, `fused_activation_function`), and an
    enumeration's value is its name (`"SAME"`, `"RELU"`). An omitted operand is None.

    State is a tensor with `is_variable`, which the operators that take it change in place. A resource
    variable is such a tensor too: READ_VARIABLE takes it, ASSIGN_VARIABLE takes it and a value and has
    no output, and VAR_HANDLE and CALL_ONCE exist only in the file.
    """

    kind: str
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    options: dict[str, Any] = field(default_factory=dict)
    name: str = ""  # the user's name for the layer

    def input(self, index: int = 0) -> Tensor:
        tensor = self.inputs[index]
        assert tensor is not None, f"{self.kind} lacks input {index}"
        return tensor

    def optional_input(self, index: int) -> Tensor | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def option(self, name: str) -> Any:
        return self.options.get(name, OPTION_DEFAULTS.get(name, 0))

    @property
    def form(self) -> str:
        """The name of its definition. A pass that gives an operator a wider meaning names another."""
        return self.options.get("form", self.kind)

    @property
    def subgraphs(self) -> list["Graph"]:
        """The body and condition of a WHILE, or the branches of an IF."""
        return [value for value in self.options.values() if isinstance(value, Graph)]

    @property
    def has_state(self) -> bool:
        """Such an operator keeps its place in the order, even if nothing reads its output."""
        return any(tensor.is_variable for tensor in self.inputs if tensor)

    @property
    def output(self) -> Tensor:
        return self.outputs[0]


@dataclass
class Graph:
    """Operators in an order in which they can run."""

    ops: list[Op]
    inputs: list[Tensor]
    outputs: list[Tensor]
    name: str = "model"
    metadata: dict[str, bytes] = field(default_factory=dict)
    checked: bool = field(default=False, init=False, compare=False)  # `check_graph` made this very object

    def tensors(self) -> list[Tensor]:
        operands = (tensor for op in self.ops for tensor in (*op.inputs, *op.outputs) if tensor)
        return list(dict.fromkeys([*self.inputs, *operands, *self.outputs]))

    def all_ops(self) -> Iterator[Op]:
        """With those inside loops and branches."""
        for op in self.ops:
            yield op
            yield from (inner for graph in op.subgraphs for inner in graph.all_ops())

    def producers(self) -> dict[Tensor, Op]:
        return {tensor: op for op in self.ops for tensor in op.outputs}

    def consumers(self) -> dict[Tensor, list[Op]]:
        readers: dict[Tensor, list[Op]] = {tensor: [] for tensor in self.tensors()}
        for op in self.ops:
            for tensor in dict.fromkeys(filter(None, op.inputs)):
                readers[tensor].append(op)
        return readers


def integers(values: ArrayLike) -> Tensor:
    """A constant of shapes, axes or indices."""
    data = np.asarray(values, np.int32, order="C")
    return Tensor("constant", data.shape, data.dtype, data=data)


def substitute(graph: Graph, successors: Mapping[Tensor, Tensor]) -> Graph:
    """The graph with other tensors in the same places."""

    def swapped(tensors: list[Any]) -> list[Any]:
        return [successors.get(tensor, tensor) for tensor in tensors]

    ops = [replace(op, inputs=swapped(op.inputs), outputs=swapped(op.outputs)) for op in graph.ops]
    return replace(graph, ops=ops, inputs=swapped(graph.inputs), outputs=swapped(graph.outputs))


def map_subgraphs(graph: Graph, change: Callable[[Graph], Graph]) -> Graph:
    """`change` must keep a subgraph's inputs, and the meaning of its outputs."""

    def changed(op: Op) -> Op:
        inner = {key: change(value) for key, value in op.options.items() if isinstance(value, Graph)}
        is_same = all(value is op.options[key] for key, value in inner.items())
        return op if is_same else replace(op, options=op.options | inner)

    ops = [changed(op) for op in graph.ops]
    return graph if ops == graph.ops else replace(graph, ops=ops)
