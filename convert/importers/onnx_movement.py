"""ONNX operators that move values. Most only change which stored axis is called what."""

import itertools
import math

import numpy as np

from ..building import integers
from ..graph.ir import Tensor
from .onnx_file import check_size
from .onnx_values import Node, UnsupportedError, Value, imports, plain


@imports("Shape", "Size")
def shape_of(node: Node) -> np.ndarray:
    shape = node.value().shape[node.setting("start", default=0) : node.setting("end")]
    return np.array(shape if node.kind == "Shape" else math.prod(shape), np.int64)


@imports("Transpose")
def transpose(node: Node) -> Value:
    x = node.value()
    permutation = node.setting("perm", default=list(range(x.rank))[::-1])
    return Value(x.tensor, tuple(permutation.index(axis) for axis in x.order))


@imports("Reshape")
def reshape(node: Node) -> Value:
    x = node.value()
    shape = node.setting("shape", 1)
    if not node.setting("allowzero"):
        shape = [size or x.shape[axis] for axis, size in enumerate(shape)]
    return node.reshaped(x, shape)


@imports("Flatten")
def flatten(node: Node) -> Value:
    x = node.value()
    return node.reshaped(x, (math.prod(x.shape[: node.setting("axis", default=1)]), -1))


@imports("Squeeze", "Unsqueeze")
def squeeze(node: Node) -> Value:
    x, axes = node.value(), node.setting("axes", 1)
    axes = None if axes in (None, []) else tuple(np.ravel(axes).tolist())
    blank = np.broadcast_to(0, x.shape)
    return node.reshaped(
        x, (blank.squeeze(axes) if node.kind == "Squeeze" else np.expand_dims(blank, axes or ())).shape
    )


@imports("Concat")
def concatenate(node: Node) -> Value:
    tensors, order = node.aligned(range(len(node.operands)))
    axis = order.index(node.setting("axis") % len(order))
    return Value(node.concatenate([tensor for tensor in tensors if tensor.size], axis), order)


@imports("Slice")
def slice_(node: Node) -> Value:
    x, starts = node.value(), node.setting("starts", 1)
    axes, steps = node.setting("axes", 3, range(len(starts))), node.setting("steps", 4, [1] * len(starts))
    tensor = x.tensor
    for axis, start, end, step in zip(axes, starts, node.setting("ends", 2), steps, strict=True):
        size = x.shape[axis]
        tensor = node.slice(tensor, x.axis(axis), range(size)[max(start, -size) : end : step])
    return x.holding(tensor)


@imports("Split", ignoring=("num_outputs",))
def split(node: Node) -> list[Value]:
    x, axis = node.value(), node.setting("axis", default=0)
    sizes = node.setting("split", 1) or [math.ceil(x.shape[axis] / node.outputs)] * node.outputs
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [
        x.holding(node.slice(x.tensor, x.axis(axis), range(x.shape[axis])[slice(*edge)])) for edge in edges
    ]


@imports("Gather")
def gather(node: Node) -> Value:
    x, indices = node.value(0), node.value(1)
    axis = node.setting("axis", default=0) % x.rank
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    picked = node.stored(indices, plain(indices.rank))
    size = x.shape[axis]
    if picked.is_constant:
        picked = integers(np.arange(size)[picked.values])
        if picked.size == 1:
            index = picked.values.item()
            return node.reshaped(
                x.holding(node.slice(x.tensor, x.axis(axis), range(index, index + 1))), shape
            )
    else:  # a negative index counts from the end, which TFLite's does not
        below_zero = node.binary("MAXIMUM", node.binary("MINIMUM", picked, integers(0)), integers(-1))
        picked = node.binary("ADD", picked, node.binary("MUL", below_zero, integers(-size)))
    return Value.of(node.gather(node.stored(x, plain(x.rank)), axis, picked))


@imports("ScatterND")
def scatter(node: Node) -> Value:
    """As PyTorch exports `x[a:b, c] = y`: the indices are known, and usually cover a box."""
    x, indices = node.value(0), node.array(1)
    if node.setting("reduction", default="none") != "none":
        raise UnsupportedError("with a reduction")
    positions = np.arange(x.tensor.size).reshape(x.shape)
    written = positions[tuple(np.moveaxis(indices, -1, 0))].ravel()
    corners = np.unravel_index(written[[0, -1]], x.shape)
    box = [slice(first, last + 1) for first, last in corners]
    if np.array_equal(positions[tuple(box)].ravel(), written):
        updates = node.stored(node.reshaped(node.value(2), positions[tuple(box)].shape), x.order)
        return x.holding(_pasted(node, x.tensor, updates, [int(box[axis].start) for axis in x.order]))
    parts = [node.reshape(node.stored(value, plain(value.rank)), [-1]) for value in (x, node.value(2))]
    positions.flat[written] = positions.size + np.arange(written.size)
    return Value.of(node.reshape(node.gather(node.concatenate(parts, 0), 0, positions.ravel()), x.shape))


def _pasted(node: Node, x: Tensor, patch: Tensor, corner: list[int]) -> Tensor:
    """`x` with `patch` at `corner`."""
    axis = next((axis for axis, size in enumerate(patch.shape) if size != x.shape[axis]), None)
    if axis is None:
        return patch
    start, end = corner[axis], corner[axis] + patch.shape[axis]
    before, after = (
        [node.slice(x, axis, span)] if span else [] for span in (range(start), range(end, x.shape[axis]))
    )
    middle = _pasted(node, node.slice(x, axis, range(start, end)), patch, corner)
    return node.concatenate([*before, middle, *after], axis)


@imports("Pad")
def pad(node: Node) -> Value:
    x, mode = node.value(), node.setting("mode", default="constant")
    margins = np.zeros((x.rank, 2), int)
    margins[node.setting("axes", 3, list(range(x.rank)))] = np.reshape(node.setting("pads", 1), (2, -1)).T
    margins, tensor = margins[list(x.order)], x.tensor
    for axis, (before, after) in enumerate(np.minimum(margins, 0).tolist()):
        tensor = node.slice(tensor, axis, range(-before, tensor.shape[axis] + after))
    margins, fill = np.maximum(margins, 0), node.setting("value", 2)
    check_size(shape := margins.sum(axis=1) + tensor.shape)
    if mode == "constant":
        return x.holding(node.pad(tensor, margins, float(np.ravel(fill or 0.0)[0])))
    is_one_reflection = mode == "reflect" and (margins.max(axis=1) < tensor.shape).all()
    if is_one_reflection or (mode == "edge" and margins.max() <= 1):
        mirror = "REFLECT" if mode == "reflect" else "SYMMETRIC"
        return x.holding(
            node.add("MIRROR_PAD", [tensor, integers(margins)], shape, tensor.dtype, mode=mirror)
        )
    if mode not in ("reflect", "edge", "wrap"):
        raise UnsupportedError(f"in {mode} mode")
    for axis in np.flatnonzero(margins.any(axis=1)).tolist():
        tensor = node.gather(tensor, axis, np.pad(np.arange(tensor.shape[axis]), margins[axis], mode))
    return x.holding(tensor)


@imports("Expand", "Tile")
def repeat(node: Node) -> Value:
    x, stated = node.value(), node.array(1).tolist()
    shape = np.broadcast_shapes(x.shape, stated) if node.kind == "Expand" else np.multiply(x.shape, stated)
    order = x.order if len(shape) == x.rank else plain(len(shape))
    tensor, stored_shape = node.stored(x, order), [shape[axis] for axis in order]
    repeats = integers(np.floor_divide(stored_shape, tensor.shape))
    return Value(node.add("TILE", [tensor, repeats], stored_shape, tensor.dtype), order)
