"""Time and peak memory of `convert`, beside a plain TFLiteConverter script. Linux and macOS only.

python benchmarks/conversion.py MODEL.h5 DATA [--pictures 500] [--size 32] [--repeats 2] [--also MODEL...]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from edgesmith.cli.output import print_table
from edgesmith.common.data import open_data
from PIL import Image


def measure(command: list[object]) -> tuple[float, float, float]:
    """CPU seconds, wall seconds and peak MB."""
    started = time.perf_counter()
    child = subprocess.Popen(
        [sys.executable, *map(str, command)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"failed: {command}")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return usage.ru_utime + usage.ru_stime, time.perf_counter() - started, megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--pictures", type=int, default=500)
    parser.add_argument("--size", type=int, default=32)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--also", type=Path, nargs="*", default=[], help="the same model in other formats")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, output = Path(scratch) / "pictures", Path(scratch) / "model.tflite"
        folder.mkdir()
        chosen = open_data(options.data, "train").subset(options.pictures)
        for number, (pixels,) in enumerate(chosen.pixel_batches(options.size, options.size, size=1)):
            Image.fromarray(pixels).save(folder / f"{number}.png")
        stock = [Path(__file__).with_name("stock_converter.py"), options.model, folder, output]
        commands: dict[str, list[object]] = {f"TFLiteConverter, {options.model.suffix}": [*stock]}
        for model in (options.model, *options.also):
            arguments = ["convert", model, "-o", output, "--calibration", folder]
            commands[f"edgesmith, {model.suffix}"] = ["-m", "edgesmith.cli", *arguments]
        rounds = [[measure(command) for command in commands.values()] for _ in range(options.repeats)]
    best = [min(runs) for runs in zip(*rounds, strict=True)]
    rows = [
        (name, f"{cpu:.1f}", f"{wall:.1f}", round(mb))
        for name, (cpu, wall, mb) in zip(commands, best, strict=True)
    ]
    print_table(["converter", ">CPU s", ">wall s", ">peak MB"], rows)


if __name__ == "__main__":
    main()
