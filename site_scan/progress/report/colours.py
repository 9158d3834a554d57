"""The colours that the report and the coloured cloud share."""

from collections.abc import Sequence

import numpy as np
from PIL import ImageColor

from ..results import ElementResult

COLOURS = {
    "built": "#4fae8b",
    "out of tolerance": "#8465b5",
    "partial": "#b5d66b",
    "late": "#d6453d",
    "late, partial": "#f0907f",
    "missing": "#f0b84c",
    "unseen": "#c3cad3",
    "temporary": "#4a8fd9",
    "other": "#c9c2b6",
}
ELEMENT_LOOKS = ("built", "out of tolerance", "partial", "late, partial", "late", "missing", "unseen")
POINT_LOOKS = ("other", "built", "out of tolerance", "temporary", "partial")
GAP_COLOURS = ("#1d4e9e", "#6aa9dc", "#bcc9bb", "#f0a05a", "#b5221b")
GAP_RANGE = 2  # tolerances, either way


def rgb(looks: Sequence[str]) -> np.ndarray:
    return np.array([ImageColor.getrgb(COLOURS[look]) for look in looks], np.uint8)


def look_of(row: ElementResult) -> str:
    if row.late:
        return "late, partial" if row.status == "partial" else "late"
    return "out of tolerance" if row.within_tolerance is False else row.status


def gap_colours(gaps: np.ndarray, tolerance: float) -> np.ndarray:
    stops = np.linspace(-GAP_RANGE, GAP_RANGE, len(GAP_COLOURS)) * tolerance
    channels = np.array([ImageColor.getrgb(code) for code in GAP_COLOURS]).T
    return np.column_stack([np.interp(gaps, stops, channel) for channel in channels])
