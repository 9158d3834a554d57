"""Notice a scan in feet: read as metres, everything in it is over three times too large.

No single measure tells a tall building in metres from a low one in feet, so several are added up as
log-odds. Their weights were fitted to generated scenes and public scans, each in both units.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...models.pointnet.grid import Groups, cell_of, voxels
from ...models.pointnet.segmenter import Segmenter
from ...models.pointnet.shape import eigenvalues, mean_and_covariance, nearest, tree_of

FOOT = 0.3048
MEASURED_POINTS = 100_000
PATCH_POINTS = 20_000
LEAST_POINTS = 500  # fewer show no shapes
SURE = 10.0  # log-odds that no other measure outweighs
MODEL_ODDS = 2.0  # the most that the model adds or takes away
LEAST_DOUBT = 2.0  # percent; between two near certainties there is nothing to choose

# Lengths are in the scan's own unit.
HIGHEST_GROUND = 6_000
# Eastings and northings. Metric grids end 10,000 km from the equator, and few in feet overlap UTM's.
GRID_IN_FEET = np.array([(1e5, 10.05e6), (4.5e6, 33e6)])
GRID_IN_METRES = np.array([(166e3, 4.2e6), (834e3, 9.35e6)])
SCANNER_IN_FEET = (3.3, 9)  # a tripod or a car's roof; in metres, a mast
STOREY_IN_METRES, STOREY_IN_FEET = (2, 4.5), (6.5, 15)
LEAST_ROOM, LEAST_ROOM_SHARE = 20, 0.14  # of the columns in which something stands
DENSE, AIRBORNE, SPARSE = 0.35, 0.55, 1.0  # point spacings; the model cannot judge a sparse scan
# As likely in feet as in metres. A sparse scan shows only the larger things.
EVEN_HEIGHTS, EVEN_NOISE = (11, 16), 0.035


class Clue(NamedTuple):
    odds: float  # the logarithm of feet against metres
    finding: str


def sign_of_feet(points: np.ndarray) -> str | None:
    """The strongest reason to doubt metres, if feet are the likelier unit."""
    few = points[:: len(points) // MEASURED_POINTS + 1]
    clues = list(_from_coordinates(few))
    few = few[voxels(few, 0.1).first]
    if len(few) >= LEAST_POINTS:
        spacing, noise = _spacing_and_noise(few)
        clues += _from_shapes(few, spacing, noise)
        if spacing < SPARSE and abs(sum(clue.odds for clue in clues)) < MODEL_ODDS:
            clues.append(_from_model(points, spacing))
    return max(clues).finding if sum(clue.odds for clue in clues) > 0 else None


def _from_coordinates(points: np.ndarray) -> Iterator[Clue]:
    *plan, z = np.median(points, axis=0)
    if np.all((GRID_IN_FEET[0] < plan) & (plan < GRID_IN_FEET[1])):
        yield Clue(2 * SURE, f"a northing of {plan[1]:,.0f} m would lie beyond the pole")
    if np.all((GRID_IN_METRES[0] < plan) & (plan < GRID_IN_METRES[1])):
        yield Clue(-1.5, "it would lie in a zone of UTM")
    if min(plan) > GRID_IN_FEET.min() and z > HIGHEST_GROUND:
        yield Clue(2 * SURE, f"it would lie {z:,.0f} m above the sea")
    if SCANNER_IN_FEET[0] < (height := _scanner_height(points)) < SCANNER_IN_FEET[1]:
        yield Clue(SURE, f"the scanner would stand {height:.1f} m above the ground")


def _scanner_height(points: np.ndarray) -> float:
    """Above the ground, if the points crowd around the origin as those of one station do. Otherwise 0."""
    ranges = np.hypot(points[:, 0], points[:, 1])
    middle, far = np.quantile(ranges, [0.5, 0.99])
    return -float(np.quantile(points[ranges <= middle, 2], 0.05)) if middle < 0.35 * far else 0.0


def _spacing_and_noise(points: np.ndarray) -> tuple[float, float]:
    """The noise is the thickness of the smoother surfaces."""
    centres = points[:: len(points) // 2000 + 1]
    offsets = (points[nearest(tree_of(points), centres, 12)] - centres).transpose(2, 0, 1)
    spacing = np.median(np.linalg.norm(offsets[:, -1], axis=0)) / 2
    length, breadth, thickness = eigenvalues(mean_and_covariance(offsets)[1])
    surfaces = thickness[breadth > 0.2 * length].clip(0)
    return float(spacing), float(np.sqrt(np.quantile(surfaces, 0.2))) if len(surfaces) else 0.0


def _from_shapes(points: np.ndarray, spacing: float, noise: float) -> Iterator[Clue]:
    width, z = max(1, 3 * spacing), points[:, 2]
    columns = Groups.of(cell_of(points[:, :2], width))
    heights = columns.greatest(z) - columns.least(z)
    heights = heights[heights > np.clip(width / 2, 1, 3)]  # less is only a slope
    if len(heights) < 3:
        yield Clue(-SURE / 2, "nothing stands in it")
        return
    usual, tall = np.exp(np.log(heights).mean()), np.quantile(heights, 0.95)
    odds = 4 * np.log(np.sqrt(usual * tall) / np.interp(spacing, (AIRBORNE, SPARSE), EVEN_HEIGHTS))
    yield Clue(float(odds), f"what stands in it would be up to {tall:.0f} m tall")
    storey, count = _commonest_gap(z, columns)
    repeats = float(np.clip(count / len(heights), 1, 2))  # a table top makes one such gap, and storeys many
    for (low, high), odds in ((STOREY_IN_METRES, -2.5), (STOREY_IN_FEET, 2.5)):
        if low < storey < high and count > max(LEAST_ROOM, LEAST_ROOM_SHARE * len(heights)):
            yield Clue(odds * repeats, f"its ceilings would be {storey:.1f} m high")
    if spacing > AIRBORNE and noise < 0.1 * spacing:  # a forest has no smooth surface
        odds = np.clip(np.log(max(noise, 1e-6) / EVEN_NOISE), -0.7, 0.7)
        yield Clue(float(odds), f"its smoothest surfaces would be {100 * noise:.0f} cm rough")


def _commonest_gap(z: np.ndarray, columns: Groups) -> tuple[float, int]:
    """The clear height that most columns have, to within 5%, and how many have it."""
    order = np.lexsort((z, columns.index))
    gaps = np.diff(z[order])[np.diff(columns.index[order]) == 0]
    gaps = np.sort(gaps[gaps > 1.8])
    counts = np.searchsorted(gaps, 1.05 * gaps) - np.arange(len(gaps))
    return (float(gaps[counts.argmax()]), int(counts.max())) if len(gaps) else (0.0, 0)


def _from_model(points: np.ndarray, spacing: float) -> Clue:
    segmenter = Segmenter("zoo:pointnet")
    points = points[voxels(points, segmenter.settings.voxel / FOOT).first]
    plan = points[:, :2] - np.median(points[:, :2], axis=0)
    patch = points[np.argsort(np.abs(plan).max(axis=1))[:PATCH_POINTS]]
    odds = np.log(_doubt(segmenter, patch) / _doubt(segmenter, patch * FOOT))
    odds -= np.log(max(1, spacing / DENSE))  # it likes any sparse scan better when shrunk
    return Clue(float(np.clip(1.5 * odds, -MODEL_ODDS, MODEL_ODDS)), "the model would recognise less of it")


def _doubt(segmenter: Segmenter, metres: np.ndarray) -> float:
    """In percent, about what stands on the ground. Ground looks alike at any size."""
    classes, confidence = segmenter.label(metres, None, np.arange(0, len(metres), 4))
    standing = classes != segmenter.names.index("ground")
    return 100 + LEAST_DOUBT - float(confidence[standing].mean()) if standing.any() else 100.0
