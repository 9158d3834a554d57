"""E57: every scan in the file, moved by its pose into one frame."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pye57
from pye57 import libe57  # pyright: ignore[reportAttributeAccessIssue] (compiled, without stubs)
from pye57.utils import convert_spherical_to_cartesian

from ...common.unpacking import check_ratio
from .source import CHUNK_POINTS, Chunk, Source

CARTESIAN = ("cartesianX", "cartesianY", "cartesianZ")
SPHERICAL = ("sphericalRange", "sphericalAzimuth", "sphericalElevation")
INVALID = ("cartesianInvalidState", "sphericalInvalidState")
FIELDS = {
    "intensity": ("intensity", np.float32),
    "colorRed": ("red", np.uint16),
    "colorGreen": ("green", np.uint16),
    "colorBlue": ("blue", np.uint16),
    "rowIndex": ("row", np.uint32),
    "columnIndex": ("column", np.uint32),
    "returnIndex": ("return_index", np.uint8),
    "returnCount": ("return_count", np.uint8),
    "timeStamp": ("time", np.float64),
    "nor:normalX": ("nx", np.float32),
    "nor:normalY": ("ny", np.float32),
    "nor:normalZ": ("nz", np.float32),
}
ERRORS = (libe57.E57Exception,)


def read(path: Path) -> Source:
    with pye57.E57(str(path)) as file:
        scans = [file.get_header(index) for index in range(file.scan_count)]
        count = sum(scan.point_count for scan in scans)
        check_ratio(path, 12 * count)  # a field that never varies takes no room in the file
        present = {
            name: _type_of(name, scans) for name in FIELDS if any(name in scan.point_fields for scan in scans)
        }
        poses = np.array([_pose(scan)[1] for scan in scans]).reshape(-1, 3)
        crs = file.root["coordinateMetadata"].value() if file.root.isDefined("coordinateMetadata") else ""

    def chunks() -> Iterator[Chunk]:
        with pye57.E57(str(path)) as file:
            for index in range(file.scan_count):
                yield from _scan_chunks(file, index, present)

    # A merged export has no poses, or all of them at the origin, which says nothing of the scanner.
    return Source(path, chunks, count, crs or None, (1.0, 1.0, 1.0), poses if poses.any() else None)


def _type_of(name: str, scans: list[Any]) -> type:
    """A colour may also be stored as a fraction, which a whole number would lose."""
    usual = FIELDS[name][1]
    prototypes = [
        libe57.StructureNode(scan.points.prototype()) for scan in scans if name in scan.point_fields
    ]
    is_whole = all(prototype.get(name).type() == libe57.NodeType.E57_INTEGER for prototype in prototypes)
    return usual if is_whole or np.issubdtype(usual, np.floating) else np.float32


def _pose(scan: Any) -> tuple[np.ndarray, np.ndarray]:
    """Read by name, since the order of a structure's children is not fixed."""
    from scipy.spatial.transform import Rotation

    def values(part: str, names: str, default: list[float]) -> list[float]:
        if not scan.node.isDefined(f"pose/{part}"):
            return default
        return [scan.node["pose"][part][name].value() for name in names]

    rotation = Rotation.from_quat(values("rotation", "xyzw", [0, 0, 0, 1])).as_matrix()
    return rotation, np.array(values("translation", "xyz", [0, 0, 0]), float)


def _scan_chunks(file: Any, index: int, present: dict[str, type]) -> Iterator[Chunk]:
    scan = file.get_header(index)
    if not scan.point_count:
        return
    rotation, position = _pose(scan)
    axes = CARTESIAN if CARTESIAN[0] in scan.point_fields else SPHERICAL
    invalid = INVALID[axes is SPHERICAL]
    size = min(CHUNK_POINTS, scan.point_count)
    columns = {name: np.empty(size) for name in (*axes, invalid, *present) if name in scan.point_fields}
    buffers = libe57.VectorSourceDestBuffer()
    for name, column in columns.items():
        buffers.append(libe57.SourceDestBuffer(file.image_file, name, column, size, True, True))
    reader = scan.points.reader(buffers)
    try:
        while count := reader.read():
            xyz = np.stack([columns[name][:count] for name in axes], axis=1)
            xyz = (convert_spherical_to_cartesian(xyz) if axes is SPHERICAL else xyz) @ rotation.T + position
            if invalid in columns:
                xyz[columns[invalid][:count] != 0] = np.nan
            fields = {
                FIELDS[name][0]: columns.get(name, np.zeros(count))[:count].astype(kind)
                for name, kind in present.items()
            }
            yield Chunk(xyz, fields | {"station": np.full(count, index, np.uint16)})
    finally:
        reader.close()
