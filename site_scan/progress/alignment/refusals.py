"""Say why a scan could not be aligned, and what to give instead."""

import numpy as np

from ....common.errors import EdgesmithError
from ..geometry.meshes import lengths
from ..geometry.poses import heading_of
from .fits import Fit

GUESS_REMEDY = "Give --guess FILE: a rough scan-to-design transform, four lines of four numbers, in metres."


def ambiguous(first: np.ndarray, second: np.ndarray, centre: np.ndarray) -> EdgesmithError:
    """Both transforms go from the scan's file to the design, whose middle is at `centre`."""
    return EdgesmithError(
        f"The alignment is ambiguous: the scan fits as well {_difference(first, second, centre)}.",
        f"{GUESS_REMEDY} Two that fit:\n\n{matrix_text(first)}\n\n{matrix_text(second)}",
    )


def poor(fit: Fit, guessed: bool) -> EdgesmithError:
    return EdgesmithError(
        f"The alignment is poor: at best, {fit.share:.0%} of the surfaces scanned within the design lie "
        f"on it, and {fit.sharpness:.0%} of those close to it.",
        "Check that --guess goes from scan to design, within 3 m and 25 degrees, and check --units."
        if guessed
        else f"Check that this is the right design and that z is up. {GUESS_REMEDY}",
    )


def _difference(first: np.ndarray, second: np.ndarray, centre: np.ndarray) -> str:
    """How the second placement differs from the first, at a point of the design."""
    change = second @ np.linalg.inv(first)
    turn = abs(np.degrees(heading_of(change)))
    shift = change[:3, :3] @ centre + change[:3, 3] - centre
    if turn > 1:
        return f"turned by {turn:.0f} degrees"
    if abs(shift[2]) > lengths(shift[:2]):
        return f"{abs(shift[2]):.2f} m {'higher' if shift[2] > 0 else 'lower'}"
    return f"{lengths(shift):.2f} m to one side"


def matrix_text(matrix: np.ndarray) -> str:
    return "\n".join(" ".join(f"{value:.10g}" for value in row) for row in matrix.round(10) + 0.0)
