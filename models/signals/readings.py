"""CSV logs as one array of readings, and the windows that can be cut from it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np

from ...common.data import Dataset
from ...common.errors import EdgesmithError
from ...tasks.inputs.series import Series, open_series
from ...tasks.inputs.windows import Windowing, Windows
from ...tasks.options import TaskOptions, unknown_choice
from ...tasks.outputs.anomaly import normal_classes
from ...tasks.outputs.scores import with_class_targets
from ..training.parts import check_part

TASKS = ("classify", "regress", "anomaly")
USUAL_WINDOWS = {"classify": 128, "regress": 64, "anomaly": 32}
SHARE_OF_A_LOG = 0.75  # the most that a window takes of a short log, so that it can be cut in many places
MOST_NUMBERED_CLASSES = 20  # a column with more different whole numbers holds a value


@dataclass(frozen=True)
class Readings:
    """There is a window for every row that can end one, so they overlap almost wholly."""

    values: np.ndarray  # float32 [rows, channels]
    starts: np.ndarray  # each window's first row
    steps: np.ndarray  # how far each window is into its unbroken stretch
    files: np.ndarray  # numbers each window's file
    answers: np.ndarray  # each window's class, or its values [windows, targets]
    labels: list[str]
    options: TaskOptions  # with the task, the window and the columns settled

    def windows(self, numbers: np.ndarray) -> np.ndarray:
        return self.values[self.starts[numbers, None] + np.arange(self.options.window or 1)]


def read_readings(data: Path, options: TaskOptions) -> Readings:
    if options.task not in (None, *TASKS):
        raise unknown_choice("task", options.task, TASKS)
    shortest = min(options.window or 2, 2)  # the window may have to be chosen from the logs' lengths
    dataset = open_series(data, "train", Windowing(shortest, 1, None, options.columns, options.target))
    logs = cast(Windows, dataset.source)
    check_part(data, logs.split)
    if options.target and not logs.has_target:
        raise EdgesmithError(
            f"Not every log in {data} has a column {', '.join(options.target)}.",
            "Give --target a name from their header, or a number from 1.",
        )
    task = options.task or _evident_task(data, logs, options)
    answers, labels = _answers(dataset, task, options)

    lengths = np.array([len(signal) for signal in logs.signals])
    fitting = max(shortest, int(SHARE_OF_A_LOG * np.quantile(lengths, 0.1, method="lower")))
    stretch = np.repeat(np.arange(len(lengths)), lengths - shortest + 1)
    ends = np.arange(logs.count) - logs.starts[stretch] + shortest  # the readings up to each answer
    # A class that comes only at the start of logs, or only in short ones, must still end some windows.
    for number in np.unique(answers[answers >= 0]) if task == "classify" else ():
        fitting = min(fitting, int(np.quantile(ends[answers == number], SHARE_OF_A_LOG)))
    window = options.window or min(USUAL_WINDOWS[task], fitting)
    if lengths.max() < window:
        raise replace(logs.windowing, window=window).too_short(data, False)
    steps = ends - window
    is_known = np.isfinite(answers).all(axis=1) if task == "regress" else answers >= 0
    kept = np.flatnonzero((steps >= 0) & is_known)
    starts = (np.cumsum(lengths) - lengths)[stretch] + steps
    settled = replace(
        options,
        task=task,
        input=Series.kind,
        window=window,
        stride=options.stride or max(1, window // 2),
        columns=tuple(logs.windowing.columns or ()) or None,
    )
    files = np.array(logs.files)[stretch]
    values = np.ascontiguousarray(np.concatenate(logs.signals))
    return Readings(values, starts[kept], steps[kept], files[kept], answers[kept], labels, settled)


def _evident_task(data: Path, logs: Windows, options: TaskOptions) -> str:
    if options.normal:
        return "anomaly"
    if logs.targets is None:
        raise EdgesmithError(
            f"Nothing says what to learn from {data}.",
            "Put the logs in one folder for each class, or name a column with --target. "
            "If they all show normal running, give --task anomaly.",
        )
    return "classify" if logs.class_names or _are_class_numbers(logs.targets) else "regress"


def _are_class_numbers(targets: np.ndarray) -> bool:
    found = np.unique(targets[np.isfinite(targets)])
    return targets.ndim == 1 and len(found) <= MOST_NUMBERED_CLASSES and not (found % 1).any()


def _answers(logs: Dataset, task: str, options: TaskOptions) -> tuple[np.ndarray, list[str]]:
    """For anomalies, 0 marks what is normal. A negative class or a NaN marks what is not to be used."""
    data, targets = logs.path, logs.targets
    if targets is None and task == "anomaly" and not options.normal:
        return np.zeros(len(logs), int), []
    if targets is None or (task == "regress" and logs.class_names):
        wanted = "numbers to predict" if task == "regress" else "classes"
        raise EdgesmithError(f"The logs in {data} have no {wanted}.", "Name their column with --target.")
    if task == "regress":
        return targets.reshape(len(logs), -1).astype(np.float32), []
    classed = with_class_targets(logs)
    if classed is None or classed.targets is None or classed.targets.ndim > 1:
        raise EdgesmithError("--target is not one column of classes.", "For values, give --task regress.")
    targets, names = classed.targets, classed.class_names or []
    if task == "classify":
        return targets, names
    normal = normal_classes(dict(enumerate(names)), options.normal, data) or [0]
    return np.where(np.isin(targets, normal), 0, -1), []
