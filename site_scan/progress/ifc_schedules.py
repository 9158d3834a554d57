"""The tasks of an IfcWorkSchedule."""

import math
from datetime import date, datetime, timedelta
from graphlib import CycleError, TopologicalSorter
from typing import Any

import ifcopenshell.util.date
from ifcopenshell.util import sequence

from ...common.errors import EdgesmithError
from .tasks import Selector, Task

BUILDS_NOTHING = {"DEMOLITION", "DISMANTLE", "DISPOSAL", "MAINTENANCE", "OPERATION", "REMOVAL"}
WORKING_DAY = timedelta(hours=8)
MAX_DAYS = 36_500


def tasks_of(model: Any) -> list[Task]:
    try:
        entities = model.by_type("IfcTask")
        if model.schema == "IFC2X3":
            return [_task(entity, entity.TaskId, *_dates_2x3(entity)) for entity in entities]
        dates = _dates(entities)
        planned = [entity for entity in entities if _is_planned(entity)] or entities
        return [
            _task(entity, entity.Identification, *dates[entity.id()])
            for entity in planned
            if entity.PredefinedType not in BUILDS_NOTHING
        ]
    except (ValueError, CycleError, RecursionError) as error:
        cause = f"a date cannot be read ({error})" if type(error) is ValueError else "its tasks form a loop"
        raise EdgesmithError(
            f"The IFC schedule is damaged: {cause}.", "Correct it, or give another with --schedule."
        ) from error


def _is_planned(entity: Any) -> bool:
    schedule = sequence.get_task_work_schedule(entity)
    return schedule is None or schedule.PredefinedType not in ("ACTUAL", "BASELINE")


def _task(entity: Any, identification: str | None, start: date | None, finish: date | None) -> Task:
    """Tools differ on whether an element is the task's input or its output."""
    products = [product for relation in entity.OperatesOn for product in relation.RelatedObjects]
    products += [
        link.RelatingProduct for link in entity.HasAssignments if link.is_a("IfcRelAssignsToProduct")
    ]
    guids = frozenset(product.GlobalId for product in products if product.is_a("IfcProduct"))
    is_summary = bool(getattr(entity, "IsNestedBy", None) or entity.IsDecomposedBy)
    return Task(identification or "", entity.Name or "", start, finish, Selector(guids), is_summary)


def _day(value: Any) -> date | None:
    found: Any = ifcopenshell.util.date.ifc2datetime(value) if value else None
    return found.date() if isinstance(found, datetime) else found


def _dates_2x3(entity: Any) -> tuple[date | None, date | None]:
    for link in entity.HasAssignments:
        if link.is_a("IfcRelAssignsTasks") and link.TimeForTask:
            return _day(link.TimeForTask.ScheduleStart), _day(link.TimeForTask.ScheduleFinish)
    return None, None


def _dates(entities: list[Any]) -> dict[int, tuple[date | None, date | None]]:
    """Start and finish. Where they are left out, they follow from durations, links and the calendar."""
    by_number = {entity.id(): entity for entity in entities}
    parents = {number: sequence.get_parent_task(entity) for number, entity in by_number.items()}
    links = {
        number: [link for link in entity.IsSuccessorFrom if link.RelatingProcess.id() in by_number]
        for number, entity in by_number.items()
    }
    needs = {
        number: [link.RelatingProcess.id() for link in links[number]]
        + [parent.id() for parent in [parents[number]] if parent and parent.id() in by_number]
        for number, entity in by_number.items()
        if not (entity.TaskTime and (entity.TaskTime.ScheduleStart or entity.TaskTime.ScheduleFinish))
    }
    dates: dict[int, tuple[date | None, date | None]] = {}
    for number in TopologicalSorter(dict.fromkeys(by_number, ()) | needs).static_order():
        entity, parent = by_number[number], parents[number]
        time, calendar = entity.TaskTime, sequence.derive_calendar(entity)
        start, finish = (_day(time.ScheduleStart), _day(time.ScheduleFinish)) if time else (None, None)
        if number in needs:
            earliest = [
                _earliest(link, *dates[link.RelatingProcess.id()], calendar) for link in links[number]
            ]
            earliest += [dates.get(parent.id(), (None,))[0]] if parent else []
            start = max(filter(None, earliest), default=None)
        if start and not finish and time and time.ScheduleDuration:
            kind = time.DurationType or "WORKTIME"
            finish = _after(start, _days(time.ScheduleDuration, kind) - 1, kind, calendar)
        dates[number] = start, finish
    return dates


def _earliest(link: Any, start: date | None, finish: date | None, calendar: Any) -> date | None:
    lag = link.TimeLag.LagValue if link.TimeLag else None
    days = _days(lag.wrappedValue, "WORKTIME") if lag and lag.is_a("IfcDuration") else 0
    if link.SequenceType in ("START_START", "START_FINISH"):
        return start and _after(start, days, "WORKTIME", calendar)
    return finish and _after(finish, days + 1, "WORKTIME", calendar)


def _days(duration: str, kind: str) -> int:
    span: Any = ifcopenshell.util.date.ifc2datetime(duration)
    months = 12 * int(getattr(span, "years", 0)) + int(getattr(span, "months", 0))
    day = timedelta(days=1) if kind == "ELAPSEDTIME" else WORKING_DAY
    return min(MAX_DAYS, 30 * months + span.days + math.ceil(timedelta(seconds=span.seconds) / day))


def _after(start: date, days: int, kind: Any, calendar: Any) -> date:
    start = sequence.get_soonest_working_day(start, kind, calendar)
    return sequence.offset_date(start, timedelta(days), kind, calendar) if days > 0 else start
