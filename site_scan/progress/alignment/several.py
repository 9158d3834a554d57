"""Align the files of one survey: together if they are registered to each other, else one by one."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from ....common.console import note, warn
from ....common.errors import EdgesmithError
from ..design.reading import Design
from ..survey.scans import SAMPLE_POINTS, Scan
from .placing import Alignment, align, fit_under

MIN_MISFIT = 5.0  # square metres inside the design that do not lie on it; less is a file of the yard


def align_all(
    scans: list[Scan], design: Design, guess: np.ndarray | None, exact: np.ndarray | None
) -> list[Alignment]:
    """One alignment for each scan. Those that share a coordinate system share one."""
    if len(scans) == 1 or not _alike(scans):
        return [_alone(scan, design, guess, exact, len(scans) > 1) for scan in scans]
    try:
        together = align(_joined(scans), design, guess, exact)
    except EdgesmithError:
        if exact is not None or guess is not None:
            raise
        return [_alone(scan, design, None, None, True) for scan in scans]
    if exact is not None:
        return [together] * len(scans)
    return [_checked(scan, design, together) for scan in scans]


def _alike(scans: list[Scan]) -> bool:
    return len({(scan.crs, None if scan.unit is None else scan.unit.tobytes()) for scan in scans}) == 1


def _joined(scans: list[Scan]) -> Scan:
    step = sum(len(scan.sample) for scan in scans) // SAMPLE_POINTS + 1
    return replace(scans[0], sample=np.vstack([scan.sample[::step] for scan in scans]))


def _checked(scan: Scan, design: Design, together: Alignment) -> Alignment:
    """A file in a frame of its own would fill the building with walls that are not there."""
    fit = fit_under(scan, design, together.transform)
    if fit is None or fit.is_sure:
        return together
    with suppress(EdgesmithError):
        alone = align(scan, design)
        own = fit_under(scan, design, alone.transform)
        if own and own.is_convincing and own.explained > 1.2 * fit.explained:
            note(f"{scan.path.name} is not registered to the other scans, and was aligned alone.")
            return alone
    if fit.poor and fit.misfit_area > MIN_MISFIT:
        raise EdgesmithError(
            f"{scan.path} does not fit the design where the other scans do, and cannot be placed alone.",
            "Register the scans to each other, or leave this one out.",
        )
    if fit.poor:
        warn(f"Next to nothing of {scan.path.name} lies on the design. Is it registered to the others?")
    return together


def _alone(
    scan: Scan, design: Design, guess: np.ndarray | None, exact: np.ndarray | None, is_one_of_many: bool
) -> Alignment:
    try:
        return align(scan, design, guess, exact)
    except EdgesmithError as error:
        if not is_one_of_many:
            raise
        raise EdgesmithError(f"{scan.path.name}: {error.cause}", error.remedy) from error
