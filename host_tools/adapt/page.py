"""The HTML page of an adaptation: accuracy against time, and what each layer kept."""

from pathlib import Path

import numpy as np

from ...common.html_report import render_page
from .record import Adaptation

_LEFT, _RIGHT, _TOP, _BOTTOM = 60, 700, 20, 280


def adaptation_page(result: Adaptation) -> str:
    has_labels = result.steps[0].accuracy is not None
    # Without labels the original has no error, and so no place on the chart.
    steps = result.steps if has_labels else result.steps[1:] or result.steps
    values = [100 * (step.accuracy or 0) if has_labels else step.signal_db or 0 for step in steps]
    tested = [
        (x.ms, 100 * x.accuracy)
        for x in (result.before, result.after)
        if has_labels and x.accuracy is not None
    ]
    heights = [*values, *(value for _, value in tested)]
    low, high = 4 * np.floor(min(heights) / 4 - 0.25), 4 * np.ceil(max(heights) / 4 + 0.01)
    longest = 1.1 * max(result.original_ms, result.max_ms or 0, *(step.ms for step in steps))

    def across(ms: float) -> float:
        return round(float(np.interp(ms, (0, longest), (_LEFT, _RIGHT))), 1)

    def down(value: float) -> float:
        return round(float(np.interp(value, (low, high), (_BOTTOM, _TOP))), 1)

    return render_page(
        f"Adaptation of {result.output.name}",
        Path(__file__).with_name("page.html.j2").read_text(encoding="utf-8"),
        result=result,
        unit="%" if has_labels else " dB",
        points=[(across(step.ms), down(value), step) for step, value in zip(steps, values, strict=True)],
        tested=[(across(ms), down(value)) for ms, value in tested],
        times=[(across(ms), ms) for ms in np.linspace(0, longest, 6)],
        levels=[(down(value), value) for value in np.linspace(low, high, 5)],
        budget=result.max_ms and across(result.max_ms),
    )
