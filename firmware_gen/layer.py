"""What a lowering produces: a layer's C, its constants, and how it walks over its tensors."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import DTypeLike

from ..convert.graph.ir import Op, Tensor
from .targets.pipeline import Core
from .targets.target import Target, target_for

ALIGNMENT = 4  # of every tensor; a piece that starts inside one is aligned as its offset is
ANYWHERE = 1
SAME_ADDRESS = 1 << 30


def c_type(dtype: DTypeLike) -> str:
    name = np.dtype(dtype).name
    return {"float32": "float", "float64": "double", "bool": "uint8_t"}.get(name, f"{name}_t")


def round_up(value: int, unit: int = ALIGNMENT) -> int:
    return -(-value // unit) * unit


@dataclass(frozen=True)
class Sweep:
    """The bytes of a tensor that each band of a layer touches: `length` from `start + band * step`."""

    length: int
    step: int = 0
    start: int = 0
    unit: int = 0  # it takes pieces of this size, none of which may wrap in a ring; 0 for `length`

    @staticmethod
    def at_last_band(size: int, bands: int) -> "Sweep":
        return Sweep(size, step=size, start=(1 - bands) * size)

    def spans(self, bands: int, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Each band's first byte and end, within a tensor of `size` bytes."""
        first = self.start + self.step * np.arange(bands)
        return np.minimum(np.maximum(first, 0), size), np.maximum(np.minimum(first + self.length, size), 0)


@dataclass(eq=False)
class Constant:
    name: str
    data: np.ndarray
    bytes_read: int  # in one inference, which is what placing it in faster memory saves


@dataclass
class Operand:
    """A C name that stands for a tensor inside one layer's function."""

    name: str
    tensor: Tensor
    writes: bool
    ring: bool = False  # the name is the storage's start, and `<name>_ring` its size in bytes


@dataclass(frozen=True)
class Assembly:
    """A routine in a core's own instructions, and the same steps in C for any other core."""

    lines: list[str]
    code_bytes: int  # at most
    stack_bytes: int
    c_parameters: str
    c_body: list[str]
    needs_fpu: bool = False


class Routine(Protocol):
    """A function that a back end has generated. Equal routines have equal names."""

    kind: str

    @cached_property
    def name(self) -> str: ...

    def assemble(self, core: Core | None) -> Assembly:
        """Without a core, the C form alone."""
        ...


@dataclass
class Layer:
    """Collects the body of one C function. In a layer of several bands, `band` is its argument."""

    target: Target = field(default_factory=target_for)
    lines: list[str] = field(default_factory=list)
    operands: list[Operand] = field(default_factory=list)
    constants: dict[str, Constant] = field(default_factory=dict)
    support: dict[str, str] = field(default_factory=dict)
    routines: dict[str, tuple[Routine, int]] = field(default_factory=dict)  # with calls in one inference
    scratch_bytes: int = 0
    stack_bytes: int = 0  # local arrays and deep calls; an ordinary frame is allowed for
    cycles: int = 0  # a rough figure for one call, to compare ways of running the model
    in_place: bool = False  # right even if the output is at the address of an input of its size
    views: dict[Tensor, tuple[Tensor, int]] = field(default_factory=dict)

    def add_code(self, code: str) -> None:
        self.lines.append(code)

    def read(self, tensor: Tensor) -> str:
        """A const pointer to an activation, a variable or a constant."""
        if tensor.is_constant:
            return self.constant(tensor.values.astype(tensor.dtype, copy=False))
        return self._operand(tensor, "in", writes=False)

    def write(self, tensor: Tensor) -> str:
        """A pointer to an output, or to a variable, which can be read through it too."""
        return self._operand(tensor, "state" if tensor.is_variable else "out", writes=True)

    def read_ring(self, tensor: Tensor) -> tuple[str, str]:
        """The start and size of an input's storage. Byte `i` of the tensor is at `i % size`."""
        name = self._operand(tensor, "in", writes=False, ring=True)
        return name, f"{name}_ring"

    def view(self, output: Tensor, source: Tensor, offset: int = 0) -> None:
        """Say that `output` is the bytes of the activation `source` from `offset` on. No code runs."""
        assert offset % ALIGNMENT == 0 and not source.is_variable and not source.is_constant
        self.views[output] = (source, offset)

    def constant(self, data: np.ndarray, hint: str = "table", bytes_read: int | None = None) -> str:
        """A flat, word-aligned const array. Equal arrays are stored once."""
        data = np.ascontiguousarray(data).ravel()
        name = f"{hint}_{hashlib.sha256(data.dtype.str.encode() + data.tobytes()).hexdigest()[:12]}"
        self.constants[name] = Constant(name, data, data.nbytes if bytes_read is None else bytes_read)
        return name

    def scratch(self, dtype: DTypeLike, count: int) -> str:
        """Word-aligned working memory (types of at most 4 bytes), lost when the call returns."""
        pointer = f"(({c_type(dtype)} *)(void *)(scratch + {self.scratch_bytes}))"
        self.scratch_bytes += round_up(count * np.dtype(dtype).itemsize)
        return pointer

    def require(self, name: str, source: str) -> str:
        """Static functions or macros, written once before all layers, in the order of first use."""
        self.support[name] = source
        return name

    def call(self, routine: Routine, calls: int = 1) -> str:
        """The C name of a generated routine."""
        earlier = self.routines.get(routine.name, (routine, 0))[1]
        self.routines[routine.name] = (routine, earlier + calls)
        return f"KERNEL({routine.name})"

    def _operand(self, tensor: Tensor, prefix: str, writes: bool, ring: bool = False) -> str:
        for operand in self.operands:
            if (operand.tensor, operand.writes, operand.ring) == (tensor, writes, ring):
                return operand.name
        name = f"{prefix}{sum(operand.name.startswith(prefix) for operand in self.operands)}"
        self.operands.append(Operand(name, tensor, writes, ring))
        return name


@dataclass(eq=False)
class Variant:
    """One way to run an operator. The planner compares these, and builds only those that it picks."""

    op: Op
    build: Callable[[], Layer]
    reads: dict[Tensor, Sweep]
    writes: dict[Tensor, Sweep]
    cycles: int  # for all bands
    bands: int = 1
    rows: int = 1 << 30  # in a band; layers that stream together take bands of like height
    scratch_bytes: int = 0
    keeps_scratch: bool = False  # from one band to the next
    weight_bytes: int = 0  # read again by each band
    extra_flash_bytes: int = 0  # over the plainest variant, which is taken where flash is short
    spends_ram: bool = False  # its scratch memory is large, so by default it is taken only where RAM is spare
    # A band may write over what it is the last to read, if the tensors lie a multiple of this apart.
    overlap_period: int | None = None
    read_in_step: Tensor | None = None  # an input that is read value by value, as the output is written
    views: dict[Tensor, tuple[Tensor, int]] = field(default_factory=dict)
    code: dict[str, int] = field(
        default_factory=dict
    )  # bytes by name, once it or its like has been assembled

    def period_over(self, source: Tensor) -> int | None:
        """The `overlap_period` that holds for one input."""
        return SAME_ADDRESS if source is self.read_in_step else self.overlap_period
