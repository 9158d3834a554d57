"""Procedural roofs, over the rectangle that reaches from the origin to (length, width)."""

import itertools

import numpy as np
from numpy.random import Generator

from .shapes import ROOF, Builder, Shape


def pitched_roof(rng: Generator, walls: Builder, length: float, width: float, eaves: float) -> Shape:
    """A gable, hipped or lean-to roof, or its rafters. Gable walls are added to `walls`."""
    roof = Builder(ROOF)
    kind = rng.choice(["gable", "hip", "lean-to", "rafters"], p=[0.45, 0.3, 0.1, 0.15])
    ridge_y = width if kind == "lean-to" else width / 2
    slope = rng.uniform(0.15, 0.35) if kind == "lean-to" else rng.uniform(0.3, 1.1)
    over = rng.uniform(0.05, 0.6)
    ridge, low = eaves + ridge_y * slope, eaves - over * slope
    inset = min(width, length) / 2 if kind == "hip" else -over
    west, east = (inset, ridge_y, ridge), (length - inset, ridge_y, ridge)
    edges = (-over,) if kind == "lean-to" else (-over, width + over)
    if kind == "rafters":
        roof.beam(west, east, 0.12, 0.2)
        for x, y in itertools.product(np.arange(0, length, rng.uniform(0.5, 1)), edges):
            roof.beam((x, y, low), (x, ridge_y, ridge), 0.08, 0.2)
    else:
        for y in edges:
            roof.sheet((-over, y, low), (length + over, y, low), east, west)
    if kind == "hip":
        for x, apex in ((-over, west), (length + over, east)):
            roof.sheet((x, -over, low), (x, width + over, low), apex)
    elif kind != "rafters" or rng.random() < 0.5:
        for x in (0, length):
            walls.sheet((x, 0, eaves), (x, width, eaves), (x, ridge_y, ridge))
        if kind == "lean-to":
            walls.sheet((0, width, eaves), (length, width, eaves), (length, width, ridge), (0, width, ridge))
    if rng.random() < 0.3:
        x = rng.uniform(0.3, 0.7) * length
        walls.box(x, x + 0.6, ridge_y - 1, ridge_y - 0.4, ridge - slope, ridge + 0.7)
    for _ in range(rng.integers(0, 4) if kind == "gable" and length > 4 else 0):
        x, y = rng.uniform(0.3, length - 2.5), rng.uniform(0.1, 0.4) * ridge_y
        head = min(ridge, eaves + y * slope + rng.uniform(0.4, 1.6))
        roof.box(x, x + rng.uniform(1, 2.2), y, (head - eaves) / slope, eaves + y * slope, head)  # a dormer
    underside = roof.shape()
    if kind == "rafters" or rng.random() < 0.5:
        return underside
    return Shape.join([underside, underside.placed((0, 0, rng.uniform(0.1, 0.4)))])


def flat_roof_fittings(rng: Generator, parts: Builder, length: float, width: float, level: float) -> None:
    parapet = level + rng.uniform(0.05, 1)
    for start, end in itertools.pairwise([(0, 0), (length, 0), (length, width), (0, width), (0, 0)]):
        parts.beam((*start, (level + parapet) / 2), (*end, (level + parapet) / 2), 0.25, parapet - level)
    for _ in range(rng.integers(0, 5)):
        x, y = rng.uniform(0.1, 0.7, 2) * (length, width)
        parts.box(
            x, x + rng.uniform(0.4, 2), y, y + rng.uniform(0.4, 1.5), level, level + rng.uniform(0.2, 1.8)
        )
