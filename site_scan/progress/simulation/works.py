"""Elements as an untidy site has them: part-built, out of place, or no more than their formwork."""

from typing import Literal

import numpy as np
from numpy.random import Generator

from ...scenes.shapes import FORMWORK, Builder
from ..geometry.meshes import Mesh
from ..geometry.solids import Solid

Shutter = Literal["timber", "framed", "flat", "one side"]
SHUTTERS: tuple[Shutter, ...] = ("timber", "framed", "flat", "one side")
UP = np.array([0.0, 0.0, 1.0])


def cut_short(solid: Solid, share: float) -> Mesh:
    """A wall or column up to that share of its height, and anything else along that share of its length."""
    axis = UP if solid.is_upright else solid.axes[1 + solid.size[1:].argmax()]
    along = solid.mesh.vertices @ axis
    beyond = (along - along.min() - share * np.ptp(along)).clip(min=0)
    kept = ~np.all(beyond[solid.mesh.faces] > 0, axis=1) | (solid.mesh.normals @ axis > 0.9)
    return Mesh(solid.mesh.vertices - beyond[:, None] * axis, solid.mesh.faces[kept])


def out_of_place(solid: Solid, shift: float = 0.0, lean: float = 0.0, twist: float = 0.0) -> Mesh:
    """Moved across its main faces: all of it by `shift`, its top by `lean`, and each end by `twist`."""
    vertices = solid.mesh.vertices
    up = (vertices[:, 2] - vertices[:, 2].min()) / solid.height
    along = vertices @ np.cross(solid.axes[0], UP)
    along = 2 * (along - along.min()) / max(np.ptp(along), 1e-9) - 1
    return Mesh(vertices + np.outer(shift + lean * up + twist * along, solid.axes[0]), solid.mesh.faces)


def shutters(solid: Solid, kind: Shutter, rng: Generator) -> Mesh:
    """The formwork of a wall or column."""
    frame, (low, high) = _frame(solid, np.cross(solid.axes[0], UP))
    board = rng.uniform(0.05, 0.12) if kind == "flat" else rng.uniform(0.018, 0.027)
    top, spacing = high[2] + rng.uniform(0, 0.2), rng.uniform(0.3, 0.6)
    parts = Builder(FORMWORK)
    sides = [(low[1], -1), (high[1], 1)]
    for face, way in [sides[rng.integers(2)]] if kind == "one side" else sides:
        back = face + way * board
        parts.box(low[0], high[0], face, back, low[2], top)
        if kind != "flat":
            for x in _spaced(low[0] + 0.03, high[0] - 0.03, spacing):
                parts.box(x - 0.025, x + 0.025, back, back + way * 0.1, low[2], top)
            back += way * 0.1
        for z in _spaced(low[2] + 0.3, top - 0.3, spacing if kind == "framed" else 1.0):
            parts.box(low[0], high[0], back, back + way * (-0.1 if kind == "framed" else 0.08), z, z + 0.08)
        for x in _spaced(low[0] + 0.15, high[0] - 0.15, 1.8):
            parts.tube((x, back, 0.25 * low[2] + 0.75 * top), (x, back + way * 1.3, low[2]), 0.07)
    if high[0] - low[0] < 1 or rng.random() < 0.5:
        for x, way in [(low[0], -1), (high[0], 1)]:
            parts.box(x, x + way * board, low[1], high[1], low[2], top)
    return _placed(parts, frame)


def deck(solid: Solid, floor: float, rng: Generator, has_joists: bool = True) -> Mesh:
    """The plywood on which a slab will be cast, on props that stand at the level `floor`."""
    frame, (low, high) = _frame(solid, solid.axes[1])
    parts, level = Builder(FORMWORK), low[2] - 0.021
    parts.box(low[0], high[0], low[1], high[1], level, low[2])
    if has_joists:
        for x in _spaced(low[0] + 0.1, high[0] - 0.1, rng.uniform(0.4, 0.6)):
            parts.box(x - 0.04, x + 0.04, low[1], high[1], level - 0.2, level)
        level -= 0.2
    spacing = rng.uniform(1.2, 2.0)
    for y in _spaced(low[1] + 0.5, high[1] - 0.5, spacing):
        if has_joists:
            parts.box(low[0], high[0], y - 0.04, y + 0.04, level - 0.2, level)
        for x in _spaced(low[0] + 0.5, high[0] - 0.5, spacing):
            parts.tube((x, y, floor), (x, y, level), 0.06)
    if rng.random() < 0.5:
        for x, y, way in [(low[0], low[1], -0.021), (high[0], high[1], 0.021)]:
            parts.box(x, x + way, low[1], high[1], low[2], high[2])
            parts.box(low[0], high[0], y, y + way, low[2], high[2])
    return _placed(parts, frame)


def _frame(solid: Solid, along: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Level axes with the first `along`, and the solid's bounds in them."""
    along = along * [1, 1, 0] / np.hypot(*along[:2])
    frame = np.array([along, np.cross(UP, along), UP])
    return frame, Mesh(solid.mesh.vertices @ frame.T, solid.mesh.faces).bounds


def _spaced(start: float, end: float, spacing: float) -> np.ndarray:
    return np.linspace(start, end, max(2, round((end - start) / spacing) + 1))


def _placed(parts: Builder, frame: np.ndarray) -> Mesh:
    return Mesh.of_triangles(parts.shape().triangles @ frame)
