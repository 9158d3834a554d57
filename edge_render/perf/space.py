"""A parameter space: what can be varied, and how it is sampled."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ...common.errors import EdgesmithError

TILE_PIXELS = 64  # as llvmpipe deals a picture out to its threads
MAX_PARAMETERS = 64
MAX_CATEGORIES = 256

# Settings by column: floats, or text for a category. A table's candidates carry their numbers under ROW.
Rows = dict[str, np.ndarray]
ROW = ""
VOLUME = "volume"  # which of a renderer's volumes


def row_count(rows: Rows) -> int:
    return len(next(iter(rows.values())))


def take(rows: Rows, index: np.ndarray | Sequence[int] | slice) -> Rows:
    return {name: column[index] for name, column in rows.items()}


def as_rows(settings: Sequence[Mapping[str, Any]]) -> Rows:
    return {name: np.array([setting[name] for setting in settings]) for name in settings[0]}


def as_settings(rows: Rows) -> list[dict[str, Any]]:
    return [
        dict(zip(rows, values, strict=True))
        for values in zip(*(c.tolist() for c in rows.values()), strict=True)
    ]


def _direction(azimuth: np.ndarray, polar: np.ndarray, radius: np.ndarray | float = 1) -> list[np.ndarray]:
    ring = radius * np.sin(polar)
    return [ring * np.cos(azimuth), ring * np.sin(azimuth), radius * np.cos(polar)]


def _tile_offsets(width: np.ndarray, height: np.ndarray) -> list[np.ndarray]:
    """How far a picture's middle lies from the edges of its tile, as shares of the shorter side.

    Tiles are drawn in parallel, so a small object within one is slower than the same across several.
    """
    half, side = TILE_PIXELS / 2, np.maximum(np.minimum(width, height), 1)
    across, down = (np.abs((length / 2 + half) % TILE_PIXELS - half) / side for length in (width, height))
    return [across, down, np.minimum(across, down)]


# Name: the function, the numbers of arguments that it takes, and whether its results replace them.
GENERATORS: dict[str, tuple[Callable[..., list[np.ndarray]], range, bool]] = {
    "multiply": (lambda *columns: [np.prod(columns, axis=0)], range(2, MAX_PARAMETERS), False),
    "minimum": (lambda *columns: [np.min(columns, axis=0)], range(2, MAX_PARAMETERS), False),
    "tile_offsets": (_tile_offsets, range(2, 3), False),
    "sphere2cart": (_direction, range(2, 4), True),
    "view2cart": (lambda turn, rise: _direction(np.radians(turn), np.radians(90 - rise)), range(2, 3), True),
}


@dataclass(frozen=True)
class Parameter:
    """Sampled from `values` if it has them, else between `low` and `high`; a table brings its own."""

    name: str
    kind: str  # enum, int or float
    sampling: str = "enumerate"
    values: list[Any] = field(default_factory=list)
    low: float | None = None
    high: float | None = None
    scale: float = 1
    copies: str | None = None

    def draw(self, random: np.random.Generator, count: int) -> np.ndarray:
        if self.values:
            values = np.array(self.values)
            weights = self.weights(values)
            return random.choice(values, count, p=weights / weights.sum())
        assert self.low is not None and self.high is not None
        low, high = (self.low - 0.499, self.high + 0.499) if self.kind == "int" else (self.low, self.high)
        if self.sampling == "uniform":
            drawn = random.uniform(low, high, count)
        elif self.sampling == "log":
            drawn = np.exp(random.uniform(math.log(low), math.log(high), count))
        else:
            angles = np.linspace(low, high, 4096)
            drawn = random.choice(angles, count, p=self.weights(angles) / self.weights(angles).sum())
        return drawn.round() if self.kind == "int" else drawn

    def weights(self, values: np.ndarray) -> np.ndarray:
        """How often to draw each value so that directions cover the sphere evenly."""
        if self.sampling in ("latitude", "enumerate_latitude"):
            return np.abs(np.sin(values * self.scale)) + 0.01
        if self.sampling == "elevation":
            return np.abs(np.cos(np.radians(values * self.scale))) + 0.01
        return np.ones(len(values))


@dataclass(frozen=True)
class Space:
    parameters: list[Parameter]
    generated: list[tuple[str, list[str]]] = field(default_factory=list)  # generator, and its arguments
    target: str | None = None
    tables: list[Path] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not 0 < len(self.parameters) <= MAX_PARAMETERS:
            raise EdgesmithError(
                f"There are {len(self.parameters)} parameters to learn from.",
                f"Give 1 to {MAX_PARAMETERS}; --ignore leaves columns out.",
            )

    def draw(self, random: np.random.Generator, count: int) -> Rows:
        rows = {item.name: item.draw(random, count) for item in self.parameters if not item.copies}
        return rows | {item.name: rows[item.copies] for item in self.parameters if item.copies}
