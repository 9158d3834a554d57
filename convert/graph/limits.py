"""Why an operator cannot be compiled. Each rule is stated once, for the refusal and for the manual."""

import inspect
from collections.abc import Iterator
from weakref import WeakKeyDictionary

import numpy as np

from .evaluation import ShapeError, evaluate
from .fixed_point import integer_range
from .ir import Op
from .operators import DEFINITIONS
from .operators.activations import keeps_quantization
from .operators.arithmetic import COMPARISONS
from .operators.definition import LIMITS, Limit, Role, data_operands, is_quantized
from .requantization import ACTIVATION_BOUNDS

MAX_ELEMENTS = 1 << 24
# The most dimensions that tflite-micro's kernels take. The two products are CMSIS-NN's.
TFLM_RANKS = {
    **dict.fromkeys(("FULLY_CONNECTED", "BATCH_MATMUL", "L2_NORMALIZATION", "STRIDED_SLICE"), 4),
    **dict.fromkeys(("TRANSPOSE", "SLICE", "PAD", "PADV2", "BROADCAST_TO"), 5),
    "CONCATENATION": 6,
}
# What NumPy and the accessors of Op raise on operands that make no sense together.
MALFORMED = (ValueError, LookupError, TypeError, AssertionError, ArithmeticError, MemoryError)
# Every stage checks the graph that it is given, and most operators pass from one to the next unchanged.
_PASSED: WeakKeyDictionary[Op, object] = WeakKeyDictionary()


def failed_limits(op: Op) -> list[str]:
    """A sentence for each rule that `op` breaks."""
    if op.kind not in DEFINITIONS:
        name = f"The custom operator {op.option('custom_code')!r}" if op.kind == "CUSTOM" else op.kind
        return [f"{name} is not supported."]
    form = _form(op)
    if _PASSED.get(op) == form:
        return list(_failures(op, [finite_weights]))  # an array can change in place
    # Each stage may rely on those before it.
    for stage in ([operands_present], [*GENERAL_LIMITS, *LIMITS[op.kind]], [consistent_shapes]):
        if failures := list(_failures(op, stage)):
            return failures
    _PASSED[op] = form
    return []


def _form(op: Op) -> object:
    """Changes when the operator or one of its tensors is edited."""
    tensors = [
        t and (t, t.shape, t.dtype, t.quantization, id(t.data), t.is_variable)
        for t in (*op.inputs, *op.outputs)
    ]
    return op.kind, tensors, dict(op.options)


def rule_of(check: Limit) -> str:
    return " ".join(inspect.cleandoc(check.__doc__ or "").split())


def runs_in_tflm(op: Op) -> bool:
    """False for what is compiled here although stock tflite-micro lacks it or gets it wrong."""
    definition = DEFINITIONS.get(op.kind)
    if op.kind == "RELU6" and is_quantized(op.output) and not keeps_quantization(op):
        return False
    if exceeds_tflm_rank(op) or (op.kind in COMPARISONS and any(x.scale >= 1 for x in data_operands(op))):
        return False
    return definition is not None and data_operands(op)[0].dtype.name not in definition.beyond_tflm


def exceeds_tflm_rank(op: Op) -> bool:
    if op.kind not in TFLM_RANKS:
        return False
    tensors = op.outputs if op.kind == "FULLY_CONNECTED" else [*data_operands(op), *op.outputs]
    return any(len(tensor.shape) > TFLM_RANKS[op.kind] for tensor in tensors)


def _failures(op: Op, checks: list[Limit]) -> Iterator[str]:
    found = malformed = False
    for check in checks:
        try:
            with np.errstate(all="ignore"):
                offence = check(op)
        except MALFORMED:
            offence, malformed = None, True
        if offence:
            found = True
            yield f"{rule_of(check).removesuffix('.')}: {offence}."
    if malformed and not found:
        yield f"{rule_of(consistent_shapes).removesuffix('.')}: they do not."


def operands_present(op: Op) -> str | None:
    """An operator must have the inputs and outputs that the schema gives it."""
    definition = DEFINITIONS[op.kind]
    for index in range(max(len(definition.roles), len(op.inputs))):
        if definition.role(index) not in (Role.OPTIONAL, Role.UNUSED) and not op.optional_input(index):
            return f"input {index} is missing"
    if len(op.inputs) > len(definition.roles) and not definition.variadic:
        return f"it has {len(op.inputs)} inputs"
    counted = len(op.outputs) == definition.outputs or (definition.outputs is None and op.outputs)
    return None if counted else f"it has {len(op.outputs)} outputs"


def supported_types(op: Op) -> str | None:
    """The types must be among those listed for the operator."""
    types = DEFINITIONS[op.kind].types
    given = sorted({tensor.dtype.name for tensor in data_operands(op)})
    results = sorted({tensor.dtype.name for tensor in op.outputs})
    if len(given) == 1 and given[0] in types and set(results) <= set(types[given[0]]):
        return None
    return f"it has {' and '.join(given)} in and {' and '.join(results)} out, and takes {', '.join(types)}"


def constant_operands(op: Op) -> str | None:
    """Filters, biases, axes, paddings and the like must be constants, and state must be a variable."""
    for index, tensor in enumerate(op.inputs):
        role = DEFINITIONS[op.kind].role(index)
        if tensor and role in (Role.CONSTANT, Role.OPTIONAL) and not tensor.is_constant:
            return f"{tensor.name!r} is computed at run time"
        if tensor and role is Role.STATE and not tensor.is_variable:
            return f"{tensor.name!r} is not a variable"
    return None


def sound_quantization(op: Op) -> str | None:
    """Quantized values must have one positive scale, and a zero point within their type."""
    for tensor in filter(is_quantized, [*data_operands(op), *op.outputs]):
        if tensor.quantization is None or not DEFINITIONS[op.kind].quantized:
            if DEFINITIONS[op.kind].quantized:
                return f"{tensor.name!r} has no scale"
        elif tensor.quantization.scales.size != 1:
            return f"{tensor.name!r} has {tensor.quantization.scales.size} scales"
        elif not 1e-30 < tensor.scale < 1e30:
            return f"{tensor.name!r} has scale {tensor.scale:.3g}"
    for tensor in filter(is_quantized, filter(None, [*op.inputs, *op.outputs])):
        low, high = integer_range(tensor.dtype)
        if not low <= tensor.zero_point <= high:
            return f"{tensor.name!r} has zero point {tensor.zero_point}"
    return None


def symmetric_int16(op: Op) -> str | None:
    """An int16 value that takes part in arithmetic must have zero point 0."""
    if op.kind in ("QUANTIZE", "DEQUANTIZE", "SOFTMAX") or not DEFINITIONS[op.kind].quantized:
        return None
    offenders = [t for t in (*op.inputs, *op.outputs) if t and t.dtype == np.int16 and t.zero_point]
    return f"{offenders[0].name!r} has {offenders[0].zero_point}" if offenders else None


def known_activation(op: Op) -> str | None:
    """A fused activation must be RELU, RELU6 or RELU_N1_TO_1."""
    name = op.option("fused_activation_function")
    return None if name in ACTIVATION_BOUNDS or op.kind.endswith("LSTM") else f"it is {name}"


def finite_weights(op: Op) -> str | None:
    """Float constants must not hold NaN."""
    constants = [t for t in op.inputs if t and t.is_constant and t.dtype == np.float32]
    return next((f"{tensor.name!r} does" for tensor in constants if np.isnan(tensor.values).any()), None)


def moderate_size(op: Op) -> str | None:
    """A tensor must hold from 1 to 16,777,216 values."""
    may_be_empty = op.kind in ("CONCATENATION", "RESHAPE")
    for tensor in filter(None, [*op.inputs, *op.outputs]):
        emptied = tensor.size == 0 and (
            tensor in op.outputs or (tensor in data_operands(op) and not may_be_empty)
        )
        if emptied or tensor.size > MAX_ELEMENTS:
            return f"{tensor.name!r} holds {tensor.size:,}"
    return None


def consistent_shapes(op: Op) -> str | None:
    """Operands and options must agree with each other and with the output's shape."""
    try:
        evaluate(op)  # on zeros: the definition is its own shape rule
    except ShapeError as error:
        return str(error)
    return None


GENERAL_LIMITS: list[Limit] = [
    supported_types,
    constant_operands,
    sound_quantization,
    symmetric_int16,
    known_activation,
    finite_weights,
    moderate_size,
]
