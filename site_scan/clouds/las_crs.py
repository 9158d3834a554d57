"""The coordinate system and the units that a LAS header states, as WKT or as GeoTIFF keys."""

from pathlib import Path
from typing import Any

import pyproj
from pyproj.database import get_units_map
from pyproj.exceptions import CRSError

from ...common.console import warn

MODEL_TYPE, PROJECTION, LINEAR_UNIT, LINEAR_UNIT_SIZE = 1024, 3072, 3076, 3077
VERTICAL_SYSTEM, VERTICAL_UNIT = 4096, 4099
PROJECTED_MODEL = 1
IN_DOUBLES = 34736  # the key's value is an index into this record


def read_crs(header: Any, path: Path) -> tuple[str | None, tuple[float, float, float] | None]:
    """WKT, and the metres along each axis where the keys say more than it does."""
    keys = _geo_keys(header)
    try:
        crs = header.parse_crs()
    except CRSError:
        warn(f"The coordinate system in {path} is not understood. LAS and LAZ outputs keep it as it is.")
        crs = None
    if crs and crs.is_geographic and keys.get(MODEL_TYPE, int(PROJECTION in keys)) == PROJECTED_MODEL:
        crs = None  # only the datum of a projection that the keys spell out themselves
    wkt = crs.to_wkt() if crs else None
    if crs and (header.global_encoding.wkt or crs.is_compound or not crs.is_projected):
        return wkt, None
    horizontal = _metres(keys.get(LINEAR_UNIT)) or keys.get(LINEAR_UNIT_SIZE)
    horizontal = horizontal or (crs.axis_info[0].unit_conversion_factor if crs else None)
    vertical = _metres(keys.get(VERTICAL_UNIT)) or _unit_of_heights(keys.get(VERTICAL_SYSTEM))
    return wkt, (horizontal, horizontal, vertical or horizontal) if horizontal else None


def as_las_wkt(crs: str) -> str:
    """LAS 1.4 takes the first version of WKT, and no code such as EPSG:2154."""
    try:
        return pyproj.CRS(crs).to_wkt("WKT1_GDAL")
    except CRSError:
        return crs


def _geo_keys(header: Any) -> dict[int, float]:
    records = [*header.vlrs, *(header.evlrs or ())]
    doubles = [double.value for record in records for double in getattr(record, "doubles", ())]
    return {
        key.id: doubles[key.value_offset] if key.tiff_tag_location == IN_DOUBLES else key.value_offset
        for record in records
        for key in getattr(record, "geo_keys", ())
        if key.tiff_tag_location != IN_DOUBLES or key.value_offset < len(doubles)
    }


def _metres(code: float | None) -> float | None:
    units = get_units_map("EPSG", "linear").values() if code else ()
    return next((unit.conv_factor for unit in units if unit.code == str(code)), None)


def _unit_of_heights(code: float | None) -> float | None:
    try:
        system = pyproj.CRS.from_epsg(str(code)) if code else None
    except CRSError:
        return None
    return system.axis_info[0].unit_conversion_factor if system and system.is_vertical else None
