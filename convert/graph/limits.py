"""Why an operator cannot be compiled. Each rule is stated once, for the refusal and for the manual."""

import inspect
from collections.abc import Iterator

import numpy as np

from .evaluation import ShapeError, evaluate
from .fixed_point import integer_range
from .ir import UNSIGNED, Op
from .operators import DEFINITIONS
from .operators.definition import LIMITS, Limit, Role, data_operands, definition_of, is_quantized
from .requantization import ACTIVATION_BOUNDS

MAX_ELEMENTS = 1 << 24
# What NumPy and the accessors of Op raise on operands that make no sense together.
MALFORMED = (ValueError, LookupError, TypeError, AssertionError, ArithmeticError, MemoryError)


def failed_limits(op: Op) -> list[str]:
    """A sentence for each rule that `op` breaks."""
    if op.form not in DEFINITIONS:
        name = f"The custom operator {op.option('custom_code')!r}" if op.kind == "CUSTOM" else op.kind
        return [f"{name} is not supported."]
    # Each stage may rely on those before it.
    stages = [operands_present], [*GENERAL_LIMITS, *LIMITS[op.form]], [consistent_shapes]
    if op.subgraphs:  # it is sound if its parts are, and may take long to run
        inside = [(inner, failed_limits(inner)) for graph in op.subgraphs for inner in graph.ops]
        if failures := [
            f"Inside it, {inner.kind}: {reason}" for inner, reasons in inside for reason in reasons
        ]:
            return list(dict.fromkeys(failures))
        stages = ([moderate_size, *LIMITS[op.form]],)
    for stage in stages:
        if failures := list(_failures(op, stage)):
            return failures
    return []


def rule_of(check: Limit) -> str:
    return " ".join(inspect.cleandoc(check.__doc__ or "").split())


def runs_in_tflm(op: Op) -> bool:
    """False for what is compiled here although stock tflite-micro lacks it or gets it wrong."""
    return not lack_in_tflm(op)


def lack_in_tflm(op: Op) -> str | None:
    """Completes "tflite-micro ..."."""
    if op.form not in DEFINITIONS:
        return f"has no {op.kind}"
    definition = definition_of(op)
    if op.subgraphs:
        lacks = (lack_in_tflm(inner) for graph in op.subgraphs for inner in graph.ops)
        return next(filter(None, lacks), None)
    if op.option(UNSIGNED):
        return "has dropped TensorFlow 1's uint8"
    if (dtype := data_operands(op)[0].dtype.name) in definition.beyond_tflm:
        return f"has no such kernel for {dtype}"
    if exceeds_tflm_rank(op):
        return f"takes at most {definition.tflm_rank} dimensions there"
    return definition.tflm_fault(op)


def exceeds_tflm_rank(op: Op) -> bool:
    most = DEFINITIONS[op.kind].tflm_rank if op.kind in DEFINITIONS else None
    if most is None:
        return False
    tensors = op.outputs if op.kind == "FULLY_CONNECTED" else [*data_operands(op), *op.outputs]
    return any(len(tensor.shape) > most for tensor in tensors)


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
    definition = definition_of(op)
    for index in range(max(len(definition.roles), len(op.inputs))):
        if definition.role(index) not in (Role.OPTIONAL, Role.UNUSED) and not op.optional_input(index):
            return f"input {index} is missing"
    if len(op.inputs) > len(definition.roles) and not definition.variadic:
        return f"it has {len(op.inputs)} inputs"
    counted = len(op.outputs) == definition.outputs or (definition.outputs is None and op.outputs)
    return None if counted else f"it has {len(op.outputs)} outputs"


def supported_types(op: Op) -> str | None:
    """The types must be among those listed for the operator."""
    types = definition_of(op).types
    given = sorted({tensor.dtype.name for tensor in data_operands(op)})
    results = sorted({tensor.dtype.name for tensor in op.outputs})
    if len(given) == 1 and given[0] in types and set(results) <= set(types[given[0]]):
        return None
    return f"it has {' and '.join(given)} in and {' and '.join(results)} out, and takes {', '.join(types)}"


def constant_operands(op: Op) -> str | None:
    """Filters, biases, axes, paddings and the like must be constants, and state must be a variable."""
    for index, tensor in enumerate(op.inputs):
        role = definition_of(op).role(index)
        if tensor and role in (Role.CONSTANT, Role.OPTIONAL) and not tensor.is_constant:
            return f"{tensor.name!r} is computed at run time"
        if tensor and role is Role.STATE and not tensor.is_variable:
            return f"{tensor.name!r} is not a variable"
    return None


def sound_quantization(op: Op) -> str | None:
    """Quantized values must have one positive scale, and a zero point within their type."""
    for tensor in filter(is_quantized, [*data_operands(op), *op.outputs]):
        if tensor.quantization is None or not definition_of(op).quantized:
            if definition_of(op).quantized:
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
    if op.kind in ("QUANTIZE", "DEQUANTIZE", "SOFTMAX") or not definition_of(op).quantized:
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
