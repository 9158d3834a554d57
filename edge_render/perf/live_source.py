"""Times from our own renderers, on one volume or, to learn a device, on many."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...common.console import progress, track
from ...common.errors import EdgesmithError
from ..camera import Camera
from ..choices import Api
from ..device import Device, open_device
from ..extraction import TRIANGLE_BYTES
from ..renderer import check_picture
from ..revision import RENDERER_REVISION
from ..scene import Scene
from ..transfer import PRESETS
from ..volume import Volume
from .generated_volumes import RECIPES, generated_volume
from .journal import REVISION
from .looks import COARSEST_STEP, FINEST_STEP, SMALLEST_SIDE, best_quality, grid_ladder, measured_looks
from .predictor import Frames, Predictor, load_predictor
from .profiles import profile_of
from .sources import Setting, Source
from .space import VOLUME, Parameter, Rows, Space, row_count, take
from .stage import Quality, Stage, even_directions, fingerprint
from .tradeoff import MOST_ZOOM, zoom_range
from .work import RAY_TERMS, SURFACE_TERMS, work_of, work_space

FEW_GRID_SHARES = (0.3, 0.6, 1)  # of each of a device's many volumes
GENERATED_LEVELS = (30, 190)
DIRECTIONS = 48
MIN_FRAMES, MAX_FRAMES, ENOUGH_MS, LONG_MS = 3, 20, 40, 120


class LiveSource(Source):
    """A time is the wall time to a finished frame. `size` and `grid` are the largest that are wanted.

    One scene with a volume gives a predictor for that volume. Several, or one that names no volume, give a
    predictor for the device, and generated volumes join those that are named.
    """

    default_budget = 1000
    default_minutes = 7
    sample_size = 600

    def __init__(
        self,
        scene: Scene | Sequence[Scene] | None = None,
        size: tuple[int, int] = (1920, 1080),
        grid: int | None = None,
        camera: Camera | None = None,
        device: str | int | None = None,
        *,
        api: Api | str | None = None,
        max_zoom: float | None = None,
    ) -> None:
        scenes = [scene] if isinstance(scene, Scene) else list(scene or [Scene()])
        look, camera, gpu = scenes[0], camera or Camera(), open_device(device, api)
        check_picture(gpu, size)
        if min(size) < 2 * SMALLEST_SIDE:
            raise EdgesmithError(
                f"{size[0]}x{size[1]} leaves no sizes to choose from.", "Give 64 or more a side."
            )
        self.is_device = len(scenes) > 1 or not look.volume
        largest = gpu.max_volume_side - 2
        with progress("Reading the volume"):
            loaded = [(item, item.load()) for item in scenes if item.volume]
        fingerprints = [fingerprint(volume) for _, volume in loaded]
        loaded += _generated(look, min(grid or largest, largest)) if self.is_device else []
        self.stages, self._profiles = [], []
        for item, volume in track(loaded, "Preparing the scenes", len(loaded)):
            finest = min(max(volume.size), largest)
            finest = min(finest, grid or finest) if self.is_device else grid or finest
            self._add(gpu, item, volume, camera, best_quality(item, size, finest))
        self._zooms = zoom_range(camera.zoom, max_zoom, None if self.is_device else self._profiles[0], size)

        self.space = self._settings()
        self.terms = SURFACE_TERMS if look.levels else RAY_TERMS
        self.device = asdict(gpu.info)
        self.inputs = [path for item in scenes for path in item.inputs]
        self._description = {
            "scene": _stored(look),
            "volumes": [_stored(item)["volume"] for item in scenes if item.volume],
            "fingerprint": None if self.is_device else fingerprints[0],
            "camera": asdict(camera),
            "zooms": self._zooms,
            "max_zoom": max_zoom,
            "size": size,
            "grid": grid,
            "largest_grid": largest,
            "most_triangles": gpu.max_buffer_bytes // TRIANGLE_BYTES,
            "revision": RENDERER_REVISION,
        }
        table = None if (look.transfer or "warm").lower() in PRESETS else Path(look.transfer or "")
        self.identity = {
            "device": self.device,
            REVISION: RENDERER_REVISION,
            "volume": [*fingerprints, self.is_device],
            "look": _stored(look) | {"volume": None, "camera": asdict(camera)},
            "transfer table": table and table.read_text(encoding="utf-8", errors="replace"),
            "size, grid or zoom": [size, grid, self._zooms],
        }

    @classmethod
    def like(
        cls, predictor: str | Path, device: str | int | None = None, api: Api | str | None = None
    ) -> "LiveSource":
        """The scenes and the screen that an earlier predictor was learnt for, on this device."""
        earlier = load_predictor(Path(predictor))
        if earlier.frames is None or earlier.rendering is None:
            raise EdgesmithError(
                f"{predictor} does not say what to measure.",
                "Name the new device's table, space or volume too.",
            )
        facts, (width, height) = earlier.rendering, earlier.rendering["size"]
        scenes = [replace(earlier.scene, volume=volume) for volume in facts["volumes"]] or [earlier.scene]
        return cls(
            scenes,
            (width, height),
            facts["grid"],
            earlier.camera,
            device,
            api=api,
            max_zoom=facts["max_zoom"],
        )

    def _add(self, gpu: Device, scene: Scene, volume: Volume, camera: Camera, best: Quality) -> None:
        stage = Stage(gpu, scene, volume, camera, best)
        if scene.volume:
            stage.renderer(best)  # whatever is wrong with the scene shows before any measuring
            stage.close()
        grids = grid_ladder(best.grid, FEW_GRID_SHARES) if self.is_device else grid_ladder(best.grid)
        self.stages.append(stage)
        self._profiles.append(profile_of(scene, volume, grids))

    def _settings(self) -> Space:
        best = self.stages[0].best
        shrink = SMALLEST_SIDE / min(best.size)
        grids = [max(rung.size) for profile in self._profiles for rung in profile]
        detail = (
            Parameter("layers", "float", values=list(range(1, best.layers + 1)), low=1, high=best.layers)
            if best.layers
            else Parameter("step", "float", "log", low=FINEST_STEP, high=COARSEST_STEP)
        )
        return Space(
            [
                Parameter("width", "float", "log", low=int(best.width * shrink), high=best.width),
                Parameter("height", "float", "log", low=int(best.height * shrink), high=best.height),
                Parameter("grid", "float", "log", low=min(grids), high=max(grids)),
                detail,
                Parameter("azimuth", "float", "uniform", low=-180, high=360),
                Parameter("elevation", "float", "elevation", low=-90, high=90),
                Parameter("zoom", "float", "log", low=self._zooms[0], high=self._zooms[1]),
            ]
        )

    @property
    def model_space(self) -> Space:
        stage = self.stages[0]
        return work_space(
            bool(stage.scene.levels), not self.is_device, "llvmpipe" in stage.device.info.renderer
        )

    def model_inputs(self, rows: Rows) -> Rows:
        inputs: Rows = {}
        for index in np.unique(rows[VOLUME]).tolist():
            chosen = rows[VOLUME] == index
            work = work_of(self._profiles[index], take(rows, chosen), self.stages[0].camera.orthographic)
            for name, column in work.items():
                inputs.setdefault(name, np.empty(row_count(rows), column.dtype))[chosen] = column
        return inputs

    def draw(self, random: np.random.Generator, count: int, measured: Sequence[Setting]) -> Rows | None:
        rows = self.space.draw(random, count)
        # Half have the screen's shape, as sizing will ask for, and spread evenly up to its full size.
        width, height = self.stages[0].best.size
        shaped = random.random(count) < 0.5
        shares = random.uniform(SMALLEST_SIDE / min(width, height), 1, count)
        rows["width"] = np.where(shaped, shares * width, rows["width"]).round()
        rows["height"] = np.where(shaped, shares * height, rows["height"]).round()
        rows[VOLUME] = random.integers(len(self.stages), size=count)
        ladders = [[max(rung.size) for rung in profile] for profile in self._profiles]
        rows["grid"] = np.array([float(random.choice(ladders[index])) for index in rows[VOLUME]])
        # A few directions recur, so that their maps of work are made only once.
        rows["azimuth"], rows["elevation"] = random.choice(even_directions(DIRECTIONS), count).T
        if self.is_device and self._zooms[1] == MOST_ZOOM:  # few volumes need so much
            rows["zoom"] = self._zooms[0] * (self._zooms[1] / self._zooms[0]) ** random.random(count) ** 1.5
        reach = 0.4 * (1 - 1 / rows["zoom"]).clip(0) * (random.random(count) < 0.3)
        rows["pan x"], rows["pan y"] = random.uniform(-1, 1, (2, count)) * reach
        return rows

    def measure(self, settings: Sequence[Setting]) -> Iterator[tuple[Setting, float]]:
        """Grouped by what is on the device, which takes longer to change than a frame takes to draw."""
        for _, group in itertools.groupby(sorted(settings, key=_loaded_for), _loaded_for):
            try:
                for setting in group:
                    yield setting, _frame_ms(self.stages[setting[VOLUME]], setting)
            finally:
                for stage in self.stages:
                    stage.close()

    def refuse_unrelated(self, earlier: Predictor, name: object) -> None:
        if earlier.frames is None or earlier.different_renderer:
            raise EdgesmithError(f"{name} was not learnt from this release's renderer.", "Leave out --from.")
        if earlier.trend is None or earlier.trend.terms != self.terms:
            raise EdgesmithError(
                f"Of {name} and this scene, one has surfaces and the other is ray cast.",
                "Give --iso to both or neither.",
            )

    def rendering(self) -> dict[str, Any]:
        return (
            self._description
            if self.is_device
            else self._description | measured_looks(self.stages[0], self._zooms)
        )

    def frames(self) -> Frames:
        return Frames(self.space.parameters, None if self.is_device else self._profiles[0])


def _loaded_for(setting: Setting) -> tuple[float, ...]:
    return setting[VOLUME], setting["grid"], setting.get("layers", 0)


def _frame_ms(stage: Stage, setting: Setting) -> float:
    counts = {name: int(setting[name]) for name in ("width", "height", "grid", "layers") if name in setting}
    quality = Quality(**counts, step=setting.get("step"))
    view = {name: setting[name] for name in ("azimuth", "elevation", "zoom")}
    camera = replace(stage.camera, **view, pan=(setting["pan x"], setting["pan y"]))
    stage.frame_ms(quality, camera)  # warm-up
    times: list[float] = []
    while len(times) < MAX_FRAMES and sum(times) < (LONG_MS if len(times) < MIN_FRAMES else ENOUGH_MS):
        times.append(stage.frame_ms(quality, camera))
    return sorted(times)[(len(times) - 1) // 4]  # the lower quartile, since other work only ever adds time


def _stored(scene: Scene) -> dict[str, Any]:
    """With paths that hold from any folder."""
    is_file = scene.transfer and scene.transfer.lower() not in PRESETS
    return asdict(scene) | {
        "volume": scene.volume and str(Path(scene.volume).resolve()),
        "transfer": str(Path(scene.transfer or "").resolve()) if is_file else scene.transfer,
    }


def _generated(look: Scene, largest_side: int) -> list[tuple[Scene, Volume]]:
    """They are drawn by the look's method, but its levels and transfer function are for other values."""
    levels = tuple(np.linspace(*GENERATED_LEVELS, len(look.levels)).tolist())
    return [
        (
            Scene(levels=levels)
            if levels
            else Scene(transfer=recipe.transfer, shade=look.shade, mip=look.mip),
            # A level within grain has more triangles than a small GPU has room for.
            generated_volume(recipe._replace(grain=0) if levels else recipe, largest_side),
        )
        for recipe in track(RECIPES, "Generating volumes", len(RECIPES))
    ]
