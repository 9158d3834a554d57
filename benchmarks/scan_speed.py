"""Time and peak memory of `scenes` and `segment`, through the command line.

    python benchmarks/scan_speed.py [--slices 1000] [--points 2000000]

The scan is a LAZ file of generated sites side by side, at survey coordinates. Memory is the most that the
command and its workers held together.
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil
from edgesmith.cli.output import print_table
from edgesmith.site_scan.clouds.files import write_chunks
from edgesmith.site_scan.clouds.source import Chunk, Destination
from edgesmith.site_scan.scenes.site import lay_out
from edgesmith.site_scan.scenes.survey import Sampling, survey

SITE_POINTS, SITE_PITCH, SITES_A_ROW, DISTINCT_SITES = 500_000, 45.0, 10, 4


def measure(*arguments: object) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak gigabytes."""
    command = [sys.executable, "-m", "edgesmith.cli", *map(str, arguments)]
    started, cpu, peak = time.perf_counter(), {}, 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
            cpu |= {member.pid: sum(member.cpu_times()[:2]) for member in family}
        time.sleep(0.2)
    if process.returncode:
        sys.exit(f"{command} failed")
    return time.perf_counter() - started, sum(cpu.values()), peak / 1e9


def sites(points: int, seed: int = 7) -> Iterator[Chunk]:
    rng = np.random.default_rng(seed)
    count = -(-points // SITE_POINTS)
    scans = [
        survey(lay_out(rng, {}), Sampling.SCANNER, SITE_POINTS, rng)
        for _ in range(min(count, DISTINCT_SITES))
    ]
    for index in range(count):
        corner = np.array([770_000, 6_277_000, 100]) + SITE_PITCH * np.array([*divmod(index, SITES_A_ROW), 0])
        yield Chunk(scans[index % len(scans)]["points"][: points - index * SITE_POINTS] + corner)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slices", type=int, default=1000, help="0 skips `scenes`")
    parser.add_argument("--points", type=int, default=2_000_000, help="0 skips `segment`")
    options = parser.parse_args()
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for sampling in ("surface", "scanner") if options.slices else ():
            arguments = ("-o", folder / "scenes.h5", "--slices", options.slices, "--sampling", sampling)
            results[f"scenes, {sampling}"] = (
                options.slices * 2500,
                *measure("scenes", *arguments, "--workers", 2),
            )
        if options.points:
            write_chunks(Destination(folder / "scan.laz", options.points), sites(options.points))
            arguments = (folder / "scan.laz", "-o", folder / "out.laz", "--units", "m", "--workers", 2)
            results["segment"] = (options.points, *measure("segment", *arguments))
    rows = [
        (name, points, f"{wall:.1f}", f"{cpu:.1f}", round(points / wall), round(points / cpu), f"{peak:.2f}")
        for name, (points, wall, cpu, peak) in results.items()
    ]
    print_table(["command", ">points", ">wall s", ">CPU s", ">points/s", ">points/CPU s", ">peak GB"], rows)


if __name__ == "__main__":
    main()
