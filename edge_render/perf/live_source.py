"""Times from our own renderers, and the costs in looks and memory that sizing weighs against them."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...common.console import progress, track
from ...common.errors import EdgesmithError
from ..camera import Camera
from ..device import open_device
from ..renderer import check_picture
from ..revision import RENDERER_REVISION
from ..scene import Scene
from ..transfer import PRESETS
from ..volume import MIN_GRID
from .journal import REVISION
from .sources import Setting, Source
from .space import Parameter, Rows, Space
from .stage import Quality, Stage, fingerprint

SMALLEST_SIDE = 32
FINEST_STEP, COARSEST_STEP = 0.25, 8.0
GRID_SHARES = (0.125, 0.18, 0.25, 0.33, 0.42, 0.52, 0.63, 0.75, 0.87, 1)
MIN_FRAMES, MAX_FRAMES, ENOUGH_MS = 3, 40, 100


class LiveSource(Source):
    """`size` and `grid` are the largest that are wanted. A time is the wall time to a finished frame."""

    default_budget = 1000
    default_minutes = 7

    def __init__(
        self,
        scene: Scene,
        size: tuple[int, int] = (1920, 1080),
        grid: int | None = None,
        camera: Camera | None = None,
        device: str | int | None = None,
    ) -> None:
        with progress("Reading the volume"):
            volume, gpu = scene.load(), open_device(device)
        check_picture(gpu, size)
        if min(size) < 2 * SMALLEST_SIDE:
            raise EdgesmithError(
                f"{size[0]}x{size[1]} leaves no sizes to choose from.", "Give 64 or more a side."
            )
        finest = max(volume.size) if grid is None else grid
        self._grids = sorted({finest, *(max(MIN_GRID, round(finest * share)) for share in GRID_SHARES)})
        layers = len(scene.levels)
        best = Quality(*size, finest, None if layers else FINEST_STEP, layers or None)
        self.stage = Stage(gpu, scene, volume, camera or Camera(), best)
        with progress("Preparing the scene"):
            self.stage.renderer(best)  # whatever is wrong with the scene shows before any measuring
        shrink = SMALLEST_SIDE / min(size)
        detail = (
            Parameter("layers", "float", values=list(range(1, layers + 1)), low=1, high=layers)
            if layers
            else Parameter("step", "float", "log", low=FINEST_STEP, high=COARSEST_STEP)
        )
        parameters = [
            Parameter("width", "float", "log", low=int(size[0] * shrink), high=size[0]),
            Parameter("height", "float", "log", low=int(size[1] * shrink), high=size[1]),
            Parameter("grid", "float", values=self._grids, low=self._grids[0], high=self._grids[-1]),
            detail,
            Parameter("azimuth", "float", "uniform", low=-180, high=360),
            Parameter("elevation", "float", "elevation", low=-90, high=90),
        ]
        sides = ["width", "height"]
        generated = [("minimum", sides), ("tile_offsets", sides), ("view2cart", ["azimuth", "elevation"])]
        self.space = Space(parameters, generated)
        self.device = asdict(gpu.info)
        self.inputs = scene.inputs
        is_file = scene.transfer and scene.transfer.lower() not in PRESETS
        look = asdict(scene) | {"volume": str(Path(scene.volume).resolve())}
        self._description = {
            "scene": look | ({"transfer": str(Path(scene.transfer or "").resolve())} if is_file else {}),
            "fingerprint": fingerprint(volume),
            "camera": asdict(self.stage.camera),
            "best": asdict(best),
            "revision": RENDERER_REVISION,
        }
        self.identity = {
            "device": self.device,
            REVISION: RENDERER_REVISION,
            "volume": fingerprint(volume),
            "look": look | {"volume": None, "camera": asdict(self.stage.camera)},
            "transfer table": Path(scene.transfer or "").read_text(encoding="utf-8") if is_file else None,
            "size or grid": asdict(best),
        }

    def draw(self, random: np.random.Generator, count: int, measured: Sequence[Setting]) -> Rows | None:
        rows = self.space.draw(random, count)
        # Half have the screen's shape, as sizing will ask for, and spread evenly up to its full size.
        width, height = self.stage.best.size
        shaped = random.random(count) < 0.5
        shares = random.uniform(SMALLEST_SIDE / min(width, height), 1, count)
        rows["width"] = np.where(shaped, shares * width, rows["width"]).round()
        rows["height"] = np.where(shaped, shares * height, rows["height"]).round()
        rows["azimuth"] = random.uniform(0, 360, count)
        return rows

    def measure(self, settings: Sequence[Setting]) -> Iterator[tuple[Setting, float]]:
        # Settings that share a grid share its preparation.
        for setting in sorted(settings, key=lambda setting: (setting["grid"], setting.get("layers"))):
            sides = (round(setting[name]) for name in ("width", "height", "grid"))
            layers = round(setting["layers"]) if "layers" in setting else None
            quality = Quality(*sides, step=setting.get("step"), layers=layers)
            view = setting["azimuth"], setting["elevation"]
            self.stage.frame_ms(quality, *view)  # warm-up
            times: list[float] = []
            while len(times) < MIN_FRAMES or (len(times) < MAX_FRAMES and sum(times) < ENOUGH_MS):
                times.append(self.stage.frame_ms(quality, *view))
            yield setting, statistics.median(times)

    def rendering(self) -> dict[str, Any]:
        """What the picture loses as each setting alone is lowered, and the memory of each grid."""
        stage, best = self.stage, self.stage.best
        narrowest = self.space.parameters[0].low or 1
        widths = np.geomspace(narrowest, best.width, 7).round().astype(int).tolist()
        ladders = {"width": [best.at_width(width, best.size) for width in widths]}
        if best.layers:
            ladders["layers"] = [replace(best, layers=count) for count in range(1, best.layers + 1)]
        else:
            ladders["step"] = [
                replace(best, step=step) for step in np.geomspace(COARSEST_STEP, FINEST_STEP, 6).tolist()
            ]
        ladders["grid"] = [replace(best, grid=grid) for grid in self._grids]
        trials = [(name, quality) for name, ladder in ladders.items() for quality in ladder]
        losses: dict[str, list[tuple[float, float]]] = {name: [] for name in ladders}
        memory = {}
        for name, quality in track(trials, "Comparing pictures", len(trials)):
            losses[name].append(
                (getattr(quality, name), 0 if quality == best else 1 - stage.similarity(quality))
            )
            memory[quality.grid, quality.layers] = stage.renderer(quality).allocations.bytes
        stage.close()
        return self._description | {
            "losses": losses,
            "grid_bytes": [memory[grid, best.layers] for grid in self._grids],
            "layer_bytes": [memory[best.grid, count] for count in range(1, (best.layers or 0) + 1)],
        }
