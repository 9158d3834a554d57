"""Procedural scaffolds."""

import itertools

import numpy as np
from numpy.random import Generator

from .shapes import SCAFFOLD, Builder, Point, Shape


def scaffold(rng: Generator, length: float, height: float, width: float | None = None) -> Shape:
    """A run along x from the origin. Its wall is on the side of positive y."""
    parts = Builder(SCAFFOLD)
    width = width or rng.uniform(0.65, 1.3)
    tube, lift = rng.uniform(0.04, 0.075), rng.uniform(1.8, 2.2)
    frames = np.linspace(0, length, max(1, round(length / rng.uniform(1.8, 3.1))) + 1)
    levels = lift * np.arange(1, max(1, round(height / lift)) + 1)
    rails = [(), (1.0,), (0.5, 1.0), (0.5, 1.0)][rng.integers(4)]
    decked, toe_boards = rng.choice([0.0, 0.5, 1.0, 1.0, 1.0]), rng.random() < 0.6
    deck, braced = rng.uniform(0.03, 0.07), rng.integers(1, 5)
    top = levels[-1] + (1.05 if rails else 0.1)
    for x, y in itertools.product(frames, (0, -width)):
        parts.tube((x, y, 0), (x, y, top), tube)
    for z in levels:
        for x in frames:
            parts.tube((x, 0, z), (x, -width, z), tube)
        parts.tube((0, 0, z), (length, 0, z), tube)
        for rise in (0, *rails):
            parts.tube((0, -width, z + rise), (length, -width, z + rise), tube)
            for x in (0, length) if rise else ():
                parts.tube((x, 0, z + rise), (x, -width, z + rise), tube)
        for bay, (left, right) in enumerate(itertools.pairwise(frames)):
            if rng.random() < decked:
                parts.box(left, right, -width + 0.04, -0.04, z + 0.02, z + 0.02 + deck)
                if toe_boards:
                    parts.box(left, right, -width + 0.02, -width + 0.05, z + 0.05, z + 0.22)
            if bay % braced == 0:
                parts.tube((left, -width, z - lift), (right, -width, z), tube)
    return parts.shape()


def scaffold_along(
    rng: Generator, start: Point, end: Point, height: float, gap: float | None = None
) -> Shape:
    """A scaffold `gap` metres off a wall, on the right of the way from `start` to `end` (x, y, z)."""
    dx, dy = end[0] - start[0], end[1] - start[1]
    run = scaffold(rng, float(np.hypot(dx, dy)), height)
    gap = rng.uniform(0.15, 0.6) if gap is None else gap
    return run.placed((0, -gap, 0)).placed(start, float(np.arctan2(dy, dx)))


def scaffold_tower(rng: Generator) -> Shape:
    return scaffold(rng, rng.uniform(2, 9), rng.uniform(2, 9), rng.uniform(0.7, 2))
