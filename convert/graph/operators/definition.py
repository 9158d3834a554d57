"""How an operator is defined: its operands, its types, its limits and its arithmetic."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, TypeVar

import numpy as np

from ..fixed_point import every_value
from ..ir import Op, Tensor

# A kernel takes one array for each operand, or None, and returns its output, or a list of several.
# Each array has a leading axis of samples, of length 1 for a constant. State is changed in place.
Kernel = Callable[..., Any]
Prepare = TypeVar("Prepare", bound=Callable[[Op], Kernel])
Limit = Callable[[Op], str | None]

FLOAT = ("float32",)
INT8_FLOAT = ("int8", "float32")
NUMBERS = ("int8", "int16", "float32")
ANY = ("int8", "uint8", "int16", "int32", "int64", "float32", "bool")


class Role(Enum):
    DATA = auto()  # has the operator's type
    OTHER = auto()  # has a type of its own, which a limit checks
    CONSTANT = auto()
    OPTIONAL = auto()  # a constant, if it is there
    STATE = auto()
    UNUSED = auto()  # repeats the output's shape


@dataclass(frozen=True)
class Definition:
    prepare: Callable[[Op], Kernel]
    types: Mapping[str, Sequence[str]]  # of the data -> of the outputs
    roles: Sequence[Role]
    variadic: bool  # the last role repeats
    outputs: int | None  # None: any number
    elementwise: bool  # each output value depends only on the input values at its position
    quantized: bool  # the scales of int8 and int16 operands take part
    beyond_tflm: Sequence[str]  # types that tflite-micro does not run; they follow LiteRT

    def role(self, index: int) -> Role:
        return self.roles[min(index, len(self.roles) - 1)]


DEFINITIONS: dict[str, Definition] = {}
LIMITS: dict[str, list[Limit]] = defaultdict(list)


def operator(
    *kinds: str,
    types: Sequence[str] | Mapping[str, Sequence[str]],
    roles: Sequence[Role] = (Role.DATA,),
    variadic: bool = False,
    outputs: int | None = 1,
    elementwise: bool = False,
    quantized: bool = True,
    beyond_tflm: Sequence[str] = (),
) -> Callable[[Prepare], Prepare]:
    """Register a function from an Op to its kernel. With a list of `types`, outputs have the data's type."""
    table = types if isinstance(types, Mapping) else {name: (name,) for name in types}

    def register(prepare: Prepare) -> Prepare:
        for kind in kinds:
            DEFINITIONS[kind] = Definition(
                prepare, table, roles, variadic, outputs, elementwise, quantized, beyond_tflm
            )
        return prepare

    return register


def limit(*kinds: str) -> Callable[[Limit], Limit]:
    """The docstring is the rule that users read. The function returns what breaks it, or None."""

    def register(check: Limit) -> Limit:
        for kind in kinds:
            LIMITS[kind].append(check)
        return check

    return register


def data_operands(op: Op) -> list[Tensor]:
    definition = DEFINITIONS[op.kind]
    return [
        tensor for index, tensor in enumerate(op.inputs) if tensor and definition.role(index) is Role.DATA
    ]


def is_quantized(tensor: Tensor) -> bool:
    return tensor.dtype.type in (np.int8, np.uint8, np.int16)


def centred(x: np.ndarray, tensor: Tensor) -> np.ndarray:
    return x.astype(np.int64) - tensor.zero_point


def with_rank(x: np.ndarray, rank: int) -> np.ndarray:
    """Make each sample broadcast against tensors of `rank` dimensions."""
    return x.reshape(len(x), *[1] * (rank + 1 - x.ndim), *x.shape[1:])


def axis_of(axis: Any, rank: int) -> int:
    return range(rank)[int(np.asarray(axis).item())]


def tabulated(op: Op, kernel: Kernel) -> Kernel:
    """A function of one byte is quickest as a table."""
    if op.input().dtype.itemsize != 1:
        return kernel
    table = kernel(every_value(op.input().dtype)).astype(op.output.dtype)
    return lambda x: table.take(x.view(np.uint8))


def describe_quantization(tensor: Tensor) -> str:
    return f"scale {tensor.scale:.6g} and zero point {tensor.zero_point}"


def unless_quantized_as(tensor: Tensor, scale: float, zero_point: int) -> str | None:
    matches = abs(tensor.scale / scale - 1) <= 1e-3 and tensor.zero_point == zero_point
    return None if matches or not is_quantized(tensor) else f"it has {describe_quantization(tensor)}"


def no_activation(op: Op) -> str | None:
    """It must have no fused activation."""
    name = op.option("fused_activation_function")
    return None if name == "NONE" else f"it has {name}"


def same_quantization(op: Op) -> str | None:
    """Inputs and outputs must share one scale and zero point."""
    first, *others = [*data_operands(op), *op.outputs]
    for other in others if first.quantization and is_quantized(first) else []:
        if other.quantization and unless_quantized_as(other, first.scale, first.zero_point):
            return f"one has {describe_quantization(first)}, another {describe_quantization(other)}"
    return None
