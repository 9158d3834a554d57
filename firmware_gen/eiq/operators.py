"""Which operators each generation of eIQ has, and what its resolver calls them."""

from enum import IntEnum

from ...convert.graph import schema


class Generation(IntEnum):
    FULL_TFLITE = 1  # SDKs of 2020
    MICRO_WITH_REPORTER = 2  # 2021 to 2023
    MICRO = 3  # 24.12


# The methods of TFLM's MicroMutableOpResolver, as of September 2021, and those added by September 2024.
_SINCE_2021 = """
    Abs Add AddN ArgMax ArgMin AveragePool2D BatchToSpaceNd Cast Ceil Concatenation Conv2D Cos CumSum
    DepthToSpace DepthwiseConv2D Dequantize Elu Equal Exp ExpandDims Fill Floor FloorDiv FloorMod
    FullyConnected Gather GatherNd Greater GreaterEqual HardSwish If L2Normalization L2Pool2D LeakyRelu Less
    LessEqual Log LogicalAnd LogicalNot LogicalOr Logistic Maximum MaxPool2D Mean Minimum Mul Neg NotEqual
    Pack Pad PadV2 Prelu Quantize ReduceMax Relu Relu6 Reshape ResizeBilinear ResizeNearestNeighbor Round
    Rsqrt Shape Sin Softmax SpaceToBatchNd SpaceToDepth Split SplitV Sqrt Square Squeeze StridedSlice Sub
    Svdf Tanh Transpose TransposeConv UnidirectionalSequenceLSTM Unpack ZerosLike
"""
_SINCE_2022 = """
    AssignVariable BroadcastArgs BroadcastTo CallOnce Div MirrorPad ReadVariable SelectV2 Slice
    SquaredDifference Sum VarHandle While
"""
_SINCE_2024 = "BatchMatMul EmbeddingLookup LogSoftmax"
_CUSTOM_METHODS = {
    "CUSTOM:TFLite_Detection_PostProcess": "DetectionPostprocess",
    "CUSTOM:CIRCULAR_BUFFER": "CircularBuffer",
}
_LAST_OF_2020 = "BATCH_MATMUL"  # the newest operator in TensorFlow Lite 2.3


def resolver_method(kind: str, generation: Generation) -> str | None:
    """The `Add...` method that registers an operator with TFLM, or None if that eIQ lacks it."""
    methods = (_SINCE_2021 + _SINCE_2022 + (_SINCE_2024 if generation == Generation.MICRO else "")).split()
    by_kind = {method.upper(): method for method in methods}
    method = _CUSTOM_METHODS.get(kind) or by_kind.get(kind.replace("_", ""))
    return method and f"Add{method}"


def is_available(kind: str, generation: Generation) -> bool:
    if generation != Generation.FULL_TFLITE:
        return resolver_method(kind, generation) is not None
    codes = {name: code for code, name in schema.OPERATORS.items()}
    return kind in codes and codes[kind] <= codes[_LAST_OF_2020]


def needs_late_sdk(kind: str, generation: Generation) -> bool:
    """True for an operator that arrived part of the way through the second generation."""
    method = resolver_method(kind, generation) or ""
    return generation == Generation.MICRO_WITH_REPORTER and method.removeprefix("Add") in _SINCE_2022.split()
