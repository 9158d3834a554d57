"""Iso-surface meshes, and their export."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..common.errors import EdgesmithError, needs_extra
from ..common.ply import write_ply
from .colours import Colour

MESH_FORMATS = ("ply", "obj", "stl", "glb")
PLY_BATCH = 2**16
PLY_VERTEX = np.dtype(
    [(name, "<f4") for name in ("x", "y", "z", "nx", "ny", "nz")]
    + [(name, "u1") for name in ("red", "green", "blue", "alpha")]
)


@dataclass(frozen=True, eq=False)
class Mesh:
    """A closed surface in the voxel coordinates of the grid that it came from."""

    points: np.ndarray  # (n, 3)
    normals: np.ndarray  # (n, 3), of unit length, in the world, towards lower values
    faces: np.ndarray  # (m, 3)
    cells: np.ndarray  # (m,): the cell of each face, counted x first in the grid with a border around it
    affine: np.ndarray

    @property
    def world_points(self) -> np.ndarray:
        return self.points @ self.affine[:3, :3].T + self.affine[:3, 3]

    @property
    def world_faces(self) -> np.ndarray:
        """Anticlockwise from outside, in a mirrored grid too."""
        return self.faces if np.linalg.det(self.affine) > 0 else self.faces[:, ::-1]


def joined_faces(meshes: Sequence[Mesh], faces: Sequence[np.ndarray]) -> np.ndarray:
    """The faces of several meshes, numbered for their points placed end to end."""
    starts = np.cumsum([0, *(len(mesh.points) for mesh in meshes[:-1])], dtype=np.uint32)
    return np.concatenate([part + start for part, start in zip(faces, starts, strict=True)])


def vertex_colours(meshes: Sequence[Mesh], rgba: Sequence[tuple[*Colour, float]]) -> np.ndarray:
    colours = np.round(np.multiply(rgba, 255)).astype(np.uint8)
    return np.repeat(colours, [len(mesh.points) for mesh in meshes], axis=0)


def mesh_format(path: Path) -> str:
    kind = path.suffix.lower().lstrip(".")
    if kind not in MESH_FORMATS:
        raise EdgesmithError(f"{path} is not a kind of mesh file.", f"End it in .{', .'.join(MESH_FORMATS)}.")
    return kind


def mesh_bytes(meshes: Sequence[Mesh], rgba: Sequence[tuple[*Colour, float]], kind: str) -> bytes:
    """All layers in one file, in world coordinates."""
    if kind == "ply":
        return _ply_bytes(meshes, rgba)
    with needs_extra("render"):
        import trimesh

    joined = trimesh.Trimesh(
        np.concatenate([mesh.world_points for mesh in meshes]),
        joined_faces(meshes, [mesh.world_faces for mesh in meshes]),
        vertex_normals=np.concatenate([mesh.normals for mesh in meshes]),
        vertex_colors=vertex_colours(meshes, rgba),
        process=False,
    )
    content = joined.export(file_type=kind)
    assert isinstance(content, str | bytes)
    return content.encode() if isinstance(content, str) else content


def _ply_bytes(meshes: Sequence[Mesh], rgba: Sequence[tuple[*Colour, float]]) -> bytes:
    def vertices() -> Iterator[np.ndarray]:
        yield np.empty(0, PLY_VERTEX)  # names the fields, even of an empty surface
        for mesh, colour in zip(meshes, rgba, strict=True):
            for part in _batches(len(mesh.points)):
                batch = replace(mesh, points=mesh.points[part])
                fields = [*batch.world_points.T, *mesh.normals[part].T, *vertex_colours([batch], [colour]).T]
                yield np.rec.fromarrays(fields, dtype=PLY_VERTEX)

    firsts = np.cumsum([0, *(len(mesh.points) for mesh in meshes)]).tolist()
    faces = (
        mesh.world_faces[part] + first
        for mesh, first in zip(meshes, firsts[:-1], strict=True)
        for part in _batches(len(mesh.faces))
    )
    content = io.BytesIO()
    write_ply(content, firsts[-1], vertices(), sum(len(mesh.faces) for mesh in meshes), faces)
    return content.getvalue()


def _batches(count: int) -> list[slice]:
    return [slice(start, start + PLY_BATCH) for start in range(0, count, PLY_BATCH)]
