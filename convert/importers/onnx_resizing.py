"""Resize and Upsample: one of TFLite's two operators where that reads the same positions, else gathers."""

import numpy as np

from ..building import integers
from ..graph.ir import Op, Tensor
from ..graph.operators.movement import nearest_samples
from ..graph.operators.resizing import bilinear_samples
from .onnx_file import check_size
from .onnx_values import Node, UnsupportedError, Value, channels_last, imports, plain

_TIE = 1e-6  # this near to half-way counts as half-way
_ROUNDINGS = {
    "round_prefer_floor": lambda positions: np.ceil(positions - 0.5 - _TIE),
    "round_prefer_ceil": lambda positions: np.floor(positions + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}
# The plainest first: older tflite-micro takes the nearest neighbour without half-pixel centres.
_TFLITE_OPTIONS = ({}, {"align_corners": True}, {"half_pixel_centers": True})
_SAME_POSITION = 1e-4
_FOR_CUBIC_OR_CROP = ("cubic_coeff_a", "exclude_outside", "extrapolation_value")


@imports("Resize", "Upsample", ignoring=_FOR_CUBIC_OR_CROP)
def resize(node: Node) -> Value:
    x, mode = node.value(), node.setting("mode", default="nearest")
    scales, sizes = _scales_and_sizes(node, x)
    check_size(sizes)
    if mode == "cubic" or (node.setting("antialias") and scales.min() < 1):
        raise UnsupportedError("that is cubic or antialiased")
    is_nearest = mode == "nearest"
    samples = [_samples(node, *axis, is_nearest) for axis in zip(x.shape, sizes, scales, strict=True)]
    resized = [axis for axis, read in enumerate(samples) if not np.array_equal(read, range(x.shape[axis]))]
    for order in (channels_last(x.rank), plain(x.rank)) if resized and x.rank in (3, 4) else ():
        if set(resized) <= set(order[1:-1]):
            rows, columns = [np.zeros(1), *(samples[axis] for axis in order[1:-1])][-2:]
            if result := _as_one_operator(node, node.stored(x, order), rows, columns, is_nearest):
                return Value(result, order)
    tensor = x.tensor
    for axis in resized:
        tensor = _interpolated(node, tensor, x.axis(axis), samples[axis])
    return x.holding(tensor)


def _scales_and_sizes(node: Node, x: Value) -> tuple[np.ndarray, list[int]]:
    """In float32, like ONNX Runtime: sizes and ties between neighbours depend on the last bit."""
    shape, scales = np.array(x.shape, np.float32), np.ones(x.rank, np.float32)
    axes = node.setting("axes", default=list(range(x.rank)))
    policy = node.setting("keep_aspect_ratio_policy", default="stretch")
    if not (node.given(3) and node.array(3).size):
        scales[axes] = node.setting("scales", 1 if node.opset < 11 else 2)
        return scales, [int(size) for size in shape * scales]
    scales[axes] = node.array(3).astype(np.float32) / shape[axes]
    if policy != "stretch":
        scales[axes] = scales[axes].min() if policy == "not_larger" else scales[axes].max()
    return scales, [int(size) for size in shape * scales.astype(np.float64) + 0.5]


def _samples(node: Node, size: int, count: int, scale: np.float32, is_nearest: bool) -> np.ndarray:
    """The position in the input of each output along one axis."""
    is_old, index = node.opset < 11, np.arange(count, dtype=np.float32)
    rounding = node.setting("nearest_mode", default="round_prefer_floor")
    if is_old:
        rounding = "ceil" if scale < 1 else "floor"
    match node.setting("coordinate_transformation_mode", default="asymmetric" if is_old else "half_pixel"):
        case "asymmetric":
            positions = index / scale
        case "align_corners":
            positions = index * (size - 1) / max(count - 1, 1)
        case "pytorch_half_pixel" if count == 1:
            positions = index
        case "half_pixel" | "pytorch_half_pixel":
            positions = (index + 0.5) / scale - 0.5
        case "half_pixel_symmetric":
            offset = size / 2 * (1 - count / (scale * size))
            positions = (offset + (index.astype(np.float64) + 0.5) / scale - 0.5).astype(np.float32)
        case "tf_half_pixel_for_nn":
            positions = (index + 0.5) / scale
        case other:
            raise UnsupportedError(f"with {other} positions")
    if scale == 1:
        return index
    return np.clip(_ROUNDINGS[rounding](positions) if is_nearest else positions, 0, size - 1)


def _as_one_operator(
    node: Node, x: Tensor, rows: np.ndarray, columns: np.ndarray, is_nearest: bool
) -> Tensor | None:
    kind = "RESIZE_NEAREST_NEIGHBOR" if is_nearest else "RESIZE_BILINEAR"
    feature_map = node.reshape(x, (x.shape[0], -1, *x.shape[-2:]))
    shape = (x.shape[0], len(rows), len(columns), x.shape[-1])

    def reads(op: Op, axis: int) -> np.ndarray:
        if is_nearest:
            return nearest_samples(op, axis)
        low, _, weight = bilinear_samples(op, axis)
        return low + weight

    for options in _TFLITE_OPTIONS:
        trial = Op(kind, [feature_map], [Tensor("", shape, x.dtype)], options)
        pairs = zip((reads(trial, 1), reads(trial, 2)), (rows, columns), strict=True)
        if all(np.allclose(given, wanted, 0, _SAME_POSITION) for given, wanted in pairs):
            result = node.add(kind, [feature_map, integers(shape[1:3])], shape, x.dtype, **options)
            return result if len(x.shape) == 4 else node.reshape(result, (shape[0], *shape[2:]))
    return None


def _interpolated(node: Node, x: Tensor, axis: int, positions: np.ndarray) -> Tensor:
    low, weights = node.gather(x, axis, np.floor(positions)), positions % 1
    if not weights.any():
        return low
    weights = weights.reshape(-1, *[1] * (len(x.shape) - axis - 1))
    high = node.gather(x, axis, np.ceil(positions))
    return node.binary("ADD", node.binary("MUL", low, 1 - weights), node.binary("MUL", high, weights))
