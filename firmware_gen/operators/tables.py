"""Whatever is computed from one byte alone is looked up: a chain of such operators is one table."""

from dataclasses import replace

import numpy as np

from ...convert.graph.evaluation import evaluate
from ...convert.graph.fixed_point import every_value
from ...convert.graph.folding import remove_unused
from ...convert.graph.ir import Graph, Op, Tensor
from ...convert.graph.operators.definition import DEFINITIONS
from ...convert.graph.operators.fused import TABLE
from ..backends.armv7em.kernels.look_up import look_up_routine
from ..layer import ALIGNMENT, Layer
from .c_code import add_statements, unrolled
from .mapping import Source, map_values


def fuse_tables(graph: Graph) -> Graph:
    origins: dict[Tensor, Tensor] = {}  # the tensor of bytes on which a tensor alone depends
    tables: dict[Tensor, np.ndarray] = {}

    def fused(op: Op) -> Op:
        sources = _varying(op)
        roots = {origins.get(source, source) for source in sources}
        if len(roots) != 1 or not _is_byte(root := roots.pop()):
            return op
        origins[op.output] = root
        tables[op.output] = _tabulate(
            op, {source: tables.get(source, every_value(root.dtype)) for source in sources}
        )
        if sources == [root]:
            return op
        table = Tensor(f"{op.name} table", (256,), op.output.dtype, data=tables[op.output])
        return Op(TABLE, [root, table], op.outputs, name=op.name)

    return remove_unused(replace(graph, ops=[fused(op) for op in graph.ops]))


def table_of(op: Op) -> tuple[Tensor, np.ndarray] | None:
    """The one byte input of `op` and the output for each of its values, if there is such an input."""
    if op.kind == TABLE:
        return op.input(), op.input(1).values
    sources = _varying(op)
    if len(sources) != 1 or not _is_byte(sources[0]):
        return None
    return sources[0], _tabulate(op, {sources[0]: every_value(sources[0].dtype)})


def look_up(op: Op, layer: Layer, source: Tensor, table: np.ndarray) -> None:
    output = op.output
    flipped = table.view(np.uint8) ^ np.arange(256) if output.dtype.itemsize == 1 else None
    if flipped is not None and not flipped.any():
        return layer.view(output, source)
    if flipped is None or output.size % ALIGNMENT:
        name = layer.constant(table, bytes_read=output.nbytes)
        return map_values(op, layer, [Source(source, "(uint8_t){}".format)], f"{name}[{{}}]".format, cycles=3)
    x, y, words = layer.read(source), layer.write(output), output.size // ALIGNMENT
    if np.all(flipped == 0x80):  # between int8 and uint8
        flip = f"((four_bytes *){y})[{{0}}] = ((const four_bytes *){x})[{{0}}] ^ 0x80808080u;"
        add_statements(layer, unrolled("i", words, lambda turns: map(flip.format, turns)))
    else:
        entries = layer.constant(table, bytes_read=output.size)
        add_statements(layer, f"{layer.call(look_up_routine(words))}({x}, {entries}, {y});")
    layer.cycles, layer.in_place = 2 * output.size, True


def _is_byte(tensor: Tensor) -> bool:
    return tensor.dtype.name in ("int8", "uint8")


def _varying(op: Op) -> list[Tensor]:
    """The inputs that are not constants, if every output is one function of them at its position."""
    operands = list(filter(None, op.inputs))
    sources = list(dict.fromkeys(tensor for tensor in operands if not tensor.is_constant))
    if op.kind == "GATHER":
        uniform = op.input().is_constant and len(op.input().shape) == 1
    else:
        uniform = DEFINITIONS[op.kind].elementwise and all(t.size == 1 for t in operands if t.is_constant)
    return sources if uniform and all(t.size == op.output.size and not t.is_variable for t in sources) else []


def _tabulate(op: Op, values: dict[Tensor, np.ndarray]) -> np.ndarray:
    def flat(tensor: Tensor) -> Tensor:
        if tensor.is_constant:
            return replace(tensor, shape=(tensor.size,), data=tensor.values.ravel())
        return replace(tensor, shape=(256,))

    small = replace(op, inputs=[tensor and flat(tensor) for tensor in op.inputs], outputs=[flat(op.output)])
    return evaluate(small, [values.get(tensor) if tensor else None for tensor in op.inputs])[0]
