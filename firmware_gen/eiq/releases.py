"""The releases of NXP's SDK: which generation of the examples each has, and which operators."""

import re
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from ...common.errors import EdgesmithError
from ...convert.graph import schema


class Generation(IntEnum):
    FULL_TFLITE = 1  # SDKs of 2020
    MICRO_WITH_REPORTER = 2  # 2.10 to 2.13
    MICRO = 3  # 2.14 and later


class Release(NamedTuple):
    """After 2.16, releases are named by year and month."""

    major: int
    minor: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor:02}" if self.major > 2 else f"{self.major}.{self.minor}"


# The oldest and the newest release of each generation that was checked.
_SPANS = {
    Generation.FULL_TFLITE: (Release(2, 8), Release(2, 9)),
    Generation.MICRO_WITH_REPORTER: (Release(2, 10), Release(2, 13)),
    Generation.MICRO: (Release(2, 14), Release(25, 9)),
}
# The methods that MicroMutableOpResolver gained in each release.
_GAINED = {
    Release(2, 10): """
        Abs Add ArgMax ArgMin AveragePool2D Ceil CircularBuffer Concatenation Conv2D Cos DepthwiseConv2D
        Dequantize Equal Floor FullyConnected Greater GreaterEqual HardSwish L2Normalization Less LessEqual
        Log LogicalAnd LogicalNot LogicalOr Logistic MaxPool2D Maximum Mean Minimum Mul Neg NotEqual Pack Pad
        PadV2 Prelu Quantize ReduceMax Relu Relu6 Reshape ResizeNearestNeighbor Round Rsqrt Shape Sin Softmax
        Split SplitV Sqrt Square StridedSlice Sub Svdf Tanh Unpack
    """,
    Release(2, 11): """
        AddN BatchToSpaceNd Cast CumSum DepthToSpace DetectionPostprocess Elu Exp ExpandDims Fill FloorDiv
        FloorMod Gather GatherNd If L2Pool2D LeakyRelu ResizeBilinear SpaceToBatchNd Squeeze Transpose
        TransposeConv ZerosLike
    """,
    Release(2, 12): """
        AssignVariable CallOnce MirrorPad ReadVariable Slice SpaceToDepth UnidirectionalSequenceLSTM VarHandle
    """,
    Release(2, 13): "BroadcastArgs BroadcastTo Div SelectV2 SquaredDifference Sum While",
    Release(2, 14): "LogSoftmax",
    Release(2, 15): "BatchMatMul EmbeddingLookup",
}
_METHODS = {name.upper(): (name, since) for since, names in _GAINED.items() for name in names.split()}
_LAST_OF_2020 = "BATCH_MATMUL"  # the newest operator in TensorFlow Lite 2.3


@dataclass(frozen=True)
class Sdk:
    """The releases that the files are for: one that the user named, or a whole generation."""

    generation: Generation
    oldest: Release
    newest: Release

    def has(self, kind: str) -> bool:
        """Whether any of them has this operator."""
        if self.generation == Generation.FULL_TFLITE:
            codes = {name: code for code, name in schema.OPERATORS.items()}
            return kind in codes and codes[kind] <= codes[_LAST_OF_2020]
        since = first_release(kind)
        return since is not None and since <= self.newest


def choose_sdk(generation: int | None, version: str | None) -> Sdk:
    if generation not in (None, *Generation):
        raise EdgesmithError(f"eIQ has no generation {generation}.", "Choose 1, 2 or 3.")
    if version is None:
        chosen = Generation(generation or Generation.MICRO)
        return Sdk(chosen, *_SPANS[chosen])
    numbers = re.match(r"(?:SDK|MCUX)?[ _v]*(2|[2-9]\d)[._](\d\d?)(?!\d)", version.strip(), re.IGNORECASE)
    if not numbers:
        raise EdgesmithError(f"{version!r} is not a release of NXP's SDK.", "Write it as 2.13 or 24.12.")
    release = Release(int(numbers[1]), int(numbers[2]))
    reached = [each for each, (oldest, _) in _SPANS.items() if oldest <= release]
    found = max(reached, default=Generation.FULL_TFLITE)
    if generation not in (None, found):
        raise EdgesmithError(f"SDK {release} is of generation {found.value}.", "Leave out --generation.")
    return Sdk(found, release, release)


def resolver_method(kind: str) -> str | None:
    """The `Add...` method that registers an operator with TFLM."""
    return f"Add{_METHODS[_key(kind)][0]}" if _key(kind) in _METHODS else None


def first_release(kind: str) -> Release | None:
    return _METHODS[_key(kind)][1] if _key(kind) in _METHODS else None


def _key(kind: str) -> str:
    return kind.removeprefix("CUSTOM:").removeprefix("TFLite_").replace("_", "").upper()
