"""The result of a comparison, as JSON and CSV, and reading last week's."""

import json
from collections import Counter
from dataclasses import asdict, dataclass
from datetime import date
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ...common.errors import EdgesmithError, refuse_newer
from ...common.tables import csv_text, read_table

Status = Literal["built", "missing", "unseen"]
STATUSES: tuple[Status, ...] = ("built", "missing", "unseen")
VERSION = 1
RESULT_FILE = "result.json"
CSV_COLUMNS = (
    *("guid", "name", "type", "storey", "status", "late", "days_late", "task", "due"),
    *("coverage", "seen", "offset", "within_tolerance", "note", "file"),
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
    offset: float | None  # metres from its designed place
    within_tolerance: bool | None
    note: str
    parts: tuple[str, ...]


@dataclass(frozen=True)
class TaskResult:
    name: str
    due: date
    built: int
    missing: int
    unseen: int
    days_late: int


@dataclass(frozen=True)
class Progress:
    date: date
    elements: list[ElementResult]
    transform: np.ndarray  # from the coordinates in the scan's file to the design's, in metres
    alignment: str  # exact, map, guess or search
    residual: float
    units: str
    tolerance: float
    stations: np.ndarray  # in the design's frame
    stations_inferred: bool
    points: dict[str, int]
    left_out: dict[str, int]
    unmatched_tasks: list[str]
    scan: str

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
            built, missing, unseen = (sum(row.status == status for row in elements) for status in STATUSES)
            tasks.append(
                TaskResult(name, due, built, missing, unseen, max(row.days_late for row in elements))
            )
        return tasks

    def as_json(self) -> dict[str, Any]:
        values = {"version": VERSION, "counts": self.counts} | asdict(self)
        values |= {"transform": self.transform.tolist(), "stations": self.stations.round(3).tolist()}
        values["tasks"] = [asdict(task) for task in self.tasks]
        return json.loads(json.dumps(values, default=str))

    def as_csv(self) -> str:
        return csv_text(CSV_COLUMNS, ([getattr(row, name) for name in CSV_COLUMNS] for row in self.elements))


def result_file(path: Path) -> Path:
    return path / RESULT_FILE if path.is_dir() else path


def read_previous(path: Path) -> tuple[dict[str, str], date | None]:
    """Each GUID's status in an earlier result, and that result's date if it has one."""
    if path.suffix.lower() == ".csv":
        table = read_table(path, ("guid", "status"))
        guid, status = table.require("guid"), table.require("status")
        return {row[guid]: row[status].casefold() for row in table.rows}, None
    try:
        earlier = json.loads(path.read_bytes())
        refuse_newer(earlier.get("version", VERSION), VERSION, path)
        day = date.fromisoformat(earlier["date"]) if "date" in earlier else None
        return {element["guid"]: element["status"] for element in earlier["elements"]}, day
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise EdgesmithError(
            f"{path} is not a result of edgesmith progress.",
            f"Give --previous an earlier run's folder, its {RESULT_FILE} or its elements.csv.",
        ) from error
