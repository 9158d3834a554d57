"""The user's meshes: a folder for each class.

meshes/container/skip.stl            one element
meshes/excavator/zx120/boom.dae      the files of a subfolder are the parts of one element
meshes/building/villa/roof.obj       a part that is named after a class belongs to that class
"""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...common.console import warn
from ...common.errors import EdgesmithError, needs_extra
from ...common.tables import fold
from ...models.pointnet.settings import MAX_CLASSES
from ..clouds.units import UNITS, metres_per
from .shapes import Shape

SUFFIXES = (".stl", ".ply", ".obj", ".dae", ".gltf", ".glb")
MAX_MESH_BYTES = 512 << 20
SMALLEST, LARGEST = 0.05, 150.0  # metres across
# Rows are where a mesh's x, y and z go, for each axis that may be up.
UPRIGHT = {"z": np.eye(3), "y": np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]]), "x": np.eye(3)[[2, 0, 1]]}


def load_meshes(
    folder: Path, known_classes: Sequence[str], units: str | None = None, up: str | None = None
) -> tuple[list[str], dict[str, list[Shape]]]:
    """All class names, the known ones first, and the elements of each class that has a folder."""
    if up is not None and up.lower() not in UPRIGHT:
        raise EdgesmithError(f"{up!r} is not an axis.", "Give --up x, y or z.")
    entries = _visible(folder)
    sources = {entry: _elements_in(entry) for entry in entries if entry.is_dir()}
    loose = [entry.name for entry in entries if _is_mesh(entry)]
    if loose or not sources:
        cause = f"{loose[0]} lies directly in {folder}" if loose else f"{folder} has no folders"
        raise EdgesmithError(f"{cause}.", "Put each class's meshes in a folder that has its name.")
    classes = list(dict.fromkeys([*known_classes, *(_class_name(entry.name) for entry in sources)]))
    if len(classes) > MAX_CLASSES:
        raise EdgesmithError(f"{folder} makes {len(classes)} classes.", f"Use at most {MAX_CLASSES}.")
    elements: dict[str, list[Shape]] = {}
    for entry, files in sources.items():
        name = _class_name(entry.name)
        for element, parts in files.items():
            names = [_class_name(part.stem) if part != element else name for part in parts]
            labels = [classes.index(own if own in classes else name) for own in names]
            shapes = [
                Shape.of(read_triangles(part, units, up), n) for part, n in zip(parts, labels, strict=True)
            ]
            elements.setdefault(name, []).append(_standing(Shape.join(shapes), element))
    return classes, elements


def read_triangles(path: Path, units: str | None = None, up: str | None = None) -> np.ndarray:
    """In metres with z up. COLLADA and glTF state both; the other formats are taken to be so already."""
    with needs_extra("scan"):
        import trimesh

    if path.stat().st_size > MAX_MESH_BYTES:
        raise EdgesmithError(f"{path} is over {MAX_MESH_BYTES >> 20} MiB.", "Simplify the mesh.")
    logging.getLogger("trimesh").setLevel(logging.ERROR)
    try:
        if path.suffix.lower() == ".dae":
            triangles, scale, axis = _read_collada(path)
        else:
            triangles = trimesh.load_mesh(path, process=False, skip_materials=True).triangles
            scale, axis = 1.0, "y" if path.suffix.lower() in (".gltf", ".glb") else "z"
    except Exception as error:  # each format's parser has its own ways to fail
        raise EdgesmithError(f"{path} cannot be read as a mesh: {error}.", "Export it again.") from error
    triangles = np.asarray(triangles, np.float64).reshape(-1, 3, 3)
    triangles = triangles * (metres_per(units) if units else scale) @ UPRIGHT[(up or axis).lower()]
    usable = np.isfinite(triangles).all(axis=(1, 2))
    usable[usable] = Shape.of(triangles[usable], 0).areas() > 0
    if not usable.any():
        raise EdgesmithError(
            f"{path} has no triangles with any area.", "Remove it, or export it as a surface."
        )
    if not usable.all():
        warn(f"{path.name}: {(~usable).sum():,} of {len(usable):,} triangles have no area, and are left out.")
    return triangles[usable]


def _read_collada(path: Path) -> tuple[np.ndarray, float, str]:
    """Read directly, as trimesh passes over the up axis."""
    from collada import Collada
    from collada.common import DaeBrokenRefError, DaeUnsupportedError
    from collada.triangleset import BoundTriangleSet

    document: Any = Collada(str(path), ignore=[DaeUnsupportedError, DaeBrokenRefError])
    triangles = [np.empty((0, 3, 3))]
    for geometry in document.scene.objects("geometry"):
        for primitive in geometry.primitives():
            faces = primitive.triangleset() if hasattr(primitive, "triangleset") else primitive
            if isinstance(faces, BoundTriangleSet) and len(faces):
                triangles.append(faces.vertex[faces.vertex_index])
    return np.concatenate(triangles), document.assetInfo.unitmeter or 1.0, document.assetInfo.upaxis[0]


def _standing(shape: Shape, path: Path) -> Shape:
    low, high = shape.bounds()
    if not SMALLEST <= (high - low).max() <= LARGEST:
        raise EdgesmithError(
            f"{path} is {(high - low).max():,.3f} m across, where {SMALLEST} to {LARGEST:.0f} m is expected.",
            f"Say what unit the meshes are in with --units ({', '.join(UNITS)}).",
        )
    return shape.placed(-low)


def _elements_in(folder: Path) -> dict[Path, list[Path]]:
    found = {entry: _visible(entry) if entry.is_dir() else [entry] for entry in _visible(folder)}
    elements = {entry: meshes for entry, parts in found.items() if (meshes := list(filter(_is_mesh, parts)))}
    if not elements:
        raise EdgesmithError(f"{folder} holds no meshes.", f"Add {', '.join(SUFFIXES)} files, or remove it.")
    return elements


def _visible(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "__MACOSX")))


def _is_mesh(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() in SUFFIXES


def _class_name(text: str) -> str:
    return fold(text).replace(" ", "_") or text
