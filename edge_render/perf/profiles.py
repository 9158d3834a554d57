"""What a volume asks of a renderer, on each of a few grids. Nothing here needs a device.

A zoom or a pan only chooses a part of what the camera sees at zoom 1. So each direction needs one coarse
map of the work across that picture, and a frame's work is the sum over a rectangle of the map.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..camera import Camera
from ..empty_space import BLOCK
from ..ray_field import EDGE_TOLERANCE, RayField
from ..scene import Scene
from ..transfer import TABLE_SIDE
from ..volume import Placed, Volume

MAP_SIDE, MAP_DEPTH = 32, 40  # rays across a map, and samples along each
KEPT_BLOCKS = 48  # along each axis
CROSSINGS = 3000  # kept of each level
OPAQUE_DEPTH = -np.log(0.005)  # where shaders/raycast.frag stops a ray
EDGE_MAGNIFICATIONS = np.array([2.5, 5, 10, 20, 40])  # pixels a voxel
EDGE_TRIALS = 60  # along each axis
BYTES_A_TRIANGLE = 46

WorkMap = tuple[np.ndarray, np.ndarray]  # its corners in the picture at zoom 1, and [quantity, y, x]


@dataclass(frozen=True, eq=False)
class Rung(Placed):
    """A volume on one grid."""

    sides: list[int]
    affine: np.ndarray
    box: np.ndarray  # the corners, in voxels, of what shows
    memory_bytes: int

    @property
    def size(self) -> tuple[int, int, int]:
        width, height, depth = self.sides
        return width, height, depth

    def _outline(self, clip_from_voxel: np.ndarray) -> np.ndarray:
        corners = np.array(list(itertools.product(*self.box.T, [1]))) @ clip_from_voxel.T
        places = corners[:, :2] / corners[:, 3:]
        return np.array([places.min(axis=0), places.max(axis=0) + 1e-6])


@dataclass(frozen=True, eq=False)
class RayRung(Rung):
    extinction: np.ndarray  # of some of the blocks, [z, y, x]; negative where rays leap
    edges: np.ndarray  # the share of tiles that are cast in full, at each of EDGE_MAGNIFICATIONS
    voxel_length: float  # the unit of steps, in the world
    voxel_bytes: int

    def work_map(self, camera: Camera, _: int) -> WorkMap:
        """For each ray: the length that it samples, the stretches that this is in, the length that it
        leaps over, and the length from its first sample to the far side."""
        clip_from_voxel = camera.clip_from_voxel(self, (1, 1))
        outline = self._outline(clip_from_voxel)
        x, y = np.meshgrid(*np.linspace(outline[0], outline[1], 2 * MAP_SIDE + 1)[1::2].T)
        ends = np.stack([[x, y, x * 0 + depth, x * 0 + 1] for depth in (-1, 1)]).reshape(2, 4, -1)
        ends = np.linalg.inv(clip_from_voxel) @ ends
        near, far = ends[:, :3] / ends[:, 3:]
        along = np.where(np.abs(far - near) < 1e-9, 1e-9, far - near)
        walls = (self.box[:, :, None] - near) / along
        enter, leave = walls.min(axis=0).max(axis=0), walls.max(axis=0).min(axis=0)
        inside = (leave - enter).clip(0)
        pace = inside * np.linalg.norm(self.affine[:3, :3] @ along, axis=0) / self.voxel_length / MAP_DEPTH

        shares = ((np.arange(MAP_DEPTH, dtype=np.float32) + 0.5) / MAP_DEPTH)[:, None]
        index = np.zeros((MAP_DEPTH, len(pace)), np.int32)
        for axis, count in zip((2, 1, 0), self.extinction.shape, strict=True):
            scale = count / (-(-self.size[axis] // BLOCK) * BLOCK)
            first, span = (near[axis] + enter * along[axis]) * scale, inside * along[axis] * scale
            places = first.astype(np.float32) + shares * span.astype(np.float32)
            index = index * count + places.clip(0, count - 1).astype(np.int32)
        extinction = self.extinction.take(index)
        depth = extinction.clip(0) * pace.astype(np.float32)
        alive = (np.cumsum(depth, axis=0) - depth / 2 < OPAQUE_DEPTH) & (inside > 0)
        sampled = alive & (extinction >= 0)
        sampled[0] |= (extinction[0] >= 0) & (inside > 0)
        stretches = sampled[0] + (sampled[1:] & ~sampled[:-1]).sum(axis=0)
        onwards = np.where(stretches, MAP_DEPTH - sampled.argmax(axis=0), 0)
        maps = [sampled.sum(axis=0) * pace, stretches, (alive & ~sampled).sum(axis=0) * pace, onwards * pace]
        return outline, np.reshape(maps, (-1, MAP_SIDE, MAP_SIDE))


@dataclass(frozen=True, eq=False)
class SurfaceRung(Rung):
    triangles: list[int]  # of each level
    points: list[np.ndarray]  # some of each level's vertices
    areas: list[np.ndarray]  # the normal times the area that each stands for, in the world

    def work_map(self, camera: Camera, layers: int) -> WorkMap:
        """For each unit of the picture's area: the triangles in it, and the layers of them."""
        clip_from_voxel = camera.clip_from_voxel(self, (1, 1))
        outline = self._outline(clip_from_voxel)
        points = np.concatenate(self.points[:layers]) @ clip_from_voxel[:, :3].T + clip_from_voxel[:, 3]
        cells = (points[:, :2] / points[:, 3:] - outline[0]) / (outline[1] - outline[0]) * MAP_SIDE
        index = cells.clip(0, MAP_SIDE - 1).astype(int) @ [1, MAP_SIDE]
        kept = [len(level) for level in self.points[:layers]]
        triangles = np.repeat(np.divide(self.triangles[:layers], np.maximum(kept, 1)), kept)
        facing = (
            np.abs(np.concatenate(self.areas[:layers]) @ camera.toward_eye) / self.bounding_sphere[1] ** 2
        )
        maps = [np.bincount(index, weights, MAP_SIDE**2) for weights in (triangles, facing)]
        cell_area = np.prod((outline[1] - outline[0]) / MAP_SIDE)
        return outline, np.reshape(maps, (-1, MAP_SIDE, MAP_SIDE)) / cell_area


Profile = list[RayRung] | list[SurfaceRung]  # by rising grid


def profile_of(scene: Scene, volume: Volume, grids: Sequence[int]) -> Profile:
    if scene.levels:
        levels = [layer.level for layer in scene.layers(volume)]
        return [_surface_rung(volume.resampled(grid), levels, volume.background) for grid in grids]
    transfer = scene.transfer_function(volume)
    return [_ray_rung(RayField(volume, transfer, grid, scene.mip)) for grid in grids]


def _ray_rung(field: RayField) -> RayRung:
    volume, table = field.volume, field.table(1)
    blocks = [
        ((np.arange(kept := min(count, KEPT_BLOCKS)) + 0.5) * count / kept).astype(int)
        for count in field.visible.shape
    ]
    opacity = table[np.arange(TABLE_SIDE), np.arange(TABLE_SIDE), 3].astype(float)
    by_entry = -np.log1p(-opacity.clip(0, 1 - 1e-6))
    if field.mip:  # such a ray stops only at the table's last entry
        by_entry = np.where(np.arange(TABLE_SIDE) == TABLE_SIDE - 1, OPAQUE_DEPTH, 0)
    extinction = np.zeros([len(part) for part in blocks])
    for offsets in ((1, 1, 1), (1, 3, 3), (3, 1, 3), (3, 3, 1)):
        places = [
            (part * BLOCK + offset).clip(0, side - 1)
            for part, offset, side in zip(blocks, offsets, volume.voxels.shape, strict=True)
        ]
        extinction += by_entry[field.entries(volume.voxels[np.ix_(*places)])] / 4
    voxel_bytes = 1 if field.is_bytes else 2
    return RayRung(
        sides=list(volume.size),
        affine=volume.affine,
        box=np.array(field.box, float),
        memory_bytes=volume.voxels.size * voxel_bytes + field.visible.size + table.nbytes,
        extinction=np.where(field.visible[np.ix_(*blocks)], extinction, -1).astype(np.float32),
        edges=_edge_shares(field),
        voxel_length=field.voxel_length,
        voxel_bytes=voxel_bytes,
    )


def _edge_shares(field: RayField) -> np.ndarray:
    """Cast three neighbouring rays along the grid's axes here and there, as shaders/edges.frag sees them."""
    random, volume = np.random.default_rng(0), field.volume
    rough, total = np.zeros(len(EDGE_MAGNIFICATIONS)), 1e-9
    for axis in range(3):
        voxels = np.moveaxis(volume.voxels, axis, -1)
        work = np.moveaxis(field.visible, axis, -1).sum(axis=-1) * float(volume.spacing[2 - axis])
        if not work.any():
            break
        columns = np.unravel_index(
            random.choice(work.size, EDGE_TRIALS, p=work.ravel() / work.sum()), work.shape
        )
        row, start = ((part + random.random(EDGE_TRIALS)) * BLOCK for part in columns)
        # [magnification, ray, trial]
        places = start + np.multiply.outer(2 / EDGE_MAGNIFICATIONS, [-1, 0, 1])[..., None]
        places = places.clip(0, voxels.shape[1] - 1.001)
        row, left = row.astype(int).clip(0, len(voxels) - 1), places.astype(int)
        share = (places - left)[..., None].astype(np.float32)
        entries = field.entries(voxels[row, left] * (1 - share) + voxels[row, left + 1] * share)
        table = field.table(float(volume.spacing[2 - axis]) / field.voxel_length)
        if field.mip:
            colours = table[0, entries.max(axis=-1)]
        else:
            pieces = table.reshape(-1, 4).take(entries[..., 1:] * TABLE_SIDE + entries[..., :-1], axis=0)
            clear = np.cumprod(1 - pieces[..., 3], axis=-1)
            colours = pieces[..., 0, :] + np.einsum("...i,...ic->...c", clear[..., :-1], pieces[..., 1:, :])
        bends = np.abs(colours[:, 0] + colours[:, 2] - 2 * colours[:, 1]).max(axis=-1)
        # A tile has six such triples and any one decides, so a near miss counts in part.
        rough += (bends / EDGE_TOLERANCE - 0.3).clip(0, 1).mean(axis=-1)
        total += 1
    return rough / total


def _surface_rung(volume: Volume, levels: list[float], outside: float) -> SurfaceRung:
    random = np.random.default_rng(0)
    padded = np.pad(volume.voxels, 2, constant_values=outside)
    strides = np.array(padded.strides) // padded.itemsize
    flat, to_world = padded.ravel(), np.linalg.inv(volume.affine[:3, :3])
    triangles, points, areas = [], [], []
    for level in levels:
        inside = flat >= level
        # Marching cubes puts a vertex on each edge that the surface crosses, and two triangles to a vertex.
        crossings = [np.flatnonzero(inside[stride:] != inside[:-stride]) for stride in strides]
        counts = [len(part) for part in crossings]
        chosen = random.choice(sum(counts), min(sum(counts), CROSSINGS), replace=False)
        starts, along = np.concatenate(crossings)[chosen], np.repeat(strides, counts)[chosen]
        around = np.stack([starts, starts + along])[..., None]
        # The normal comes from which neighbours are inside. Values mislead where a border closes the surface.
        ahead, behind = (inside.take(around + sign * strides[::-1], mode="clip") * 1.0 for sign in (1, -1))
        crossing = 2.0 * inside[starts + along, None] - 2.0 * inside[starts, None]
        gradient = np.where(along[:, None] == strides[::-1], crossing, (ahead - behind).sum(axis=0))
        # A unit of area crosses as many edges as its normal's components add up to.
        area = (
            gradient / np.abs(gradient).sum(axis=1, keepdims=True) @ to_world / abs(np.linalg.det(to_world))
        )
        triangles.append(2 * sum(counts))
        points.append(np.column_stack(np.unravel_index(starts, padded.shape)[::-1]).astype(np.float32) - 2)
        areas.append((area * sum(counts) / max(1, len(chosen))).astype(np.float32))
    every = np.concatenate(points)
    box = np.array([every.min(axis=0) - 1, every.max(axis=0) + 1], float) if len(every) else np.zeros((2, 3))
    return SurfaceRung(
        list(volume.size), volume.affine, box, BYTES_A_TRIANGLE * sum(triangles), triangles, points, areas
    )
