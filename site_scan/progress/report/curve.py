"""The chart of planned against actual volume."""

from dataclasses import dataclass
from datetime import date, timedelta

from ..quantities import Quantity, Work, quantity_of

LEFT, RIGHT, TOP, BOTTOM = 50, 960, 15, 235
STEPS = 60
TICKS = 5


@dataclass(frozen=True)
class Curve:
    """In the chart's own coordinates."""

    planned: list[tuple[float, float]]
    actual: dict[date, tuple[float, float]]
    days: dict[date, float]
    shares: dict[int, float]  # by percent


def curve_of(works: list[Work], history: dict[date, Quantity]) -> Curve | None:
    tasks = {work.task for work in works if work.task}
    days = [*history, *(day for task in tasks for day in (task.start, task.finish) if day)]
    total = history[max(history)].total
    if len(set(days)) < 2 or not total:
        return None
    first, span = min(days), (max(days) - min(days)).days + bool(tasks)

    def spread(count: int) -> list[date]:
        return sorted({first + timedelta(round(span * step / count)) for step in range(count + 1)})

    def place(day: date, volume: float) -> tuple[float, float]:
        across = LEFT + (RIGHT - LEFT) * (day - first).days / span
        return round(across, 1), round(BOTTOM - (BOTTOM - TOP) * min(1.0, volume / total), 1)

    plotted = sorted({*spread(STEPS), *history}) if tasks else []
    return Curve(
        planned=[place(day, quantity_of(works, {}, day).planned or 0.0) for day in plotted],
        actual={day: place(day, quantity.actual) for day, quantity in history.items()},
        days={day: place(day, 0)[0] for day in spread(TICKS)},
        shares={percent: place(first, total * percent / 100)[1] for percent in range(0, 101, 25)},
    )
