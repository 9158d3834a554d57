"""ONNX operators that work value by value, or reduce along axes."""

import functools
import math

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype

from ..building import BOOL, INT32, integers
from ..graph.ir import Tensor
from ..rewrites.pins import signed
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


@imports("Identity", "Dropout")
def identity(node: Node) -> Value:
    return node.value()


@imports(*_UNARY)
def unary(node: Node) -> Value:
    return node.value().holding(node.unary(_UNARY[node.kind], node.value().tensor))


@imports(*_BINARY)
def binary(node: Node) -> Value:
    if node.kind == "Pow" and not isinstance(node.operands[1], Value):
        exponent = node.operands[1] = node.array(1).astype(np.float32)
        if exponent.size == 1 and (kind := {2.0: "SQUARE", 0.5: "SQRT", -0.5: "RSQRT"}.get(exponent.item())):
            return node.value().holding(node.unary(kind, node.value().tensor))
    tensors, order = node.aligned(range(len(node.operands)))
    if node.kind == "PRelu" and tensors[1].is_constant:  # slopes have no batch axis
        tensors[1] = node.reshape(tensors[1], tensors[1].shape[tensors[1].shape[:1] == (1,) :])
    result = functools.reduce(lambda a, b: node.binary(_BINARY[node.kind], a, b), tensors)
    return Value(node.binary("MUL", result, 1 / len(tensors)) if node.kind == "Mean" else result, order)


@imports(*_COMPARISONS, "Where")
def compare_or_select(node: Node) -> Value:
    tensors, order = node.aligned(range(len(node.operands)))
    shape = np.broadcast_shapes(*(tensor.shape for tensor in tensors))
    if node.kind == "Where":
        return Value(node.add("SELECT_V2", tensors, shape, tensors[1].dtype), order)
    return Value(node.add(_COMPARISONS[node.kind], tensors, shape, BOOL), order)


@imports("Cast", "CastLike")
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
    if (low, high) == (0, 6):
        return node.unary("RELU6", x)
    if low > -1e38:
        x = node.unary("RELU", x) if low == 0 else node.binary("MAXIMUM", x, low)
    return node.binary("MINIMUM", x, high) if high < 1e38 else x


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
            return _clip(node, x, number("min", -math.inf, 1), number("max", math.inf, 2))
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
    if not axes and node.setting("noop_with_empty_axes"):
        return x
    axes = [axis % x.rank for axis in axes or range(x.rank)]
    before = {"ReduceL1": "ABS", "ReduceL2": "SQUARE", "ReduceSumSquare": "SQUARE"}.get(node.kind)
    kind = _REDUCTIONS.get(node.kind, "MEAN" if node.kind == "GlobalAveragePool" else "REDUCE_MAX")
    tensor = node.reduce(
        kind, node.unary(before, x.tensor) if before else x.tensor, [x.axis(a) for a in axes]
    )
    return _unless_kept(
        node, x.holding(node.unary("SQRT", tensor) if node.kind == "ReduceL2" else tensor), axes
    )


@imports("ArgMax", "ArgMin")
def arg_extreme(node: Node) -> Value:
    x = node.value()
    axis = node.setting("axis", default=0) % x.rank
    shape = list(x.tensor.shape)
    del shape[x.axis(axis)]
    found = node.add(f"ARG_{node.kind[3:].upper()}", [x.tensor, integers(x.axis(axis))], shape, INT32)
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


@imports("QuantizeLinear")
def quantize(node: Node) -> Value:
    """The value stays real, and is rounded at once. Its DequantizeLinear then has nothing left to do."""
    x, scale, zero_point = node.value(), node.array(1), node.array(2, np.zeros(1, np.uint8))
    if scale.size != 1 or zero_point.dtype.name not in ("int8", "uint8"):
        raise UnsupportedError("of an activation that is not 8-bit with one scale")
    return x.holding(node.pin(x.tensor, signed(scale.item(), zero_point.item(), zero_point.dtype)))


@imports("DequantizeLinear")
def dequantize(node: Node) -> Operand:
    if isinstance(x := node.operands[0], Value):
        if x.tensor.dtype.kind != "f":
            raise UnsupportedError("of an integer input; export the model with float inputs")
        return x
    if node.setting("block_size"):
        raise UnsupportedError("with blocks")
    steps, scale = node.array(0), node.array(1)
    axis = node.setting("axis", default=1) % max(steps.ndim, 1)
    shape = [-1 if index == axis else 1 for index in range(steps.ndim)]
    zero_point = node.array(2, np.zeros(1)).astype(np.float64).reshape(shape)
    return np.asarray((steps.astype(np.float64) - zero_point) * scale.reshape(shape), np.float32)
