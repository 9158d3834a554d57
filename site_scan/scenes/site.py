"""Lay out one site: elements packed without overlap on uneven ground."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from .houses import scaffolds_around
from .kinds import KINDS, Kind
from .scanner import sample_surface
from .shapes import BUILDING, GROUND, Builder, Shape
from .towns import low_plants, tree

OTHER_COUNT = (2, 4)
MOST_FITTINGS = 150
PLACES_TRIED = 200
TERRAIN_STEP = 0.7


@dataclass(frozen=True)
class Footprint:
    """A turned rectangle in plan."""

    centre: np.ndarray
    half: np.ndarray
    heading: float

    def axes(self) -> np.ndarray:
        cos, sin = np.cos(self.heading), np.sin(self.heading)
        return np.array([[cos, sin], [-sin, cos]])

    def distance(self, places: np.ndarray) -> np.ndarray:
        outside = np.maximum(np.abs((places - self.centre) @ self.axes().T) - self.half, 0)
        return np.hypot(outside[..., 0], outside[..., 1])

    def overlaps(self, other: "Footprint", shifts: np.ndarray, gap: float) -> np.ndarray:
        """For `other` moved by each of `shifts`, whether no side of either separates the two by `gap`."""
        axes = np.concatenate([self.axes(), other.axes()])
        reach = sum(np.abs(axes @ one.axes().T) @ one.half for one in (self, other))
        apart = np.abs((other.centre + shifts - self.centre) @ axes.T) - reach
        return apart.max(axis=1) < gap


@dataclass(frozen=True)
class Site:
    size: float  # the side of a square about the origin
    elements: list[Shape]
    footprints: list[Footprint]
    ground: Shape
    heights: np.ndarray
    unplaced: int
    kind: Kind

    def ground_level(self, places: np.ndarray) -> np.ndarray:
        return _height_at(self.heights, self.size, places)


def lay_out(
    rng: Generator, meshes: Mapping[str, Sequence[Shape]], procedural: bool = True, kind: Kind = KINDS["site"]
) -> Site:
    """`meshes` of a class take the place of its procedural shape. Large things are placed first."""
    shapes = _draw_shapes(rng, kind, meshes, procedural)
    plans = [np.subtract(*shape.bounds()[::-1])[:2] for shape in shapes]
    needed = np.sqrt(sum((plan + 1).prod() for plan in plans) / rng.uniform(0.45, 0.65))
    size = float(max(needed, 1.1 * max(np.hypot(*plan) for plan in plans) + 2, 20))
    placed: list[Shape] = []
    footprints: list[Footprint] = []
    for index in np.argsort([-plan.prod() for plan in plans], kind="stable").tolist():
        footprint = _find_place(rng, plans[index] / 2, size, footprints)
        if footprint:
            placed.append(shapes[index])
            footprints.append(footprint)
    grid, heights = _terrain(rng, size, rng.choice(kind.slopes))
    levels = _level_pads(grid, heights, size, footprints)
    elements = []
    for shape, footprint, level in zip(placed, footprints, levels, strict=True):
        low, high = shape.bounds()
        centred = _without_underside(shape).placed((*-(low + high)[:2] / 2, 0))
        elements.append(centred.placed((*footprint.centre, level), footprint.heading))
    ground = _ground(grid, heights)
    site = Site(size, elements, footprints, ground, heights, len(shapes) - len(placed), kind)
    return _planted(rng, site) if procedural and kind.trees else site


def _planted(rng: Generator, site: Site) -> Site:
    """Only a tree's trunk needs room: its crown may hang over roofs and other trees."""
    plants, stems = [], []
    for plant, most in ((tree, site.kind.trees), (low_plants, 2 * site.kind.trees)):
        places = rng.uniform(-0.5, 0.5, (rng.integers(1, most + 1), 2)) * site.size
        places = places[np.min([footprint.distance(places) for footprint in site.footprints], axis=0) > 0.5]
        plants += [plant(rng).placed(np.append(place, site.ground_level(place))) for place in places]
        stems += [Footprint(place, np.zeros(2), 0.0) for place in places]
    return replace(site, elements=site.elements + plants, footprints=site.footprints + stems)


def _draw_shapes(
    rng: Generator, kind: Kind, meshes: Mapping[str, Sequence[Shape]], procedural: bool
) -> list[Shape]:
    shapes = []
    for name in {**(kind.elements if procedural else {}), **meshes}:
        least, most = kind.elements[name][1:] if name in kind.elements else OTHER_COUNT
        for _ in range(rng.integers(max(least, name in meshes), most + 1)):
            scale = rng.uniform(0.9, 1.1) * rng.uniform(0.96, 1.04, 3) * (1, rng.choice([-1, 1]), 1)
            if name not in meshes:
                shapes.append(_with_fittings(rng, kind.elements[name][0](rng)).placed(scale=scale))
                continue
            shape = meshes[name][int(rng.integers(len(meshes[name])))].placed(scale=scale)
            shapes.append(_with_scaffolds(rng, shape) if procedural else shape)
    return shapes


def _without_underside(shape: Shape) -> Shape:
    """A face that lies on the ground would give one surface two classes."""
    raised = shape.triangles[:, :, 2].max(axis=1) > 0.001
    return Shape(shape.triangles[raised], shape.labels[raised]) if raised.any() else shape


def _with_fittings(rng: Generator, shape: Shape) -> Shape:
    """Small boxes here and there, for the lamps, ducts and brackets that real things have."""
    areas = shape.areas()
    count = min(MOST_FITTINGS, round(areas.sum() * rng.choice([0, 0, 0.05, 0.25])))
    samples = sample_surface(shape, count, rng)
    fittings = {label: Builder(label) for label in np.unique(shape.labels)}
    for place, label in zip(samples.points, shape.labels[samples.triangle], strict=True):
        width, depth, height = rng.triangular(0.03, 0.05, 0.7, 3)
        fittings[label].beam(place, place + np.array([0, 0, height]), width, depth)
    return Shape.join([shape, *(parts.shape() for parts in fittings.values())])


def _with_scaffolds(rng: Generator, shape: Shape) -> Shape:
    walls = shape.triangles[shape.labels == BUILDING]
    if not len(walls):
        return shape
    low, high = Shape.of(walls, BUILDING).bounds()
    length, width, height = high - low
    runs = scaffolds_around(rng, length, width, height, [0, 1, 2, 3])
    return Shape.join([shape, *(run.placed(low) for run in runs)])


def _find_place(rng: Generator, half: np.ndarray, size: float, taken: list[Footprint]) -> Footprint | None:
    gap = rng.uniform(0.3, 1.2)
    for heading in rng.uniform(0, 2 * np.pi, 4):
        candidate = Footprint(np.zeros(2), half, heading)
        room = size / 2 - half @ np.abs(candidate.axes())
        places = rng.uniform(-1, 1, (PLACES_TRIED, 2)) * room
        for other in taken:
            places = places[~other.overlaps(candidate, places, gap)]
        if len(places):
            return Footprint(places[0], half, heading)
    return None


def _terrain(rng: Generator, size: float, slope: float) -> tuple[np.ndarray, np.ndarray]:
    """A slope, swells, spoil heaps, pits and ruts."""
    line = np.linspace(-size / 2, size / 2, min(200, round(size / TERRAIN_STEP)) + 1)
    grid = np.stack(np.meshgrid(line, line, indexing="ij"), axis=-1)
    roughness = rng.choice([0.02, 0.5, 1.0, 1.5])
    heights = grid @ rng.normal(0, slope, 2) + rng.normal(0, 0.015, grid.shape[:2])
    for wavelength in (40, 20, 10, 5):
        wave = rng.normal(0, 2 * np.pi / wavelength, 2)
        heights += wavelength * 0.008 * np.sin(grid @ wave + rng.uniform(0, 2 * np.pi))
    for _ in range(rng.integers(0, 6)):
        radii = rng.uniform(1, 4, 2)
        spread = (((grid - rng.uniform(-size / 2, size / 2, 2)) / radii) ** 2).sum(axis=-1)
        heights += radii.min() * rng.uniform(-0.4, 0.6) * np.exp(-spread)
    return grid, heights * roughness


def _level_pads(
    grid: np.ndarray, heights: np.ndarray, size: float, footprints: list[Footprint]
) -> list[float]:
    """Flatten the ground under each element, the largest last, and return the level that each stands at."""
    for footprint in reversed(footprints):
        weight = np.clip(1.2 - footprint.distance(grid) / 2, 0, 1)
        heights += weight * (_height_at(heights, size, footprint.centre) - heights)
    return [float(_height_at(heights, size, footprint.centre)) for footprint in footprints]


def _height_at(heights: np.ndarray, size: float, places: np.ndarray) -> np.ndarray:
    nodes = np.clip(np.round((places / size + 0.5) * (len(heights) - 1)), 0, len(heights) - 1).astype(int)
    return heights[nodes[..., 0], nodes[..., 1]]


def _ground(grid: np.ndarray, heights: np.ndarray) -> Shape:
    nodes = np.concatenate([grid, heights[..., None]], axis=-1)
    a, b, c, d = nodes[:-1, :-1], nodes[1:, :-1], nodes[1:, 1:], nodes[:-1, 1:]
    return Shape.of(np.stack([a, b, c, a, c, d], axis=2), GROUND)
