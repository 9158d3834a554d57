"""The one record of an operator: its operands, its arithmetic, and all that the stages ask about it."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..fixed_point import every_value
from ..ir import Op, Quantization, Tensor
from .work import Work

# An evaluator takes one array for each operand, or None, and returns its output, or a list of several.
# Each array has a leading axis of samples, of length 1 for a constant. State is changed in place.
Evaluator = Callable[..., Any]
Prepare = TypeVar("Prepare", bound=Callable[[Op], Evaluator])
Limit = Callable[[Op], str | None]
Shape = Sequence[int] | np.ndarray
# (tf, op, *operands) -> the output before its fused activation, in any shape. Each has an axis of samples.
Gradient = Callable[..., Any]
# (op, *data operands) -> the output or outputs, in NumPy on a single sample.
Move = Callable[..., np.ndarray | Sequence[np.ndarray]]

FLOAT = ("float32",)
INT8_FLOAT = ("int8", "float32")
NUMBERS = ("int8", "int16", "float32")
ANY = ("int8", "uint8", "int16", "int32", "int64", "float32", "bool")

LITERT = "LiteRT's reference kernels"
OWN_RULE = "edgesmith's own rule (docs/operators.md)"


class Role(Enum):
    DATA = auto()  # has the operator's type
    OTHER = auto()  # has a type of its own, which a limit checks
    CONSTANT = auto()
    OPTIONAL = auto()  # a constant, if it is there
    STATE = auto()
    UNUSED = auto()  # repeats the output's shape


class Scale(Enum):
    """How the quantizer comes by the scale of an operator's output."""

    OWN = auto()  # measured, unless the record fixes it
    KEPT = auto()  # the input's: values are only moved or clamped
    PICKED = auto()  # the input's, and its extremes are the answer
    AVERAGED = auto()  # the input's, with a rounding of its own
    JOINED = auto()  # measured, and every operand is brought to it

    @property
    def is_inherited(self) -> bool:
        return self in (Scale.KEPT, Scale.PICKED, Scale.AVERAGED)


class Deviation(NamedTuple):
    """Why a layer's results are not tflite-micro's."""

    reason: str  # completes "tflite-micro ..."
    oracle: str


@dataclass(frozen=True)
class Definition:
    prepare: Callable[[Op], Evaluator]
    types: Mapping[str, Sequence[str]]  # of the data -> of the outputs
    roles: Sequence[Role] = (Role.DATA,)
    variadic: bool = False  # the last role repeats
    outputs: int | None = 1  # None: any number
    quantized: bool = True  # the scales of int8 and int16 operands take part
    elementwise: bool = False  # each output value depends only on the input values at its position
    move: Move | None = None  # if it changes no value. That also gives its shapes, its gradient and its C

    shape: Callable[[Op], Shape] | None = None  # elementwise operators broadcast, and need no rule
    sized_by_constants: bool = False  # the rule reads a constant operand's values

    scale: Scale = Scale.OWN
    fixed_scale: Quantization | None = None  # of an int8 output
    sound_in_int8: bool = False  # a short chain of such functions of one value needs no table
    gradient: Gradient | None = None

    macs: Callable[[Op], int] = lambda op: 0  # as the model states them, padding included
    work: Callable[[Op], Work] = lambda op: Work()

    keeps_channels: Callable[[Op], bool] = lambda op: False  # each comes from the same one of the inputs
    keeps_range: bool = False  # and stays between that one's least and greatest value
    keeps_points: bool = False  # each row comes from the same row of the first input

    beyond_tflm: Sequence[str] = ()  # types that tflite-micro does not run; they follow LiteRT
    tflm_rank: int | None = None  # the most dimensions that its kernel, or CMSIS-NN's, takes
    tflm_fault: Callable[[Op], str | None] = lambda op: None  # so that `convert` must restate the layer
    deviation: Callable[[Op], Deviation | None] = lambda op: None  # of a layer that tflite-micro does run

    def role(self, index: int) -> Role:
        return self.roles[min(index, len(self.roles) - 1)]


DEFINITIONS: dict[str, Definition] = {}
LIMITS: dict[str, list[Limit]] = defaultdict(list)


def operator(
    *kinds: str, types: Sequence[str] | Mapping[str, Sequence[str]], **facts: Any
) -> Callable[[Prepare], Prepare]:
    """Register a function from an Op to its evaluator, with the other fields of its Definition.

    With a list of `types`, outputs have the data's type.
    """
    table = types if isinstance(types, Mapping) else {name: (name,) for name in types}

    def register(prepare: Prepare) -> Prepare:
        DEFINITIONS.update(dict.fromkeys(kinds, Definition(prepare, table, **facts)))
        return prepare

    return register


def limit(*kinds: str) -> Callable[[Limit], Limit]:
    """The docstring is the rule that users read. The function returns what breaks it, or None."""

    def register(check: Limit) -> Limit:
        for kind in kinds:
            LIMITS[kind].append(check)
        return check

    return register


def always(op: Op) -> bool:
    return True


def definition_of(op: Op) -> Definition:
    return DEFINITIONS[op.form]


def scale_rule(op: Op) -> Scale:
    return definition_of(op).scale if op.form in DEFINITIONS else Scale.OWN


def fixed_scale(op: Op) -> Quantization | None:
    return definition_of(op).fixed_scale if op.form in DEFINITIONS else None


def count_macs(op: Op) -> int:
    return definition_of(op).macs(op) if op.form in DEFINITIONS else 0


def data_operands(op: Op) -> list[Tensor]:
    definition = definition_of(op)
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


def reduced_axes(op: Op) -> tuple[int, ...]:
    rank = len(op.input().shape)
    return tuple(sorted({axis_of(axis, rank) for axis in op.input(1).values.flat})) if rank else ()


def tabulated(op: Op, evaluator: Evaluator) -> Evaluator:
    """A function of one byte is quickest as a table."""
    if op.input().dtype.itemsize != 1:
        return evaluator
    table = evaluator(every_value(op.input().dtype)).astype(op.output.dtype)
    return lambda x: table.take(x.view(np.uint8))


def describe_quantization(tensor: Tensor) -> str:
    return f"scale {tensor.scale:.6g} and zero point {tensor.zero_point}"


def unless_quantized_as(tensor: Tensor, scale: float, zero_point: int) -> str | None:
    matches = abs(tensor.scale / scale - 1) <= 1e-3 and tensor.zero_point == zero_point
    return None if matches or not is_quantized(tensor) else f"it has {describe_quantization(tensor)}"


def lacks_types(*names: str) -> Callable[[Op], str | None]:
    """A `tflm_fault` about any operand or result, where `beyond_tflm` is about the data alone."""

    def fault(op: Op) -> str | None:
        lacking = [x.dtype.name for x in (*op.inputs, *op.outputs) if x and x.dtype.name in names]
        return f"takes no {lacking[0]} there" if lacking else None

    return fault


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
