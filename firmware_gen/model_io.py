"""What a model takes and gives, as a user sees it: pictures in, classes out."""

import hashlib
import json
from enum import Enum, auto
from pathlib import Path

import numpy as np

from ..common.console import note, warn
from ..common.errors import EdgesmithError
from ..common.preprocessing import PictureInput, Preprocessing, dequantize, quantize
from ..convert.graph.ir import Graph, Op, Tensor
from ..tasks.labels import settle_labels

CLIPPED_LEVELS_WARNING = 64
_KEEPS_VALUES = ("RESHAPE", "SQUEEZE", "QUANTIZE", "DEQUANTIZE", "CAST")


class Meaning(Enum):
    """Of a model's first output."""

    SCORES = auto()
    SECOND_OF_TWO = auto()  # one sigmoid: the probability of class 1
    CLASS_NUMBER = auto()


def picture_input(graph: Graph) -> PictureInput | None:
    """How pictures reach the model's only input, or None if it cannot hold one."""
    if len(graph.inputs) != 1:
        return None
    return PictureInput.of(graph.inputs[0], Preprocessing.from_metadata(graph.metadata))


def require_picture_input(graph: Graph, remedy: str) -> PictureInput:
    """As `picture_input`, and tells the user what was stated or assumed."""
    picture = picture_input(graph)
    if picture is None:
        takes = " and ".join(f"{tensor.dtype} {list(tensor.shape)}" for tensor in graph.inputs)
        raise EdgesmithError(f"{graph.name} takes {takes}, which is not a picture.", remedy)
    show_preprocessing(picture)
    return picture


def show_preprocessing(picture: PictureInput) -> None:
    note(f"Pictures: {picture.describe()}")
    if (clipped := picture.clipped_levels()) > CLIPPED_LEVELS_WARNING:
        warn(f"{clipped} of the 256 pixel values fall outside the input's range. Check --mean and --std.")


def output_meaning(graph: Graph) -> Meaning:
    op = _last_operator(graph)
    if op and op.kind == "ARG_MAX":
        return Meaning.CLASS_NUMBER
    is_one_sigmoid = op and op.kind == "LOGISTIC" and graph.outputs[0].size == 1
    return Meaning.SECOND_OF_TWO if is_one_sigmoid else Meaning.SCORES


def score_count(graph: Graph) -> int:
    """As in eIQ, the scores are the last dimension of the first output."""
    return (graph.outputs[0].shape or (1,))[-1]


def class_count(graph: Graph) -> int:
    op = _last_operator(graph)
    if op and op.kind == "ARG_MAX":
        return op.input().size // op.output.size
    return 2 if output_meaning(graph) == Meaning.SECOND_OF_TWO else score_count(graph)


def predicted_classes(graph: Graph, outputs: np.ndarray) -> np.ndarray:
    """From the first output of several samples, [samples, decisions in one sample]."""
    match output_meaning(graph):
        case Meaning.CLASS_NUMBER:
            classes = outputs
        case Meaning.SECOND_OF_TWO:
            classes = dequantize(outputs, graph.outputs[0]) > 0.5
        case Meaning.SCORES:
            classes = outputs.reshape(len(outputs), -1, score_count(graph)).argmax(axis=-1)
    return classes.reshape(len(outputs), -1).astype(np.int64)


def _last_operator(graph: Graph) -> Op | None:
    producers = graph.producers()
    op = producers.get(graph.outputs[0])
    while op and op.kind in _KEEPS_VALUES:
        op = producers.get(op.input())
    return op


def class_names(graph: Graph, labels: Path | None) -> list[str]:
    """From the file, else from the model, else the classes' numbers."""
    count = class_count(graph)
    return settle_labels(graph.metadata, labels, count) or [str(number) for number in range(count)]


def as_input(values: np.ndarray, tensor: Tensor) -> np.ndarray:
    """One input. Values of the tensor's type are taken as they are; real values are quantized."""
    values = np.asarray(values)
    fits = np.squeeze(values).shape == tuple(size for size in tensor.shape if size != 1)
    if not (fits or values.shape == (tensor.size,)):
        raise EdgesmithError(
            f"The input has shape {list(values.shape)}, and the model takes {list(tensor.shape)}.",
            "Give one sample of the model's shape.",
        )
    if values.dtype != tensor.dtype:
        if values.dtype.kind not in "fiub" or (values.dtype.kind != "f" and tensor.scale):
            raise EdgesmithError(
                f"The input is {values.dtype}, and the model takes {tensor.dtype}.",
                f"Give {tensor.dtype} values, or real values as floats.",
            )
        if not np.isfinite(values).all():
            raise EdgesmithError("The input holds a NaN or an infinity.", "Give finite values.")
        values = quantize(values, tensor)
    return values.reshape(tensor.shape)


def fingerprint(graph: Graph) -> str:
    """Equal for graphs that compute the same thing in the same way, whatever their names and metadata."""
    digest = hashlib.sha256()
    numbers = {tensor: number for number, tensor in enumerate(graph.tensors())}
    for tensor in numbers:
        digest.update(f"{tensor.dtype}{tensor.shape}{tensor.is_variable}".encode())
        if tensor.quantization:
            digest.update(tensor.quantization.scales.astype("<f4").tobytes())
            digest.update(tensor.quantization.zero_points.astype("<i8").tobytes())
        if tensor.data is not None:
            digest.update(tensor.data.tobytes())
    wiring = [
        [op.kind, op.options, [numbers[tensor] if tensor else -1 for tensor in (*op.inputs, *op.outputs)]]
        for op in graph.ops
    ]
    edges = [numbers[tensor] for tensor in (*graph.inputs, *graph.outputs)]
    digest.update(json.dumps([wiring, edges], sort_keys=True, default=str).encode())
    return digest.hexdigest()[:16]
