"""Test a renderer's predictor on new measurements, then size with it and check each choice afresh.

python benchmarks/frame_rate.py PREDICTOR VOLUME... [--iso V ...] [--fps 15 30] [--no-check]

PREDICTOR is from `edgesmith perf learn`, for the device or for the one volume. Run this on a quiet machine:
every figure is wall time.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from edgesmith.edge_render.camera import Camera
from edgesmith.edge_render.perf.live_source import LiveSource
from edgesmith.edge_render.perf.predictor import Predictor, load_predictor
from edgesmith.edge_render.perf.sizing import Sizing, size_workload
from edgesmith.edge_render.perf.space import as_rows, as_settings
from edgesmith.edge_render.perf.stage import Quality, Stage

FRAMES_A_CHECK = 8


def unseen_errors(source: LiveSource, predictor: Predictor, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For random settings: the relative errors, and whether each interval covered its time."""
    drawn = source.draw(np.random.default_rng(12345), count, [])
    assert drawn is not None
    settings, times = zip(*source.measure(as_settings(drawn)), strict=True)
    predicted, low, high = replace(predictor, frames=source.frames()).predict(as_rows(settings))
    return np.abs(predicted / times - 1), (low <= times) & (times <= high)


def shares_used(stage: Stage, sizing: Sizing, checks: int) -> np.ndarray:
    """Of the frame time, by the 95th percentile of a short run at each of many zooms, from random views."""
    assert sizing.zoom_range is not None
    random, quality, shares = np.random.default_rng(1), Quality(**sizing.settings), []
    for zoom in np.geomspace(*sizing.zoom_range, checks):
        right, up = random.uniform(-0.3, 0.3, 2) * (1 - 1 / zoom)
        view = Camera(
            random.uniform(0, 360), np.degrees(np.arcsin(random.uniform(-1, 1))), zoom, pan=(right, up)
        )
        times = [
            stage.frame_ms(quality, replace(view, azimuth=view.azimuth + turn))
            for turn in range(FRAMES_A_CHECK + 1)
        ]
        shares.append(np.percentile(times[1:], 95) / sizing.frame_budget_ms)
    stage.close()
    return np.array(shares)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("predictor", type=Path)
    parser.add_argument("volumes", type=Path, nargs="+")
    parser.add_argument("--iso", nargs="+", default=[])
    parser.add_argument("--fps", type=float, nargs="*", default=[30])
    parser.add_argument("--unseen", type=int, default=15)
    parser.add_argument("--checks", type=int, default=10)
    parser.add_argument("--no-check", action="store_true", help="size as at a desk, with no device")
    arguments = parser.parse_args()
    predictor = load_predictor(arguments.predictor)
    assert predictor.rendering is not None
    errors, covered, shares = [], [], []
    for path in arguments.volumes:
        scene = replace(predictor.scene, volume=path, levels=tuple(arguments.iso) or predictor.scene.levels)
        source = LiveSource(scene, tuple(predictor.rendering["size"]))
        error, inside = unseen_errors(source, predictor, arguments.unseen)
        errors, covered = [*errors, *error], [*covered, *inside]
        print(f"{path.name}: median error {np.median(error):.1%}")
        for fps in arguments.fps:
            sizing = size_workload(arguments.predictor, fps, volume=scene, check=not arguments.no_check)
            used = shares_used(source.stages[0], sizing, arguments.checks)
            shares += used.tolist()
            print(
                f"  {fps:g} fps, zoom {sizing.zoom_range}: {sizing.settings}; held in {(used <= 1).sum()} of "
                f"{len(used)} checks, using {used.min():.0%} to {used.max():.0%} of the frame time",
                flush=True,
            )
    print(f"{len(errors)} new settings: median error {np.median(errors):.1%}, covered {np.mean(covered):.0%}")
    print(f"{np.less_equal(shares, 1).sum()} of {len(shares)} checks held")


if __name__ == "__main__":
    main()
