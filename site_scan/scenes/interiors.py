"""What a room holds: services, which are part of the building, and furniture, which is clutter."""

import itertools

import numpy as np
from numpy.random import Generator

from .shapes import BUILDING, CLUTTER, Builder, Shape


def services(rng: Generator, length: float, width: float, height: float) -> Shape:
    """Lamps, ducts, pipes and radiators in the room from the origin to (length, width, height)."""
    parts = Builder(BUILDING)
    drop = height - rng.uniform(0.05, 0.5)
    lamps = itertools.product(np.arange(1, length - 1.3, 2.2), np.arange(1, width - 0.5, 2))
    for x, y in lamps if rng.random() < 0.6 else ():
        parts.box(x, x + 1.2, y, y + 0.2, drop - 0.08, drop)
    for y in rng.uniform(0.4, width - 0.4, rng.integers(0, 3)):
        parts.tube((0, y, height - 0.3), (length, y, height - 0.3), rng.uniform(0.05, 0.4))
    for x in np.arange(0.5, length, rng.uniform(1, 3)) if rng.random() < 0.25 else ():  # downstand beams
        parts.box(x - 0.12, x + 0.12, 0, width, height - 0.35, height)
    if rng.random() < 0.5:
        x = rng.uniform(0.3, length - 1.5)
        parts.box(x, x + 1.2, 0.45, 0.55, 0.15, 0.8)
    return parts.shape()


def furniture(rng: Generator, length: float, width: float) -> Shape:
    pieces = []
    for _ in range(rng.poisson(length * width * rng.uniform(0.03, 0.25))):
        parts = Builder(CLUTTER)
        [_table, _table, _chair, _chair, _cupboard, _shelves][rng.integers(6)](rng, parts)
        place = (rng.uniform(0.9, length - 0.9), rng.uniform(0.9, width - 0.9), 0)
        pieces.append(parts.shape().placed(place, rng.integers(4) * np.pi / 2))
    return Shape.join(pieces)


def _on_legs(parts: Builder, x: float, y: float, height: float) -> None:
    parts.box(-x, x, -y, y, height - 0.04, height)
    for leg_x, leg_y in itertools.product((-x, x), (-y, y)):
        parts.beam((leg_x, leg_y, 0), (leg_x, leg_y, height), 0.04, 0.04)


def _table(rng: Generator, parts: Builder) -> None:
    _on_legs(parts, rng.uniform(0.4, 0.9), rng.uniform(0.3, 0.5), 0.75)
    if rng.random() < 0.5:
        parts.box(-0.25, 0.25, 0, rng.uniform(0.05, 0.3), 0.75, rng.uniform(0.9, 1.25))


def _chair(rng: Generator, parts: Builder) -> None:
    half = rng.choice([0.22, 0.22, 0.8])
    _on_legs(parts, half, 0.24, 0.45)
    parts.box(-half, half, 0.2, 0.26, 0.45, rng.uniform(0.8, 1.1))


def _cupboard(rng: Generator, parts: Builder) -> None:
    half = rng.uniform(0.2, 0.6)
    parts.box(-half, half, -0.25, 0.25, 0, rng.uniform(0.4, 1.9))


def _shelves(rng: Generator, parts: Builder) -> None:
    half = rng.uniform(0.4, 0.8)
    for height in np.arange(0.3, rng.uniform(1, 2.1), 0.4):
        _on_legs(parts, half, 0.2, height)
