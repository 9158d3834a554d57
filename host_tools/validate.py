"""The compiled model over a data set: its task's metric, and its outputs against the reference's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from ..common.console import note, progress
from ..common.errors import EdgesmithError
from ..common.preprocessing import Preprocessing
from ..convert.describing import Labels, with_task
from ..convert.graph.departures import Departure, find_departures
from ..convert.graph.interpreter import Interpreter
from ..convert.graph.ir import Graph
from ..convert.loading import load_graph
from ..firmware_gen.targets.board import DEFAULT_BOARD
from ..tasks.options import TaskOptions
from ..tasks.outputs import FIGURES, show_figure
from ..tasks.outputs.base import Score
from ..tasks.runs import Batch, Decoded
from ..tasks.task import Data, Task
from .ports import DEFAULT_BAUD
from .runners import runner

BATCH_BYTES = 1 << 20
MAX_BATCH = 256
LISTED_MISMATCHES = 20
# For floats: libraries differ in the last bits of exp and its kin.
RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 1e-4, 1e-5
INT16_STEPS = 4  # about that tolerance of the whole range, where 16-bit values are rounded from such floats
RESULT_TOLERANCE = 1e-3  # of a box's corner in pixels, say, which is the difference of two larger numbers


@dataclass(frozen=True)
class Validation:
    samples: int
    mismatches: int  # samples with any input, output or result that differs from the reference's
    accuracy: float | None  # None without class labels
    labels: list[str]
    confusion: np.ndarray | None  # [true class, predicted class]
    mismatched_samples: list[int]  # the first few, by position in the data
    ran_on: str
    departures: list[Departure]  # layers for which the reference is not tflite-micro
    task: str = "classify"
    metrics: dict[str, float] = field(default_factory=dict)  # accuracy, mae, rmse, auc, ap50, mean_iou, ...
    by_class: dict[str, float] = field(default_factory=dict)  # of the first metric
    accuracy_samples: int = 0  # the labelled samples, pixels or points that the accuracy rests on
    accuracy_interval: tuple[float, float] | None = None  # 95%

    def require(self, min_accuracy: float | None = None, **limits: float | None) -> None:
        """Raise if any output differed, or if a metric is past a limit, such as `min_auc` or `max_mae`."""
        if self.mismatches:
            raise EdgesmithError(
                f"{self.mismatches:,} samples differ from the reference, first {self.mismatched_samples[0]}.",
                "On a board, check its clock and voltage. On the host, please report it with the model.",
            )
        for gate, limit in {"min_accuracy": min_accuracy, **limits}.items():
            side, _, key = gate.partition("_")
            if side not in ("min", "max") or key not in FIGURES:
                raise TypeError(f"{gate} is not min_ or max_ and one of: {', '.join(FIGURES)}")
            if limit is None:
                continue
            flag, value = f"--{gate.replace('_', '-')}", self.metrics.get(key)
            if value is None:
                raise EdgesmithError(
                    f"{FIGURES[key]} was not measured, so {flag} cannot be checked.",
                    f"The task is '{self.task}'. Check --task, and that the data has answers for it.",
                )
            if not (value >= limit if side == "min" else value <= limit):
                raise EdgesmithError(
                    f"{FIGURES[key]} is {show_figure(key, value)}, past {flag} {limit:g}.",
                    "Check the data's labels, and how the input is scaled: --mean, --std and --bgr.",
                )


def validate(
    model: str | Path,
    data: Data,
    port: str | None = None,
    *,
    labels: Labels | None = None,
    task: TaskOptions | str | None = None,
    limit: int | None = None,
    preprocessing: Preprocessing | None = None,
    calibration: Data | None = None,
    board: str | Path = DEFAULT_BOARD,
    baud: int = DEFAULT_BAUD,
) -> Validation:
    """Runs on the host build of the C, or with `port` on a board ("virtual" starts one).

    `limit` takes that many samples from all over the data; for a model with state, the first ones.
    """
    graph = load_graph(model, calibration, preprocessing, task=task, labels=labels, data=data)
    return validate_graph(graph, data, port, stated=TaskOptions.of(task), limit=limit, board=board, baud=baud)


def validate_graph(
    graph: Graph,
    data: Data,
    port: str | None = None,
    *,
    stated: TaskOptions | None = None,
    limit: int | None = None,
    board: str | Path = DEFAULT_BOARD,
    baud: int = DEFAULT_BAUD,
) -> Validation:
    """What the user has `stated` holds even where the metric would choose otherwise."""
    reference, task = Interpreter(graph), Task.of(graph)
    dataset = task.open(data, "test")
    if stated and stated.target and dataset.targets is None:
        raise EdgesmithError(
            f"{dataset.path} has no column {stated.target[0]!r}.", "Give --target a name, or a number from 1."
        )
    graph = with_task(graph, (stated or TaskOptions()).over(task.for_scoring(dataset)))
    task = Task.of(graph)
    is_one_sequence = any(tensor.is_variable for tensor in graph.tensors()) and not task.stream
    dataset = dataset.take(np.arange(len(dataset))[:limit]) if is_one_sequence else dataset.subset(limit)
    size = min(MAX_BATCH, 1 + BATCH_BYTES // sum(t.nbytes for t in (*graph.inputs, *graph.outputs)))
    batches = task.input.batches(dataset, 1 if port else size)
    task.tell(dataset.holds_pictures)
    truth = task.truth(dataset)

    predictions: list[object] = []
    differ: list[bool] = []
    with (
        progress("Validating", len(dataset)) as advance,
        runner(graph, task, port, board, baud) as (start, place),
    ):
        for batch in batches:
            runs, wrong = _checked(task, reference, batch, start(batch))
            wrong = [bool(wrong.any())] if batch.is_one_example else wrong.tolist()
            differ += wrong
            predictions.extend(() if truth is None else task.output.predict(runs))
            advance(len(wrong))

    score = Score({}) if truth is None else task.output.score(predictions, truth)
    if truth is not None and not score.figures:
        note("These samples hold none of the model's classes, so there is no metric.")
    mismatched = dataset.indices[np.flatnonzero(differ)].tolist()
    return Validation(
        samples=len(differ),
        mismatches=len(mismatched),
        accuracy=score.figures.get("accuracy"),
        labels=score.labels,
        confusion=score.confusion,
        mismatched_samples=mismatched[:LISTED_MISMATCHES],
        ran_on=place,
        departures=find_departures(reference.graph),
        task=task.output.kind,
        metrics=score.figures,
        by_class=score.by_class,
        accuracy_samples=score.accuracy.samples if score.accuracy else 0,
        accuracy_interval=score.accuracy and score.accuracy.interval,
    )


def _checked(
    task: Task, reference: Interpreter, batch: Batch, collect: Callable[[], Decoded]
) -> tuple[Decoded, np.ndarray]:
    """What the C made of a batch, and for each run whether any step differs from its NumPy form."""
    inputs = task.input.encode(batch)
    if task.stream and batch.signal is not None:
        runs = collect()
        if len(runs) != len(inputs[0]):
            raise EdgesmithError(
                f"The compiled front end gave {len(runs)} inputs, and the reference {len(inputs[0])}.",
                "Please report it with the model and its options.",
            )
        # The front ends may differ within their tolerance, so the reference model starts from the C's.
        wrong = _differ([runs.inputs[0].astype(np.float64)], [inputs[0]], task.stream.tolerance)
        reference.reset()
        expected = reference.run_batch(runs.inputs)
    else:
        wrong, expected = False, reference.run_batch(inputs)  # while the C runs
        runs = collect()
    records = [
        structured_to_unstructured(each, np.float64) for each in (runs.records, task.output.decode(runs))
    ]
    wrong |= _differ(runs.outputs, expected, in_float=_rounds_floats_to_int16(reference.graph))
    return runs, wrong | _differ(records[:1], records[1:], RESULT_TOLERANCE)


def _rounds_floats_to_int16(graph: Graph) -> bool:
    """As a wide model does, after the functions that tflite-micro lacks in 16 bits."""
    computed = {tensor for op in graph.all_ops() for tensor in op.outputs if tensor.dtype.kind == "f"}
    rounded = (op for op in graph.all_ops() if op.kind == "QUANTIZE" and op.input() in computed)
    return any(op.output.dtype == np.int16 for op in rounded)


def _differ(
    actual: Sequence[np.ndarray], expected: Sequence[np.ndarray], slack: float = 0.0, in_float: bool = False
) -> np.ndarray:
    """`in_float` says that the integers were partly computed in float."""
    steps = {"int16": INT16_STEPS, "int8": 1} if in_float else {}
    agreements = [
        np.isclose(ours, theirs, RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE + slack, equal_nan=True)
        if ours.dtype.kind == "f"
        else np.abs(ours.astype(np.int64) - theirs) <= steps.get(ours.dtype.name, 0)
        for ours, theirs in zip(actual, expected, strict=True)
    ]
    return ~np.all([same.reshape(len(same), -1).all(axis=1) for same in agreements], axis=0)
