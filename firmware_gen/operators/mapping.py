"""The loops of an operator that computes each output from the inputs at its position."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...convert.graph.ir import Op, Tensor
from ...convert.graph.operators.fused import TABLE
from ..layer import Layer, c_type
from ..strides import broadcast_axes
from .c_code import add_statements, nest, offset, plus, unrolled


@dataclass(frozen=True)
class Source:
    """An input, and what is done to a value as it is loaded: once a row, if it is broadcast along it."""

    tensor: Tensor
    load: Callable[[str], str] = str


def map_values(
    op: Op, layer: Layer, sources: Sequence[Source], compute: Callable[..., str], cycles: int
) -> None:
    """`compute` gets the names of the loaded values. `cycles` is a guess for one output."""
    output = op.output
    shape = np.broadcast_shapes(*(source.tensor.shape for source in sources))
    *outer, row = broadcast_axes(shape, [*(source.tensor.shape for source in sources), shape])
    letters = [f"x{index}" for index in range(len(sources))]

    def load(index: int, name: str, position: str) -> str:
        dtype = sources[index].tensor.dtype
        held_as = "int32_t" if dtype.kind != "f" and dtype.itemsize < 4 else c_type(dtype)
        return f"const {held_as} {name} = {sources[index].load(f'{letters[index]}_row[{position}]')};"

    def turns(positions: list[str]) -> Iterator[str]:
        # All loads come first: a byte store may alias anything, so the compiler could not move them up.
        names = [[f"{x}_{turn}" if row.strides[i] else x for i, x in enumerate(letters)] for turn in range(4)]
        for position, loaded in zip(positions, names, strict=False):
            yield from (load(i, name, position) for i, name in enumerate(loaded) if row.strides[i])
        for position, loaded in zip(positions, names, strict=False):
            yield f"y[{position}] = ({c_type(output.dtype)})({compute(*loaded)});"

    pointers = [
        f"const {c_type(source.tensor.dtype)} *const {letters[index]}_row = "
        f"{plus(layer.read(source.tensor), offset(outer, index))};"
        for index, source in enumerate(sources)
    ]
    target = f"{c_type(output.dtype)} *const y = {plus(layer.write(output), offset(outer, -1))};"
    hoisted = [load(index, letter, "0") for index, letter in enumerate(letters) if not row.strides[index]]
    add_statements(layer, nest(outer, *pointers, target, *hoisted, unrolled("i", row.count, turns)))
    layer.cycles = cycles * output.size
    as_large = [source.tensor for source in sources if source.tensor.nbytes == output.nbytes]
    layer.in_place = all(
        t.size == output.size and (t.dtype == output.dtype or t.dtype.itemsize == 1) for t in as_large
    )


def full_inputs(op: Op, axis: int) -> list[int] | None:
    """The row rule of such an operator: inputs that are broadcast down the rows are read whole."""
    rank = len(op.output.shape)
    shapes = {i: (1,) * (rank - len(t.shape)) + t.shape for i, t in enumerate(op.inputs) if t}
    if op.kind == TABLE:
        del shapes[1]
    return [index for index, shape in shapes.items() if len(shape) == rank and shape[axis] > 1] or None
