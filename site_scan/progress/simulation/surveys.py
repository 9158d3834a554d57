"""Simulated scans of a part-built design, for the example, the tests and the benchmark."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from ...scenes.scaffolds import scaffold_along
from ...scenes.scanner import Scanner, simulate_scan
from ...scenes.shapes import Shape
from ...scenes.stores import bricks, container
from ..geometry.meshes import Mesh, MeshIndex, lengths
from ..geometry.poses import apply, pose

GROUND_MARGIN = 14.0


@dataclass(frozen=True)
class Survey:
    """Points and stations are in the scanner's own frame."""

    points: np.ndarray
    stations: np.ndarray
    transform: np.ndarray  # scan to design
    triangles: np.ndarray  # all that stood on the site, in the design's frame


def simulate_survey(
    design: list[Mesh],
    standing: list[Mesh],
    rng: Generator,
    outside: int = 6,
    inside: int = 4,
    scanner: Scanner = Scanner(step=0.3),  # noqa: B008 (frozen)
) -> Survey:
    """Scan what is `standing` on the site of a design, among scaffolds and stores, in a random frame."""
    whole = Mesh.joined(design)
    low, high = whole.bounds
    triangles = np.concatenate(
        [*(mesh.vertices[mesh.faces] for mesh in standing), _surroundings(low, high, rng)]
    )
    obstacles = MeshIndex(Mesh.joined([whole, Mesh.of_triangles(triangles)]))
    stations = _stations(obstacles, low, high, outside, inside, rng)
    samples = simulate_scan(triangles, stations, scanner, rng)
    transform = pose(rng.uniform(-np.pi, np.pi), rng.uniform(-1, 1, 3) * [50, 50, 5])
    back = np.linalg.inv(transform)
    return Survey(apply(back, samples.points), apply(back, stations), transform, triangles)


def _ground_level(low: np.ndarray) -> float:
    """An upper floor on its own stays in the air."""
    return float(low[2] if low[2] < 1.5 else 0)


def _surroundings(low: np.ndarray, high: np.ndarray, rng: Generator) -> np.ndarray:
    level = _ground_level(low)
    corners = np.array([[low[0], low[1]], [high[0], low[1]], [high[0], high[1]], [low[0], high[1]]])
    corners = np.column_stack([corners, np.full(4, level)])
    outwards = np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]])
    shapes = []
    for side in rng.choice(4, 2, replace=False):
        start, end = corners[side], corners[(side + 1) % 4]
        if lengths(end - start) > 2:
            shapes.append(scaffold_along(rng, start, end, max(2.5, high[2] - level)))
    for make, corner in zip((container, bricks), rng.choice(4, 2, replace=False), strict=True):
        shapes.append(make(rng).placed(corners[corner] + 8 * outwards[corner], rng.uniform(0, np.pi)))
    ground = (corners + GROUND_MARGIN * outwards)[[[0, 1, 2], [0, 2, 3]]]
    return np.concatenate([ground, Shape.join(shapes).triangles])


def _stations(
    obstacles: MeshIndex, low: np.ndarray, high: np.ndarray, outside: int, inside: int, rng: Generator
) -> np.ndarray:
    eye = _ground_level(low) + 1.6
    angles = rng.uniform(0, 2 * np.pi) + np.arange(outside) * 2 * np.pi / max(1, outside)
    bearings = np.column_stack([np.cos(angles), np.sin(angles)])
    bearings /= np.abs(bearings).max(axis=1, keepdims=True)
    ring = (low + high)[:2] / 2 + bearings * ((high - low)[:2] / 2 + rng.uniform(3.5, 7, (outside, 1)))
    indoor = rng.uniform([*low[:2], eye], [*high[:2], max(eye, high[2] - 1)], (50 * inside, 3))
    free = lengths(obstacles.closest(indoor)[0] - indoor) > 0.6
    return np.vstack([np.column_stack([ring, np.full(outside, eye)]), indoor[free][:inside]])
