"""The result of a comparison, as JSON and CSV."""

import json
from collections import Counter
from dataclasses import asdict, dataclass
from datetime import date
from typing import Any, Literal

import numpy as np

from ...common.tables import csv_text
from .quantities import Quantity

Status = Literal["built", "partial", "missing", "unseen"]
STATUSES: tuple[Status, ...] = ("built", "partial", "missing", "unseen")
VERSION = 1
RESULT_FILE = "result.json"
CSV_COLUMNS = (
    *("guid", "name", "type", "storey", "status", "late", "days_late", "task", "due"),
    *("coverage", "seen", "offset", "within_tolerance", "note", "file"),
    *("complete", "deviation", "towards", "plumb", "volume"),
)


@dataclass(frozen=True)
class ElementResult:
    guid: str
    name: str
    type: str
    storey: str
    file: str
    status: Status
    late: bool
    days_late: int
    task: str | None
    due: date | None
    coverage: float | None  # of the surface that the scanner could see, the share that is there
    seen: float  # that surface as a share of the whole
    offset: float | None  # metres that its middle stands from its designed place
    within_tolerance: bool | None  # judged on `deviation`
    note: str
    parts: tuple[str, ...]
    complete: float | None  # the share of its volume that is there
    deviation: float | None  # the largest distance in metres between its built faces and the designed ones
    direction: tuple[float, ...] | None  # of that deviation, as a unit vector in the design's axes
    plumb: float | None  # metres that the top of a wall or column overhangs its foot
    volume: float  # as designed, in cubic metres

    @property
    def towards(self) -> str:
        """The direction in words, such as '+y' or '-x and down'."""
        names = [("-x", "+x"), ("-y", "+y"), ("down", "up")]
        parts = zip(names, self.direction or (0, 0, 0), strict=True)
        return " and ".join(pair[int(part > 0)] for pair, part in parts if abs(part) > 0.38)


@dataclass(frozen=True)
class TaskResult:
    name: str
    due: date
    built: int
    missing: int
    unseen: int
    days_late: int
    partial: int
    complete: float  # the share of its volume that is seen to be built


@dataclass(frozen=True)
class Progress:
    date: date
    elements: list[ElementResult]
    transform: np.ndarray  # from the coordinates in the scan's file to the design's, in metres
    alignment: str  # exact, map, as scanned, guess or search
    residual: float
    units: str
    tolerance: float
    stations: np.ndarray  # in the design's frame
    stations_inferred: bool
    points: dict[str, int]
    left_out: dict[str, int]
    unmatched_tasks: list[str]
    scan: str
    transforms: list[np.ndarray]  # one for each scan file; `transform` is the first
    quantities: dict[str, Quantity]  # by IFC class
    history: dict["date", Quantity]  # the whole job, on each date that has a scan

    @property
    def counts(self) -> dict[str, int]:
        statuses = Counter(element.status for element in self.elements)
        return {status: statuses[status] for status in STATUSES} | {
            "late": sum(element.late for element in self.elements),
            "out_of_tolerance": sum(element.within_tolerance is False for element in self.elements),
            "unscheduled": sum(element.due is None for element in self.elements),
        }

    @property
    def tasks(self) -> list[TaskResult]:
        """The tasks that have elements, in order of their finish."""
        groups: dict[tuple[date, str], list[ElementResult]] = {}
        for element in self.elements:
            if element.due:
                groups.setdefault((element.due, element.task or ""), []).append(element)
        tasks = []
        for (due, name), elements in sorted(groups.items(), key=lambda group: group[0]):
            built, partial, missing, unseen = (sum(row.status == one for row in elements) for one in STATUSES)
            weights = [row.volume + 1e-6 for row in elements]  # a sheet has no volume
            complete = round(float(np.average([row.complete or 0 for row in elements], weights=weights)), 3)
            days_late = max(row.days_late for row in elements)
            tasks.append(TaskResult(name, due, built, missing, unseen, days_late, partial, complete))
        return tasks

    def as_json(self) -> dict[str, Any]:
        values = {"version": VERSION, "counts": self.counts} | asdict(self)
        values["history"] = [{"date": day} | asdict(quantity) for day, quantity in self.history.items()]
        values["transforms"] = [matrix.tolist() for matrix in self.transforms]
        values |= {"transform": self.transform.tolist(), "stations": self.stations.round(3).tolist()}
        values["tasks"] = [asdict(task) for task in self.tasks]
        return json.loads(json.dumps(values, default=str))

    def as_csv(self) -> str:
        return csv_text(CSV_COLUMNS, ([getattr(row, name) for name in CSV_COLUMNS] for row in self.elements))
