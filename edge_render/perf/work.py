"""The work in a frame, from its settings and the volume's profile. Models of our renderers see only this."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..camera import Camera
from ..ray_field import SPARSE_FROM
from .profiles import EDGE_MAGNIFICATIONS, MAP_SIDE, Profile, RayRung, Rung, SurfaceRung
from .space import Parameter, Rows, Space, row_count, take

RUN_STEPS = 20  # as in shaders/raycast.frag
BUSY_RAYS = 4096
# Counts of things that each take about the same time, and so add up to most of a frame's.
RAY_TERMS = ["frames", "pixels", "rays", "samples", "stretches", "leaps", "filled", "sparse"]
RAY_TERMS += ["spread samples", "edge samples", "lone samples"]
SURFACE_TERMS = ["frames", "pixels", "rows", "triangles", "shown", "drawn", "fragments"]
# What explains the rest: caches, idle threads and the like.
RAY_INPUTS = [
    "samples",
    "covered",
    "steps a ray",
    "bytes",
    "magnified",
    "stride",
    "edges",
    "sparse",
    "occupancy",
    "voxel bytes",
]
SURFACE_INPUTS = ["triangles", "covered", "pixels", "magnified", "share shown", "depth", "layers"]


def work_space(has_surfaces: bool, one_volume: bool, llvmpipe: bool) -> Space:
    names = [*(SURFACE_INPUTS if has_surfaces else RAY_INPUTS), "along x", "along y", "along z"]
    names += ["zoom", "towards x", "towards y", "towards z"] if one_volume else []
    generated = [("tile_offsets", ["width", "height"])] if llvmpipe else []
    names += ["width", "height"] if llvmpipe else []
    return Space([Parameter(name, "float") for name in names], generated)


def work_of(profile: Profile, rows: Rows, orthographic: bool) -> Rows:
    """`rows` with their work beside them. A grid between two rungs is scaled from the nearer."""
    grids = np.log([max(rung.size) for rung in profile])
    nearest = np.abs(np.log(rows["grid"])[:, None] - grids).argmin(axis=1)
    layers = rows["layers"].round().astype(int) if "layers" in rows else nearest * 0
    views = zip(
        nearest.tolist(), layers.tolist(), rows["azimuth"].tolist(), rows["elevation"].tolist(), strict=True
    )
    groups = defaultdict(list)
    for row, view in enumerate(views):
        groups[view].append(row)
    work: Rows = defaultdict(lambda: np.empty(row_count(rows)))
    for (index, count, azimuth, elevation), chosen in groups.items():
        rung, part = profile[index], take(rows, chosen)
        camera = Camera(azimuth, elevation, orthographic=orthographic)
        columns, sums = _seen(rung, camera, count, part)
        columns["magnified"] = magnification(
            profile[-1], part["grid"], part["zoom"], np.minimum(part["width"], part["height"])
        )
        if isinstance(rung, RayRung):
            columns |= _ray_work(rung, part, columns, sums)
        else:
            counts = [1 + sum(other.triangles[:count]) for other in profile if isinstance(other, SurfaceRung)]
            triangles = np.exp(np.interp(np.log(part["grid"]), grids, np.log(counts)))
            columns |= _surface_work(rung, part, columns, sums, triangles, counts[index])
        for name, column in columns.items():
            work[name][chosen] = column
    return rows | work


def magnification(
    finest: Rung, grid: np.ndarray, zoom: np.ndarray | float, side: np.ndarray | int
) -> np.ndarray:
    """Pixels a voxel, just as the ray caster works them out. `side` is the picture's shorter one."""
    sides = np.maximum(2, np.round(np.multiply.outer(grid / max(finest.size), finest.size)))
    return zoom * side * (finest.spacing * finest.size / sides).min(axis=-1) / (2 * finest.bounding_sphere[1])


@lru_cache(1024)
def _summed_map(rung: RayRung | SurfaceRung, camera: Camera, layers: int) -> tuple[np.ndarray, np.ndarray]:
    outline, maps = rung.work_map(camera, layers)
    sums = np.zeros((len(maps), MAP_SIDE + 1, MAP_SIDE + 1))
    sums[:, 1:, 1:] = maps.cumsum(axis=1).cumsum(axis=2)
    return outline, sums * np.prod((outline[1] - outline[0]) / MAP_SIDE)


def _seen(rung: RayRung | SurfaceRung, camera: Camera, layers: int, rows: Rows) -> tuple[Rows, np.ndarray]:
    """What both methods share, and the map's integral over the part that is in the picture."""
    outline, sums = _summed_map(rung, camera, layers)
    size = np.array([rows["width"], rows["height"]])
    scale = rows["zoom"] * size.min(axis=0) / 2  # pixels in a unit of the map
    middle = np.array([rows["pan x"], rows["pan y"]])
    start, extent = outline[0, :, None], (outline[1] - outline[0])[:, None]
    low, high = (((middle + sign * size / 2 / scale - start) / extent).clip(0, 1) for sign in (-1, 1))
    # The share of each line of the summed map in its difference across the picture.
    lines = np.arange(MAP_SIDE + 1)
    before, after = ((1 - np.abs(end[..., None] * MAP_SIDE - lines)).clip(0) for end in (low, high))
    across, down = after - before
    towards = np.linalg.solve(rung.affine[:3, :3], camera.toward_eye)
    towards /= np.linalg.norm(towards)
    columns = {
        "frames": scale * 0 + 1,
        "pixels": size.prod(axis=0),
        "covered": 1 + ((high - low) * extent).prod(axis=0) * scale**2,
        "scale": scale,
        **{f"towards {axis}": scale * 0 + part for axis, part in zip("xyz", towards, strict=True)},
        **{f"along {axis}": scale * 0 + abs(part) - 0.5 for axis, part in zip("xyz", towards, strict=True)},
    }
    return columns, ((down @ sums) * across).sum(axis=-1).clip(0)


def _ray_work(rung: RayRung, rows: Rows, seen: Rows, sums: np.ndarray) -> Rows:
    sampled, stretches, leapt, onwards = sums * seen["scale"] ** 2
    step, finer = rows["step"], rows["grid"] / max(rung.size)
    is_sparse = seen["magnified"] >= SPARSE_FROM
    edges = np.interp(np.log(seen["magnified"]), np.log(EDGE_MAGNIFICATIONS), rung.edges)
    cast = np.where(is_sparse, 0.25 + edges, 1)
    # A ray samples on to the end of its run, unless the box ends first.
    spare = (onwards - sampled).clip(0) / step + 1e-9
    steps = 1 + sampled / step + 1 / (1 / spare + 1 / (stretches * RUN_STEPS / 2 + 1e-9))
    voxel = rung.spacing.prod() ** (1 / 3) / finer / rung.voxel_length
    stored = math.prod(rung.size) * finer**3 * rung.voxel_bytes
    return {
        "rays": seen["covered"] * cast,
        "samples": steps * cast,
        "stretches": stretches * cast,
        "leaps": leapt / np.maximum(8 * voxel, step) * cast,
        "filled": seen["covered"] * is_sparse,
        # Rays that lie far apart share few cache lines.
        "spread samples": steps * cast * np.minimum(1 / seen["magnified"], 4) * stored / (stored + 2**22),
        "edge samples": steps * edges * is_sparse,
        # A small picture leaves some of a device idle.
        "lone samples": steps * cast / (1 + seen["covered"] * cast / BUSY_RAYS),
        "steps a ray": 1 + steps / seen["covered"],
        "bytes": stored,
        "stride": step / voxel,
        "edges": edges * is_sparse,
        "sparse": is_sparse * 1.0,
        "occupancy": (sampled + 1) / (sampled + leapt + 1),
        "voxel bytes": step * 0 + rung.voxel_bytes - 1,
    }


def _surface_work(
    rung: SurfaceRung, rows: Rows, seen: Rows, sums: np.ndarray, triangles: np.ndarray, on_rung: int
) -> Rows:
    shown, fragments = 1 + sums[0] * triangles / on_rung, sums[1] * seen["scale"] ** 2
    return {
        "rows": (rows["grid"] / max(rung.size)) ** 2 * rung.size[1] * rung.size[2],
        "triangles": triangles,
        "shown": shown,
        "drawn": shown * -np.expm1(-fragments / shown),  # one smaller than a pixel may cover none
        "fragments": fragments,
        "share shown": (shown / triangles).clip(0, 1) - 0.5,
        "depth": 0.1 + fragments / seen["covered"],
    }


@dataclass(frozen=True, eq=False)
class Trend:
    """Milliseconds for one of each of `terms`."""

    terms: list[str]
    costs: np.ndarray

    def __call__(self, work: Rows) -> np.ndarray:
        return np.column_stack([work[name] for name in self.terms]) @ self.costs + 1e-3


def fit_trend(terms: list[str], work: Rows, times: np.ndarray, earlier: Trend | None = None) -> Trend:
    """The costs, none negative, with the least relative error. They stay in the proportions of `earlier`
    where the measurements do not say otherwise."""
    from scipy.optimize import nnls

    counts = np.column_stack([work[name] for name in terms])
    scales = (counts / times[:, None]).mean(axis=0) + 1e-30
    expected = earlier.costs * np.median(times / earlier(work)) * scales if earlier else np.zeros(len(terms))
    pull = np.eye(len(terms)) * (0.7 if earlier else 0.01)
    norms, costs = times, expected
    for _ in range(4):  # a frame that something else held up counts for less each time
        shares = counts / scales / norms[:, None]
        costs = nnls(np.vstack([shares, pull]), np.append(times / norms, pull @ expected))[0]
        fitted = counts / scales @ costs + 1e-3
        norms = np.sqrt(times * fitted * np.maximum(np.abs(np.log(fitted / times)) / 0.15, 1))
    return Trend(terms, costs / scales)
