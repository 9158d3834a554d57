"""Trying settings on the device, and correcting the choice by what that shows."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...common.errors import EdgesmithError
from ..camera import Camera
from .stage import Quality, Stage, even_directions
from .tradeoff import Tradeoff

# Shares of the frame time. A check between the first and the last is accepted.
LOW, AIM, HIGH = 0.75, 0.81, 0.88
JITTER = 1.08  # the 95th percentile over the median, until a check shows better
MAX_CHECKS = 6
SHORTLIST = 5
SURVEY_VIEWS = 8
UNSTEADY = 1.7  # the 95th percentile over the median, beyond which other work decides the frame time
MIN_FRAMES = 20


@dataclass(frozen=True)
class Check:
    """A sustained run, swaying about the slowest view."""

    frames: int
    median_ms: float
    p95_ms: float
    memory_bytes: int
    azimuth: float
    elevation: float
    zoom: float
    pan: tuple[float, float]


def sustained_run(stage: Stage, quality: Quality, views: Sequence[Camera], seconds: float) -> Check:
    """Find the slowest of `views`, and draw around it for `seconds`."""
    view = _slowest_view(stage, quality, views)
    times, end = [], time.perf_counter() + seconds
    while len(times) < MIN_FRAMES or time.perf_counter() < end:
        times.append(
            stage.frame_ms(quality, replace(view, azimuth=view.azimuth + 3 * math.sin(len(times) / 5)))
        )
    memory = stage.renderer(quality).memory_bytes(quality.size)
    return Check(
        len(times),
        float(np.median(times)),
        float(np.percentile(times, 95)),
        memory,
        view.azimuth,
        view.elevation,
        view.zoom,
        view.pan,
    )


def _slowest_view(stage: Stage, quality: Quality, views: Sequence[Camera]) -> Camera:
    """Interference only ever adds time, so a view must be the slowest by the faster of two frames."""
    stage.frame_ms(quality, views[0])  # warm-up
    times = {view: stage.frame_ms(quality, view) for view in views}
    confirmed = set()
    while (slowest := max(times, key=times.__getitem__)) not in confirmed:
        times[slowest] = min(times[slowest], stage.frame_ms(quality, slowest))
        confirmed.add(slowest)
    return slowest


def checked_quality(
    tradeoff: Tradeoff, stage: Stage, budget_ms: float, limit_bytes: float, seconds: float
) -> tuple[Quality, Check]:
    """Check a choice, correct the predictions by what the check showed, and choose again."""
    checks: list[tuple[Quality, Check]] = []

    def passing(ceiling: float) -> list[tuple[Quality, Check]]:
        return [
            (quality, check)
            for quality, check in checks
            if check.p95_ms <= ceiling * budget_ms and check.memory_bytes <= limit_bytes
        ]

    correction, allowed_bytes, quality = JITTER, limit_bytes, None
    for _ in range(MAX_CHECKS):
        limits = budget_ms * AIM / correction, allowed_bytes
        # Changing the size alone keeps the correction true, as long as the size can still change.
        resized = tradeoff.widest([quality], *limits, cautious=False) if quality else []
        if (
            quality
            and resized
            and 0.7 < resized[0].width / quality.width < 1.4
            and quality.size != tradeoff.best.size
        ):
            quality = resized[0]
        else:
            fitting = tradeoff.widest(tradeoff.choices, *limits, cautious=False) or [tradeoff.lowest]
            quality = _best_looking(stage, fitting)
        if quality in dict(passing(HIGH)):  # it leaves time over, but nothing that fits looks better
            break
        views = tradeoff.worst_views(quality)
        slowest = _slowest_view(stage, quality, views)
        views = [
            slowest,
            *(
                replace(slowest, azimuth=turn, elevation=rise, pan=(0, 0))
                for turn, rise in even_directions(SURVEY_VIEWS)
            ),
        ]
        result = sustained_run(stage, quality, views, seconds)
        checks.append((quality, result))
        share, fits = result.p95_ms / budget_ms, result.memory_bytes <= limit_bytes
        is_capped = quality == tradeoff.best or result.memory_bytes > 0.9 * limit_bytes
        if (fits and share <= HIGH and (share >= LOW or is_capped)) or (
            quality == tradeoff.lowest and share > HIGH
        ):
            break
        # A burst of other work spoils one run's tail. Half of the next correction is therefore the median's.
        typical_ms = math.sqrt(result.p95_ms * min(result.p95_ms, result.median_ms * JITTER))
        measured_ms = typical_ms if len(checks) < MAX_CHECKS / 2 else result.p95_ms
        seen = measured_ms / tradeoff.worst_ms([quality])[0]
        correction = max(seen, correction * 1.03) if share > HIGH else seen
        if not fits:
            allowed_bytes *= 0.99 * limit_bytes / result.memory_bytes
    spread = float(np.median([result.p95_ms / result.median_ms for _, result in checks]))
    if spread > UNSTEADY and checks[-1][0] != tradeoff.best:
        raise EdgesmithError(
            f"Frame times are too noisy to size from: one in twenty takes {spread:.1f} times the usual.",
            "Stop other work on the device, or use --no-check.",
        )
    for ceiling in (HIGH, 1):
        if passed := passing(ceiling):
            return min(passed, key=lambda item: tradeoff.loss(item[0]))
    fastest = min(result.p95_ms for _, result in checks)
    if checks[-1][0] == tradeoff.lowest:
        raise too_fast(budget_ms, fastest / HIGH)
    raise EdgesmithError(
        f"No settings passed {MAX_CHECKS} checks: the best took {fastest:.1f} ms of {budget_ms:.1f}.",
        "Frame times are unsteady. Stop other work on the device, or use --no-check.",
    )


def _best_looking(stage: Stage, fitting: list[Quality]) -> Quality:
    """Estimates rank the choices only roughly, so the first few are drawn and compared."""
    if fitting[0] == stage.best:
        return fitting[0]
    return max(fitting[:SHORTLIST], key=lambda quality: round(stage.similarity(quality), 3))


def too_fast(budget_ms: float, needed_ms: float) -> EdgesmithError:
    return EdgesmithError(
        f"Even the lowest settings do not hold {1000 / budget_ms:g} frames a second.",
        f"Ask for {1000 / needed_ms:.3g} or fewer.",
    )
