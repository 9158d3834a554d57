"""How many metres a cloud's coordinates stand for."""

import numpy as np

from ...common.console import note
from ...common.errors import EdgesmithError
from .source import Source

UNITS = {"m": 1.0, "cm": 0.01, "mm": 0.001, "ft": 0.3048, "us-ft": 1200 / 3937, "in": 0.0254}
# No building site is this tall or sampled this thinly in metres; in millimetres any is.
TALLEST_SITE = 500.0
WIDEST_SPACING = 20.0
SAMPLE_POINTS = 100_000
# Height against width. A degree is about 100 km, so in degrees even level ground is taller than a mast.
MAYBE_DEGREES, SURELY_DEGREES = 20, 500
NARROWEST = 1e-3  # width against the distance from the origin


def metres_per(unit: str) -> float:
    if unit.strip().lower() not in UNITS:
        raise EdgesmithError(f"{unit!r} is not a unit of length.", f"Use one of: {', '.join(UNITS)}.")
    return UNITS[unit.strip().lower()]


def in_degrees(cause: str) -> EdgesmithError:
    return EdgesmithError(f"{cause}: degrees, not lengths.", "Reproject it, to UTM for instance.")


def unit_of(source: Source, units: str | None, sample: np.ndarray) -> np.ndarray:
    """Metres along x, y and z: as the user says, else as the file says, else 1 if `sample` allows it."""
    stated = (metres_per(units),) * 3 if units is not None else source.unit or _unit_of_crs(source)
    few = sample[:: max(1, len(sample) // SAMPLE_POINTS)]
    low, high = np.quantile(few, [0.001, 0.999], axis=0)
    size = high - low
    width = size[:2].max()
    may_be_degrees = width > 0 and np.abs([low[:2], high[:2]]).max() <= 360
    extent = " x ".join(f"{length:,.1f}" if length >= 1 else f"{length:.2g}" for length in size)
    if may_be_degrees and size[2] > SURELY_DEGREES * width:
        raise in_degrees(f"{source.path} spans {extent}, so its x and y are longitude and latitude")
    if stated is not None:
        return np.array(stated)
    if may_be_degrees and (size[2] > MAYBE_DEGREES * width or width < NARROWEST * np.abs(low[:2]).max()):
        raise EdgesmithError(
            f"{source.path} states no unit and spans {extent}, which looks like degrees, not metres.",
            "Reproject it, to UTM for instance. If those are lengths, give --units.",
        )
    from .feet import sign_of_feet

    doubt = ""
    if size[2] > TALLEST_SITE or _spacing(few) > WIDEST_SPACING:
        doubt = "looks like millimetres, not metres"
    elif sign := sign_of_feet(sample):
        doubt = f"looks like feet: in metres, {sign}"
    if doubt:
        raise EdgesmithError(
            f"{source.path} states no unit and spans {extent}, which {doubt}.",
            f"Say which it is with --units ({', '.join(UNITS)}).",
        )
    note(
        f"{source.path.name} states no unit: read as metres ({extent} m). If it is in feet, give --units ft."
    )
    return np.ones(3)


def _spacing(sample: np.ndarray) -> float:
    from scipy.spatial import KDTree

    if len(sample) < 100:
        return 0.0
    distinct = np.unique(sample, axis=0)
    distances, _ = KDTree(distinct, balanced_tree=False).query(distinct[::100], k=2)
    return float(np.median(np.asarray(distances)[:, 1])) if len(distinct) > 1 else 0.0


def _unit_of_crs(source: Source) -> tuple[float, float, float] | None:
    if not source.crs:
        return None
    from pyproj import CRS
    from pyproj.exceptions import CRSError

    try:
        crs = CRS(source.crs)
    except CRSError:
        return None
    if crs.is_geographic or crs.is_geocentric:
        raise EdgesmithError(
            f"{source.path} is in {crs.name}, which is not a map projection with z up.",
            "Reproject it, to UTM for instance.",
        )
    factors = [axis.unit_conversion_factor for axis in crs.axis_info]
    return (factors[0], factors[0], factors[-1]) if factors else None
