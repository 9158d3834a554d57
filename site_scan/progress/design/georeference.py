"""Place a scan by its coordinate system and the design's map conversion."""

from dataclasses import dataclass
from typing import Any

import ifcopenshell.util.geolocation
import ifcopenshell.util.unit
import numpy as np
import pyproj
from pyproj.exceptions import CRSError

from ....common.console import warn
from ..geometry.poses import apply, pose

SURVEYED = 10_000  # metres from the origin of a map


@dataclass(frozen=True)
class MapConversion:
    to_map: np.ndarray  # 4x4, design to map, both in metres
    crs: str | None

    @property
    def is_surveyed(self) -> bool:
        """Exporters also write a conversion at or near zero for a design that has none."""
        return bool(np.abs(self.to_map[:2, 3]).max() > SURVEYED)


def read_map_conversion(model: Any, name: str) -> MapConversion | None:
    if not model.by_type("IfcProject"):
        return None
    helmert = ifcopenshell.util.geolocation.get_helmert_transformation_parameters(model)
    if helmert is None:
        return None
    crs = ifcopenshell.util.geolocation.get_crs(model) or {}
    project_unit = ifcopenshell.util.unit.calculate_unit_scale(model)
    # Scale turns project units into map units, so it names the map's unit where the file does not.
    map_unit = project_unit / helmert.scale
    if hasattr(crs.get("MapUnit"), "is_a"):
        map_unit = ifcopenshell.util.unit.get_unit_scale(crs["MapUnit"])
    elif abs(map_unit - 1) < 0.01 or (helmert.scale == 1 and _are_metres(helmert.e, helmert.n, map_unit)):
        map_unit = 1.0
    if helmert.scale == 1 and not np.isclose(map_unit, project_unit, rtol=0.01):
        warn(
            f"The map conversion in {name} has no scale, though the design's unit is {project_unit:g} m and "
            f"the map's is {map_unit:g} m. It is read with a scale of {project_unit / map_unit:g}; "
            "other programs may misplace the design."
        )
    shift = np.array([helmert.e, helmert.n, helmert.h], float) * map_unit
    to_map = pose(np.arctan2(helmert.xao, helmert.xaa), shift)
    grid_scale = helmert.scale * map_unit / project_unit
    if abs(grid_scale - 1) < 0.01:  # many exporters leave Scale at 1 whatever the units
        to_map[:2, :2] *= grid_scale
    to_map[:3, :3] *= [helmert.factor_x, helmert.factor_y, helmert.factor_z]
    world = ifcopenshell.util.geolocation.get_wcs(model)
    if world is not None:
        world[:3, 3] *= project_unit
        to_map = to_map @ np.linalg.inv(world)
    return MapConversion(to_map, crs.get("Name"))


def _are_metres(easting: float, northing: float, project_unit: float) -> bool:
    """Whether map coordinates of no stated unit make sense in metres, and not in the design's unit."""
    size = max(abs(easting), abs(northing))
    return size * project_unit < SURVEYED < size and project_unit < 0.1


def map_transform(conversion: MapConversion, scan_crs: str | None, centre: np.ndarray) -> np.ndarray:
    """Scan to design, in metres. A change of projection is taken as linear around the scan's `centre`."""
    reprojection = np.eye(4)
    source, target = _projection(scan_crs), _projection(conversion.crs)
    if source and target and source != target:
        corners = centre + 10 * np.vstack([np.zeros(3), np.eye(3)])
        plane = corners[:, :2] / source.axis_info[0].unit_conversion_factor
        moved = pyproj.Transformer.from_crs(source, target, always_xy=True).transform(*plane.T)
        moved = np.column_stack(
            [*np.array(moved) * target.axis_info[0].unit_conversion_factor, corners[:, 2]]
        )
        reprojection[:3, :3] = (moved[1:] - moved[0]).T / 10
        reprojection[:3, 3] = moved[0] - apply(reprojection, centre)
    return np.linalg.inv(conversion.to_map) @ reprojection


def into_frame_of(first: MapConversion | None, other: MapConversion | None) -> np.ndarray | None:
    """From a later file's coordinates to the first's, if each has its own origin on the map."""
    if not (first and other and first.is_surveyed and other.is_surveyed):
        return None
    matrix = map_transform(first, other.crs, other.to_map[:3, 3]) @ other.to_map
    return matrix if np.abs(matrix[:3, 3]).max() < 10_000 else None


def _projection(name: str | None) -> pyproj.CRS | None:
    try:
        crs = pyproj.CRS(name).to_2d() if name else None
    except CRSError:
        return None
    return crs if crs and crs.is_projected else None
