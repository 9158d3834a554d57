"""The activities of a Primavera P6 export, which is a set of tab-separated tables."""

from collections import defaultdict
from pathlib import Path

from ....common.errors import EdgesmithError
from .dates import parse_dates
from .tasks import Task

SUMMARIES = ("TT_WBS", "TT_LOE")


def read_xer(path: Path) -> list[Task]:
    tables = _tables(path, ("PROJECT", "TASK"))
    baselines = {row.get("proj_id") for row in tables["PROJECT"] if row.get("orig_proj_id")}
    rows = [row for row in tables["TASK"] if row.get("proj_id", "") not in baselines]
    periods = [(_shown(row, "start"), _shown(row, "end")) for row in rows]
    cells = [
        (f"{path}, {row.get('task_code')}", text)
        for row, pair in zip(rows, periods, strict=True)
        for text in pair
    ]
    dates = parse_dates([cell for cell in cells if cell[1]], None)
    return [
        Task(
            id=row.get("task_code", ""),
            name=row.get("task_name", "").replace('""', '"'),
            start=dates.get(start),
            finish=dates.get(finish),
            is_summary=row.get("task_type") in SUMMARIES,
        )
        for row, (start, finish) in zip(rows, periods, strict=True)
    ]


def _shown(row: dict[str, str], end: str) -> str:
    """The date in P6's own Start or Finish column: the actual one, else the forecast, else the planned."""
    return next(filter(None, (row.get(f"{kind}_{end}_date") for kind in ("act", "early", "target"))), "")


def _tables(path: Path, wanted: tuple[str, ...]) -> dict[str, list[dict[str, str]]]:
    tables: dict[str, list[dict[str, str]]] = defaultdict(list)
    name, fields, is_whole = "", [], False
    # P6 writes Windows' code page.
    with path.open(encoding="cp1252", errors="replace") as file:
        if "ERMHDR" not in file.readline(10):
            raise EdgesmithError(f"{path} is not a Primavera XER file.", "Export the project from P6 again.")
        for mark, *cells in (line.rstrip().split("\t") for line in file if line[0] == "%"):
            if mark == "%T":
                name = "".join(cells).strip()
            elif mark == "%F":
                fields = [cell.strip() for cell in cells]
            elif mark == "%R" and name in wanted:
                tables[name].append(dict(zip(fields, map(str.strip, cells), strict=False)))
            is_whole = mark == "%E"
    if not is_whole:
        raise EdgesmithError(f"{path} is cut short.", "Export or copy it again.")
    return tables
