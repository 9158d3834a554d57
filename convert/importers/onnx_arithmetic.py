"""ONNX operators that work value by value, or reduce along axes."""

import functools
import math

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype

from ..building import BOOL, INT32, constant, integers
from ..graph.ir import Tensor
from .onnx_values import Node, Operand, UnsupportedError, Value, imports, narrowed

_UNARY = {
    name: name.upper() for name in ("Relu", "Tanh", "Abs", "Exp", "Log", "Sqrt", "Neg", "Floor", "Ceil")
}
_UNARY |= {"Sigmoid": "LOGISTIC", "HardSwish": "HARD_SWISH", "Not": "LOGICAL_NOT", "Round": "ROUND"}
_UNARY |= {"Sin": "SIN", "Cos": "COS"}
_BINARY = {
    "Add": "ADD",
    "Sum": "ADD",
    "Sub": "SUB",
    "Mul": "MUL",
    "Div": "DIV",
    "Pow": "POW",
    "Max": "MAXIMUM",
}
_BINARY |= {"Min": "MINIMUM", "PRelu": "PRELU", "And": "LOGICAL_AND", "Or": "LOGICAL_OR", "Mean": "ADD"}
_COMPARISONS = {"Equal": "EQUAL", "Greater": "GREATER", "Less": "LESS"}
_COMPARISONS |= {"GreaterOrEqual": "GREATER_EQUAL", "LessOrEqual": "LESS_EQUAL"}
_REDUCTIONS = {"ReduceMean": "MEAN", "ReduceSum": "SUM", "ReduceMax": "REDUCE_MAX", "ReduceMin": "REDUCE_MIN"}
_REDUCTIONS |= {"ReduceL1": "SUM", "ReduceL2": "SUM", "ReduceSumSquare": "SUM"}
# erf(x) = tanh(x * p(x²)) to 1e-6 within the limit, beyond which it is ±1. Highest power first.
_ERF_POLYNOMIAL = (-3.07764467e-06, 7.11555907e-05, -0.000574627104, -0.00024518239, 0.102792679, 1.12837671)
_ERF_LIMIT = 4.0


@imports("Identity", "Dropout", ignoring=("ratio", "seed"))
def identity(node: Node) -> Value:
    if node.array(2, False) and node.array(1, 0.5):
        raise UnsupportedError("in training mode")
    return node.value()


@imports(*_UNARY)
def unary(node: Node) -> Value:
    return node.value().holding(node.unary(_UNARY[node.kind], node.value().tensor))


@imports(*_BINARY)
def binary(node: Node) -> Value:
    if node.kind == "Pow" and not isinstance(node.operands[1], Value):
        exponent = node.operands[1] = node.array(1).astype(np.float32)
        is_single = exponent.size == 1 and exponent.ndim <= node.value().rank
        if is_single and (kind := {2.0: "SQUARE", 0.5: "SQRT", -0.5: "RSQRT"}.get(exponent.item())):
            return node.value().holding(node.unary(kind, node.value().tensor))
    tensors, order = node.aligned(range(len(node.operands)))
    if node.kind == "PRelu" and tensors[1].is_constant and tensors[1].shape[:1] == (1,):
        tensors[1] = node.reshape(tensors[1], tensors[1].shape[1:])  # slopes have no batch axis
    result = functools.reduce(lambda a, b: node.binary(_BINARY[node.kind], a, b), tensors)
    return Value(node.binary("MUL", result, 1 / len(tensors)) if node.kind == "Mean" else result, order)


@imports(*_COMPARISONS, "Where")
def compare_or_select(node: Node) -> Value:
    tensors, order = node.aligned(range(len(node.operands)))
    shape = np.broadcast_shapes(*(tensor.shape for tensor in tensors))
    if node.kind == "Where":
        return Value(node.add("SELECT_V2", tensors, shape, tensors[1].dtype), order)
    return Value(node.add(_COMPARISONS[node.kind], tensors, shape, BOOL), order)


@imports("Cast", "CastLike", ignoring=("saturate", "round_mode"))  # both are for 8-bit floats
def cast(node: Node) -> Operand:
    if node.kind == "CastLike" and not isinstance(node.operands[0], Value):
        return node.array(0).astype(node.value(1).tensor.dtype)
    x = node.value()
    dtype = (
        node.value(1).tensor.dtype
        if node.given(1)
        else narrowed(tensor_dtype_to_np_dtype(node.setting("to")))
    )
    return x.holding(node.add("CAST", [x.tensor], x.tensor.shape, dtype))


def _clip(node: Node, x: Tensor, low: float, high: float) -> Tensor:
    is_real = x.dtype.kind == "f"
    if is_real and (low, high) == (0, 6):
        return node.unary("RELU6", x)
    unbounded = 1e38 if is_real else np.iinfo(INT32).max
    if is_real and low == 0:
        x = node.unary("RELU", x)
    elif low > -unbounded:
        x = node.binary("MAXIMUM", x, constant(low, x.dtype))
    return node.binary("MINIMUM", x, constant(high, x.dtype)) if high < unbounded else x


def _softplus(node: Node, x: Tensor) -> Tensor:
    """In the form that cannot overflow."""
    decay = node.unary("EXP", node.unary("NEG", node.unary("ABS", x)))
    return node.binary("ADD", node.unary("RELU", x), node.unary("LOG", node.binary("ADD", decay, 1.0)))


def _elu(node: Node, x: Tensor, alpha: float) -> Tensor:
    return node.unary("ELU", x) if alpha == 1 else node.unary("LEAKY_RELU", node.unary("ELU", x), alpha=alpha)


def _erf(node: Node, x: Tensor) -> Tensor:
    x = _clip(node, x, -_ERF_LIMIT, _ERF_LIMIT)
    square, (first, second, *others) = node.unary("SQUARE", x), _ERF_POLYNOMIAL
    total = node.binary("ADD", node.binary("MUL", square, first), second)
    for coefficient in others:
        total = node.binary("ADD", node.binary("MUL", total, square), coefficient)
    return node.unary("TANH", node.binary("MUL", total, x))


@imports("Clip", "LeakyRelu", "Elu", "Selu", "Celu", "HardSigmoid", "Softplus", "Softsign", "Mish", "Swish")
@imports("Gelu", "Erf", "Reciprocal")
def activation(node: Node) -> Value:
    return node.value().holding(_activation(node, node.value().tensor))


def _activation(node: Node, x: Tensor) -> Tensor:
    def number(name: str, default: float, index: int | None = None) -> float:
        return float(np.asarray(node.setting(name, index, default)).item())

    match node.kind:
        case "Clip":
            bounds, levels = (number("min", -math.inf, 1), number("max", math.inf, 2)), node.value().levels
            return _clip(node, x, *(map(levels.real, bounds) if levels else bounds))
        case "LeakyRelu":
            return node.unary("LEAKY_RELU", x, alpha=number("alpha", 0.01))
        case "Elu":
            return _elu(node, x, number("alpha", 1))
        case "Selu":
            return node.binary("MUL", _elu(node, x, number("alpha", 1.67326319)), number("gamma", 1.05070102))
        case "Celu":
            alpha = number("alpha", 1)
            return node.binary("MUL", node.unary("ELU", node.binary("MUL", x, 1 / alpha)), alpha)
        case "HardSigmoid":
            scaled = node.binary("MUL", x, 6 * number("alpha", 0.2))
            return node.binary(
                "MUL", node.unary("RELU6", node.binary("ADD", scaled, 6 * number("beta", 0.5))), 1 / 6
            )
        case "Softplus":
            return _softplus(node, x)
        case "Softsign":
            return node.binary("DIV", x, node.binary("ADD", node.unary("ABS", x), 1.0))
        case "Mish":
            return node.binary("MUL", x, node.unary("TANH", _softplus(node, x)))
        case "Swish":
            return node.binary("MUL", x, node.unary("LOGISTIC", node.binary("MUL", x, number("alpha", 1))))
        case "Gelu":
            return node.unary("GELU", x, approximate=node.setting("approximate") == "tanh")
        case "Erf":
            return _erf(node, x)
    return node.binary("DIV", 1.0, x)


@imports(*_REDUCTIONS, "GlobalAveragePool", "GlobalMaxPool")
def reduce(node: Node) -> Value:
    x = node.value()
    axes = range(2, x.rank) if node.kind.startswith("Global") else node.setting("axes", 1)
    if not node.setting("noop_with_empty_axes"):
        axes = axes or range(x.rank)
    axes = [range(x.rank)[axis] for axis in axes or ()]
    before = {"ReduceL1": "ABS", "ReduceL2": "SQUARE", "ReduceSumSquare": "SQUARE"}.get(node.kind)
    kind = _REDUCTIONS.get(node.kind, "MEAN" if node.kind == "GlobalAveragePool" else "REDUCE_MAX")
    tensor = node.unary(before, x.tensor) if before else x.tensor
    if axes:
        tensor = node.reduce(kind, tensor, [x.axis(axis) for axis in axes])
    return _unless_kept(
        node, x.holding(node.unary("SQRT", tensor) if node.kind == "ReduceL2" else tensor), axes
    )


@imports("ArgMax", "ArgMin")
def arg_extreme(node: Node) -> Value:
    x = node.value()
    axis = node.setting("axis", default=0) % x.rank
    shape, tensor = list(x.tensor.shape), x.tensor
    last = shape.pop(x.axis(axis)) - 1
    if from_the_end := node.setting("select_last_index"):  # TFLite finds the first of equals
        tensor = node.slice(tensor, x.axis(axis), range(last, -1, -1))
    found = node.add(f"ARG_{node.kind[3:].upper()}", [tensor, integers(x.axis(axis))], shape, INT32)
    if from_the_end:
        found = node.binary("ADD", node.binary("MUL", found, integers(-1)), integers(last))
    shape.insert(x.axis(axis), 1)
    return _unless_kept(node, x.holding(node.reshape(found, shape)), [axis])


def _unless_kept(node: Node, value: Value, axes: list[int]) -> Value:
    if node.setting("keepdims", default=1):
        return value
    return node.reshaped(value, [size for axis, size in enumerate(value.shape) if axis not in axes])


@imports("Softmax", "LogSoftmax", "LpNormalization")
def along_one_axis(node: Node) -> Value:
    x, flattens = node.value(), node.opset < 13 and node.kind != "LpNormalization"
    axis = node.setting("axis", default=1 if flattens else -1) % x.rank
    if node.setting("p", default=2) != 2:
        raise UnsupportedError("with p other than 2")
    rows = node.reshaped(x, [*x.shape[:axis], -1]) if flattens else x
    order = (*(other for other in rows.order if other != axis), axis)
    kind = {"Softmax": "SOFTMAX", "LogSoftmax": "LOG_SOFTMAX"}.get(node.kind, "L2_NORMALIZATION")
    result = Value(node.unary(kind, node.stored(rows, order)), order)
    return node.reshaped(result, x.shape)
