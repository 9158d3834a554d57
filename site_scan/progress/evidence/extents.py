"""How far an element's points show that it has been built."""

import numpy as np

from ..geometry.meshes import Mesh
from ..geometry.solids import Solid
from .matching import Claim

SPAN = 0.88
THICK = 0.65
SLICES = 20
WEAK, FULL = 0.14, 0.45  # of the surface that a well-scanned slice has points on
WANTING = 0.16  # of its height or length, the most that may be out of sight at one end
WANTING_ACROSS = 0.35  # a floor is seldom stopped along its length
RIM = 0.15


def growth_axes(solid: Solid) -> list[int]:
    """A wall or column is raised, and a floor laid from any side. Nothing else is built by degrees."""
    if solid.is_upright:
        return [int(np.abs(solid.axes[:, 2]).argmax())]
    return [1, 2] if solid.size[0] < THICK < solid.size[1:].min() else []


def wanting(solid: Solid, axis: int) -> float:
    is_across = not solid.is_upright and solid.size[axis] < solid.size[1:].max()
    return WANTING_ACROSS if is_across else WANTING


def body_of(solid: Solid, core: Claim, areas: np.ndarray) -> tuple[Claim, dict[int, Claim]]:
    """Its points without strays and strips that lie apart, and their rim on each side that they miss.

    A neighbour's end, or the edge of the floor above, lies in the face of an unfinished wall.
    """
    kept, rims = np.ones(len(core), bool), {}
    for axis in growth_axes(solid) if len(core) else ():
        along, surface = (
            solid.local(points)[:, axis] / solid.size[axis] + 0.5 for points in (core.feet, solid.samples[0])
        )
        start, end = _filled(along, areas, surface)
        for side, outwards, bound in [(axis, along, end), (axis + 3, 1 - along, 1 - start)]:
            is_foot = solid.is_upright and (solid.axes[axis, 2] > 0) != (side == axis)
            body = kept & (outwards <= bound)
            if is_foot or not body.any():
                continue
            reach = np.quantile(outwards[body], 0.99, weights=areas[body] + 1e-9, method="inverted_cdf")
            if reach < 1 - wanting(solid, axis):
                kept = body
                rims[side] = core[body & (outwards > reach - RIM / solid.size[axis])]
    return core[kept], rims


def _filled(along: np.ndarray, areas: np.ndarray, surface: np.ndarray) -> tuple[float, float]:
    """The stretch in which the slices that have points outweigh those that have next to none."""
    # A scan line may be further from the next than a slice is thick.
    found, whole = (
        np.convolve(_sliced(places, weights), [0.25, 0.5, 0.25], "same")
        for places, weights in [(along, areas), (surface, None)]
    )
    fill = found / whole.clip(min=1)
    fill /= max(np.quantile(fill, 0.85), fill.max() / 4, 1e-9)
    # The tip of a gable has too little surface to count either way.
    gains = (fill.clip(max=FULL) - WEAK) * (whole > 0.15 * whole.mean()) + 1e-6
    totals = np.append(0, np.cumsum(gains))
    start, end = divmod(int(np.triu(totals - totals[:, None]).argmax()), SLICES + 1)
    return start / SLICES, end / SLICES


def _sliced(places: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    return np.bincount((SLICES * places).astype(int).clip(0, SLICES - 1), weights, SLICES)


def _extent(solid: Solid, core: Claim) -> np.ndarray:
    return np.quantile(solid.local(core.few(3000).feet), [0.003, 0.997], axis=0)


def falls_short(solid: Solid, core: Claim) -> np.ndarray:
    return (np.ptp(_extent(solid, core), axis=0) < SPAN * solid.size - 0.05) & (solid.size > THICK)


def is_cut_short(solid: Solid, core: Claim, area: float) -> bool:
    """Whether its points fill it up to a straight edge, and end there."""
    filled = np.prod(np.ptp(_extent(solid, core), axis=0)[1:])
    return bool(falls_short(solid, core).any() and area > 0.6 * filled)


def cut_back(mesh: Mesh, solid: Solid, core: Claim) -> Mesh:
    local = solid.local(mesh.vertices)
    local = np.where(falls_short(solid, core), local.clip(*_extent(solid, core)), local)
    return Mesh(solid.centre + local @ solid.axes, mesh.faces)


def as_deck(mesh: Mesh, solid: Solid, core: Claim) -> Mesh:
    """A floor with points in its soffit alone is flattened to that: it may be a deck seen from above."""
    is_level = solid.is_sheet and abs(solid.axes[0, 2]) > 0.99
    if not (is_level and len(core)) or np.mean(core.normals[:, 2] < -0.9) < 0.9:
        return mesh
    vertices = mesh.vertices.copy()
    vertices[:, 2] = vertices[:, 2].clip(max=mesh.bounds[0, 2] + 0.01)
    return Mesh(vertices, mesh.faces)
