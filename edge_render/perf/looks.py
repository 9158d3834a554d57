"""What a picture loses as each setting alone is lowered, and the memory that each grid takes."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from ...common.console import track
from ..scene import Scene
from ..volume import MIN_GRID
from .profiles import BYTES_A_TRIANGLE, Profile, SurfaceRung
from .stage import Quality, Stage

SMALLEST_SIDE = 32
FINEST_STEP, COARSEST_STEP = 0.25, 8.0
GRID_SHARES = (0.125, 0.18, 0.25, 0.33, 0.42, 0.52, 0.63, 0.75, 0.87, 1)
# Of SSIM, for a blur one voxel wide: about what the measured losses of real volumes come to.
LOSS_A_VOXEL = {"width": 0.025, "grid": 0.04, "step": 0.003}
LOSS_A_LAYER = 0.3


def best_quality(scene: Scene, size: Sequence[int], grid: int) -> Quality:
    return Quality(size[0], size[1], grid, None if scene.levels else FINEST_STEP, len(scene.levels) or None)


def grid_ladder(finest: int, shares: Sequence[float] = GRID_SHARES) -> list[int]:
    return sorted({finest, *(max(MIN_GRID, round(finest * share)) for share in shares)})


def _ladders(best: Quality) -> dict[str, list[Quality]]:
    """For each setting, from its worst value to its best."""
    widths = np.geomspace(int(best.width * SMALLEST_SIDE / min(best.size)), best.width, 7).round()
    ladders = {"width": [best.at_width(int(width), best.size) for width in widths]}
    if best.layers:
        ladders["layers"] = [replace(best, layers=count) for count in range(1, best.layers + 1)]
    else:
        steps = np.geomspace(COARSEST_STEP, FINEST_STEP, 6).tolist()
        ladders["step"] = [replace(best, step=step) for step in steps]
    return ladders | {"grid": [replace(best, grid=grid) for grid in grid_ladder(best.grid)]}


def measured_looks(stage: Stage, zooms: Sequence[float]) -> dict[str, Any]:
    """By drawing, in the middle of the range of zoom."""
    best, ladders = stage.best, _ladders(stage.best)
    stage.camera = replace(stage.camera, zoom=math.sqrt(zooms[0] * zooms[1]))
    trials = [(name, quality) for name, ladder in ladders.items() for quality in ladder]
    losses: dict[str, list[tuple[float, float]]] = {name: [] for name in ladders}
    memory = {}
    for name, quality in track(trials, "Comparing pictures", len(trials)):
        losses[name].append((getattr(quality, name), 0 if quality == best else 1 - stage.similarity(quality)))
        memory[quality.grid, quality.layers] = stage.renderer(quality).allocations.bytes
    stage.close()
    return {
        "best": asdict(best),
        "losses": losses,
        "grid_bytes": [memory[item.grid, best.layers] for item in ladders["grid"]],
        "layer_bytes": [memory[best.grid, item.layers] for item in ladders.get("layers", [])],
    }


def estimated_looks(profile: Profile, best: Quality, zooms: Sequence[float]) -> dict[str, Any]:
    """With no device: each setting blurs by some length, which is measured in the finest grid's voxels."""
    finest = profile[-1]
    across = 2 * finest.bounding_sphere[1] / finest.spacing.min() / math.sqrt(zooms[0] * zooms[1])

    def loss(name: str, quality: Quality) -> float:
        if name == "layers":
            return -LOSS_A_LAYER * (quality.layers or 0)
        blur = {
            "width": across / min(quality.size),
            "grid": best.grid / quality.grid,
            "step": (quality.step or 0) ** 2,
        }
        return LOSS_A_VOXEL[name] * float(blur[name])

    triangles = np.cumsum(finest.triangles) if isinstance(finest, SurfaceRung) else np.zeros(0)
    return {
        "best": asdict(best),
        "losses": {
            name: [(getattr(item, name), loss(name, item) - loss(name, best)) for item in ladder]
            for name, ladder in _ladders(best).items()
        },
        "grid_bytes": [rung.memory_bytes for rung in profile],
        "layer_bytes": (BYTES_A_TRIANGLE * triangles).tolist(),
    }
