"""Learn our renderer live, test it on unseen settings, then size it and check each choice afresh.

python benchmarks/frame_rate.py VOLUME [--iso V ...] [--fps 15 30 60]

Run it on a quiet machine: every figure is wall time.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from edgesmith.edge_render.perf.learner import learn
from edgesmith.edge_render.perf.live_source import LiveSource
from edgesmith.edge_render.perf.predictor import load_predictor
from edgesmith.edge_render.perf.sizing import size_workload, sustained_run
from edgesmith.edge_render.perf.space import as_rows, as_settings
from edgesmith.edge_render.perf.stage import Quality, even_directions
from edgesmith.edge_render.scene import Scene


def score_unseen(source: LiveSource, path: Path, count: int) -> None:
    drawn = source.draw(np.random.default_rng(12345), count, [])
    assert drawn is not None
    settings, times = zip(*source.measure(as_settings(drawn)), strict=True)
    predicted, low, high = load_predictor(path).predict(as_rows(settings))
    errors, covered = np.abs(predicted / times - 1), (low <= times) & (times <= high)
    print(f"{count} unseen settings: median error {np.median(errors):.1%}, covered {covered.mean():.0%}")


def score_sizing(source: LiveSource, path: Path, fps: float, checks: int) -> None:
    start = time.perf_counter()
    sizing = size_workload(path, fps)
    seconds = time.perf_counter() - start
    assert sizing.check is not None
    views = [(sizing.check.azimuth, sizing.check.elevation), *even_directions(7)]
    runs = [sustained_run(source.stage, Quality(**sizing.settings), views, 1) for _ in range(checks)]
    shares = np.array([run.p95_ms / sizing.frame_budget_ms for run in runs])
    print(
        f"{fps:g} fps in {seconds:.0f} s: {sizing.settings}; "
        f"held in {(shares <= 1).sum()} of {checks} new checks, "
        f"using {np.median(shares):.0%} of the frame time ({shares.min():.0%} to {shares.max():.0%})",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("volume", type=Path)
    parser.add_argument("--iso", nargs="+", default=[])
    parser.add_argument("--fps", type=float, nargs="+", default=[15, 30, 60])
    parser.add_argument("--unseen", type=int, default=40)
    parser.add_argument("--checks", type=int, default=4)
    parser.add_argument("--keep", type=Path, help="a folder for the predictor and its plot")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = (arguments.keep or Path(folder)) / "frames.perf"
        start = time.perf_counter()
        source = LiveSource(Scene(arguments.volume, tuple(arguments.iso)))
        result = learn(source, path, plot=path.with_suffix(".png"))
        print(source.stage.device.info)
        seconds = time.perf_counter() - start
        print(
            f"{result.measurements} measurements in {seconds:.0f} s, held-out error {result.median_error:.1%}"
        )
        score_unseen(source, path, arguments.unseen)
        for fps in arguments.fps:
            score_sizing(source, path, fps, arguments.checks)


if __name__ == "__main__":
    main()
