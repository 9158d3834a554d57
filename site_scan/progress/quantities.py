"""Planned against actual progress, by volume, over the dates of the scans."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date

from .schedule.tasks import Task


@dataclass(frozen=True)
class Quantity:
    """In cubic metres."""

    total: float
    planned: float | None  # to be built by the date, if there is a schedule
    actual: float
    unseen: float  # the scan cannot say, so it is not in `actual`


@dataclass(frozen=True)
class Work:
    """One element's part in the job."""

    guid: str
    type: str
    volume: float
    task: Task | None

    def planned_share(self, day: date) -> float:
        """By the start of that day, at an even rate from the task's first day to its last."""
        if not self.task or not self.task.finish:
            return 0.0
        start = min(self.task.start or self.task.finish, self.task.finish)
        return min(1.0, max(0.0, (day - start).days / ((self.task.finish - start).days + 1)))


def counted(works: list[Work]) -> list[Work]:
    """With a schedule, only what it plans is counted, or the job would seem to be ahead of it."""
    return [work for work in works if work.task] or works


def quantity_of(works: Iterable[Work], complete: Mapping[str, float | None], day: date) -> Quantity:
    """`complete` is by GUID, and None for an element that is unseen."""
    works = list(works)
    planned = sum(work.volume * work.planned_share(day) for work in works)
    return Quantity(
        total=round(sum(work.volume for work in works), 3),
        planned=round(planned, 3) if any(work.task for work in works) else None,
        actual=round(sum(work.volume * (complete.get(work.guid) or 0.0) for work in works), 3),
        unseen=round(sum((work.volume for work in works if complete.get(work.guid) is None), 0.0), 3),
    )


def by_type(works: list[Work], complete: Mapping[str, float | None], day: date) -> dict[str, Quantity]:
    """The largest first."""
    groups: dict[str, list[Work]] = defaultdict(list)
    for work in works:
        groups[work.type].append(work)
    quantities = {kind: quantity_of(group, complete, day) for kind, group in groups.items()}
    return dict(sorted(quantities.items(), key=lambda item: -item[1].total))
