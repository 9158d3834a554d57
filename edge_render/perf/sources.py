"""Where times come from. The learner draws candidates from a source, and asks it to measure a few."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...common.errors import EdgesmithError
from .predictor import Frames, Predictor
from .space import ROW, Rows, Space, as_rows, as_settings, take
from .time_column import TimeColumn
from .timing_tables import (
    infer_space,
    read_settings,
    read_timing_table,
    target_column,
    warn_of_gaps,
    with_extents,
)

Setting = dict[str, Any]


class Source(ABC):
    space: Space
    target = "ms"
    default_budget: int
    default_minutes = math.inf
    sample_size = 2000  # of settings, which show how they are spread
    terms: list[str] | None = None  # of the model's inputs, those whose weighted sum is most of a time
    is_device = False  # whether the predictor is for volumes that were not measured
    command: list[str] | None = None
    inputs: Sequence[Path | str | None] = ()
    device: dict[str, Any] | None = None
    identity: dict[str, Any] | None = None  # set where measuring takes time, and is worth saving
    last_failure = "their times are missing, zero or text"

    def draw(self, random: np.random.Generator, count: int, measured: Sequence[Setting]) -> Rows | None:
        """Up to `count` different settings that were not measured yet, in random order."""
        known = {tuple(setting.values()) for setting in measured}
        drawn = as_settings(self.space.draw(random, max(4 * count, 2000)))
        fresh = {key: setting for setting in drawn if (key := tuple(setting.values())) not in known}
        return as_rows(list(fresh.values())[:count]) if fresh else None

    @abstractmethod
    def measure(self, settings: Sequence[Setting]) -> Iterator[tuple[Setting, float]]:
        """Each setting with its time, or NaN if it failed, in any order."""

    @property
    def model_space(self) -> Space:
        return self.space

    def model_inputs(self, rows: Rows) -> Rows:
        """The columns of `model_space`, for these settings."""
        return rows

    def refuse_unrelated(self, earlier: Predictor, name: object) -> None:
        own = {item.name: item.kind == "enum" for item in self.space.parameters}
        if earlier.frames:
            raise EdgesmithError(
                f"{name} was learnt from our renderer, and this is not.", "Leave out --from."
            )
        for item in earlier.parameters:
            if own.get(item.name) != (item.kind == "enum"):
                raise EdgesmithError(
                    f"{name} was learnt with the setting {item.name!r}, which is missing or differs here.",
                    "Give the same settings under the same names, or leave out --from.",
                )

    def frames(self) -> Frames | None:
        return None

    def rendering(self) -> dict[str, Any] | None:
        """What sizing needs to know, where the source is our own renderer."""
        return None


class TableSource(Source):
    """A row's time is read only when that row is measured."""

    sample_size = 20_000

    def __init__(
        self,
        paths: Sequence[Path],
        space: Space | None = None,
        target: str | None = None,
        ignore: Sequence[str] = (),
    ) -> None:
        target = target or (space.target if space else None)
        parts, gaps = [], []
        self._cells: list[tuple[TimeColumn, int]] = []
        for path in paths:
            names = [parameter.name for parameter in space.parameters] if space else []
            timings = read_timing_table(path, [*names, *([target] if target else [])])
            column = target_column(timings, target)
            space = space or infer_space(timings, column, ignore)
            rows, missing = read_settings(timings.table, space.parameters)
            warn_of_gaps(timings.table, missing)
            parts.append(rows)
            gaps.append(missing)
            times = TimeColumn(timings.table, column)
            self._cells += [(times, row) for row in range(len(missing))]
            self.target = timings.table.columns[column]
            if timings.device:
                self.device = {"renderer": timings.device, "driver": None, "software": False}
        assert space is not None
        rows = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        self._rows = take(rows | {ROW: np.arange(len(self._cells))}, np.concatenate(gaps) < 0)
        if not len(self._rows[ROW]):
            raise EdgesmithError(
                f"Every row of {paths[0]} has a missing cell.", "Fill them, or use --ignore."
            )
        self.space = with_extents(space, self._rows)
        self._weights = np.prod([item.weights(self._rows[item.name]) for item in space.parameters], axis=0)
        self.default_budget = len(self._rows[ROW])
        self.inputs = paths

    def draw(self, random: np.random.Generator, count: int, measured: Sequence[Setting]) -> Rows | None:
        free = np.flatnonzero(~np.isin(self._rows[ROW], [setting[ROW] for setting in measured]))
        order = np.argsort(random.exponential(size=len(free)) / self._weights[free])
        return take(self._rows, free[order[:count]]) if len(free) else None

    def measure(self, settings: Sequence[Setting]) -> Iterator[tuple[Setting, float]]:
        for setting in settings:
            times, row = self._cells[setting[ROW]]
            yield setting, times.read(row)
