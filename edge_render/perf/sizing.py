"""The best settings that hold a frame rate, checked on the device when it is at hand."""

import math
import shlex
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from ...common.console import progress, warn
from ...common.errors import EdgesmithError
from ..camera import Camera
from ..device import find_device, list_devices, open_device
from ..scene import Scene
from ..volume import Volume
from .checking import HIGH, Check, checked_quality, too_fast
from .command_source import filled_in
from .looks import best_quality, estimated_looks
from .predictor import Predictor, load_predictor
from .stage import Quality, Stage, fingerprint
from .table_sizing import best_settings
from .tradeoff import FILLING_ZOOM, Tradeoff, zoom_range
from .volume_choice import chosen_scene, with_volume

MAX_ERROR = 0.2  # the median, held out
MAX_MARGIN = 2  # the upper end of an interval over the expected time, where nothing checks the choice


@dataclass(frozen=True)
class Sizing:
    settings: dict[str, Any]
    highest_quality: bool
    frame_budget_ms: float
    predictions: list[float]  # one: the time in ms from the slowest view
    uncertainties: list[float]  # half the width of its 90% interval
    device: dict[str, Any] | None
    command: str | None
    unchecked_because: str | None
    memory_bytes: int | None = None
    check: Check | None = None
    holds: bool | None = None  # None unless it was checked
    zoom_range: list[float] | None = None
    different_renderer: bool = False


def size_workload(
    predictor_path: str | Path,
    fps: float,
    *,
    memory_mib: float | None = None,
    check: bool = True,
    seconds: float = 2,
    volume: str | Path | Scene | None = None,
    device: str | int | None = None,
    zoom: float | None = None,
    max_zoom: float | None = None,
    prefer: Mapping[str, str] | None = None,
    fix: Mapping[str, str | float] | None = None,
    vary: Sequence[str] = (),
) -> Sizing:
    """`volume` is the one to size for, or says where the learnt one is now. `seconds` is a check's length.

    For a table or a command, `prefer` gives settings as "high" or "low", or a category's values from the
    best. `fix` gives settings their values, and `vary` names those that the result must hold for all of.
    """
    if (
        not 0 < fps < math.inf
        or not 0 < seconds < math.inf
        or (memory_mib is not None and not memory_mib > 0)
    ):
        raise EdgesmithError(
            "The frame rate, memory and seconds must be above zero.", "For example: --fps 30"
        )
    predictor = load_predictor(Path(predictor_path))
    if predictor.rendering is None:
        if volume or memory_mib or zoom or max_zoom:
            raise EdgesmithError(
                f"{predictor_path} was learnt from a table or a command, not from our renderer.",
                "Leave out the volume, --memory and the zoom.",
            )
        return _size_table(predictor, 1000 / fps, prefer or {}, fix or {}, vary)
    if prefer or fix or vary:
        raise EdgesmithError(
            f"{predictor_path} is for our renderer, whose pictures are compared.",
            "Leave out --prefer, --fix and --vary.",
        )
    scene, loaded, looks = chosen_scene(predictor, volume), None, predictor.rendering
    if predictor.is_for_device:
        predictor, loaded = with_volume(predictor, scene)
    zooms = _zooms(predictor, zoom, max_zoom)
    if loaded and predictor.frames and (profile := predictor.frames.profile):
        looks = estimated_looks(profile, best_quality(scene, looks["size"], max(profile[-1].size)), zooms)
    with progress("Sizing"):
        tradeoff = Tradeoff(predictor, looks, zooms)
    budget_ms, limit_bytes = 1000 / fps, math.inf if memory_mib is None else memory_mib * 2**20
    if (least := tradeoff.memory_bytes(tradeoff.lowest)) > limit_bytes:
        raise EdgesmithError(
            f"Even the lowest settings need {least / 2**20:.2f} MiB.",
            "Allow more, or learn with a smaller --grid.",
        )
    _refuse_noise(predictor, tradeoff.worst_ms([tradeoff.best], cautious=True)[0] > budget_ms * HIGH)

    stage, reason, result = None, "--no-check was given", None
    if check:
        try:
            camera = replace(predictor.camera, zoom=math.sqrt(zooms[0] * zooms[1]))
            stage = _stage(predictor, scene, loaded, camera, tradeoff.best, device)
        except EdgesmithError as error:
            reason = str(error)
            warn(f"The settings are not checked. {reason}")
    with progress("Sizing"):
        if stage:
            try:
                quality, result = checked_quality(tradeoff, stage, budget_ms, limit_bytes, seconds)
            finally:
                stage.close()
        else:
            quality = _unchecked_quality(tradeoff, budget_ms, limit_bytes)
    if predictor.different_renderer:
        warn("The expected time is for the renderer of another release, not this one. Run perf learn again.")
    if not result and not predictor.frames:  # it knows one zoom, and only a check would have tried others
        zooms = [predictor.camera.zoom] * 2
    predicted_ms, uncertainty_ms = tradeoff.worst_case(quality)
    return Sizing(
        settings={name: value for name, value in asdict(quality).items() if value is not None},
        highest_quality=quality == tradeoff.best,
        frame_budget_ms=budget_ms,
        predictions=[predicted_ms],
        uncertainties=[uncertainty_ms],
        device=predictor.device,
        command=_command(scene, replace(predictor.camera, zoom=zooms[0]), quality),
        unchecked_because=None if result else reason,
        memory_bytes=result.memory_bytes if result else tradeoff.memory_bytes(quality),
        check=result,
        holds=result.p95_ms <= budget_ms if result else None,
        zoom_range=zooms,
        different_renderer=predictor.different_renderer,
    )


def _size_table(
    predictor: Predictor,
    budget_ms: float,
    prefer: Mapping[str, str],
    fix: Mapping[str, str | float],
    vary: Sequence[str],
) -> Sizing:
    with progress("Sizing"):
        settings, (expected, low, high), is_best = best_settings(predictor, budget_ms, prefer, fix, vary)
    _refuse_noise(predictor, high > budget_ms or not is_best)
    if high > budget_ms:
        raise too_fast(budget_ms, high)
    return Sizing(
        settings=settings,
        highest_quality=is_best,
        frame_budget_ms=budget_ms,
        predictions=[expected],
        uncertainties=[(high - low) / 2],
        device=predictor.device,
        command=_joined(filled_in(predictor.command, settings)) if predictor.command else None,
        unchecked_because="only our own renderer is run",
    )


def _zooms(predictor: Predictor, least: float | None, most: float | None) -> list[float]:
    assert predictor.rendering is not None
    facts, least = predictor.rendering, predictor.camera.zoom if least is None else least
    if not predictor.frames:
        return zoom_range(least, max(least, FILLING_ZOOM) if most is None else most, None, ())
    zooms = zoom_range(
        least, facts["max_zoom"] if most is None else most, predictor.frames.profile, facts["size"]
    )
    if zooms[0] < facts["zooms"][0] or zooms[1] > facts["zooms"][1]:
        raise EdgesmithError(
            "This predictor was learnt for zoom {:g} to {:g}.".format(*facts["zooms"]),
            "Keep within that, or learn with --zoom {:g} --max-zoom {:g}.".format(*zooms),
        )
    return zooms


def _refuse_noise(predictor: Predictor, it_matters: bool) -> None:
    """It does not matter if even the best settings are sure to hold."""
    if it_matters and predictor.ensemble.median_error > MAX_ERROR:
        raise EdgesmithError(
            f"The timings are too noisy to size from: the predictor's median error is "
            f"{predictor.ensemble.median_error:.0%}, and sizing needs {MAX_ERROR:.0%} or less.",
            "Stop other work on the device and learn into a new file, or raise --budget.",
        )


def _unchecked_quality(tradeoff: Tradeoff, budget_ms: float, limit_bytes: float) -> Quality:
    fitting = tradeoff.widest(tradeoff.choices, budget_ms * HIGH, limit_bytes, cautious=True)
    quality = fitting[0] if fitting else tradeoff.lowest
    expected, most = (tradeoff.worst_ms([quality], cautious)[0] for cautious in (False, True))
    if quality != tradeoff.best and most > MAX_MARGIN * expected:
        raise EdgesmithError(
            f"The timings are too noisy to size from: a frame of {expected:.1f} ms may take {most:.1f}.",
            "Size on the device, or learn again with no other work on it and a larger --budget.",
        )
    if not fitting:
        raise too_fast(budget_ms, most / HIGH)
    return quality


def _stage(
    predictor: Predictor,
    scene: Scene,
    volume: Volume | None,
    camera: Camera,
    best: Quality,
    choice: str | int | None,
) -> Stage:
    assert predictor.rendering is not None and predictor.device is not None
    device = find_device(predictor.device)
    other = list_devices()[0] if choice is None else open_device(choice, device and device.api)
    if device is None or (choice is not None and other.info != device.info):
        raise EdgesmithError(
            "The predictor is for a different device or driver, {renderer}, {driver}.".format(
                **predictor.device
            ),
            f"Learn again to size for {other.info.renderer}, {other.info.driver}.",
        )
    if volume is None:
        with progress("Reading the volume"):
            volume = scene.load() if Path(scene.volume).exists() else None
        if volume is None or fingerprint(volume) != predictor.rendering["fingerprint"]:
            raise EdgesmithError(
                f"The learnt volume is not at {scene.volume}, and these settings are for that one.",
                "Say where it is with --volume. For others, learn the device: edgesmith perf learn -o P",
            )
    return Stage(device, scene, volume, camera, best)


def _command(scene: Scene, camera: Camera, quality: Quality) -> str:
    words = ["edgesmith", "render", *scene.arguments(quality.layers), "-o", "frame.png"]
    words += ["--size", f"{quality.width}x{quality.height}", "--grid", str(quality.grid)]
    words += ["--step", f"{quality.step:g}"] if quality.step else []
    words += ["--zoom", f"{camera.zoom:g}"] if camera.zoom != 1 else []
    words += ["--orthographic"] if camera.orthographic else []
    return _joined(words)


def _joined(words: list[str]) -> str:
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)
