"""Labelled triangles, and the parts that procedural shapes are made of."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

CLASSES = (
    "ground",
    "building",
    "roof",
    "scaffold",
    "formwork",
    "container",
    "bar",
    "brick",
    "excavator",
    "concrete_pump",
    "clutter",
)
GROUND, BUILDING, ROOF, SCAFFOLD, FORMWORK, CONTAINER, BAR, BRICK, EXCAVATOR, PUMP, CLUTTER = range(11)
TEMPORARY_CLASSES = CLASSES[SCAFFOLD:]

Point = Sequence[float] | np.ndarray


@dataclass(frozen=True)
class Shape:
    """Triangles [count, corner, axis] in metres with z up, and the class of each."""

    triangles: np.ndarray
    labels: np.ndarray

    @classmethod
    def of(cls, triangles: np.ndarray, label: int) -> "Shape":
        triangles = np.asarray(triangles, np.float64).reshape(-1, 3, 3)
        return cls(triangles, np.full(len(triangles), label, np.uint8))

    @classmethod
    def join(cls, shapes: Iterable["Shape"]) -> "Shape":
        parts = [cls.of(np.empty(0), 0), *shapes]
        return cls(np.concatenate([s.triangles for s in parts]), np.concatenate([s.labels for s in parts]))

    def placed(self, offset: Point = (0, 0, 0), heading: float = 0.0, scale: Point | float = 1.0) -> "Shape":
        """Scaled, then turned about z, then moved."""
        cos, sin = np.cos(heading), np.sin(heading)
        turn = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
        corners = (self.triangles.reshape(-1, 3) * scale) @ turn + offset
        return Shape(corners.reshape(-1, 3, 3), self.labels)

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        axes = np.ascontiguousarray(self.triangles.reshape(-1, 3).T)
        return axes.min(axis=1), axes.max(axis=1)

    def areas(self) -> np.ndarray:
        a, b, c = self.triangles.transpose(1, 0, 2)
        return np.linalg.norm(np.cross(b - a, c - a), axis=1) / 2


class Builder:
    """Collects the parts of one class. Rods are meshed all at once, as a scaffold has hundreds."""

    def __init__(self, label: int) -> None:
        self.label = label
        self._rods: dict[int, list[tuple[float, ...]]] = defaultdict(list)
        self._triangles: list[np.ndarray] = []

    def beam(self, start: Point, end: Point, width: float, depth: float, taper: float = 1.0) -> None:
        """A rectangular section, whose `width` is level."""
        self._rods[4].append((*start, *end, width, depth, taper))

    def tube(self, start: Point, end: Point, diameter: float, taper: float = 1.0) -> None:
        self._rods[5 if diameter < 0.15 else 12].append((*start, *end, diameter, diameter, taper))

    def box(
        self, x0: float, x1: float, y0: float, y1: float, z0: float, z1: float, taper: float = 1.0
    ) -> None:
        x, y = (x0 + x1) / 2, (y0 + y1) / 2
        self.beam((x, y, z0), (x, y, z1), abs(y1 - y0), abs(x1 - x0), taper)

    def sheet(self, *corners: Point) -> None:
        """A flat convex polygon."""
        fan = [(corners[0], corners[i], corners[i + 1]) for i in range(1, len(corners) - 1)]
        self._triangles.append(np.array(fan, np.float64))

    def extrusion(
        self, outline: Sequence[tuple[float, float]], y0: float, y1: float, closed: bool = True
    ) -> None:
        """A convex outline in x and z, swept along y. Unless `closed`, its last edge is left open."""
        for y in (y0, y1):
            self.sheet(*[(x, y, z) for x, z in outline])
        following = [*outline[1:], outline[0]] if closed else outline[1:]
        for (xa, za), (xb, zb) in zip(outline, following, strict=False):
            self.sheet((xa, y0, za), (xb, y0, zb), (xb, y1, zb), (xa, y1, za))

    def triangles(self, corners: np.ndarray) -> None:
        self._triangles.append(corners)

    def shape(self) -> Shape:
        rods = [_mesh_rods(np.array(rows), sides) for sides, rows in self._rods.items()]
        return Shape.of(np.concatenate([np.empty((0, 3, 3)), *rods, *self._triangles]), self.label)


def _mesh_rods(rows: np.ndarray, sides: int) -> np.ndarray:
    start, end = rows[:, 0:3], rows[:, 3:6]
    width, depth, taper = rows[:, 6:7], rows[:, 7:8], rows[:, 8:9]
    along = end - start
    across = np.cross((0, 0, 1), along)
    across[np.linalg.norm(across, axis=1) < 1e-9] = (0, 1, 0)
    across /= np.linalg.norm(across, axis=1, keepdims=True)
    up = np.cross(along, across)
    up /= np.maximum(np.linalg.norm(up, axis=1, keepdims=True), 1e-12)
    ring, faces = _prism(sides)
    rim = ring[:, :1] * (across * width)[:, None] + ring[:, 1:] * (up * depth)[:, None]
    corners = np.concatenate([start[:, None] + rim, end[:, None] + rim * taper[:, None]], axis=1)
    return corners[:, faces].reshape(-1, 3, 3)


@cache
def _prism(sides: int) -> tuple[np.ndarray, np.ndarray]:
    """A section one unit across, and the faces between two copies of it."""
    angles = (np.arange(sides) + 0.5) * 2 * np.pi / sides
    ring = np.stack([np.cos(angles), np.sin(angles)], axis=1) / 2 / np.cos(np.pi / sides)
    faces = []
    for i in range(sides):
        j = (i + 1) % sides
        faces += [(i, j, sides + j), (i, sides + j, sides + i)]
    for i in range(1, sides - 1):
        faces += [(0, i + 1, i), (sides, sides + i, sides + i + 1)]
    return ring, np.array(faces)
