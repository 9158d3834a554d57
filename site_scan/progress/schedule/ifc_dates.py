"""The dates of IFC4 tasks. Those left out follow from durations, links and the calendar, in whole days."""

import math
import re
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from graphlib import TopologicalSorter
from typing import Any

from ifcopenshell.util import sequence

WORKING_HOURS = 8
MAX_DAYS = 36_500
_AMOUNTS = [rf"(?:(-?\d+(?:[.,]\d+)?){letter})?" for letter in "YMWDHMS"]
_DURATION = re.compile(f"(-?)P{''.join(_AMOUNTS[:4])}(?:T{''.join(_AMOUNTS[4:])})?")


@dataclass(frozen=True)
class Period:
    start: date | None = None
    finish: date | None = None
    days: int | None = None  # its duration, if it states one


def day_of(value: Any) -> date | None:
    """IFC4 gives dates as text, and IFC2X3 as entities."""
    if isinstance(value, str):
        return datetime.fromisoformat(value).date() if value else None
    value = getattr(value, "DateComponent", value)
    if value and value.is_a("IfcCalendarDate"):
        return date(value.YearComponent, value.MonthComponent, value.DayComponent)
    return None


def work_schedule_of(task: Any) -> Any:
    for link in task.HasAssignments:
        if link.is_a("IfcRelAssignsToControl") and link.RelatingControl.is_a("IfcWorkSchedule"):
            return link.RelatingControl
    parent = sequence.get_parent_task(task)
    return work_schedule_of(parent) if parent else None


def periods_of(tasks: list[Any]) -> dict[int, Period]:
    """By each task's entity number."""
    network = _Network(tasks)
    needs = {task.id(): [other.id() for other in network.needs(task)] for task in tasks}
    for number in TopologicalSorter(needs).static_order():
        network.periods[number] = network.period(network.tasks[number])
    return network.periods


def _amounts(duration: str) -> tuple[float, float, float]:
    """The days that its years, months and weeks span; its days; its hours. PT40H must not become 1 day 16."""
    match = _DURATION.fullmatch(duration.strip())
    if not match:
        raise ValueError(f"{duration!r} is not a duration")
    sign, *parts = match.groups("0")
    years, months, weeks, days, hours, minutes, seconds = (
        float(part.replace(",", ".")) * (-1 if sign else 1) for part in parts
    )
    return 365 * years + 30 * months + 7 * weeks, days, hours + minutes / 60 + seconds / 3600


@dataclass(frozen=True)
class _Clock:
    """Counts working days, or every day if it has no calendar."""

    calendar: Any
    hours_a_day: int
    days_are_24_hours: bool

    def days(self, duration: str) -> int:
        span, days, hours = _amounts(duration)
        if self.days_are_24_hours:
            days, hours = 0, 24 * days + hours
        patterns = [time.RecurrencePattern for time in getattr(self.calendar, "WorkingTimes", None) or ()]
        weekdays = {day for pattern in patterns if pattern for day in pattern.WeekdayComponent or ()}
        return math.ceil(min(MAX_DAYS, span * (len(weekdays) or 7) / 7 + days + hours / self.hours_a_day))

    def shift(self, day: date, days: int) -> date:
        """So many working days later or earlier. A day off counts as the gap between two working days."""
        step = timedelta(-1 if days < 0 else 1)
        for _ in range(min(abs(days), MAX_DAYS)):
            day = self._working(day + step, step)
        return day if days else self._working(day, step)

    def _working(self, day: date, step: timedelta) -> date:
        for _ in range(366):
            if not sequence.is_calendar_applicable(day, self.calendar) or sequence.is_working_day(
                day, self.calendar
            ):
                return day
            day += step
        raise ValueError("its calendar has no working day for a year")


class _Network:
    def __init__(self, tasks: list[Any]) -> None:
        self.tasks = {task.id(): task for task in tasks}
        self.periods: dict[int, Period] = {}
        # Some tools write 40 hours of work as P1DT16H, and others five working days as P5D.
        durations = [task.TaskTime.ScheduleDuration for task in tasks if task.TaskTime]
        self.days_are_24_hours = any(
            days and hours >= WORKING_HOURS for _, days, hours in map(_amounts, filter(None, durations))
        )

    def needs(self, task: Any) -> list[Any]:
        """The tasks whose dates decide this one's."""
        given = _given(task)
        if given.finish or (given.start and not _children(task)):
            return []
        return _children(task) or [link.RelatingProcess for link in self._links(task)]

    def period(self, task: Any) -> Period:
        given, time = _given(task), task.TaskTime
        clock = self._clock(task, time and time.DurationType)
        days = clock.days(time.ScheduleDuration) if time and time.ScheduleDuration else None
        days = 0 if task.IsMilestone else days
        extent = max(0, (days or 0) - 1)
        start, finish = given.start, given.finish
        if not finish and (parts := [self.periods[child.id()] for child in _children(task)]):
            start = start or min((part.start for part in parts if part.start), default=None)
            finish = max((part.finish for part in parts if part.finish), default=None)
        elif not start and not finish:
            starts = [_given(holder).start for holder in _lineage(task)]
            for link in self._links(task):
                bound = self._bound(link, task, is_instant=days == 0)
                holds_finish = link.SequenceType in ("FINISH_FINISH", "START_FINISH")
                starts.append(clock.shift(bound, -extent) if bound and holds_finish else bound)
            start = max(filter(None, starts), default=None)
        if days is not None and start and not finish:
            finish = clock.shift(clock.shift(start, 0), extent) if days else start
        if days is not None and finish and not start:
            start = clock.shift(finish, -extent)
        if time:
            start, finish = start or day_of(time.EarlyStart), finish or day_of(time.EarlyFinish)
        return Period(start, finish, days)

    def _links(self, task: Any) -> list[Any]:
        """What a summary waits for, its parts wait for too."""
        links = [link for holder in _lineage(task) for link in holder.IsSuccessorFrom]
        return [link for link in links if link.RelatingProcess.id() in self.tasks]

    def _bound(self, link: Any, task: Any, is_instant: bool) -> date | None:
        """The earliest day for the end of `task` that the link holds."""
        before, kind = self.periods[link.RelatingProcess.id()], link.SequenceType or ""
        day = before.start if kind.startswith("START") else before.finish
        if day is None:
            return None
        # A task starts in the morning and finishes in the evening.
        days = {"START_START": 0, "FINISH_FINISH": 0, "START_FINISH": -1}.get(kind, 1)
        if days == 1 and (is_instant or (before.days == 0 and not self.needs(link.RelatingProcess))):
            days = 0
        lag = link.TimeLag
        clock = self._clock(task, lag and lag.DurationType)
        if lag and lag.LagValue:
            value = lag.LagValue.wrappedValue
            days += clock.days(value) if isinstance(value, str) else math.ceil(value * (before.days or 0))
        return clock.shift(day, days)

    def _clock(self, task: Any, kind: str | None) -> _Clock:
        if kind == "ELAPSEDTIME":
            return _Clock(None, 24, True)
        holders = filter(None, [*_lineage(task), work_schedule_of(task)])
        calendar = next(filter(None, map(sequence.get_calendar, holders)), None)
        return _Clock(calendar, WORKING_HOURS, self.days_are_24_hours)


def _given(task: Any) -> Period:
    time = task.TaskTime
    return Period(day_of(time.ScheduleStart), day_of(time.ScheduleFinish)) if time else Period()


def _children(task: Any) -> list[Any]:
    return [child for link in task.IsNestedBy for child in link.RelatedObjects if child.is_a("IfcTask")]


def _lineage(task: Any) -> list[Any]:
    """The task, then the summaries that hold it."""
    parent = sequence.get_parent_task(task)
    return [task, *_lineage(parent)] if parent else [task]
