"""Procedural houses, from a bare frame to a roofed shell, with scaffolds against their walls."""

import itertools
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from .scaffolds import scaffold_along
from .shapes import BUILDING, ROOF, Builder, Shape


@dataclass(frozen=True)
class _Style:
    storey: float
    wall: float
    slab: float
    absent: float  # the chance that an element is not there yet
    framed: bool


def house(rng: Generator) -> Shape:
    style = _Style(
        storey=rng.uniform(2.5, 3.9),
        wall=rng.uniform(0.1, 0.45),
        slab=rng.uniform(0.15, 0.35),
        absent=rng.choice([0, 0, 0.15, 0.35, 0.55]),
        framed=rng.random() < 0.2,
    )
    length, width = rng.uniform(6, 20), rng.uniform(5, 12)
    storeys = int(rng.choice([1, 1, 1, 2, 2, 2, 3, 3, 4, 6]))
    shapes = [_block(rng, style, length, width, storeys)]
    sides = [0, 1, 2, 3]
    if rng.random() < 0.3:
        wing_length, wing_width = rng.uniform(3, 7), rng.uniform(3.5, width)
        wing = _block(rng, style, wing_length, wing_width, int(rng.integers(1, storeys + 1)))
        shapes.append(wing.placed((length, rng.uniform(0, width - wing_width), 0)))
        sides.remove(1)
    return Shape.join([*shapes, *scaffolds_around(rng, length, width, storeys * style.storey, sides)])


def first_walls(rng: Generator) -> Shape:
    """A few walls and columns that stand alone, as at the start of a building."""
    parts = Builder(BUILDING)
    length, height, thickness = rng.uniform(1.5, 9), rng.uniform(1.8, 4.5), rng.uniform(0.1, 0.4)
    walls = rng.choice([0, 1, 1, 2])
    for low, high, bottom, head in _wall_pieces(rng, (0, length), 0, height) if walls else ():
        parts.box(low, high, 0, thickness, bottom, head)
    if walls == 2:
        parts.box(0, thickness, 0, rng.uniform(1, 4), 0, height)
    for x in np.linspace(0, length, rng.integers(1, 4)) if not walls else ():
        parts.beam((x, 0, 0), (x, 0, height), thickness + 0.15, thickness + 0.15)
    if walls and rng.random() < 0.3:
        return Shape.join([parts.shape(), scaffold_along(rng, (0, 0, 0), (length, 0, 0), height)])
    return parts.shape()


def scaffolds_around(
    rng: Generator, length: float, width: float, height: float, sides: list[int]
) -> list[Shape]:
    """Runs along some sides of the rectangle that reaches from the origin to (length, width)."""
    corners = np.array([(0, 0, 0), (length, 0, 0), (length, width, 0), (0, width, 0), (0, 0, 0)])
    chance = rng.choice([0, 0.4, 0.6, 1.0])
    runs = []
    for side in sides:
        if rng.random() < chance:
            shares = (0, 1) if rng.random() < 0.7 else (rng.uniform(0, 0.3), rng.uniform(0.7, 1))
            start, end = (corners[side] + share * (corners[side + 1] - corners[side]) for share in shares)
            runs.append(scaffold_along(rng, start, end, height * rng.uniform(0.6, 1.1)))
    return runs


def _block(rng: Generator, style: _Style, length: float, width: float, storeys: int) -> Shape:
    parts = Builder(BUILDING)
    stage = rng.choice(["roofed", "flat", "open", "rising"], p=[0.45, 0.15, 0.2, 0.2])
    has_slabs = not style.absent or rng.random() < 0.75
    has_balconies = has_slabs and rng.random() < 0.25
    xs = np.linspace(0, length, max(1, round(length / rng.uniform(3, 7))) + 1)
    ys = np.linspace(0, width, max(1, round(width / rng.uniform(3, 7))) + 1)
    base = rng.uniform(0.2, 0.5) if has_slabs and rng.random() < 0.8 else 0.0
    if base:
        parts.box(0, length, 0, width, 0, base)
    for storey in range(storeys):
        floor, is_top = base + storey * style.storey, storey == storeys - 1
        ceiling = floor + style.storey - (style.slab if has_slabs else 0)
        _storey(rng, parts, style, xs, ys, floor, ceiling, is_top and stage == "rising")
        if has_slabs and (not is_top or stage == "flat"):
            for left, right in itertools.pairwise(xs):
                if rng.random() >= style.absent:
                    parts.box(left, right, 0, width, ceiling, ceiling + style.slab)
        if not is_top and length > 6 and rng.random() < 0.6:
            _stairs(parts, rng.uniform(0.5, length - 5), rng.uniform(0.5, width - 2), floor, style.storey)
        if storey and has_balconies:
            _balcony(rng, parts, rng.uniform(0, length - 3), floor)
    if stage == "flat" and has_slabs and not style.absent:
        _roof_fittings(rng, parts, length, width, base + storeys * style.storey)
    if stage != "roofed":
        return parts.shape()
    eaves = base + storeys * style.storey - (style.slab if has_slabs else 0)
    return Shape.join([_roof(rng, parts, length, width, eaves), parts.shape()])


def _storey(
    rng: Generator,
    parts: Builder,
    style: _Style,
    xs: np.ndarray,
    ys: np.ndarray,
    floor: float,
    ceiling: float,
    rising: bool,
) -> None:
    if style.framed:
        half = rng.uniform(0.1, 0.3)
        for x, y in itertools.product(xs, ys):
            parts.box(x - half, x + half, y - half, y + half, floor, ceiling)
        for y in ys if not rising and rng.random() < 0.6 else ():
            parts.box(0, xs[-1], y - half, y + half, ceiling - 0.4, ceiling)
    for along_x, lines, stops in ((True, ys, xs), (False, xs, ys)):
        for line, span in itertools.product(lines, itertools.pairwise(stops)):
            outer = line in (lines[0], lines[-1])
            if rng.random() < max(style.absent, 0.6 * style.framed, 0 if outer else 0.4):
                continue
            thickness = style.wall if outer else rng.uniform(0.08, 0.25)
            face = line - thickness if line == lines[-1] else line
            top = floor + (ceiling - floor) * (min(1, rng.uniform(0.2, 1.3)) if rising else 1)
            for low, high, bottom, head in _wall_pieces(rng, span, floor, top):
                run, across = (low, high), (face, face + thickness)
                (x0, x1), (y0, y1) = (run, across) if along_x else (across, run)
                parts.box(x0, x1, y0, y1, bottom, head)


def _wall_pieces(
    rng: Generator, span: tuple[float, float], floor: float, top: float
) -> list[tuple[float, float, float, float]]:
    """The solid rectangles that are left around doors and windows."""
    start, end = span
    count = rng.integers(0, int((end - start) / 2.2) + 1)
    pieces, solid_from = [], start
    for index in range(count):
        bay = (end - start) / count
        middle, half = start + (index + 0.5) * bay, rng.uniform(0.35, min(1.4, bay / 2 - 0.2))
        sill = floor + (rng.uniform(0.5, 1.1) if rng.random() < 0.7 else 0)
        pieces += [
            (solid_from, middle - half, floor, top),
            (middle - half, middle + half, floor, min(sill, top)),
            (middle - half, middle + half, floor + rng.uniform(2, 2.4), top),
        ]
        solid_from = middle + half
    return [piece for piece in [*pieces, (solid_from, end, floor, top)] if piece[3] > piece[2]]


def _balcony(rng: Generator, parts: Builder, x: float, floor: float) -> None:
    end, depth = x + rng.uniform(2, 3), rng.uniform(0.8, 1.5)
    parts.box(x, end, -depth, 0, floor - 0.2, floor)
    if rng.random() < 0.5:
        parts.box(x, end, -depth, 0.1 - depth, floor, floor + 1)


def _roof_fittings(rng: Generator, parts: Builder, length: float, width: float, level: float) -> None:
    parapet = level + rng.uniform(0.05, 1)
    for start, end in itertools.pairwise([(0, 0), (length, 0), (length, width), (0, width), (0, 0)]):
        parts.beam((*start, (level + parapet) / 2), (*end, (level + parapet) / 2), 0.25, parapet - level)
    for _ in range(rng.integers(0, 5)):
        x, y = rng.uniform(0.1, 0.7, 2) * (length, width)
        parts.box(
            x, x + rng.uniform(0.4, 2), y, y + rng.uniform(0.4, 1.5), level, level + rng.uniform(0.2, 1.8)
        )


def _stairs(parts: Builder, x: float, y: float, floor: float, rise: float) -> None:
    steps = round(rise / 0.18)
    for step in range(steps):
        tread = floor + (step + 1) * rise / steps
        parts.box(x + 0.24 * step, x + 0.24 * step + 0.28, y, y + 1.1, tread - 0.25, tread)


def _roof(rng: Generator, walls: Builder, length: float, width: float, eaves: float) -> Shape:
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
    underside = roof.shape()
    if kind == "rafters" or rng.random() < 0.5:
        return underside
    return Shape.join([underside, underside.placed((0, 0, rng.uniform(0.1, 0.4)))])
