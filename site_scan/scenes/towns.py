"""Procedural finished buildings and greenery, as they stand around a site."""

import itertools

import numpy as np
from numpy.random import Generator

from .facades import facade
from .roofs import flat_roof_fittings, pitched_roof
from .shapes import BUILDING, CLUTTER, GROUND, Builder, Shape


def terrace(rng: Generator) -> Shape:
    """Adjoining houses or blocks of flats, each of its own height, with extensions at the back."""
    usual, depth = rng.choice([1, 2, 2, 3, 4, 5, 6, 8]), rng.uniform(8, 15)
    flat_share, is_even = rng.choice([0.1, 0.5, 1]), rng.random() < 0.4
    shapes, x, end = [], 0.0, rng.uniform(8, 35)
    while x < end:
        length = rng.uniform(5, 16)
        storeys = int(usual if is_even else max(1, usual + rng.integers(-1, 2)))
        front = 0 if is_even else rng.uniform(0, 1.5)
        shapes.append(_finished(rng, length, depth, storeys, rng.random() < flat_share).placed((x, front, 0)))
        if rng.random() < 0.5:
            lower = int(rng.integers(1, storeys + 1))
            extension = _finished(rng, rng.uniform(3, length), rng.uniform(2.5, 6), lower, rng.random() < 0.7)
            shapes.append(extension.placed((x, front + depth, 0)))
        x += length
    if rng.random() < 0.7:
        shapes += [_yard(rng, x, 3).placed((0, -3, 0)), _yard(rng, x, 9).placed((0, depth, 0))]
    return Shape.join(shapes)


def square(rng: Generator) -> Shape:
    """A pavement, a platform or a yard, perhaps with a shelter."""
    parts, length, width = Builder(BUILDING), rng.uniform(8, 25), rng.uniform(3, 12)
    if rng.random() < 0.5:
        end, height = rng.uniform(0.4, 0.9) * length, rng.uniform(2.4, 3.5)
        parts.box(1, end, 0.5, 2.5, height, height + 0.15)
        parts.box(1, end, 0.5, 0.6, 0, height)
    return Shape.join([_yard(rng, length, width), parts.shape()])


def _yard(rng: Generator, length: float, width: float) -> Shape:
    """Ground as flat as a floor behind a kerb. Walls and trees can enclose it as a room would."""
    paving, walls, level = Builder(GROUND), Builder(CLUTTER), rng.uniform(0.08, 0.45)
    paving.box(0, length, 0, width, 0, level)
    for x in np.arange(0, length, rng.uniform(5, 12)) if rng.random() < 0.5 else ():
        walls.box(x, x + 0.2, 0, width, 0, rng.uniform(1, 2.2))
    plants = []
    for _ in range(round(length * width * rng.choice([0, 0.02, 0.05]))):
        chance, place = rng.random(), np.array([rng.uniform(0, length), rng.uniform(0.2, 0.8) * width, level])
        if chance < 0.4:
            plants.append(tree(rng).placed(place, scale=rng.uniform(0.4, 0.8)))
        else:
            plants.append(low_plants(rng, 0.5 if chance < 0.7 else 2).placed(place))
    return Shape.join([paving.shape(), walls.shape(), *plants])


def detached(rng: Generator) -> Shape:
    """A house, a garage or a hall."""
    scale = rng.choice([0.5, 1, 1, 2])
    length, width = scale * rng.uniform(7, 14), scale * rng.uniform(6, 10)
    return _finished(rng, length, width, 1 if scale < 1 else int(rng.integers(1, 4)), rng.random() < 0.35)


def _finished(rng: Generator, length: float, width: float, storeys: int, is_flat: bool) -> Shape:
    parts, storey = Builder(BUILDING), rng.uniform(2.6, 3.6)
    top = storeys * storey
    shapes = []
    corners = np.array([(0, 0, 0), (length, 0, 0), (length, width, 0), (0, width, 0), (0, 0, 0)])
    for side, (start, end) in enumerate(itertools.pairwise(corners)):
        if side % 2 and rng.random() < 0.6:
            parts.sheet(start, end, (*end[:2], top), (*start[:2], top))
        else:
            front = facade(rng, float(np.linalg.norm(end - start)), storeys, storey)
            shapes.append(front.placed(start, side * np.pi / 2))
    for level in np.linspace(storey, top, storeys):
        parts.sheet(*[(x, y, level) for x, y, _ in corners[:4]])
    if not is_flat:
        shapes.append(pitched_roof(rng, parts, length, width, top))
    elif rng.random() < 0.3:  # an attic storey, set back or with sloping sides
        inset, attic = rng.uniform(0, 0.2) * min(length, width), top + rng.uniform(1.5, 3)
        parts.box(inset, length - inset, inset, width - inset, top, attic, rng.choice([1, 0.8]))
    if is_flat:
        flat_roof_fittings(rng, parts, length, width, top)
    return Shape.join([*shapes, parts.shape()])


def tree(rng: Generator) -> Shape:
    """A grown tree: tufts of leaves on a round, flat or pointed crown, from bare to dense."""
    parts, radius = Builder(CLUTTER), rng.triangular(1.5, 3, 7)
    stretch = np.array([1, 1, rng.uniform(0.4, 1.7)]) * radius
    centre = np.array([0, 0, stretch[2] + rng.uniform(1.5, 9)])
    tufts = rng.normal(size=(int(3 * radius**2) + 4, 3))
    tufts *= rng.uniform(0.6, 1, (len(tufts), 1)) / np.linalg.norm(tufts, axis=1, keepdims=True)
    tufts[:, :2] *= 1 - rng.choice([0, 0, 0.8]) * tufts[:, 2:]
    tufts = centre + tufts * stretch
    leaves = np.repeat(tufts, rng.choice([10, 30, 60]), axis=0)
    spread = rng.uniform(0.25, 0.6) * np.array([1, 1, rng.uniform(0.3, 1)])
    _leaves(rng, parts, leaves + rng.normal(0, spread, leaves.shape))
    if rng.random() < 0.35:
        _thick_foliage(rng, parts, centre, stretch * rng.uniform(0.85, 1.1))
    parts.tube((0, 0, 0), centre, radius * 0.12, 0.5)
    for tuft in tufts[:10]:
        parts.tube(centre * 0.7, tuft, radius * 0.03)
    return parts.shape()


def shrubbery(rng: Generator) -> Shape:
    """A bed or a hedge, which is long and low like a stack of bars."""
    parts = Builder(CLUTTER)
    size = rng.uniform((2, 0.7, 0.3), (12, 5, 2.2))
    if rng.random() < 0.5:
        size *= rng.choice([0.35, 1]), rng.choice([0.5, 1]), 1
        _thick_foliage(rng, parts, np.zeros(3), size * (0.5, 0.5, 1))
        return parts.shape()
    leaves = rng.random((int(45 * size[0] * size[1]), 3))
    waves = np.sin(leaves[:, :2] * size[:2] @ rng.normal(0, 1.2, (2, 3))).mean(axis=1)
    leaves[:, 2] = leaves[:, 2] ** 0.3 * (1 + rng.uniform(0, 0.8) * waves)
    _leaves(rng, parts, leaves * size, 0.6)
    return parts.shape()


def low_plants(rng: Generator, tallest: float = 0.5) -> Shape:
    """A patch of weeds or flowers, through which the ground shows."""
    parts, spread = Builder(CLUTTER), rng.uniform(0.2, 1, 2)
    plan = rng.normal(0, spread, (int(spread.prod() * rng.uniform(100, 400)) + 5, 2))
    heights = rng.uniform(0.1, rng.uniform(0.15, tallest), len(plan))
    _leaves(rng, parts, np.column_stack([plan, heights]), 0.35 + 0.15 * tallest)
    return parts.shape()


def garden_fence(rng: Generator) -> Shape:
    parts, length, height = Builder(CLUTTER), rng.uniform(3, 12), rng.uniform(0.6, 1.9)
    parts.box(0, length, 0, 0.06, 0, height)
    if rng.random() < 0.5:
        parts.box(0, 0.06, 0, rng.uniform(2, 5), 0, height)
    return parts.shape()


def _thick_foliage(rng: Generator, parts: Builder, centre: np.ndarray, half: np.ndarray) -> None:
    """Leaves that let no ray through, round or clipped square. Only its lumps tell it from a roof."""
    around, up = np.meshgrid(np.linspace(0, 2 * np.pi, 41), np.linspace(-0.05, np.pi / 2, 12))
    dome = np.stack([np.cos(around) * np.cos(up), np.sin(around) * np.cos(up), np.sin(up)], axis=-1)
    nodes = dome / np.linalg.norm(dome, rng.uniform(2, 5), axis=-1, keepdims=True) * half
    lumps = np.sin(nodes @ rng.normal(0, 1.5, (3, 4))).mean(axis=-1, keepdims=True)
    nodes += dome * lumps * rng.uniform(0.05, 0.3) * half.min()
    nodes += centre + rng.normal(0, rng.uniform(0.04, 0.14), nodes.shape)
    a, b, c, d = nodes[:-1, :-1], nodes[1:, :-1], nodes[1:, 1:], nodes[:-1, 1:]
    parts.triangles(np.stack([a, b, c, a, c, d], axis=2).reshape(-1, 3, 3))


def _leaves(rng: Generator, parts: Builder, places: np.ndarray, scale: float = 1.0) -> None:
    parts.triangles(places[:, None] + rng.normal(0, scale * rng.uniform(0.12, 0.25), (len(places), 3, 3)))
