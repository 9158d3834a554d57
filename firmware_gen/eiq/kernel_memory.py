"""What each kernel of TFLM with CMSIS-NN asks of the arena on a Cortex-M7.

The sizes are those of TFLM 90b983c2 and CMSIS-NN 99f736a6, built by arm-none-eabi-gcc, except where an
earlier `release` of NXP's asks for more.
"""

from typing import Any

from flatbuffers import flexbuffers

from ...convert.graph.ir import Op, Tensor
from ..layer import round_up
from .releases import Release

LAST_FIRST_KERNELS, LAST_OLDER_KERNELS, NEWEST_KERNELS = Release(2, 13), Release(25, 3), Release(25, 9)
WORD = 4
TENSOR_BYTES = 32  # TfLiteTensor
EVAL_TENSOR_BYTES = 12
QUANTIZATION_BYTES = 16  # TfLiteAffineQuantization, and the count in front of its zero points
SOFTMAX_TABLE_BYTES = 2 * 513
REVERSE_CONVOLUTION_CHANNELS = 16

# The bytes of an operator's parsed options and of its kernel's own record, and the operators with them.
_KINDS_BY_RECORD = {
    (0, 0): "MAXIMUM MINIMUM TRANSPOSE SLICE EXPAND_DIMS",
    (0, 16): "LOGISTIC TANH RELU6 SPACE_TO_BATCH_ND SELECT_V2",
    (0, 32): "QUANTIZE DEQUANTIZE RELU PRELU ABS RSQRT EMBEDDING_LOOKUP "
    "EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL",
    (0, 56): "PAD PADV2 ADD_N",
    (0, 112): "SQUARED_DIFFERENCE CUSTOM",
    (0, 256): "ELU",
    (4, 32): "LEAKY_RELU DIV MIRROR_PAD HARD_SWISH",
    (4, 44): "MUL MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_ALL LOG_SOFTMAX BATCH_MATMUL CUMSUM",
    (4, 64): "ADD SUB SOFTMAX",
    (8, 8): "CALL_ONCE IF WHILE VAR_HANDLE ASSIGN_VARIABLE L2_NORMALIZATION",
    (8, 24): "CONCATENATION",
    (8, 40): "SVDF",
    (8, 72): "FULLY_CONNECTED",
    (16, 76): "TRANSPOSE_CONV",
    (16, 912): "UNIDIRECTIONAL_SEQUENCE_LSTM",
    (24, 84): "STRIDED_SLICE",
    (28, 60): "CONV_2D DEPTHWISE_CONV_2D",
    (36, 0): "RESHAPE SQUEEZE",
    (40, 36): "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
}
_RECORDS = {kind: record for record, kinds in _KINDS_BY_RECORD.items() for kind in kinds.split()}
_OTHER_RECORD = (8, 0)
_REDUCTIONS = ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ALL")


def record_bytes(op: Op) -> tuple[int, int]:
    return _RECORDS.get(op.kind, _OTHER_RECORD)


def persistent_buffers(op: Op, release: Release) -> list[int]:
    """What Prepare keeps for as long as the interpreter lives."""
    older = release <= LAST_OLDER_KERNELS
    match op.kind:
        case "CONV_2D" | "DEPTHWISE_CONV_2D" if _is_integer(op.input()) or release <= LAST_FIRST_KERNELS:
            return [WORD * op.output.shape[-1]] * 2  # a multiplier and a shift for each channel
        case "TRANSPOSE_CONV":
            return [WORD * op.output.shape[-1]] * 2
        case "FULLY_CONNECTED" if _scale_count(op.input(1)) > 1:
            return [WORD * op.output.shape[-1]] * 2
        case "FULLY_CONNECTED" if older and _runs_as_convolution(op):
            return [WORD * op.output.shape[-1]] * 2
        case "CONCATENATION" if older:
            return [WORD * len(op.inputs)] * 2
        case "SOFTMAX" if op.input().dtype.name == "int16":
            return [SOFTMAX_TABLE_BYTES] * 2
        case "UNIDIRECTIONAL_SEQUENCE_LSTM" if _is_integer(op.input()):
            sum_bytes = WORD * op.input().dtype.itemsize
            return [sum_bytes * op.output.shape[-1]] * 8  # two folded biases for each gate
        case "BATCH_MATMUL":
            turned = [op.input()] * bool(op.option("adj_x")) + [op.input(1)] * (not op.option("adj_y"))
            copies = [(EVAL_TENSOR_BYTES, _dims_bytes(tensor), tensor.nbytes) for tensor in turned]
            return [size for copy in copies for size in copy] + [32, _dims_bytes(op.output)]
        case "GATHER" | "GATHER_ND" | "DEPTH_TO_SPACE" | "SPACE_TO_DEPTH" | "EMBEDDING_LOOKUP":
            return [_dims_bytes(op.output)]
    return []


def scratch_buffers(op: Op, release: Release) -> list[int]:
    """What the kernel needs only while it runs."""
    older = release <= LAST_OLDER_KERNELS
    match op.kind:
        case "CONV_2D" if _is_integer(op.input()):
            return _convolution_scratch(op, release)
        case "DEPTHWISE_CONV_2D" if op.input().dtype.name == "int8":
            return _depthwise_scratch(op, release)
        case "TRANSPOSE_CONV" if older and op.input(2).dtype.name == "int8":
            _, height, width, _ = op.input(2).shape
            return [WORD * height * width * op.input(1).size // op.input(1).shape[3], WORD * op.output.size]
        case "TRANSPOSE_CONV" if _is_integer(op.input(2)):
            return _transpose_convolution_scratch(op)
        case "FULLY_CONNECTED" if not older and _runs_as_convolution(op):
            return [2 * WORD * op.output.shape[-1]] if _scale_count(op.input(1)) <= 1 else []
        case "AVERAGE_POOL_2D" if _is_integer(op.input()):
            return [WORD * op.output.shape[-1]]
        case "SVDF":
            filters = WORD * op.input().shape[0] * op.input(1).shape[0]
            return [filters, WORD * op.output.size] if _is_integer(op.input()) else [filters]
        case "UNIDIRECTIONAL_SEQUENCE_LSTM":
            return [op.input(19).nbytes] * (3 if _is_integer(op.input()) else 4)
        case "MIRROR_PAD":
            return [WORD * len(op.output.shape)] * 2
        case "ADD_N":
            return [WORD * len(op.inputs)]
        case "CUSTOM" if op.option("custom_code") == "TFLite_Detection_PostProcess":
            return _detection_scratch(op)
        case kind if kind in _REDUCTIONS:
            sums = [WORD * op.output.size] if kind in ("MEAN", "SUM") and _is_integer(op.input()) else []
            return [*sums, WORD * len(op.input().shape), WORD * op.input(1).size]
    return []


def preparation_bytes(op: Op, release: Release) -> int:
    """Prepare opens each operand as a full tensor, and some kernels open some twice."""
    twice = {
        "CONV_2D": [*op.inputs, *op.outputs],  # it tries to open the bias twice, and one day may
        "DEPTHWISE_CONV_2D": [*op.inputs[:2], *op.outputs],
        "TRANSPOSE_CONV": [*op.inputs[1:3], *op.outputs],
        "CONCATENATION": [*op.inputs * 3, *op.outputs] if release <= LAST_OLDER_KERNELS else op.inputs[:1],
    }
    opened = (*op.inputs, *op.outputs, *twice.get(op.kind, ()))
    return sum(tensor_record_bytes(tensor) for tensor in opened if tensor)


def tensor_record_bytes(tensor: Tensor) -> int:
    scales = _scale_count(tensor)
    return TENSOR_BYTES + (QUANTIZATION_BYTES + WORD * scales if scales else 0)


def _convolution_scratch(op: Op, release: Release) -> list[int]:
    """Two columns of 16-bit values, unless the filter is a single pixel."""
    _, height, width, depth = op.input(1).shape
    channels = op.input().shape[-1]
    is_pointwise = (height, width, depth) == (1, 1, channels) and not _is_dilated(op)
    if release <= LAST_FIRST_KERNELS:
        is_pointwise &= channels % 4 == 0 and (op.option("stride_h"), op.option("stride_w")) == (1, 1)
    if op.input().dtype.name == "int8" and is_pointwise:
        return []
    return [2 * 2 * round_up(height * width * channels, 4)]


def _depthwise_scratch(op: Op, release: Release) -> list[int]:
    _, height, width, channels = op.input(1).shape
    if release <= LAST_FIRST_KERNELS:  # they ask for it whichever kernel then runs
        return [2 * height * width * channels] if op.input().shape[-1] == channels else []
    is_optimised = op.input().shape[-1] == channels and op.input().shape[0] == 1 and not _is_dilated(op)
    # The 3x3 kernel, which needs no scratch, takes no 4-bit filters. The reader has widened those.
    may_be_int4 = op.input(1).is_constant and op.input(1).values.min() >= -8 and op.input(1).values.max() < 8
    return (
        [2 * height * width * channels] if is_optimised and ((height, width) != (3, 3) or may_be_int4) else []
    )


def _transpose_convolution_scratch(op: Op) -> list[int]:
    source, (filters, height, width, channels) = op.input(2), op.input(1).shape
    if source.dtype.name == "int16":
        bias = op.optional_input(3)
        widened_bias = [8 * bias.size] if bias and bias.dtype.name == "int16" else []
        return [8 * op.output.size, *widened_bias]
    stride_h, stride_w = op.option("stride_h"), op.option("stride_w")
    if max(stride_h, stride_w) <= 2 and channels > REVERSE_CONVOLUTION_CHANNELS:
        return [2 * 2 * round_up(height * width * channels, 4), op.input(1).size]
    row = (source.shape[2] - 1) * stride_w + max(width, stride_h)
    return [WORD * row * filters * max(height, stride_h), 0]


def _detection_scratch(op: Op) -> list[int]:
    options: Any = flexbuffers.Loads(op.option("custom_options"))
    _, boxes, scores = op.input(1).shape
    detections, classes = options["max_detections"], options["num_classes"]
    words_a_box = [4, scores, 1, 1, detections, detections, 1, detections]
    words_a_box += [max(classes, detections), min(boxes, detections)]
    return [boxes, *(WORD * boxes * words for words in words_a_box)]


def _runs_as_convolution(dense: Op) -> bool:
    is_int8 = dense.input().dtype.name == "int8"
    return is_int8 and len(dense.output.shape) > 2 and dense.input(1).shape[-1] % 4 == 0


def _is_integer(tensor: Tensor) -> bool:
    return tensor.dtype.kind in "iu"


def _is_dilated(op: Op) -> bool:
    return (op.option("dilation_h_factor"), op.option("dilation_w_factor")) != (1, 1)


def _scale_count(tensor: Tensor) -> int:
    return tensor.quantization.scales.size if tensor.quantization else 0


def _dims_bytes(tensor: Tensor) -> int:
    return WORD * (1 + len(tensor.shape))
