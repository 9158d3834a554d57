"""Everything else that stands about on a site."""

import numpy as np
from numpy.random import Generator

from .machines import road_vehicle
from .shapes import CLUTTER, Builder, Shape


def clutter(rng: Generator) -> Shape:
    if rng.random() < 0.15:
        return road_vehicle(rng)
    parts = Builder(CLUTTER)
    kinds = [_plant, _plant, _hedge, _fence, _drums, _cone, _person, _pole, _barrier, _debris, _pallets]
    kinds[rng.integers(len(kinds))](rng, parts)
    return parts.shape()


def pole(rng: Generator) -> Shape:
    parts = Builder(CLUTTER)
    _pole(rng, parts)
    return parts.shape()


def _plant(rng: Generator, parts: Builder) -> None:
    is_tree = rng.random() < 0.5
    radius = rng.triangular(1, 1.5, 5) if is_tree else rng.uniform(0.4, 1.3)
    stretch = np.array([1, 1, rng.uniform(0.7, 1.6)]) * radius
    centre = np.array([0, 0, stretch[2] + rng.uniform(1.5, 4) if is_tree else stretch[2] * 0.8])
    directions = rng.normal(size=(int(130 * radius**2), 3))
    directions *= rng.uniform(0.5, 1, (len(directions), 1)) / np.linalg.norm(
        directions, axis=1, keepdims=True
    )
    lobes = rng.normal(0, rng.uniform(0.02, 0.25), (6, 3))
    leaves = centre + (0.85 * directions + lobes[np.argmax(directions @ lobes.T, axis=1)]) * stretch
    parts.triangles(leaves[:, None] + rng.normal(0, rng.uniform(0.08, 0.2), (len(leaves), 3, 3)))
    parts.tube((0, 0, 0), centre, radius * 0.15, 0.5)
    for leaf in leaves[:6]:
        parts.tube(centre * 0.7, leaf, radius * 0.04)


def _hedge(rng: Generator, parts: Builder) -> None:
    size = rng.uniform((2, 0.6, 0.8), (8, 1.8, 2.8))
    leaves = rng.random((int(60 * size.prod()), 1, 3)) * size
    parts.triangles(leaves + rng.normal(0, 0.12, (len(leaves), 3, 3)))


def _fence(rng: Generator, parts: Builder) -> None:
    panel, height, count = rng.uniform(2, 3.5), rng.uniform(1, 2.1), rng.integers(1, 5)
    for x in panel * np.arange(count + 1):
        parts.tube((x, 0, 0), (x, 0, height), 0.05)
        parts.box(x - 0.1, x + 0.1, -0.35, 0.35, 0, 0.13)
    for z in (0.25, height):
        parts.tube((0, 0, z), (count * panel, 0, z), 0.05)
    for x in np.arange(0, count * panel, rng.uniform(0.1, 0.25)):
        parts.sheet((x, 0, 0.25), (x + 0.025, 0, 0.25), (x + 0.025, 0, height), (x, 0, height))


def _drums(rng: Generator, parts: Builder) -> None:
    for index in range(rng.integers(1, 5)):
        x, y = 0.7 * (index // 2), 0.7 * (index % 2)
        parts.tube((x, y, 0), (x, y, rng.uniform(0.8, 1)), 0.58)


def _cone(rng: Generator, parts: Builder) -> None:
    height = rng.uniform(0.5, 1.1)
    parts.box(-0.22, 0.22, -0.22, 0.22, 0, 0.04)
    parts.tube((0, 0, 0), (0, 0, height), height * 0.4, 0.15)


def _person(rng: Generator, parts: Builder) -> None:
    for side in (-1, 1):
        parts.tube((rng.normal(0, 0.15), side * 0.12, 0), (0, side * 0.1, 0.9), 0.16)
        parts.tube((rng.normal(0, 0.2), side * 0.3, 0.85), (0, side * 0.24, 1.45), 0.1)
    parts.box(-0.12, 0.12, -0.2, 0.2, 0.9, 1.5)
    parts.tube((0, 0, 1.52), (0, 0, 1.78), 0.2)


def _pole(rng: Generator, parts: Builder) -> None:
    """A lamp post, a mast or a sign."""
    height, arm = rng.uniform(2.5, 13), rng.uniform(0, 2.5)
    parts.tube((0, 0, 0), (0, 0, height), rng.uniform(0.08, 0.3), 0.6)
    for side in (1, -1)[: rng.integers(1, 3)]:
        tip = np.array([side * arm, 0, height + rng.uniform(0, 0.4) * arm])
        parts.tube((0, 0, height - 0.1), tip, 0.08)
        parts.beam(tip, tip + np.array([side * 0.6, 0, 0]), 0.3, 0.15)
    if rng.random() < 0.3:
        parts.box(-0.35, 0.35, -0.1, -0.08, 1.9, 2.5)


def _barrier(rng: Generator, parts: Builder) -> None:
    foot, height = rng.uniform(0.22, 0.4), rng.uniform(0.7, 1.15)
    parts.extrusion([(-foot, 0), (foot, 0), (0.08, height), (-0.08, height)], 0, rng.uniform(1.5, 4.5))


def _debris(rng: Generator, parts: Builder) -> None:
    for _ in range(rng.integers(2, 14)):
        start = np.array([*rng.normal(0, 0.5, 2), 0.1])
        end = start + np.array([*rng.normal(0, 0.45, 2), rng.uniform(0, 0.6)])
        parts.beam(start, end, rng.uniform(0.08, 0.5), rng.uniform(0.03, 0.25))


def _pallets(rng: Generator, parts: Builder) -> None:
    for floor in 0.15 * np.arange(rng.integers(1, 4)):
        for y in (0, 0.35, 0.7):
            parts.box(0, 1.2, y, y + 0.1, floor, floor + 0.12)
        for x in np.linspace(0, 1.06, 6):
            parts.box(x, x + 0.14, 0, 0.8, floor + 0.12, floor + 0.145)
