"""Turn a site into an exact number of labelled, coloured points."""

import enum
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from ...models.pointnet.grid import voxels
from .scanner import OUTLIER, Samples, Scanner, sample_surface, simulate_flight, simulate_scan
from .shapes import BUILDING, CLUTTER, Shape
from .site import Site

RINGS_SHARE = 0.15
# What each built-in class typically looks like. Every element strays far from it.
TYPICAL_COLOURS = np.array(
    [
        (125, 105, 80),
        (170, 165, 155),
        (140, 75, 60),
        (150, 150, 150),
        (190, 150, 60),
        (70, 100, 150),
        (110, 80, 65),
        (170, 90, 70),
        (220, 160, 40),
        (200, 200, 190),
        (100, 125, 90),
    ]
)


class Sampling(enum.StrEnum):
    SCANNER = "scanner"  # one of the next three, as is usual for the kind of scene
    STATIONS = "stations"
    DRONE = "drone"
    AIRCRAFT = "aircraft"
    SURFACE = "surface"


def survey(site: Site, sampling: Sampling, count: int, rng: Generator) -> dict[str, np.ndarray]:
    """`count` points with their labels and colours, and the stations that saw them."""
    shapes = [site.ground, *site.elements]
    whole = Shape.join(shapes)
    if sampling is Sampling.SCANNER:
        sampling = Sampling(rng.choice(list(site.kind.scanners), p=list(site.kind.scanners.values())))
    stations = np.empty((0, 3))
    if sampling is Sampling.SURFACE:
        samples = sample_surface(whole, count, rng)
    elif sampling is Sampling.AIRCRAFT:
        samples = _tile(whole, site.size * rng.uniform(0.65, 0.95), count, rng)
    else:
        flies = sampling is Sampling.DRONE
        stations = _flight(site, rng) if flies else _tripods(site, rng)
        samples = _scan(whole, stations, flies, count, rng)
    labels = np.where(samples.triangle == OUTLIER, CLUTTER, whole.labels[samples.triangle]).astype(np.uint8)
    tints = np.repeat(rng.normal(0, 35, (len(shapes), 3)), [len(shape.labels) for shape in shapes], axis=0)
    paint = (TYPICAL_COLOURS[whole.labels % len(TYPICAL_COLOURS)] + tints).astype(np.int16)
    colours = paint.take(samples.triangle, axis=0) + rng.integers(-20, 21, (count, 1), np.int16)
    return {
        "points": samples.points.astype(np.float32),
        "labels": labels,
        "colours": colours.clip(0, 255).astype(np.uint8),
        "stations": stations,
    }


def _tripods(site: Site, rng: Generator) -> np.ndarray:
    """Stations spread over the open ground, and sometimes inside the buildings."""
    places = rng.uniform(-0.55, 0.55, (400, 2)) * site.size
    clearance = np.min([footprint.distance(places) for footprint in site.footprints], axis=0)
    places = places[np.argsort(-np.minimum(clearance, 1), kind="stable")[:40]]
    chosen = [places[0]]
    for _ in range(rng.choice([0, 1, 2, 3, 3, 4, 4, 5, 6, 7])):
        gaps = np.linalg.norm(places[:, None] - np.array(chosen), axis=2).min(axis=1)
        chosen.append(places[np.argmax(gaps * rng.uniform(0.5, 1, len(gaps)))])
    stations = [(*place, site.ground_level(place) + rng.uniform(1.4, 2.2)) for place in chosen]
    indoors = []
    for element, footprint in zip(site.elements, site.footprints, strict=True):
        if (element.labels == BUILDING).any() and rng.random() < site.kind.entered:
            low, high = element.bounds()
            for rise in (0, *rng.random(rng.integers(0, 5))):
                place = footprint.centre + (rng.uniform(-0.6, 0.6, 2) * footprint.half) @ footprint.axes()
                indoors.append((*place, low[2] + 1.8 + rise * max(0, high[2] - low[2] - 3)))
    return np.array(indoors if indoors and rng.random() < site.kind.only_indoors else stations + indoors)


def _tile(whole: Shape, side: float, count: int, rng: Generator) -> Samples:
    """A square that cuts through whatever stands at its edge, as a national survey's tiles do."""
    density = 1.05 * count / side**2
    while len((samples := simulate_flight(whole.triangles, side, density, rng)).points) < count:
        density *= 1.2
    return samples.take(np.sort(rng.choice(len(samples.points), count, replace=False, shuffle=False)))


def _flight(site: Site, rng: Generator) -> np.ndarray:
    top = max(element.bounds()[1][2] for element in site.elements)
    line = np.linspace(-0.5, 0.5, rng.integers(2, 5)) * site.size * rng.uniform(0.6, 1)
    altitude = top + rng.choice([8, 15, 40])
    return np.array([(x, y, altitude + rng.uniform(-2, 2)) for x in line for y in line])


def _scan(whole: Shape, stations: np.ndarray, flies: bool, count: int, rng: Generator) -> Samples:
    """Scan finer than needed, then thin as scanners' software does: to a least spacing, and to `count`."""
    lowest, highest = rng.uniform(-60, -30), rng.uniform(45, 90)
    if flies:  # look no wider than the site
        lowest, highest = -88.0, -float(np.degrees(np.arctan2(stations[0, 2], np.ptp(stations[:, 0]))))
    rays = count * rng.uniform(3, 8)
    lines = rng.uniform(2, 8) if not flies and rng.random() < RINGS_SHARE else 1.0
    step = float(np.sqrt(360 * (highest - lowest) * len(stations) / rays / lines))
    noise = rng.uniform(0.01, 0.035) if flies else rng.uniform(0.002, 0.018)
    scanner = Scanner(step, lowest, highest, noise, rng.uniform(0, 0.0008), np.inf, lines)
    spacing = rng.uniform(0.04, 0.09)
    while True:
        samples = simulate_scan(whole.triangles, stations, scanner, rng)
        kept = np.empty(0, int)
        if len(samples.points):
            kept = voxels(samples.points, spacing).least(np.arange(len(samples.points)))
        if len(kept) >= count:
            return samples.take(np.sort(rng.choice(kept, count, replace=False, shuffle=False)))
        shortfall = np.sqrt(max(len(kept) / count, 0.25))
        scanner, spacing = replace(scanner, step=scanner.step * 0.85 * shortfall), spacing * 0.8 * shortfall
