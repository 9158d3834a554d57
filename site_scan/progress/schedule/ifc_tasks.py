"""The tasks of an IfcWorkSchedule."""

from graphlib import CycleError
from typing import Any

from ....common.errors import EdgesmithError
from .ifc_dates import Period, day_of, periods_of, work_schedule_of
from .tasks import Selector, Task

BUILDS_NOTHING = {
    *("ADJUSTMENT", "ATTENDANCE", "CALIBRATION", "DEMOLITION", "DISMANTLE", "DISPOSAL", "EMERGENCY"),
    *("INSPECTION", "LOGISTIC", "MAINTENANCE", "OPERATION", "REMOVAL", "SAFETY", "SHUTDOWN", "STARTUP"),
    *("TESTING", "TROUBLESHOOTING"),
}


def tasks_of(model: Any) -> list[Task]:
    try:
        entities = model.by_type("IfcTask")
        if model.schema == "IFC2X3":
            return [_task(entity, entity.TaskId, _period_2x3(entity)) for entity in entities]
        periods = periods_of(entities)
        planned = [entity for entity in entities if _is_planned(entity)] or entities
        return [
            _task(entity, entity.Identification, periods[entity.id()])
            for entity in planned
            if entity.PredefinedType not in BUILDS_NOTHING
        ]
    except (ValueError, OverflowError, RecursionError) as error:
        is_loop = isinstance(error, CycleError | RecursionError)
        cause = "its tasks form a loop" if is_loop else f"a date cannot be worked out ({error})"
        raise EdgesmithError(
            f"The IFC schedule is damaged: {cause}.", "Correct it, or give another with --schedule."
        ) from error


def _is_planned(entity: Any) -> bool:
    schedule = work_schedule_of(entity)
    return schedule is None or schedule.PredefinedType not in ("ACTUAL", "BASELINE")


def _task(entity: Any, identification: str | None, period: Period) -> Task:
    """Tools differ on whether an element is the task's input or its output."""
    products = [product for relation in entity.OperatesOn for product in relation.RelatedObjects]
    products += [
        link.RelatingProduct for link in entity.HasAssignments if link.is_a("IfcRelAssignsToProduct")
    ]
    guids = frozenset(product.GlobalId for product in products if product.is_a("IfcProduct"))
    is_summary = bool(getattr(entity, "IsNestedBy", None) or entity.IsDecomposedBy)
    return Task(
        identification or "", entity.Name or "", period.start, period.finish, Selector(guids), is_summary
    )


def _period_2x3(entity: Any) -> Period:
    for link in entity.HasAssignments:
        if link.is_a("IfcRelAssignsTasks") and (time := link.TimeForTask):
            return Period(
                day_of(time.ScheduleStart or time.EarlyStart), day_of(time.ScheduleFinish or time.EarlyFinish)
            )
    return Period()
