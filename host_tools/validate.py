"""The compiled model over a data set: its accuracy, and its outputs against the reference's."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..common.console import note, progress
from ..common.data import Dataset, open_data
from ..common.errors import EdgesmithError
from ..common.preprocessing import Preprocessing, quantize
from ..convert.graph.departures import Departure, find_departures
from ..convert.graph.interpreter import Interpreter
from ..convert.graph.ir import Graph
from ..convert.loading import load_graph
from ..firmware_gen.compiler import compile_graph
from ..firmware_gen.model_io import class_count, predicted_classes, require_picture_input
from ..firmware_gen.targets.board import DEFAULT_BOARD
from ..tasks.labels import settle_labels
from .host_build import Runner, host_runner
from .ports import DEFAULT_BAUD

BATCH_BYTES = 1 << 20
MAX_BATCH = 256
MAX_MATRIX_CLASSES = 2048
LISTED_MISMATCHES = 20
# For float outputs: libraries differ in the last bits of exp and its kin.
RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 1e-4, 1e-5


@dataclass(frozen=True)
class Validation:
    samples: int
    mismatches: int  # samples with any output that differs from the reference's
    accuracy: float | None  # None without class labels
    labels: list[str]
    confusion: np.ndarray | None  # [true class, predicted class]
    mismatched_samples: list[int]  # the first few, by position in the data
    ran_on: str
    departures: list[Departure]  # layers for which the reference is not tflite-micro

    def require(self, min_accuracy: float | None = None) -> None:
        """Raise if any output differed, or if the accuracy is too low."""
        if self.mismatches:
            raise EdgesmithError(
                f"{self.mismatches:,} samples differ from the reference, first {self.mismatched_samples[0]}.",
                "On a board, check its clock and voltage. On the host, please report it with the model.",
            )
        if min_accuracy is not None and (self.accuracy or 0) < min_accuracy:
            accuracy = "unknown" if self.accuracy is None else f"{self.accuracy:.2%}"
            raise EdgesmithError(
                f"The accuracy is {accuracy}, and {min_accuracy:.2%} is required.",
                "Check the data's labels, and --mean, --std and --bgr.",
            )


def validate(
    model: str | Path,
    data: Path,
    port: str | None = None,
    *,
    labels: Path | None = None,
    limit: int | None = None,
    preprocessing: Preprocessing | None = None,
    calibration: Path | None = None,
    board: str | Path = DEFAULT_BOARD,
    baud: int = DEFAULT_BAUD,
) -> Validation:
    """Runs on the host build of the C, or with `port` on a board ("virtual" starts one).

    `limit` takes that many samples from all over the data; for a model with state, the first ones.
    """
    graph = load_graph(model, calibration, preprocessing)
    return validate_graph(graph, open_data(data), port, labels=labels, limit=limit, board=board, baud=baud)


def validate_graph(
    graph: Graph,
    dataset: Dataset,
    port: str | None = None,
    *,
    labels: Path | None = None,
    limit: int | None = None,
    board: str | Path = DEFAULT_BOARD,
    baud: int = DEFAULT_BAUD,
) -> Validation:
    reference = Interpreter(graph)
    is_stateful = any(tensor.is_variable for tensor in graph.tensors())
    dataset = dataset.take(np.arange(len(dataset))[:limit]) if is_stateful else dataset.subset(limit)
    count = class_count(graph)
    names = settle_labels(graph.metadata, labels, count)
    batches = _input_batches(graph, dataset, 1 if port else None)
    dataset, targets = _with_targets(graph, dataset, names)
    confusion = np.zeros((count, count), np.int64) if count <= MAX_MATRIX_CLASSES else None

    done = correct = judged = 0
    mismatched: list[int] = []
    with progress("Validating", len(dataset)) as advance, _runner(graph, port, board, baud) as (start, place):
        for inputs in batches:
            collect = start(inputs)
            expected = reference.run_batch(inputs)
            actual = collect()
            size = len(inputs[0])
            mismatched += dataset.indices[done + np.flatnonzero(_differ(actual, expected))].tolist()
            if targets is not None:
                truth = targets[done : done + size]
                pairs = truth[truth >= 0], predicted_classes(graph, actual[0])[truth >= 0]
                correct, judged = correct + int((pairs[0] == pairs[1]).sum()), judged + len(pairs[0])
                if confusion is not None:
                    np.add.at(confusion, pairs, 1)
            done += size
            advance(size)

    known = names or (dataset.class_names if len(dataset.class_names or ()) == count else None)
    return Validation(
        samples=done,
        mismatches=len(mismatched),
        accuracy=correct / judged if judged else None,
        labels=(known or [str(number) for number in range(count)]) if judged else [],
        confusion=confusion if judged else None,
        mismatched_samples=mismatched[:LISTED_MISMATCHES],
        ran_on=place,
        departures=find_departures(reference.graph),
    )


def _with_targets(
    graph: Graph, dataset: Dataset, names: list[str] | None
) -> tuple[Dataset, np.ndarray | None]:
    """Each sample's true classes, in the shape that `predicted_classes` gives, if the data has them."""
    blank = np.zeros((1, *graph.outputs[0].shape), graph.outputs[0].dtype)
    decisions = predicted_classes(graph, blank).size
    targets = dataset.targets
    if targets is None or targets.dtype.kind not in "iu" or targets.size != len(dataset) * decisions:
        note(f"{dataset.path} has no class labels that fit the model's output, so there is no accuracy.")
        return dataset, None
    numbered = dataset.with_classes(names, class_count(graph))
    return numbered, np.reshape(np.asarray(numbered.targets), (len(dataset), decisions))


def _input_batches(graph: Graph, dataset: Dataset, size: int | None) -> Iterator[list[np.ndarray]]:
    size = size or min(MAX_BATCH, 1 + BATCH_BYTES // sum(t.nbytes for t in (*graph.inputs, *graph.outputs)))
    if dataset.holds_pictures:
        picture = require_picture_input(
            graph, "Save what the model takes as arrays, in an .npy or .npz file."
        )
        shape = picture.shape
        pixels = dataset.pixel_batches(shape.height, shape.width, shape.channels, size)
        return ([picture.encode(batch)] for batch in pixels)
    shapes = [tensor.shape[1:] if tensor.shape[:1] == (1,) else tensor.shape for tensor in graph.inputs]
    return (
        [quantize(values, tensor) for values, tensor in zip(batch, graph.inputs, strict=True)]
        for batch in dataset.batches(shapes, size=size)
    )


def _differ(actual: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> np.ndarray:
    agreements = [
        np.isclose(ours, theirs, RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE, equal_nan=True)
        if ours.dtype.kind == "f"
        else ours == theirs
        for ours, theirs in zip(actual, expected, strict=True)
    ]
    return ~np.all([same.reshape(len(same), -1).all(axis=1) for same in agreements], axis=0)


@contextmanager
def _runner(graph: Graph, port: str | None, board: str | Path, baud: int) -> Iterator[tuple[Runner, str]]:
    if not graph.inputs:
        raise EdgesmithError(f"{graph.name} has no input.", "There is nothing to run the data through.")
    if port is None:
        with host_runner(graph, compile_graph(graph).files) as start:
            yield start, "the host build"
        return

    from .connect import connect

    with connect(graph, port, board, baud) as device:

        def start_on_board(inputs: Sequence[np.ndarray]) -> Callable[[], list[np.ndarray]]:
            runs = [device.run(sample).outputs for sample in zip(*inputs, strict=True)]
            return lambda: [np.stack(column) for column in zip(*runs, strict=True)]

        yield start_on_board, "the virtual board" if device.is_virtual else "the board"
