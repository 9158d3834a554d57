"""The 256 cases of marching cubes, derived from the cube itself.

Corner c lies at x = c & 1, y = c >> 1 & 1, z = c >> 2. An edge is its lower corner + 8 * its axis.
On each face, contour segments cut off the runs of inside corners. That depends on the face alone, so
the two cells that share it agree and the surface is closed. The segments join into loops, and each
loop is cut into triangles.
"""

import itertools
from collections.abc import Iterator
from functools import cache

import numpy as np

MAX_TRIANGLES = 5

Triangle = tuple[int, int, int]


def _edge(corner: int, other: int) -> int:
    return min(corner, other) + 8 * ((corner ^ other).bit_length() - 1)


def _faces() -> Iterator[list[int]]:
    """The corners of each face, anticlockwise as seen from outside."""
    for axis, side in itertools.product(range(3), range(2)):
        across, up = 1 << (axis + 1) % 3, 1 << (axis + 2) % 3
        corners = [side << axis | offset for offset in (0, across, across | up, up)]
        yield corners if side else corners[::-1]


FACES = list(_faces())
FACE_EDGES = [{_edge(face[i - 1], face[i]) for i in range(4)} for face in FACES]


def _loops(case: int) -> Iterator[list[int]]:
    following = {}
    for face in FACES:
        inside = [case >> corner & 1 for corner in face]
        for first in range(4):
            if inside[first] and not inside[first - 1]:
                after = next(i % 4 for i in range(first, first + 4) if not inside[i % 4])
                following[_edge(face[first - 1], face[first])] = _edge(face[after - 1], face[after])
    while following:
        loop = [min(following)]
        while (edge := following.pop(loop[-1])) != loop[0]:
            loop.append(edge)
        yield loop


def _triangulations(loop: list[int]) -> Iterator[list[Triangle]]:
    if len(loop) < 3:
        yield []
    for apex in range(1, len(loop) - 1):
        for left, right in itertools.product(_triangulations(loop[: apex + 1]), _triangulations(loop[apex:])):
            yield [*left, (loop[0], loop[apex], loop[-1]), *right]


@cache
def _sides_in_faces(triangle: Triangle) -> int:
    return sum(
        len(face.intersection(triangle)) * (len(face.intersection(triangle)) - 1) // 2 for face in FACE_EDGES
    )


@cache
def _area(triangle: Triangle) -> float:
    a, b, c = (
        np.array([(edge >> axis & 1) + (edge >> 3 == axis) / 2 for axis in range(3)]) for edge in triangle
    )
    u, v = b - a, c - a
    return float(np.sqrt((u @ u) * (v @ v) - (u @ v) ** 2)) / 2


def triangles_of(case: int) -> list[Triangle]:
    """Anticlockwise as seen from outside, where the values are below the level."""

    def cost(triangles: list[Triangle]) -> tuple[int, float]:
        # A diagonal that lies in a face could be chosen by the next cell too, and then has four triangles.
        return sum(map(_sides_in_faces, triangles)), round(sum(map(_area, triangles)), 6)

    return [triangle for loop in _loops(case) for triangle in min(_triangulations(loop), key=cost)]


@cache
def case_table() -> np.ndarray:
    """A row for each case: its number of triangles, then each triangle's edges, a byte each."""
    table = np.zeros((256, 1 + MAX_TRIANGLES), np.uint32)
    for case in range(256):
        packed = [a | b << 8 | c << 16 for a, b, c in triangles_of(case)]
        table[case, : 1 + len(packed)] = len(packed), *packed
    return table
