"""Procedural houses, from a bare frame in its formwork to a furnished home, with their scaffolds."""

import itertools
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from .facades import balcony, wall
from .formwork import back_props, column_box, deck, shutters
from .interiors import furniture, services
from .roofs import flat_roof_fittings, pitched_roof
from .scaffolds import scaffold_along
from .shapes import BUILDING, Builder, Shape

LOWER_FORMWORK = 0.3  # of the top storey's chance of formwork


@dataclass(frozen=True)
class _Style:
    storey: float
    wall: float
    slab: float  # 0 for a house without floors
    absent: float  # the chance that an element is not there yet
    shuttered: float  # the chance that an element of the top storey is in its formwork
    framed: bool
    lived_in: bool


def house(rng: Generator, storeys: int | None = None) -> Shape:
    lived_in = rng.random() < 0.2
    absent = 0 if lived_in else rng.choice([0, 0, 0.15, 0.35, 0.55])
    style = _Style(
        storey=rng.uniform(2.5, 3.9),
        wall=rng.uniform(0.1, 0.45),
        slab=rng.uniform(0.15, 0.35) if not absent or rng.random() < 0.75 else 0,
        absent=absent,
        shuttered=0 if lived_in else rng.choice([0, 0, 0.15, 0.3, 0.5]),
        framed=rng.random() < 0.2,
        lived_in=lived_in,
    )
    length, width = rng.uniform(6, 20), rng.uniform(5, 12)
    storeys = storeys or int(rng.choice([1, 1, 1, 2, 2, 2, 3, 3, 4, 6]))
    shapes = [_block(rng, style, length, width, storeys)]
    sides = [0, 1, 2, 3]
    if rng.random() < 0.3:
        wing_length, wing_width = rng.uniform(3, 7), rng.uniform(3.5, width)
        wing = _block(rng, style, wing_length, wing_width, int(rng.integers(1, storeys + 1)))
        shapes.append(wing.placed((length, rng.uniform(0, width - wing_width), 0)))
        sides.remove(1)
    return Shape.join([*shapes, *scaffolds_around(rng, length, width, storeys * style.storey, sides)])


def low_house(rng: Generator) -> Shape:
    return house(rng, int(rng.integers(1, 4)))


def first_walls(rng: Generator) -> Shape:
    """A few walls and columns that stand alone, as at the start of a building."""
    parts = Builder(BUILDING)
    length, height, thickness = rng.uniform(1.5, 9), rng.uniform(1.8, 4.5), rng.uniform(0.1, 0.4)
    walls = rng.choice([0, 1, 1, 2])
    shapes = [wall(rng, length, thickness, height)] if walls else []
    if walls == 2:
        parts.box(0, thickness, 0, rng.uniform(1, 4), 0, height)
    for x in np.linspace(0, length, rng.integers(1, 4)) if not walls else ():
        parts.beam((x, 0, 0), (x, 0, height), thickness + 0.15, thickness + 0.15)
    if walls and rng.random() < 0.3:
        shapes.append(scaffold_along(rng, (0, 0, 0), (length, 0, 0), height))
    return Shape.join([parts.shape(), *shapes])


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
    parts, shapes = Builder(BUILDING), []
    stage = _stage(rng, style)
    has_balconies = style.slab and rng.random() < 0.25
    xs = np.linspace(0, length, max(1, round(length / rng.uniform(3, 7))) + 1)
    ys = np.linspace(0, width, max(1, round(width / rng.uniform(3, 7))) + 1)
    base = rng.uniform(0.05, 0.5) if style.lived_in or (style.slab and rng.random() < 0.8) else 0.0
    if base:
        parts.box(0, length, 0, width, 0, base)
    for storey in range(storeys):
        floor, is_top = base + storey * style.storey, storey == storeys - 1
        shuttered = style.shuttered * (1 if is_top else LOWER_FORMWORK)
        rising = is_top and stage == "rising"
        elements = _walls(rng, style, xs, ys, shuttered, rising)
        if style.framed:
            elements += _frame(rng, style, xs, ys, shuttered, rising)
        if style.slab and (not is_top or stage == "flat"):
            elements += _slabs(rng, style, xs, width, shuttered)
        if style.lived_in:
            elements += _rooms(rng, xs, ys, style.storey - style.slab)
        shapes.append(Shape.join(elements).placed((0, 0, floor)))
        if not is_top and length > 6 and rng.random() < 0.6:
            _stairs(parts, rng.uniform(0.5, length - 5), rng.uniform(0.5, width - 2), floor, style.storey)
        if storey and has_balconies:
            x = rng.uniform(0, length - 3)
            balcony(parts, x, x + rng.uniform(2, 3), rng.uniform(0.8, 1.5), floor, rng.random() < 0.5)
    top = base + storeys * style.storey
    if stage == "flat" and not (style.absent or style.shuttered):
        flat_roof_fittings(rng, parts, length, width, top)
    if stage == "roofed":
        shapes.append(pitched_roof(rng, parts, length, width, top - style.slab))
    return Shape.join([*shapes, parts.shape()])


def _stage(rng: Generator, style: _Style) -> str:
    chances = [0.5, 0.15, 0.15, 0.2]
    if style.lived_in:
        chances = [0.5, 0.5, 0, 0]
    elif style.shuttered:
        chances = [0.2, 0.45, 0.2, 0.15]
    return str(rng.choice(["roofed", "flat", "open", "rising"], p=chances))


def _walls(
    rng: Generator, style: _Style, xs: np.ndarray, ys: np.ndarray, shuttered: float, rising: bool
) -> list[Shape]:
    shapes, clear = [], style.storey - style.slab
    for along_x, lines, stops in ((True, ys, xs), (False, xs, ys)):
        for line, (start, end) in itertools.product(lines, itertools.pairwise(stops)):
            outer = line in (lines[0], lines[-1])
            if rng.random() < max(style.absent, 0.6 * style.framed, 0 if outer else 0.4):
                continue
            thickness = style.wall if outer else rng.uniform(0.08, 0.25)
            if rng.random() < shuttered:
                piece = shutters(rng, end - start, thickness, clear + rng.uniform(0, 0.15))
            else:
                share = min(1, rng.uniform(0.2, 1.3)) if rising else 1
                piece = wall(rng, end - start, thickness, clear * share, style.lived_in)
            face = line - thickness if line == lines[-1] else line
            corner = (start, face, 0) if along_x else (face + thickness, start, 0)
            shapes.append(piece.placed(corner, 0 if along_x else np.pi / 2))
    return shapes


def _frame(
    rng: Generator, style: _Style, xs: np.ndarray, ys: np.ndarray, shuttered: float, rising: bool
) -> list[Shape]:
    parts, boxes = Builder(BUILDING), []
    half, clear = rng.uniform(0.1, 0.3), style.storey - style.slab
    for x, y in itertools.product(xs, ys):
        if rng.random() < shuttered:
            boxes.append(column_box(rng, 2 * half, clear).placed((x, y, 0)))
        else:
            parts.box(x - half, x + half, y - half, y + half, 0, clear)
    for y in ys if not rising and rng.random() < 0.6 else ():
        parts.box(0, xs[-1], y - half, y + half, clear - 0.4, clear)
    return [parts.shape(), *boxes]


def _slabs(rng: Generator, style: _Style, xs: np.ndarray, width: float, shuttered: float) -> list[Shape]:
    parts, shapes, soffit = Builder(BUILDING), [], style.storey - style.slab
    for left, right in itertools.pairwise(xs[[0, -1]] if rng.random() < 0.4 else xs):
        if rng.random() < 1.5 * shuttered:
            is_struck = rng.random() < 0.15
            support = back_props if is_struck else deck
            shapes.append(support(rng, right - left, width, soffit).placed((left, 0, 0)))
            is_poured = is_struck or rng.random() < 0.1
        else:
            is_poured = rng.random() >= style.absent
        if is_poured:
            parts.box(left, right, 0, width, soffit, style.storey)
    return [parts.shape(), *shapes]


def _rooms(rng: Generator, xs: np.ndarray, ys: np.ndarray, height: float) -> list[Shape]:
    length, width = xs[1], ys[1]
    return [
        Shape.join([services(rng, length, width, height), furniture(rng, length, width)]).placed((x, y, 0))
        for x, y in itertools.product(xs[:-1], ys[:-1])
    ]


def _stairs(parts: Builder, x: float, y: float, floor: float, rise: float) -> None:
    steps = round(rise / 0.18)
    for step in range(steps):
        tread = floor + (step + 1) * rise / steps
        parts.box(x + 0.24 * step, x + 0.24 * step + 0.28, y, y + 1.1, tread - 0.25, tread)
