"""Operators that move values and change none.

Each is written once, as NumPy on a single sample. Run on the positions of its values instead, it
gives a map from outputs to inputs, which serves the interpreter and the compiler alike.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..fixed_point import round_half_away
from ..ir import Op
from . import gradients, shapes
from .definition import (
    ANY,
    DEFINITIONS,
    LITERT,
    Deviation,
    Evaluator,
    Move,
    Role,
    Scale,
    Shape,
    always,
    axis_of,
    data_operands,
    lacks_types,
    limit,
    no_activation,
    operator,
    same_quantization,
)

FILL = -1  # in a map: a position that no input supplies
RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
GATHERS = ("GATHER", "GATHER_ND", "EMBEDDING_LOOKUP")
DATA, CONSTANT = Role.DATA, Role.CONSTANT
_NO_INT64 = lacks_types("int64")
_WIDE_INTEGERS = ("int16", "int32")


def move_values(op: Op, *operands: np.ndarray) -> Any:
    move = DEFINITIONS[op.kind].move
    assert move is not None
    return move(op, *operands)


def source_maps(op: Op) -> list[np.ndarray]:
    """For each output value, its position in the data operands laid end to end, or FILL."""
    operands, start = [], 0
    for tensor in data_operands(op):
        operands.append(np.arange(start, start + tensor.size, dtype=np.int32).reshape(tensor.shape))
        start += tensor.size
    moved = move_values(op, *operands)
    return list(moved) if isinstance(moved, list | tuple) else [np.asarray(moved)]


def fill_value(op: Op) -> np.ndarray:
    if op.kind in ("PAD", "PADV2") and (stated := op.optional_input(2)):
        return stated.values.reshape(()).astype(op.output.dtype)
    return np.array(0 if op.kind == "ZEROS_LIKE" else op.output.zero_point, op.output.dtype)


def _moving_kernel(op: Op) -> Evaluator:
    maps, data = source_maps(op), data_operands(op)
    only_picks = len(data) == 1 and not any((positions == FILL).any() for positions in maps)

    def run(*operands: np.ndarray) -> list[np.ndarray]:
        parts = [x for tensor, x in zip(op.inputs, operands, strict=True) if tensor in data]
        if only_picks:
            return [parts[0].reshape(len(parts[0]), -1).take(positions, axis=1) for positions in maps]
        samples = max(map(len, parts))
        rows = [np.broadcast_to(x.reshape(len(x), -1), (samples, x[0].size)) for x in parts]
        values = np.concatenate([*rows, np.broadcast_to(fill_value(op), (samples, 1))], axis=1)
        return [values.take(positions, axis=1) for positions in maps]

    return run


def moves(*kinds: str, **facts: Any) -> Callable[[Move], Move]:
    """Register a function of the Op and its data operands."""
    usual = {"roles": (DATA, CONSTANT), "quantized": False, "scale": Scale.KEPT}

    def register(move: Move) -> Move:
        operator(*kinds, types=ANY, move=move, **(usual | facts))(_moving_kernel)
        return move

    return register


_sized = functools.partial(moves, sized_by_constants=True)
_reshaping = functools.partial(
    operator,
    types=ANY,
    roles=(DATA, Role.UNUSED),
    quantized=False,
    scale=Scale.KEPT,
    gradient=gradients.unchanged,
)
_gathering = functools.partial(
    operator, types=ANY, quantized=False, scale=Scale.KEPT, beyond_tflm=_WIDE_INTEGERS, tflm_fault=_NO_INT64
)


def _integers(op: Op, index: int) -> list[int]:
    return [int(value) for value in op.input(index).values.flat]


@_reshaping(
    "RESHAPE",
    shape=shapes.reshaped,
    sized_by_constants=True,
    keeps_channels=always,
    keeps_range=True,
    keeps_points=True,
)
@_reshaping("SQUEEZE", shape=shapes.squeezed)
@_reshaping("EXPAND_DIMS", shape=shapes.expanded)
def reshape(op: Op) -> Evaluator:
    return lambda x, *_: x.reshape(len(x), *op.output.shape)


@_sized(
    "PAD",
    "PADV2",
    roles=(DATA, CONSTANT, Role.OPTIONAL),
    shape=shapes.padded,
    tflm_rank=5,
    tflm_fault=_NO_INT64,
)
def pad(op: Op, x: np.ndarray) -> np.ndarray:
    return np.pad(x, _paddings(op, op.input(1).values), constant_values=FILL)


@_sized("MIRROR_PAD", shape=shapes.padded, beyond_tflm=_WIDE_INTEGERS)
def mirror_pad(op: Op, x: np.ndarray) -> np.ndarray:
    paddings = _paddings(op, op.input(1).values)
    return (
        np.pad(x, paddings, "reflect") if op.option("mode") == "REFLECT" else np.pad(x, paddings, "symmetric")
    )


def _paddings(op: Op, amounts: np.ndarray) -> np.ndarray:
    pairs = amounts.reshape(-1, 2).astype(np.int64)
    if tuple(pairs.sum(axis=1) + op.input().shape) != op.output.shape:
        raise ValueError("the paddings do not give the output's shape")
    return pairs


@moves(
    "CONCATENATION",
    roles=(DATA,),
    variadic=True,
    scale=Scale.JOINED,
    tflm_rank=6,
    tflm_fault=lambda op: "joins at most 10 inputs" if len(op.inputs) > 10 else None,
)
def concatenation(op: Op, *parts: np.ndarray) -> np.ndarray:
    return np.concatenate(parts, op.option("axis"))


@moves("PACK", roles=(DATA,), variadic=True, scale=Scale.JOINED)
def pack(op: Op, *parts: np.ndarray) -> np.ndarray:
    return np.stack(parts, op.option("axis"))


limit("CONCATENATION", "PACK")(same_quantization)
limit("CONCATENATION")(no_activation)


@moves("UNPACK", roles=(DATA,), outputs=None)
def unpack(op: Op, x: np.ndarray) -> list[np.ndarray]:
    return [np.asarray(part) for part in np.moveaxis(x, op.option("axis"), 0)]


@moves("SPLIT", roles=(CONSTANT, DATA), outputs=None)
def split(op: Op, x: np.ndarray) -> list[np.ndarray]:
    return np.split(x, len(op.outputs), axis_of(op.input(0).values, x.ndim))


@moves("SPLIT_V", roles=(DATA, CONSTANT, CONSTANT), outputs=None)
def split_v(op: Op, x: np.ndarray) -> list[np.ndarray]:
    axis, sizes = axis_of(op.input(2).values, x.ndim), _integers(op, 1)
    sizes = [x.shape[axis] - sum(sizes) - 1 if size == -1 else size for size in sizes]
    return np.split(x, np.cumsum(sizes)[:-1], axis)


def _cut(op: Op) -> Shape:
    return np.shape(move_values(op, np.broadcast_to(False, op.input().shape)))


@_sized("SLICE", roles=(DATA, CONSTANT, CONSTANT), shape=_cut, tflm_rank=5)
def slice_(op: Op, x: np.ndarray) -> np.ndarray:
    spans = zip(_integers(op, 1), _integers(op, 2), strict=True)
    return x[tuple(slice(begin, None if size == -1 else begin + size) for begin, size in spans)]


def _ignored_masks(op: Op) -> Deviation | None:
    is_masked = op.option("ellipsis_mask") or op.option("new_axis_mask")
    return Deviation("ignores a new axis and an ellipsis", LITERT) if is_masked else None


@_sized(
    "STRIDED_SLICE",
    roles=(DATA, CONSTANT, CONSTANT, CONSTANT),
    shape=_cut,
    tflm_rank=4,
    deviation=_ignored_masks,
)
def strided_slice(op: Op, x: np.ndarray) -> np.ndarray:
    index = []
    for axis, (begin, end, stride) in enumerate(zip(*(_integers(op, i) for i in (1, 2, 3)), strict=True)):
        masks = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
        marked = {mask for mask in masks if op.option(f"{mask}_mask") >> axis & 1}
        if "ellipsis" in marked:
            index.append(Ellipsis)
        elif "new_axis" in marked:
            index.append(None)
        elif "shrink_axis" in marked:
            index.append(0 if "begin" in marked else begin)
        else:
            end += begin if op.option("offset") else 0
            index.append(
                slice(None if "begin" in marked else begin, None if "end" in marked else end, stride)
            )
    return x[tuple(index)]


@moves("TRANSPOSE", beyond_tflm=("int32",), tflm_rank=5, tflm_fault=_NO_INT64)
def transpose(op: Op, x: np.ndarray) -> np.ndarray:
    return x.transpose(_integers(op, 1))


@moves("REVERSE_V2", tflm_fault=_NO_INT64)
def reverse(op: Op, x: np.ndarray) -> np.ndarray:
    return np.flip(x, tuple(_integers(op, 1)))


@_sized("BROADCAST_TO", roles=(DATA, Role.UNUSED), shape=shapes.stated(1), tflm_rank=5)
@_sized("FILL", roles=(Role.UNUSED, DATA), shape=shapes.stated(0))
def broadcast_to(op: Op, x: np.ndarray) -> np.ndarray:
    return np.broadcast_to(x, op.output.shape)


@_sized("TILE", shape=shapes.tiled, beyond_tflm=ANY)
def tile(op: Op, x: np.ndarray) -> np.ndarray:
    if tuple(np.multiply(x.shape, _integers(op, 1))) != op.output.shape:
        raise ValueError("the repeats do not give the output's shape")
    return np.tile(x, _integers(op, 1))


@moves("ZEROS_LIKE", roles=(DATA,), beyond_tflm=("int16",))
def zeros_like(op: Op, x: np.ndarray) -> np.ndarray:
    return np.full_like(x, FILL)


@moves("SPACE_TO_DEPTH", roles=(DATA,), beyond_tflm=_WIDE_INTEGERS)
def space_to_depth(op: Op, x: np.ndarray) -> np.ndarray:
    block, (batch, height, width, _) = op.option("block_size"), x.shape
    blocks = x.reshape(batch, height // block, block, width // block, block, -1)
    return blocks.swapaxes(2, 3).reshape(batch, height // block, width // block, -1)


@moves("DEPTH_TO_SPACE", roles=(DATA,), beyond_tflm=_WIDE_INTEGERS)
def depth_to_space(op: Op, x: np.ndarray) -> np.ndarray:
    block, (batch, height, width, _) = op.option("block_size"), x.shape
    blocks = x.reshape(batch, height, width, block, block, -1)
    return blocks.swapaxes(2, 3).reshape(batch, height * block, width * block, -1)


def _as_image(op: Op, x: np.ndarray) -> tuple[np.ndarray, list[int], np.ndarray]:
    """The input, block and margins of a SPACE_TO_BATCH_ND or its inverse, with two axes of space."""
    block, margins = _integers(op, 1), op.input(2).values.reshape(-1, 2).astype(np.int64)
    if margins.min() < 0 or margins.max() > max(x.size, op.output.size):
        raise ValueError("a margin is out of range")
    if len(block) == 1:
        return x.reshape(*x.shape[:2], 1, -1), [*block, 1], np.vstack([margins, [0, 0]])
    return x, block, margins


def _stray_padding(op: Op) -> Deviation | None:
    return Deviation("pads with stray memory", LITERT) if op.input(2).values.any() else None


@_sized(
    "SPACE_TO_BATCH_ND",
    shape=shapes.blocked,
    deviation=_stray_padding,
    roles=(DATA, CONSTANT, CONSTANT),
    beyond_tflm=_WIDE_INTEGERS,
)
def space_to_batch(op: Op, x: np.ndarray) -> np.ndarray:
    feature_map, (down, across), margins = _as_image(op, x)
    feature_map = np.pad(feature_map, [(0, 0), *margins, (0, 0)], constant_values=FILL)
    batch, height, width, depth = feature_map.shape
    blocks = feature_map.reshape(batch, height // down, down, width // across, across, depth)
    return blocks.transpose(2, 4, 0, 1, 3, 5).reshape(op.output.shape)


@_sized(
    "BATCH_TO_SPACE_ND", shape=shapes.blocked, roles=(DATA, CONSTANT, CONSTANT), beyond_tflm=_WIDE_INTEGERS
)
def batch_to_space(op: Op, x: np.ndarray) -> np.ndarray:
    feature_map, (down, across), ((top, bottom), (left, right)) = _as_image(op, x)
    _, height, width, depth = feature_map.shape
    blocks = feature_map.reshape(down, across, -1, height, width, depth).transpose(2, 3, 0, 4, 1, 5)
    feature_map = blocks.reshape(-1, height * down, width * across, depth)
    return feature_map[:, top : height * down - bottom, left : width * across - right].reshape(
        op.output.shape
    )


@_sized("RESIZE_NEAREST_NEIGHBOR", shape=shapes.resized, roles=(DATA, Role.UNUSED), beyond_tflm=("int32",))
def resize_nearest(op: Op, x: np.ndarray) -> np.ndarray:
    return x.take(nearest_samples(op, 1), 1).take(nearest_samples(op, 2), 2)


def nearest_samples(op: Op, axis: int) -> np.ndarray:
    size, count = op.input().shape[axis], op.output.shape[axis]
    corners = int(bool(op.option("align_corners")) and count > 1)
    centres = np.arange(count, dtype=np.float32) + (0.5 if op.option("half_pixel_centers") else 0)
    positions = centres * (np.float32(size - corners) / np.float32(count - corners))
    nearest = round_half_away(positions) if op.option("align_corners") else np.floor(positions)
    return np.minimum(nearest.astype(np.int64), size - 1)


@operator(
    "DYNAMIC_UPDATE_SLICE",
    types=ANY,
    roles=(DATA, DATA, Role.OTHER),
    quantized=False,
    shape=shapes.of_input,
    scale=Scale.JOINED,
    beyond_tflm=("uint8", "int64", "bool"),
)
def dynamic_update_slice(op: Op) -> Evaluator:
    sizes = op.input(1).shape
    room = np.subtract(op.input().shape, sizes)

    def run(x: np.ndarray, update: np.ndarray, starts: np.ndarray) -> np.ndarray:
        samples = max(len(x), len(update), len(starts))
        result = np.broadcast_to(x, (samples, *x.shape[1:])).copy()
        for sample, corner in enumerate(np.broadcast_to(starts.clip(0, room), (samples, len(sizes)))):
            result[sample, *map(slice, corner, corner + sizes)] = update[sample % len(update)]
        return result

    return run


@limit("DYNAMIC_UPDATE_SLICE")
def fitting_update(op: Op) -> str | None:
    """The update must fit, and its corner must be int32 or int64, with a value for each dimension."""
    whole, part, corner = op.input(0).shape, op.input(1).shape, op.input(2)
    fits = all(size <= most for size, most in zip(part, whole, strict=True)) and corner.shape == (len(whole),)
    return (
        None if fits and corner.dtype.name in ("int32", "int64") else f"it is {list(part)} of {list(whole)}"
    )


def gather_operands(op: Op) -> tuple[int, int]:
    """The positions of the table and of the indices among the operands."""
    return (1, 0) if op.kind == "EMBEDDING_LOOKUP" else (0, 1)


def gather_layout(op: Op) -> tuple[int, int, tuple[int, ...], int]:
    """A gather's table as [batches, outer, *indexed, inner]. Indices are [batches, count, len(indexed)]."""
    table, indices = (op.input(index).shape for index in gather_operands(op))
    axis = axis_of(op.option("axis"), len(table))
    batch_axes = op.option("batch_dims") + (len(indices) if op.option("batch_dims") < 0 else 0)
    end = axis + (indices[-1] if op.kind == "GATHER_ND" else 1)
    if not 0 <= batch_axes <= axis < end <= len(table) or table[:batch_axes] != indices[:batch_axes]:
        raise ValueError("the axes do not suit the table")
    batches, outer, inner = (
        int(np.prod(part)) for part in (table[:batch_axes], table[batch_axes:axis], table[end:])
    )
    return batches, outer, table[axis:end], inner


@_gathering("GATHER", "GATHER_ND", roles=(DATA, Role.OTHER))
@_gathering("EMBEDDING_LOOKUP", roles=(Role.OTHER, DATA))
def gather(op: Op) -> Evaluator:
    """An index out of range, at which tflite-micro stops, takes the nearest entry."""
    batches, outer, indexed, inner = gather_layout(op)

    def run(*operands: np.ndarray) -> np.ndarray:
        table, indices = (operands[index] for index in gather_operands(op))
        coordinates = np.moveaxis(indices.reshape(len(indices), batches, 1, -1, 1, len(indexed)), -1, 0)
        positions = np.asarray(np.ravel_multi_index(tuple(coordinates), indexed, mode="clip"))
        picked = np.take_along_axis(table.reshape(len(table), batches, outer, -1, inner), positions, axis=3)
        return picked.reshape(len(picked), *op.output.shape)

    return run


@limit(*GATHERS)
def index_type(op: Op) -> str | None:
    """Indices must be int32 or int64, and the table must have at most one scale."""
    table, indices = (op.input(index) for index in gather_operands(op))
    if table.quantization and table.quantization.scales.size > 1:
        return f"it has {table.quantization.scales.size}"
    return None if indices.dtype.name in ("int32", "int64") else f"they are {indices.dtype}"
