"""Read a schedule from a planner's table, MS Project XML, Primavera XER or an IFC file."""

from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

from ....common.errors import EdgesmithError
from ....common.tables import BLANKS, MAX_TABLE_BYTES
from ..design.ifc_files import IFC_SUFFIXES, open_ifc
from .dates import DateOrder, parse_dates
from .ifc_tasks import tasks_of
from .primavera import read_xer
from .tasks import Task, loose_columns_of, selectors_of
from .workbooks import read_rows

NAME_COLUMNS = ("task name", "activity name", "task", "activity", "name", "description", "title")
ID_COLUMNS = ("activity id", "task id", "task code", "id", "unique id", "uid", "wbs")
START_COLUMNS = ("start", "start date", "planned start", "scheduled start", "early start", "begin")
FINISH_COLUMNS = (
    *("finish", "finish date", "end", "end date", "planned finish", "planned end"),
    *("scheduled finish", "early finish", "due", "due date"),
)


def read_schedule(path: Path, order: DateOrder | None = None) -> list[Task]:
    suffix = path.suffix.lower()
    if suffix in (".mpp", ".pp", ".pdf"):
        raise EdgesmithError(
            f"{path} is in its program's own format.", "Save it as MS Project XML, as XER, or for Excel."
        )
    if suffix in (".xml", ".xer") and path.stat().st_size > MAX_TABLE_BYTES:
        raise EdgesmithError(
            f"{path} is over {MAX_TABLE_BYTES >> 20} MiB.", "Export the tasks alone, as CSV."
        )
    if suffix in IFC_SUFFIXES:
        tasks = tasks_of(open_ifc(path))
    elif suffix == ".xer":
        tasks = read_xer(path)
    else:
        tasks = _project_xml(path) if suffix == ".xml" else _table(path, order)
    if not any(task.finish for task in tasks):
        raise EdgesmithError(
            f"{path} has no task with a finish date.",
            "Give an IfcWorkSchedule, MS Project XML, XER, Excel or CSV.",
        )
    return tasks


def _table(path: Path, order: DateOrder | None) -> list[Task]:
    table = read_rows(path, NAME_COLUMNS + START_COLUMNS + FINISH_COLUMNS)
    if "task_code" in table.columns and not any(map(str.isdigit, "".join(table.rows[0]))):
        table = replace(table, rows=table.rows[1:], lines=table.lines[1:])  # P6 writes a second header
    finish, start, number = (
        table.require(*FINISH_COLUMNS),
        table.find(*START_COLUMNS),
        table.find(*ID_COLUMNS),
    )
    selectors = selectors_of(table)
    has_guids = any(selector.guids for selector in selectors)
    name = table.find(*NAME_COLUMNS) if has_guids else table.require(*NAME_COLUMNS)
    dates = parse_dates(
        (
            (f"{path}, line {line}", row[column])
            for line, row in zip(table.lines, table.rows, strict=True)
            for column in (start, finish)
            if column is not None and row[column].casefold() not in BLANKS
        ),
        order,
    )
    return [
        Task(
            id="" if number is None else row[number],
            name=f"line {line}" if name is None else row[name],
            start=None if start is None else dates.get(row[start]),
            finish=dates.get(row[finish]),
            selector=selector,
            loose_columns=() if selector.guids else loose,
        )
        for line, row, selector, loose in zip(
            table.lines, table.rows, selectors, loose_columns_of(table), strict=True
        )
    ]


def _project_xml(path: Path) -> list[Task]:
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise EdgesmithError(f"{path} is not valid XML: {error}.", "Export the schedule again.") from error
    rows = [
        {child.tag.rpartition("}")[2]: (child.text or "").strip() for child in task}
        for task in root.iterfind("{*}Tasks/{*}Task")
    ]
    # Nameless rows only space out the chart.
    rows = [row for row in rows if row.get("Name") and row.get("IsNull") != "1" and row.get("Active") != "0"]
    cells = [
        (f"{path}, {row['Name']}", row[key]) for row in rows for key in ("Start", "Finish") if row.get(key)
    ]
    dates = parse_dates(cells, None)
    return [
        Task(
            id=row.get("ID", ""),
            name=row["Name"],
            start=dates.get(row.get("Start", "")),
            finish=dates.get(row.get("Finish", "")),
            is_summary=row.get("Summary") == "1",
        )
        for row in rows
    ]
