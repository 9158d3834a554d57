"""Procedural walls with their doors and windows, and what hangs on a finished building."""

import numpy as np
from numpy.random import Generator

from .shapes import BUILDING, Builder, Shape


def wall(rng: Generator, length: float, thickness: float, height: float, glazed: bool = False) -> Shape:
    """A wall along x from the origin, between y = 0 and y = `thickness`. Glass returns nothing."""
    parts, solid_from = Builder(BUILDING), 0.0

    def solid(left: float, right: float, bottom: float, top: float) -> None:
        if min(top, height) > bottom:
            parts.box(left, right, 0, thickness, bottom, min(top, height))

    count = rng.integers(0, int(length / 2.2) + 1)
    for index in range(count):
        bay = length / count
        middle, half = (index + 0.5) * bay, rng.uniform(0.35, min(1.4, bay / 2 - 0.2))
        sill, head = rng.uniform(0.5, 1.1) if rng.random() < 0.7 else 0, rng.uniform(2, 2.4)
        solid(solid_from, middle - half, 0, height)
        solid(middle - half, middle + half, 0, sill)
        solid(middle - half, middle + half, head, height)
        if glazed and head < height:
            _window(rng, parts, middle - half, middle + half, thickness / 2, sill, head)
        solid_from = middle + half
    solid(solid_from, length, 0, height)
    return parts.shape()


def facade(rng: Generator, length: float, storeys: int, storey: float) -> Shape:
    """A finished front along x from the origin, which faces negative y."""
    parts, top = Builder(BUILDING), storeys * storey
    bays = np.linspace(0, length, max(1, round(length / rng.uniform(1.8, 3.5))) + 1)
    pier, sill = rng.uniform(0.08, 0.35) * bays[1], rng.uniform(0.2, 1)
    head, band = storey - rng.uniform(0.2, 0.7), rng.choice([0, 0, 0.1, 0.3])
    proud = rng.choice([0, 0, 0.15])
    for x in bays:
        parts.box(max(0, x - pier), min(length, x + pier), -proud, 0.3, 0, top)
    balconies = rng.random(len(bays) - 1) < rng.choice([0, 0, 0.4, 1])
    depth, has_rails = rng.uniform(0.7, 1.8), rng.random() < 0.6
    for floor in storey * np.arange(storeys):
        parts.box(0, length, 0, 0.3, floor, floor + sill)
        parts.box(0, length, -band, 0.3, floor + head, floor + storey)
        for left, right, has_balcony in zip(bays[:-1], bays[1:], balconies, strict=True):
            _window(rng, parts, left + pier, right - pier, 0.15, floor + sill, floor + head)
            if floor and has_balcony:
                balcony(parts, left, right, depth, floor, has_rails)
    if rng.random() < 0.5:
        parts.box(0, length, -rng.uniform(0.15, 0.7), 0, top - 0.25, top)  # a cornice or a gutter
    if rng.random() < 0.5:
        parts.tube((0.2, -0.1, 0), (0.2, -0.1, top), 0.1)
    if rng.random() < 0.2:
        parts.sheet((0, 0, 3), (length, 0, 3), (length, -depth, 2.6), (0, -depth, 2.6))  # an awning
    return parts.shape()


def balcony(parts: Builder, left: float, right: float, depth: float, floor: float, has_rails: bool) -> None:
    parts.box(left, right, -depth, 0, floor - 0.2, floor)
    if not has_rails:
        parts.box(left, right, -depth, 0.1 - depth, floor, floor + 1)
        return
    parts.beam((left, -depth, floor + 1), (right, -depth, floor + 1), 0.06, 0.06)
    for x in np.arange(left, right, 0.25):
        parts.sheet(
            (x, -depth, floor),
            (x + 0.05, -depth, floor),
            (x + 0.05, -depth, floor + 1),
            (x, -depth, floor + 1),
        )


def _window(
    rng: Generator, parts: Builder, left: float, right: float, y: float, sill: float, head: float
) -> None:
    if rng.random() < 0.4:  # a door, a blind or a curtain
        parts.sheet((left, y, sill), (right, y, sill), (right, y, head), (left, y, head))
        return
    middle, transom = (left + right) / 2, 0.25 * sill + 0.75 * head
    parts.box(middle - 0.04, middle + 0.04, y - 0.03, y + 0.03, sill, head)
    parts.box(left, right, y - 0.03, y + 0.03, transom, transom + 0.07)
