"""A graph with its task stated in its metadata, and run as that task says."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from ..common.preprocessing import Preprocessing, settle_preprocessing
from ..tasks.labels import labels_to_metadata, read_labels
from ..tasks.options import TaskOptions
from ..tasks.runs import Batch, Runs
from ..tasks.task import Data, Task, check_labels, check_recipe_labels, stated_by_data
from .graph.interpreter import Interpreter
from .graph.ir import Graph

Labels = str | Path | Sequence[str]


def stated_metadata(
    carried: dict[str, bytes],
    task: TaskOptions | str | None = None,
    labels: Labels | None = None,
    preprocessing: Preprocessing | None = None,
) -> dict[str, bytes]:
    """A model's metadata, with what the user states."""
    settled = settle_preprocessing(carried, preprocessing)
    names = read_labels(Path(labels)) if isinstance(labels, str | Path) else labels
    options = TaskOptions.of(task).over(TaskOptions.from_metadata(carried))
    metadata = carried | options.to_metadata() | (settled.to_metadata() if settled else {})
    return metadata | (labels_to_metadata(names) if names else {})


def with_task(
    graph: Graph,
    task: TaskOptions | str | None = None,
    labels: Labels | None = None,
    preprocessing: Preprocessing | None = None,
    data: Data | None = None,
) -> Graph:
    """`data` is a file or DATA that the model is about to take. What does not fit the graph is refused."""
    graph = replace(graph, metadata=stated_metadata(graph.metadata, task, labels, preprocessing))
    if isinstance(data, str | Path):
        options = stated_by_data(graph, TaskOptions.from_metadata(graph.metadata), Path(data))
        graph = replace(graph, metadata=graph.metadata | options.to_metadata())
    if labels is not None or TaskOptions.of(task).stated():
        described = Task.of(graph)
        if labels is not None and described.output.names:
            check_labels(described, described.output.names)
    return graph


def with_learnt_task(graph: Graph, calibration: Data | None = None) -> Graph:
    """With what only running the finished model can settle, such as an anomaly's threshold."""
    if not TaskOptions.from_metadata(graph.metadata).stated():
        return graph
    task = Task.of(graph)
    opened = None if calibration is None else lambda: task.open(calibration, "train")
    run = reference_runner(graph, task)
    check_recipe_labels(task, run)
    return with_task(graph, task.output.learn(run, opened))


def reference_runner(graph: Graph, task: Task) -> Callable[[Batch], Runs]:
    """The NumPy forms of the input and of the model."""
    interpreter = cache(lambda: Interpreter(graph))  # made late: most tasks learn nothing

    def run(batch: Batch) -> Runs:
        if batch.signal is not None:
            interpreter().reset()
        inputs = task.input.encode(batch)
        return Runs(batch, inputs, interpreter().run_batch(inputs))

    return run
