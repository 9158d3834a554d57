"""Procedural containers and stored materials."""

import itertools

import numpy as np
from numpy.random import Generator

from .shapes import BAR, BRICK, CONTAINER, Builder, Shape


def container(rng: Generator) -> Shape:
    parts = Builder(CONTAINER)
    [_shipping_container, _shipping_container, _skip, _bin][rng.integers(4)](rng, parts)
    return parts.shape()


def _shipping_container(rng: Generator, parts: Builder) -> None:
    length = rng.choice([3.0, 6.06, 6.06, 6.06, 9.1, 12.2])
    width, height = rng.uniform(2.35, 2.6), rng.uniform(2.4, 2.9)
    corrugated = rng.random() < 0.6
    for floor in (0.08, height + 0.12)[: 1 + (rng.random() < 0.12)]:
        parts.box(0, length, 0, width, floor, floor + height - 0.05)
        for x, y in itertools.product((0, length), (0, width)):
            parts.box(x - 0.06, x + 0.06, y - 0.06, y + 0.06, floor - 0.08, floor + height)
        for x in np.arange(0.2, length - 0.2, 0.28) if corrugated else ():
            for y in (-0.035, width + 0.035):
                low, high = floor + 0.15, floor + height - 0.15
                parts.sheet((x, y, low), (x + 0.1, y, low), (x + 0.1, y, high), (x, y, high))


def _skip(rng: Generator, parts: Builder) -> None:
    length, half, height = rng.uniform(2.5, 6.5), rng.uniform(0.8, 1.2), rng.uniform(0.9, 2)
    flare = rng.uniform(0.3, 0.9) if length < 4.5 else 0.0
    parts.extrusion([(0, height), (flare, 0.1), (length - flare, 0.1), (length, height)], -half, half, False)
    for y in (-half, half):
        parts.beam((0, y, height), (length, y, height), 0.1, 0.1)
        for x in np.linspace(flare, length - flare, rng.integers(2, 7)):
            parts.beam((x, y, 0), (x, y, height), 0.14, 0.08)
    if rng.random() < 0.5:
        parts.box(flare, length - flare, -half, half, height * 0.6, height * rng.uniform(0.7, 1.1), 0.5)


def _bin(rng: Generator, parts: Builder) -> None:
    depth, half, front = rng.uniform(1.1, 2.4), rng.uniform(0.9, 2), rng.uniform(1.1, 1.9)
    back, lean = front + rng.uniform(0, 0.6), rng.uniform(0, 0.3)
    parts.extrusion(
        [(lean, 0.12), (depth, 0.12), (depth, back), (depth * 0.7, back), (0, front)], -half, half
    )
    for side in (-1, 1):
        parts.box(0.2, depth - 0.2, side * half, side * (half + 0.15), front * 0.6, front * 0.6 + 0.2)
        parts.box(lean, depth, side * (half - 0.25), side * (half - 0.1), 0, 0.12)


def bars(rng: Generator) -> Shape:
    """Reinforcing bars, pipes, timber or steel beams, stacked on bearers."""
    parts = Builder(BAR)
    kind = rng.choice(["rebar", "pipe", "timber", "steel"])
    size = rng.uniform(0.03, 0.06) if kind == "rebar" else rng.uniform(0.12, 0.4)
    length, pitch, bearer = rng.uniform(3, 9), size * rng.uniform(1.05, 2), rng.uniform(0.08, 0.25)
    across = max(1, round(rng.uniform(0.5, 1.5) / pitch))
    for x in (0.2 * length, 0.8 * length):
        parts.box(x - 0.06, x + 0.06, -0.2, across * pitch + 0.1, 0, bearer)
    for layer in range(rng.integers(1, 4)):
        for index in range(across - layer):
            x, y, z = rng.normal(0, 0.12), (index + layer / 2) * pitch, bearer + (layer + 0.5) * size
            start, end = np.array([x, y, z]), np.array([x + length, y + rng.normal(0, 0.03), z])
            if kind == "steel":
                parts.beam(start, end, 0.02, size)
                for flange in np.array([(0, 0, -size / 2), (0, 0, size / 2)]):
                    parts.beam(start + flange, end + flange, size * 0.7, 0.02)
            elif kind == "timber":
                parts.beam(start, end, size, size)
            else:
                parts.tube(start, end, size)
    return parts.shape()


def bricks(rng: Generator) -> Shape:
    """Pallets of bricks or blocks, some partly used."""
    parts = Builder(BRICK)
    length, width, full = rng.uniform(0.9, 1.25), rng.uniform(0.75, 1.1), rng.uniform(0.7, 1.5)
    gap, course = rng.uniform(0.1, 0.5), rng.uniform(0.08, 0.25)
    for row, column in itertools.product(range(rng.integers(1, 3)), range(rng.integers(1, 4))):
        x, y = column * (length + gap), row * (width + gap) + rng.normal(0, 0.05)
        top = full if rng.random() < 0.6 else rng.uniform(0.4, full)
        for runner in (0, width / 2 - 0.05, width - 0.1):
            parts.box(x, x + length, y + runner, y + runner + 0.1, 0, 0.13)
        parts.box(x, x + length, y, y + width, 0.13, top)
        for i, j in itertools.product(range(3), range(3)) if top < full else ():
            if rng.random() < 0.4:
                left, near = x + i * length / 3, y + j * width / 3
                parts.box(left, left + length / 3, near, near + width / 3, top, top + course)
    return parts.shape()
