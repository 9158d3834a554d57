"""Procedural formwork: shutters for walls and columns, decks for slabs, and the props under them."""

import itertools

import numpy as np
from numpy.random import Generator

from .shapes import FORMWORK, Builder, Shape

# Whether a shutter has upright ribs, level ribs and raking props. A bare panel would be a wall to any eye.
STIFFENINGS = [
    (True, True, True),
    (True, True, True),
    (True, True, False),
    (False, True, True),
    (False, True, False),
    (True, False, True),
    (True, False, False),
    (False, False, True),
]


def formwork(rng: Generator) -> Shape:
    """Formwork that stands alone."""
    chance, height = rng.random(), rng.uniform(2, 3.6)
    if chance < 0.15:
        return column_box(rng, rng.uniform(0.25, 0.8), height)
    if chance < 0.35:
        return deck(rng, rng.uniform(3, 8), rng.uniform(3, 6), height)
    return shutters(rng, rng.uniform(2, 8), rng.uniform(0.2, 0.5), height)


def shutters(rng: Generator, length: float, core: float, height: float) -> Shape:
    """Panels for a wall that runs along x from the origin, between y = 0 and y = `core`."""
    parts = Builder(FORMWORK)
    has_studs, has_walers, has_rakers = STIFFENINGS[rng.integers(len(STIFFENINGS))]
    panel = rng.triangular(0.018, 0.02, 0.13)
    rib, rib_width = rng.uniform(0.06, 0.22), rng.uniform(0.045, 0.12)
    studs = _evenly(0, length, rng.uniform(0.3, 1.3))
    walers = _evenly(rng.uniform(0.1, 0.5), height - rng.uniform(0.1, 0.5), rng.uniform(0.4, 1.2))
    is_framed = not has_studs or rng.random() < 0.4  # both kinds of rib lie against the panel
    stud_top = height + rng.choice([0, 0, 0.3])
    sides = [(-1, 0.0), (1, core)]
    for index in rng.permutation(2)[: 1 + (rng.random() < 0.85)].tolist():
        side, face = sides[index]
        back = face + side * panel
        parts.box(0, length, face, back, 0, height)
        for x in studs if has_studs else ():
            parts.box(x - rib_width / 2, x + rib_width / 2, back, back + side * rib, 0, stud_top)
        seat, depth = (back, rib) if is_framed else (back + side * rib, 0.1)
        for z in walers if has_walers else ():
            parts.box(0, length, seat, seat + side * depth, z - rib_width / 2, z + rib_width / 2)
        if has_rakers and (side < 0 or not (has_studs or has_walers) or rng.random() < 0.5):
            _rakers(rng, parts, length, back, side, height)
    for x in (0, length) if rng.random() < 0.4 else ():
        parts.box(x - 0.02, x + 0.02, 0, core, 0, height)
    for x in np.arange(0.1, length, 0.2) if rng.random() < 0.2 else ():  # starter bars
        parts.tube((x, core / 2, height - 0.5), (x, core / 2, height + 0.6), 0.02)
    if rng.random() < 0.2:
        edge = -panel - rib - 0.7
        parts.box(0, length, edge, edge + 0.7, height - 0.2, height - 0.15)
        parts.tube((0, edge, height + 0.8), (length, edge, height + 0.8), 0.06)
    return parts.shape()


def column_box(rng: Generator, side: float, height: float) -> Shape:
    """Four panels in clamps, around a column whose middle is at the origin."""
    parts, half, clamp = Builder(FORMWORK), side / 2 + 0.03, rng.uniform(0.06, 0.16)
    parts.box(-half, half, -half, half, 0, height)
    for z in _evenly(0.2, height - 0.3, rng.uniform(0.4, 0.9)):
        parts.box(-half - clamp, half + clamp, -half - clamp, half + clamp, z, z + 0.09)
    reach = half + rng.uniform(0.9, 1.8)
    for x, y in ((1, 0), (0, 1), (-1, 0), (0, -1))[: rng.choice([0, 2, 2, 4])]:
        parts.tube((x * half, y * half, 0.7 * height), (x * reach, y * reach, 0), 0.07)
    return parts.shape()


def deck(rng: Generator, length: float, width: float, height: float) -> Shape:
    """Plywood with its top at `height`, on joists and props, from the origin to (length, width)."""
    parts = Builder(FORMWORK)
    level = height - rng.uniform(0.018, 0.05)
    parts.box(0, length, 0, width, level, height)
    xs, ys = _prop_grid(rng, length, width)
    if rng.random() < 0.7:
        depth = rng.uniform(0.08, 0.2)
        for x in _evenly(0.1, length - 0.1, rng.uniform(0.35, 0.8)):
            parts.box(x - 0.04, x + 0.04, 0, width, level - depth, level)
        level -= depth
    if rng.random() < 0.65:
        depth = rng.uniform(0.1, 0.22)
        for y in ys:
            parts.box(0, length, y - 0.045, y + 0.045, level - depth, level)
        level -= depth
    _props(rng, parts, xs, ys, level)
    edges = list(itertools.pairwise([(0, 0), (length, 0), (length, width), (0, width), (0, 0)]))
    for start, end in edges if rng.random() < 0.4 else ():  # boards that hold the concrete in
        parts.beam((*start, height + 0.15), (*end, height + 0.15), 0.03, 0.3)
    for start, end in edges if rng.random() < 0.2 else ():  # a guard rail
        parts.tube((*start, height), (*start, height + 1.1), 0.05)
        parts.beam((*start, height + 1.05), (*end, height + 1.05), 0.03, 0.12)
    return parts.shape()


def back_props(rng: Generator, length: float, width: float, height: float) -> Shape:
    """The props that stay under a young slab once its deck is gone."""
    parts = Builder(FORMWORK)
    xs, ys = _prop_grid(rng, length, width)
    _props(rng, parts, xs[::2], ys, height)
    return parts.shape()


def _prop_grid(rng: Generator, length: float, width: float) -> tuple[np.ndarray, np.ndarray]:
    inset, pitch = rng.uniform(0.3, 0.7), rng.uniform(0.9, 1.9)
    return _evenly(inset, length - inset, pitch), _evenly(inset, width - inset, pitch * rng.uniform(1, 1.3))


def _props(rng: Generator, parts: Builder, xs: np.ndarray, ys: np.ndarray, height: float) -> None:
    diameter, has_tripods = rng.uniform(0.045, 0.1), rng.random() < 0.3
    for x, y in itertools.product(xs, ys):
        parts.tube((x, y, 0), (x, y, height), diameter)
        for angle in (0.5, 2.6, 4.7) if has_tripods else ():
            parts.tube((x, y, 0.8), (x + 0.45 * np.cos(angle), y + 0.45 * np.sin(angle), 0), 0.03)
    for y in ys if len(xs) > 1 and rng.random() < 0.2 else ():
        parts.tube((xs[0], y, 0.6 * height), (xs[-1], y, 0.6 * height), 0.05)


def _rakers(rng: Generator, parts: Builder, length: float, back: float, side: int, height: float) -> None:
    foot, head = back + side * rng.uniform(0.9, 2.2), height * rng.uniform(0.55, 0.9)
    diameter, has_kickers = rng.uniform(0.05, 0.1), rng.random() < 0.5
    for x in _evenly(0.3, length - 0.3, rng.uniform(1, 2.2)):
        parts.tube((x, back, head), (x, foot, 0), diameter)
        if has_kickers:
            parts.tube((x, back, 0.3), (x, foot, 0.05), 0.06)


def _evenly(first: float, last: float, pitch: float) -> np.ndarray:
    return np.linspace(first, last, max(1, round((last - first) / pitch)) + 1)
