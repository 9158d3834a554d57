"""Operators that only move values: the map from outputs to inputs is factored into loops."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ...convert.graph.evaluation import evaluate
from ...convert.graph.ir import Op, Tensor
from ...convert.graph.operators import DEFINITIONS
from ...convert.graph.operators.definition import data_operands
from ...convert.graph.operators.fused import APPEND
from ...convert.graph.operators.movement import (
    FILL,
    RESHAPES,
    fill_value,
    gather_layout,
    gather_operands,
    source_maps,
)
from ..emit import c_literal
from ..layer import ALIGNMENT, Layer, c_type
from ..lowering import lowering, row_axis
from ..strides import Axis
from .c_code import add_statements, block, lines, loop, nest, plus, times, unrolled

_STREAMING = ("CONCATENATION", "SPLIT", "SPLIT_V", "SLICE", "STRIDED_SLICE", "TRANSPOSE", "PAD", "PADV2")


@dataclass(frozen=True)
class Walk:
    """One loop of a copy: `offsets[0]` in the target and `offsets[1]` in the source, for each turn."""

    offsets: np.ndarray

    @property
    def count(self) -> int:
        return self.offsets.shape[1]

    def stride(self, side: int) -> int | None:
        steps = np.diff(self.offsets[side])
        return int(steps[0]) if steps.size and np.all(steps == steps[0]) else None if steps.size else 1

    @property
    def table_size(self) -> int:
        return self.count * sum(self.stride(side) is None for side in (0, 1))

    def position(self, layer: Layer, side: int, index: str) -> str:
        if (stride := self.stride(side)) is not None:
            return times(index, stride)
        offsets = self.offsets[side]
        dtype = np.int16 if abs(offsets).max() < 1 << 15 else np.int32
        return f"{layer.constant(offsets.astype(dtype), 'offsets')}[{index}]"


def factor(pairs: np.ndarray) -> list[Walk]:
    """Loops, outermost first, whose offsets add up to the pairs of positions, less the first pair."""
    rest, walks = pairs - pairs[:, :1], []
    while (count := rest.shape[1]) > 1:
        small = [size for size in range(2, math.isqrt(count) + 1) if count % size == 0]
        size = next((s for s in (*small, *(count // s for s in small[::-1])) if _repeats(rest, s)), count)
        walk, rest = Walk(rest[:, :size]), rest[:, ::size]
        if walks:
            joined = Walk((walk.offsets[:, :, None] + walks[0].offsets[:, None]).reshape(2, -1))
            if not joined.table_size:
                walks[0] = joined
                continue
        walks.insert(0, walk)
    return walks or [Walk(rest)]


def _repeats(pairs: np.ndarray, size: int) -> bool:
    blocks = pairs.reshape(2, -1, size)
    return all(
        np.array_equal(part - part[:, :, :1], np.broadcast_to(blocks[:, :1], part.shape))
        for part in (blocks[:, :3], blocks)
    )


def copy_values(layer: Layer, target: Tensor, source: Tensor, pairs: np.ndarray | None = None) -> None:
    """target[pairs[0]] = source[pairs[1]]; by default, all of it."""
    if pairs is None:
        pairs = np.tile(np.arange(target.size, dtype=np.int32), (2, 1))
    pairs, element = _in_words(pairs, target)
    walks = factor(pairs)
    if any(walk.table_size for walk in walks):  # the source's order may be the regular one
        by_source = pairs[:, np.argsort(pairs[1], kind="stable")]
        if sum(w.table_size for w in factor(by_source)) < sum(w.table_size for w in walks):
            pairs, walks = by_source, factor(by_source)
    *outer, row = walks
    starts = [
        plus(int(pairs[side, 0]), *(w.position(layer, side, f"i{n}") for n, w in enumerate(outer)))
        for side in (0, 1)
    ]

    def turns(indices: list[str]) -> Iterator[str]:
        for turn, index in enumerate(indices):
            yield f"const {element} v{turn} = x[{row.position(layer, 1, index)}];"
        for turn, index in enumerate(indices):
            yield f"y[{row.position(layer, 0, index)}] = v{turn};"

    code = lines(
        [
            f"const {element} *const x = {plus(f'(const {element} *){layer.read(source)}', starts[1])};",
            f"{element} *const y = {plus(f'({element} *){layer.write(target)}', starts[0])};",
            unrolled("i", row.count, turns),
        ]
    )
    for depth, walk in reversed(list(enumerate(outer))):
        code = loop(f"i{depth}", walk.count, code)
    add_statements(layer, code if outer else block("", code))
    layer.cycles += 2 * pairs.shape[1]


def _in_words(pairs: np.ndarray, tensor: Tensor) -> tuple[np.ndarray, str]:
    """Pairs of whole aligned words, if the values move in such."""
    per_word = ALIGNMENT // tensor.dtype.itemsize
    if per_word > 1 and pairs.shape[1] % per_word == 0:
        firsts = pairs[:, ::per_word]
        if not (firsts % per_word).any() and np.all(
            pairs.reshape(2, -1, per_word) - firsts[..., None] == np.arange(per_word)
        ):
            return firsts // per_word, "four_bytes"
    return pairs, c_type(tensor.dtype)


def _fill(layer: Layer, target: Tensor, value: np.ndarray) -> None:
    y, count, literal = layer.write(target), target.size, c_literal(value.item())
    if target.dtype.itemsize < ALIGNMENT and target.nbytes % ALIGNMENT == 0:
        word = np.full(ALIGNMENT // target.dtype.itemsize, value).view("<u4").item()
        y, count, literal = f"((four_bytes *){y})", target.nbytes // ALIGNMENT, f"{word:#x}u"
    add_statements(
        layer, unrolled("i", count, lambda turns: (f"{y}[{index}] = {literal};" for index in turns))
    )
    layer.cycles += count


def _keeps_rows(op: Op, axis: int) -> list[int] | None:
    """Whether each row of the outputs comes from the same row of the inputs, and all rows alike."""
    sources, rows = data_operands(op), op.output.shape[axis]
    if op.kind not in _STREAMING or any(
        row_axis(t) != axis or t.shape[axis] != rows for t in (*sources, *op.outputs)
    ):
        return None
    row_of = np.concatenate([*(np.arange(t.size) // (t.size // rows) for t in sources), [FILL]])
    for positions in source_maps(op):
        found = row_of[positions.reshape(rows, -1)]
        if not np.array_equal(found, np.where(found[0] == FILL, FILL, np.arange(rows)[:, None])):
            return None
    return [index for index, tensor in enumerate(op.inputs) if tensor in sources]


@lowering(*(kind for kind, definition in DEFINITIONS.items() if definition.move), by_rows=_keeps_rows)
def move(op: Op, layer: Layer) -> None:
    sources, maps = data_operands(op), [positions.ravel() for positions in source_maps(op)]
    if len(sources) == 1 and all(_is_view(sources[0], positions) for positions in maps):
        for output, positions in zip(op.outputs, maps, strict=True):
            layer.view(output, sources[0], int(positions[0]) * output.dtype.itemsize)
        return
    for output, positions in zip(op.outputs, maps, strict=True):
        if np.any(positions == FILL):
            _fill(layer, output, fill_value(op))
        start = 0
        for source in sources:
            (targets,) = np.nonzero((start <= positions) & (positions < start + source.size))
            if targets.size:
                copy_values(layer, output, source, np.stack([targets, positions[targets] - start]))
            start += source.size


def _is_view(source: Tensor, positions: np.ndarray) -> bool:
    aligned = positions[0] != FILL and positions[0] * source.dtype.itemsize % ALIGNMENT == 0
    return bool(
        aligned and not source.is_variable and not source.is_constant and np.all(np.diff(positions) == 1)
    )


@lowering(*RESHAPES, "READ_VARIABLE")
def reshape(op: Op, layer: Layer) -> None:
    if op.input().is_variable or op.input().is_constant:
        copy_values(layer, op.output, op.input())
    else:
        layer.view(op.output, op.input())


@lowering("ASSIGN_VARIABLE")
def assign_variable(op: Op, layer: Layer) -> None:
    copy_values(layer, op.input(0), op.input(1))


@lowering(APPEND)
def append(op: Op, layer: Layer) -> None:
    """A ring holds each value twice, a window's length apart, so that the window is always in one piece."""
    window, new, start = op.input(), op.input(1), op.optional_input(2)
    in_words = new.nbytes % ALIGNMENT == window.nbytes % ALIGNMENT == 0
    element, size = ("four_bytes", ALIGNMENT) if in_words else (c_type(new.dtype), new.dtype.itemsize)
    count, kept = new.nbytes // size, (window.nbytes - new.nbytes) // size

    def copy(source: str, length: int, *targets: str) -> str:
        def turns(indices: list[str]) -> Iterator[str]:
            yield from (f"const {element} v{n} = {source}[{index}];" for n, index in enumerate(indices))
            yield from (f"{to}[{index}] = v{n};" for to in targets for n, index in enumerate(indices))

        layer.cycles += length * (1 + len(targets))
        return unrolled("i", length, turns)

    add_statements(
        layer,
        f"const {element} *const x = (const {element} *){layer.read(new)};",
        f"{element} *const oldest = ({element} *){layer.write(window)};",
    )
    if start is None:
        add_statements(
            layer, copy(f"(oldest + {count})", kept, "oldest"), copy("x", count, f"(oldest + {kept})")
        )
        return
    add_statements(
        layer,
        f"const int is_last = *{layer.write(start)} == {kept * size};",
        f"{element} *const newest = is_last ? oldest : oldest + {kept + count};",
        f"*{layer.write(start)} = is_last ? 0 : *{layer.write(start)} + {new.nbytes};",
        copy("x", count, "oldest", "newest"),
    )


@lowering("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(op: Op, layer: Layer) -> None:
    whole, part, corner = op.input(0), op.input(1), layer.read(op.input(2))
    copy_values(layer, op.output, whole)
    places, loops = [], []
    for axis, (size, length) in enumerate(zip(whole.shape, part.shape, strict=True)):
        at = f"{corner}[{axis}]"
        start = f"(int32_t)({at} < 0 ? 0 : {at} < {size - length} ? {at} : {size - length})"
        places.append(times(f"{start} + i{axis}", math.prod(whole.shape[axis + 1 :])))
        loops.append(Axis(length, ()))
    source = f"const {c_type(part.dtype)} *x = {layer.read(part)};"
    add_statements(
        layer, source, "BEGIN_LAYER();", nest(loops, f"{layer.write(op.output)}[{plus(*places)}] = *x++;")
    )


def _gathers_within_rows(op: Op, axis: int) -> list[int] | None:
    is_fixed = op.kind == "GATHER" and op.input(1).is_constant and not op.option("batch_dims")
    return [0] if is_fixed and op.option("axis") % len(op.input().shape) > axis else None


@lowering("GATHER", "GATHER_ND", "EMBEDDING_LOOKUP", by_rows=_gathers_within_rows)
def gather(op: Op, layer: Layer) -> None:
    table, indices = (op.input(index) for index in gather_operands(op))
    if indices.is_constant:
        positions = replace(table, dtype=np.dtype(np.int32), data=np.arange(table.size).reshape(table.shape))
        inputs = [positions if tensor is table else tensor for tensor in op.inputs]
        (sources,) = evaluate(replace(op, inputs=inputs, outputs=[replace(op.output, dtype=positions.dtype)]))
        return copy_values(layer, op.output, table, np.stack([np.arange(sources.size), sources.ravel()]))
    batches, outer, indexed, inner = gather_layout(op)
    count, element = indices.size // batches // len(indexed), c_type(table.dtype)
    coordinates = [
        times(
            f"(int32_t)(at[{axis}] < 0 ? 0 : at[{axis}] < {size} ? at[{axis}] : {size - 1})",
            math.prod(indexed[axis + 1 :]),
        )
        for axis, size in enumerate(indexed)
    ]
    place = f"(n / {outer} * {count} + k) * {len(indexed)}"
    entry = [
        f"const {c_type(indices.dtype)} *const at = {layer.read(indices)} + {place};",
        f"const int32_t entry = {plus(times('n', math.prod(indexed)), *coordinates)};",
        f"const {element} *const x = {layer.read(table)} + entry * {inner};",
        f"{element} *const y = {layer.write(op.output)} + (n * {count} + k) * {inner};",
        unrolled("i", inner, lambda turns: (f"y[{index}] = x[{index}];" for index in turns)),
    ]
    add_statements(layer, loop("n", batches * outer, loop("k", count, *entry)))
