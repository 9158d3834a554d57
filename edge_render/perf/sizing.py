"""The best-looking settings that hold a frame rate, checked on the device when it is at hand."""

import math
import shlex
import subprocess
import sys
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...common.console import progress, warn
from ...common.errors import EdgesmithError
from ..camera import Camera
from ..device import list_devices, open_device
from ..scene import Scene
from .predictor import Predictor, load_predictor
from .stage import Quality, Stage, even_directions, fingerprint
from .tradeoff import Tradeoff

# Shares of the frame time. A check between the first and the last is accepted.
LOW, AIM, HIGH = 0.75, 0.81, 0.88
JITTER = 1.08  # the 95th percentile over the median, until a check shows better
MAX_CHECKS = 6
SHORTLIST = 5
SURVEY_VIEWS = 12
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


@dataclass(frozen=True)
class Sizing:
    settings: dict[str, float]
    highest_quality: bool
    frame_budget_ms: float
    predictions: list[float]  # one: the time in ms from the slowest view
    uncertainties: list[float]  # half the width of its 90% interval
    memory_bytes: int
    check: Check | None
    holds: bool | None  # None unless it was checked
    unchecked_because: str | None
    device: dict[str, Any] | None
    command: str


def size_workload(
    predictor_path: Path,
    fps: float,
    *,
    memory_mib: float | None = None,
    check: bool = True,
    seconds: float = 2,
    volume: Path | None = None,
    device: str | int | None = None,
) -> Sizing:
    """`seconds` is the length of each sustained run. `volume` says where the learnt volume is now."""
    if (
        not 0 < fps < math.inf
        or not 0 < seconds < math.inf
        or (memory_mib is not None and not memory_mib > 0)
    ):
        raise EdgesmithError(
            "The frame rate, memory and seconds must be above zero.", "For example: --fps 30"
        )
    predictor = load_predictor(predictor_path)
    tradeoff = Tradeoff(predictor)
    assert predictor.rendering is not None
    look: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in predictor.rendering["scene"].items()
    }
    scene = replace(Scene(**look), volume=volume or Path(predictor.rendering["scene"]["volume"]))
    camera = Camera(**predictor.rendering["camera"])
    budget_ms, limit_bytes = 1000 / fps, math.inf if memory_mib is None else memory_mib * 2**20
    if (least := tradeoff.memory_bytes(tradeoff.lowest)) > limit_bytes:
        raise EdgesmithError(
            f"Even the lowest settings need {least / 2**20:.2f} MiB.",
            "Allow more, or learn with a smaller --grid.",
        )

    stage, reason, result = None, "--no-check was given", None
    if check:
        try:
            stage = _stage(predictor, scene, camera, tradeoff.best, device)
        except EdgesmithError as error:
            reason = str(error)
            warn(f"The settings are not checked. {reason}")
    with progress("Sizing"):
        if stage:
            try:
                quality, result = _checked(tradeoff, stage, budget_ms, limit_bytes, seconds)
            finally:
                stage.close()
        else:
            fitting = tradeoff.widest(tradeoff.choices, budget_ms * HIGH, limit_bytes, cautious=True)
            if not fitting:
                raise _too_fast(budget_ms, tradeoff.worst_ms([tradeoff.lowest], cautious=True)[0] / HIGH)
            quality = fitting[0]
    predicted_ms, uncertainty_ms = tradeoff.worst_case(quality)
    return Sizing(
        settings={name: value for name, value in asdict(quality).items() if value is not None},
        highest_quality=quality == tradeoff.best,
        frame_budget_ms=budget_ms,
        predictions=[predicted_ms],
        uncertainties=[uncertainty_ms],
        memory_bytes=result.memory_bytes if result else tradeoff.memory_bytes(quality),
        check=result,
        holds=result.p95_ms <= budget_ms if result else None,
        unchecked_because=None if result else reason,
        device=predictor.device,
        command=_command(scene, camera, quality),
    )


def sustained_run(stage: Stage, quality: Quality, views: list[tuple[float, float]], seconds: float) -> Check:
    """Find the slowest of `views`, and draw around it for `seconds`."""
    azimuth, elevation = _slowest_view(stage, quality, views)
    times, end = [], time.perf_counter() + seconds
    while len(times) < MIN_FRAMES or time.perf_counter() < end:
        times.append(stage.frame_ms(quality, azimuth + 3 * math.sin(len(times) / 5), elevation))
    memory = stage.renderer(quality).memory_bytes(quality.size)
    return Check(
        len(times), float(np.median(times)), float(np.percentile(times, 95)), memory, azimuth, elevation
    )


def _slowest_view(stage: Stage, quality: Quality, views: list[tuple[float, float]]) -> tuple[float, float]:
    """Interference only ever adds time, so a view must be the slowest by the faster of two frames."""
    stage.frame_ms(quality, *views[0])  # warm-up
    times = {view: stage.frame_ms(quality, *view) for view in views}
    confirmed = set()
    while (slowest := max(times, key=times.__getitem__)) not in confirmed:
        times[slowest] = min(times[slowest], stage.frame_ms(quality, *slowest))
        confirmed.add(slowest)
    return slowest


def _stage(
    predictor: Predictor, scene: Scene, camera: Camera, best: Quality, choice: str | int | None
) -> Stage:
    assert predictor.rendering is not None
    present = list_devices() if choice is None else [open_device(choice)]
    device = next((device for device in present if asdict(device.info) == predictor.device), None)
    if device is None:
        learnt = predictor.device or {}
        raise EdgesmithError(
            f"The predictor is for a different device or driver, {learnt['renderer']}, {learnt['driver']}.",
            f"Learn again to size for {present[0].info.renderer}, {present[0].info.driver}.",
        )
    with progress("Reading the volume"):
        volume = scene.load() if Path(scene.volume).exists() else None
    if volume is None or fingerprint(volume) != predictor.rendering["fingerprint"]:
        raise EdgesmithError(f"The learnt volume is not at {scene.volume}.", "Say where it is with --volume.")
    return Stage(device, scene, volume, camera, best)


def _checked(
    tradeoff: Tradeoff, stage: Stage, budget_ms: float, limit_bytes: float, seconds: float
) -> tuple[Quality, Check]:
    """Check a choice, correct the predictions by what the check showed, and choose again."""
    views = [*tradeoff.worst_views, *even_directions(SURVEY_VIEWS)]
    checks: list[tuple[Quality, Check]] = []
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
    for ceiling in (HIGH, 1):
        passed = [
            item
            for item in checks
            if item[1].p95_ms <= ceiling * budget_ms and item[1].memory_bytes <= limit_bytes
        ]
        if passed:
            return min(passed, key=lambda item: tradeoff.loss(item[0]))
    fastest = min(result.p95_ms for _, result in checks)
    if checks[-1][0] == tradeoff.lowest:
        raise _too_fast(budget_ms, fastest / HIGH)
    raise EdgesmithError(
        f"No settings passed {MAX_CHECKS} checks: the best took {fastest:.1f} ms of {budget_ms:.1f}.",
        "Frame times are unsteady. Stop other work on the device, or use --no-check.",
    )


def _best_looking(stage: Stage, fitting: list[Quality]) -> Quality:
    """Estimates rank the choices only roughly, so the first few are drawn and compared."""
    if fitting[0] == stage.best:
        return fitting[0]
    return max(fitting[:SHORTLIST], key=lambda quality: round(stage.similarity(quality), 3))


def _too_fast(budget_ms: float, needed_ms: float) -> EdgesmithError:
    return EdgesmithError(
        f"Even the lowest settings do not hold {1000 / budget_ms:g} frames a second.",
        f"Ask for {1000 / needed_ms:.3g} or fewer.",
    )


def _command(scene: Scene, camera: Camera, quality: Quality) -> str:
    words = ["edgesmith", "render", *scene.arguments(quality.layers), "-o", "frame.png"]
    words += ["--size", f"{quality.width}x{quality.height}", "--grid", str(quality.grid)]
    words += ["--step", f"{quality.step:g}"] if quality.step else []
    words += ["--zoom", f"{camera.zoom:g}"] if camera.zoom != 1 else []
    words += ["--orthographic"] if camera.orthographic else []
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)
