"""Put a scan file into the design's frame: its unit, then its position."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ....common.console import note, warn
from ....common.errors import EdgesmithError
from ...clouds.units import UNITS, unit_of
from ..design.georeference import map_transform
from ..design.reading import Design
from ..evidence.displacement import MAX_DISPLACEMENT
from ..geometry.ground import width_of
from ..geometry.meshes import Mesh
from ..geometry.poses import apply, pose, rigid, scale_of, separation
from ..geometry.surfels import Surfels
from ..survey.lone_station import lone_station
from ..survey.scans import Scan
from .aligner import Aligner
from .fits import CONVINCING, Fit
from .preparing import prepare
from .refinement import NEAR
from .refusals import ambiguous, matrix_text, poor

Method = Literal["exact", "map", "as scanned", "guess", "search"]
LIKELY_UNITS = ("m", "mm", "ft", "cm")
REGISTERED = 0.1  # no scan lies this close to its place by chance
NOTICEABLE = 0.02
OTHER_UNIT_LEAD = 2.0
SURE_SHARE = 0.85  # an exact transform that puts less on the design is checked
MAX_FOREIGN = 0.1  # other surfaces within the design's bounds, as a share of its own
MIN_WALLS, AMPLE_WALLS = 0.03, 100.0  # as such a share, and in square metres


@dataclass(frozen=True)
class Alignment:
    transform: np.ndarray  # from the coordinates in the scan's file to the design's, in metres
    method: Method
    residual: float
    units: str


@dataclass(frozen=True)
class _Attempt:
    start: np.ndarray  # file coordinates to the frame that `fit` starts from
    fit: Fit
    units: str

    @property
    def placement(self) -> np.ndarray:
        return self.fit.placement @ self.start


def align(
    scan: Scan, design: Design, guess: np.ndarray | None = None, exact: np.ndarray | None = None
) -> Alignment:
    placer = _Placer(scan, design)
    if exact is not None:
        return placer.exactly(exact)
    if guess is None and (attempt := placer.by_map()):
        return placer.accept(attempt, "map")
    unmoved = placer.unmoved() if guess is None else None
    if unmoved and unmoved.fit.is_sure:
        return placer.leave(unmoved)
    best = placer.search(guess)
    if unmoved and (best is None or best.fit.poor or unmoved.fit.explained > 0.9 * best.fit.explained):
        return placer.leave(unmoved)
    if best is None or best.fit.poor or best.fit.rival is not None:
        raise placer.refusal(best, guessed=guess is not None)
    return placer.accept(best, "search" if guess is None else "guess")


def _merit(attempt: _Attempt) -> tuple[bool, float]:
    """In the wrong unit a corner of the building may still fit, but little of its walls is explained."""
    fit = attempt.fit
    if fit.poor:
        return False, attempt.units == "m"
    return True, (OTHER_UNIT_LEAD if attempt.units == "m" else 1) * fit.explained**2 * (fit.wall_area + 1)


def fit_under(scan: Scan, design: Design, transform: np.ndarray) -> Fit | None:
    """How well a scan lies on the design as it is placed, if it has enough above the ground."""
    aligner = Aligner(Mesh.joined(design.meshes))
    surfels = prepare(apply(pose(shift=-design.origin) @ transform, scan.sample), aligner.width)
    return aligner.measure(surfels, np.eye(4)) if surfels else None


def _scaling(factors: np.ndarray | float) -> np.ndarray:
    return np.diag([*np.broadcast_to(factors, 3), 1.0])


def _unit_name(metres: float) -> str:
    name = min(UNITS, key=lambda name: abs(np.log(UNITS[name] / metres)))
    return name if np.isclose(UNITS[name], metres, rtol=0.01) else f"{metres:g} m"


class _Placer:
    def __init__(self, scan: Scan, design: Design) -> None:
        self.scan, self.design = scan, design
        self.aligner = Aligner(Mesh.joined(design.meshes))
        self.centre = np.median(scan.sample, axis=0)
        self.to_local = pose(shift=-design.origin)
        self._prepared: dict[str, tuple[np.ndarray, Surfels | None]] = {}

    def search(self, guess: np.ndarray | None) -> _Attempt | None:
        """The best attempt, in any unit that the scan may have."""
        attempts = []
        for units, start in self.starts(guess):
            if surfels := self.prepared(units, start):
                attempts.append(self._attempt(units, start, surfels, guess is not None))
                if attempts[-1].fit.is_convincing and attempts[-1].fit.rival is None:
                    break
        best = max(attempts, key=_merit, default=None)
        if best and not best.fit.poor and (surfels := self._with_its_floor(best)):
            return self._attempt(best.units, best.start, surfels, guess is not None)
        return best

    def _attempt(self, units: str, start: np.ndarray, surfels: Surfels, guessed: bool) -> _Attempt:
        station = lone_station(apply(start, self.scan.sample[:: len(self.scan.sample) // 100_000 + 1]))
        return _Attempt(start, self.aligner.locate(surfels, guessed, station), units)

    def _with_its_floor(self, attempt: _Attempt) -> Surfels | None:
        """The scan as if it stated its unit, if a floor was taken for the ground while that was in doubt."""
        if self._shrinkage(attempt.start) > 0.99:
            return None
        without = self.prepared(attempt.units, attempt.start)
        surfels = prepare(apply(attempt.start, self.scan.sample), self.aligner.width)
        return surfels if surfels and without and len(surfels) != len(without) else None

    def _shrinkage(self, start: np.ndarray) -> float:
        """The scale of `start`, against the largest unit that the scan may have."""
        return scale_of(start) / max(scale_of(start), *(np.max(scale) for scale in self.scales().values()))

    def unmoved(self) -> _Attempt | None:
        """The scan refined from where it lies, if that is already its place in the design's coordinates."""
        design = self.aligner.design
        for units, scale in self.scales().items():
            start = self.to_local @ _scaling(scale)
            points = apply(start, self.scan.sample)
            if design.surrounds(points[:: len(points) // 10_000 + 1], NEAR).mean() < 0.02:
                continue
            if surfels := self.prepared(units, start):
                fit = self.aligner.polish(surfels, np.eye(4))
                if not fit.poor and fit.wall_area > 0 and self._moves(surfels, fit) < REGISTERED:
                    return _Attempt(start, fit, units)
        return None

    def _moves(self, surfels: Surfels, fit: Fit) -> float:
        near = surfels.points[self.aligner.design.surrounds(surfels.points, NEAR)]
        return separation(fit.placement, np.eye(4), near) if len(near) else np.inf

    def leave(self, attempt: _Attempt) -> Alignment:
        """The survey's own control is better than a fit, which would hide what is built out of place."""
        surfels = self.prepared(attempt.units, attempt.start)
        assert surfels
        if (moved := self._moves(surfels, attempt.fit)) > NOTICEABLE:
            note(
                f"The scan is in the design's coordinates and is left there. It would fit best "
                f"{1000 * moved:.0f} mm away; to move it, give the identity matrix as --guess."
            )
        return self.accept(replace(attempt, fit=self.aligner.measure(surfels, np.eye(4))), "as scanned")

    def prepared(self, units: str, start: np.ndarray) -> Surfels | None:
        """The scan's surfaces under `start`. They are fitted once for each unit."""
        if units not in self._prepared:
            # What is the ground in one unit is the ground in all; shrunk, it would pass for a floor.
            surfels = prepare(apply(start, self.scan.sample), self.aligner.width * self._shrinkage(start))
            self._prepared[units] = start, surfels
        first, surfels = self._prepared[units]
        return surfels.moved(start @ np.linalg.inv(first)) if surfels else None

    def scales(self) -> dict[str, float | np.ndarray]:
        """The units that the scan may have, likeliest first."""
        if self.scan.unit is not None:
            return {_unit_name(self.scan.unit[0]): self.scan.unit}
        width = width_of(self.scan.sample[:: len(self.scan.sample) // 50_000 + 1] - self.centre)
        widest = max(400.0, 5 * self.aligner.width)
        # Shrunk to a fraction of the building, any scan fits some corner of it.
        narrowest = min(max(2.5, self.aligner.width / 10), self.aligner.width / 2)
        scales: dict[str, float | np.ndarray] = {
            name: UNITS[name]
            for name in LIKELY_UNITS
            if (name == "m" or narrowest < width * UNITS[name]) and width * UNITS[name] < widest
        }
        return scales or {"m": 1.0}

    def accept(self, attempt: _Attempt, method: Method) -> Alignment:
        if self.scan.unit is None and attempt.units != "m":
            note(f"{self.scan.path.name} states no unit; it fits the design in {attempt.units}.")
        transform = pose(shift=self.design.origin) @ attempt.placement
        return Alignment(transform, method, attempt.fit.residual, attempt.units)

    def _with_unit(self, matrix: np.ndarray) -> np.ndarray:
        """A transform that does not scale is taken to act on the scan in metres."""
        if abs(scale_of(matrix) - 1) >= 0.05:
            return matrix
        unit = self.scan.unit
        return matrix @ _scaling(unit_of(self.scan.source, None, self.scan.sample) if unit is None else unit)

    def exactly(self, matrix: np.ndarray) -> Alignment:
        matrix = self._with_unit(matrix)
        points = apply(self.to_local @ matrix, self.scan.sample)
        low, high = self.aligner.design.bounds
        if not np.all((points > low - 10) & (points < high + 10), axis=1).any():
            raise EdgesmithError(
                f"With that transform no point of {self.scan.path} is within 10 m of the design.",
                "Check that it goes from scan to design and check --units, or give it as --guess.",
            )
        surfels = prepare(points, self.aligner.width)
        fit = self.aligner.measure(surfels, np.eye(4)) if surfels else None
        if surfels and fit and (fit.poor or fit.share < SURE_SHARE):
            self._check_exact(matrix, surfels, fit)
        return Alignment(matrix, "exact", fit.residual if fit else 0.0, _unit_name(scale_of(matrix)))

    def _check_exact(self, matrix: np.ndarray, surfels: Surfels, fit: Fit) -> None:
        """Little lies on the design, which is right only if little is built or all stands slightly off."""
        design = self.aligner.design
        close = self.aligner.polish(surfels, np.eye(4))
        if (
            close.share >= SURE_SHARE
            and separation(close.placement, np.eye(4), design.bounds) < MAX_DISPLACEMENT
        ):
            return
        found = self.search(None)
        # A patch of ground or a container fits some part of any design.
        is_building = found and found.fit.wall_area > min(MIN_WALLS * design.area, AMPLE_WALLS)
        if (
            found
            and is_building
            and not found.fit.poor
            and found.fit.explained > max(CONVINCING, 1.5 * close.explained)
        ):
            raise EdgesmithError(
                f"With that transform {fit.explained:.0%} of what stands in the scan lies on the design, "
                f"but {found.fit.explained:.0%} does with another.",
                "Check that it goes from scan to design and check --units, or leave out --transform. "
                f"This fits:\n\n{matrix_text(pose(shift=self.design.origin) @ found.placement)}",
            )
        inside = surfels.areas[surfels.flat & design.surrounds(surfels.points, 0.05)].sum()
        if close.poor and inside * (1 - close.share) > MAX_FOREIGN * design.area:
            raise EdgesmithError(
                f"With that transform something else stands in the design's place: {fit.share:.0%} of the "
                "surfaces scanned there lie on it.",
                "Check that this is the right design, and that the transform goes from scan to design.",
            )

    def by_map(self) -> _Attempt | None:
        conversion = self.design.map_conversion
        if conversion is None:
            return None
        to_metres = _scaling(1.0 if self.scan.unit is None else self.scan.unit)
        start = self.to_local @ map_transform(conversion, self.scan.crs, apply(to_metres, self.centre))
        start = start @ to_metres
        units = _unit_name(to_metres[0, 0])
        # Map coordinates in a file that does not name its system are recognised by where they land.
        on_site = np.abs(apply(start, self.centre)[:2]).max() < self.aligner.width + 200
        is_map = self.scan.crs or conversion.is_surveyed
        if on_site and is_map and (surfels := prepare(apply(start, self.scan.sample), self.aligner.width)):
            fit = self.aligner.polish(surfels, np.eye(4))
            if fit.poor:
                fit = self.aligner.locate(surfels, guessed=True)
            if not fit.poor:
                moved = separation(fit.placement, np.eye(4), self.aligner.design.bounds)
                note(f"Placed by the map conversion, then refined by {moved:.3f} m.")
                return _Attempt(start, fit, units)
        if self.scan.crs:
            warn("The design's map conversion does not put the scan on the building. Searching instead.")
        return None

    def starts(self, guess: np.ndarray | None) -> list[tuple[str, np.ndarray]]:
        """The units worth trying, likeliest first, each with the transform to start from."""
        if guess is not None and abs(scale_of(guess) - 1) > 0.2:
            name = _unit_name(scale_of(guess))
            scales = {name: UNITS.get(name, scale_of(guess))}
        else:
            scales = self.scales()
        if guess is None:
            return [(name, _scaling(scale) @ pose(shift=-self.centre)) for name, scale in scales.items()]
        starts = []
        for name, scale in scales.items():
            start = rigid(guess) @ _scaling(scale)
            # Rounded entries must not throw the scan about when it lies far from its own origin.
            given = guess if abs(scale_of(guess) - 1) > 0.2 else guess @ _scaling(scale)
            start[:3, 3] += apply(given - start, self.centre)
            starts.append((name, self.to_local @ start))
        return starts

    def refusal(self, attempt: _Attempt | None, guessed: bool) -> EdgesmithError:
        if attempt is None:
            return EdgesmithError(
                f"{self.scan.path} has too few points above the ground to be aligned.",
                "Use a denser scan. If nothing is built yet, give the scan's position with --transform.",
            )
        if attempt.fit.poor or attempt.fit.rival is None:
            return poor(attempt.fit, guessed)
        best, rival = (
            pose(shift=self.design.origin) @ one @ attempt.start
            for one in (attempt.fit.placement, attempt.fit.rival)
        )
        return ambiguous(best, rival, self.aligner.design.bounds.mean(axis=0) + self.design.origin)
