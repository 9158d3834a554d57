"""A plan of each storey, as outlines for SVG."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely

from ..geometry.meshes import Mesh
from ..geometry.poses import apply, pose
from ..results import ElementResult

WIDTH, MARGIN = 1000, 30
MAX_FACES = 2000  # an element with more is drawn by its hull
SCALE_BARS = (0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)


@dataclass(frozen=True)
class Outline:
    row: ElementResult
    path: str
    is_broad: bool  # a floor or a roof, which must not hide the walls
    centre: tuple[int, int]


@dataclass(frozen=True)
class Plan:
    storey: str
    height: int
    outlines: list[Outline]
    bar_metres: float
    bar_length: int


def storey_plans(rows: list[ElementResult], meshes: list[Mesh], heading: float) -> list[Plan]:
    """From the lowest up, at one scale, turned so that the walls at `heading` run across the page."""
    turned = [Mesh(apply(pose(-heading), mesh.vertices) * [1, -1, 1], mesh.faces) for mesh in meshes]
    low, high = Mesh.joined(turned).bounds[:, :2]
    scale = (WIDTH - 2 * MARGIN) / max((high - low).max(), 0.1)
    height = round((high - low)[1] * scale) + 3 * MARGIN
    metres = max((one for one in SCALE_BARS if one * scale < WIDTH / 4), default=SCALE_BARS[0])
    storeys: dict[str, list[tuple[float, Outline]]] = {}
    for row, mesh in sorted(zip(rows, turned, strict=True), key=lambda pair: pair[1].bounds[0, 2]):
        shape = _footprint((mesh.vertices[:, :2] - low) * scale + MARGIN, mesh.faces)
        is_broad = shape.area > 0.4 * scale * shape.length
        centre = (mesh.bounds.mean(axis=0)[:2] - low) * scale + MARGIN
        outline = Outline(row, _path(shape), is_broad, (round(centre[0]), round(centre[1])))
        storeys.setdefault(row.storey or "No storey", []).append((shape.area, outline))
    # The small are drawn last, so that a window shows in its wall.
    return [
        Plan(
            name,
            height,
            [one for _, one in sorted(drawn, key=lambda pair: -pair[0])],
            metres,
            round(metres * scale),
        )
        for name, drawn in storeys.items()
    ]


def _footprint(corners: np.ndarray, faces: np.ndarray) -> Any:
    hull = shapely.convex_hull(shapely.multipoints(corners))
    if len(faces) <= 12 or len(faces) > MAX_FACES:
        return hull
    triangles = np.asarray(shapely.polygons(corners[faces]))
    union = shapely.union_all(triangles[shapely.area(triangles) > 1e-3], grid_size=0.05)
    return hull if union.is_empty else shapely.simplify(union, 0.2)


def _path(shape: Any) -> str:
    rings = shapely.get_rings(shapely.get_parts(shape))
    return "".join(
        "M" + " ".join(f"{x:.1f},{y:.1f}" for x, y in shapely.get_coordinates(ring)) + "Z"
        for ring in (rings if len(rings) else [shape])
    )
