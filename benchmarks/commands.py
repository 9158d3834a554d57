"""CPU time and peak memory of every command and its Python function, on small and large inputs. Linux only.

python benchmarks/commands.py [--only start deploy monitor train scan progress render] [--small]
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import command_inputs as inputs

FUNCTIONS = {
    "demo": "host_tools.demo.tour:run_demo",
    "convert": "convert.conversion:convert_model",
    "inspect": "firmware_gen.inspection:inspect_model",
    "header": "firmware_gen.eiq.header:write_headers",
    "compile": "firmware_gen.compiler:compile_model",
    "build": "firmware_gen.image.build_model:build_model",
    "adapt": "host_tools.adapt.adapt:adapt_model",
    "run": "host_tools.run:run_model",
    "boards": "firmware_gen.targets.board_list:list_boards",
    "profile fw.elf": "host_tools.profile.firmware:profile_firmware",
    "train keywords": "models.signals.train:train_keywords",
    "train series": "models.signals.train:train_series",
    "ports": "host_tools.ports:list_ports",
    "board": "host_tools.virtual.server:attend",
    "flash": "host_tools.flash.flash:flash_serial",
    "monitor": "host_tools.monitor.watch:monitor",
    "profile": "host_tools.profile.measure:profile_and_compare",
    "validate": "host_tools.validate:validate",
    "train pointnet": "site_scan.segmentation.train:train_pointnet",
    "train": "models.rcnx.train:train_classifier",
    "tune": "models.tuning.search:tune",
    "scenes": "site_scan.scenes.generator:generate_scenes",
    "segment": "site_scan.segmentation.segment:segment_scan",
    "progress": "site_scan.progress.tracking:check_progress",
    "render": "edge_render.render:render_volume",
    "view": "edge_render.viewer:view_volume",
    "perf learn": "edge_render.perf.learner:learn",
    "perf predict": "edge_render.perf.predict:predict_table",
    "perf size": "edge_render.perf.sizing:size_workload",
}
# Idle threads spin, which would count as CPU time.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "LP_NUM_THREADS"), "1")


@dataclass(frozen=True)
class Size:
    network: tuple[int, int, int]  # side, width, blocks
    pictures: int
    log_megabytes: int
    slices: int
    scan_points: int
    site: tuple[int, float]  # houses, degrees between rays
    volume_side: int
    rows: int


# Large: ten times 1,000 pictures, 1,000 slices, a scan of 5 million points and a 256x256x128 CT.
SIZES = {
    "small": Size((40, 24, 4), 240, 1, 250, 400_000, (1, 0.75), 56, 2_400),
    "large": Size((112, 288, 33), 10_000, 1000, 10_000, 50_000_000, (11, 0.19), 448, 48_000),
}


@contextmanager
def started(folder: Path, command: str) -> Iterator[subprocess.Popen[str]]:
    """Print the command's row once it has ended."""
    name = next((name for name in FUNCTIONS if command.startswith(name)), "")
    costs = folder / f"{name}.json"
    line = [sys.executable, Path(__file__).with_name("timed_command.py"), costs, FUNCTIONS.get(name, "")]
    line = ["xvfb-run", "--auto-servernum", *line] if name == "view" else line
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    environment = os.environ | ONE_THREAD
    with subprocess.Popen(line + command.split(), cwd=folder, env=environment, text=True, **pipes) as child:
        yield child
        before = sum(os.times()[2:4])  # a child's time counts from the moment that it is waited for
        errors = child.communicate()[1]
        seconds = sum(os.times()[2:4]) - before
    if child.returncode:
        print(f"{command} failed: {errors}", flush=True)
        return
    cost = json.loads(costs.read_text(encoding="utf-8"))
    figures = f"{seconds:7.2f} {cost.get('function', 0):8.2f} {cost['megabytes']:6}"
    print(f"{folder.name} {figures}  {command}", flush=True)


def run(folder: Path, *commands: str) -> None:
    for command in commands:
        with started(folder, command):
            pass


def start(folder: Path, size: Size) -> None:
    if size is SIZES["small"]:  # these take no input
        run(folder, "--help", "demo", "ports", "boards")


def deploy(folder: Path, size: Size) -> None:
    inputs.network(folder, *size.network)
    run(
        folder,
        "convert model.keras -o model.tflite --calibration pictures --samples 200 --mean 0 --std 1",
        "inspect model.tflite",
        "header model.tflite -o eiq",
        "compile model.tflite -o generated",
        "build model.tflite -o fw.bin",
        "profile model.tflite --html profile.html",
        "profile fw.elf",
        "run model.tflite pictures/0/0.png",
        "validate ../small/model.tflite --data pictures",
    )
    with started(folder, "board") as board:
        port = board.stdout.readline().strip()
        try:
            run(folder, f"flash fw.bin --port {port}", f"monitor --port {port} --count 3")
        finally:
            board.send_signal(signal.SIGINT)


def monitor(folder: Path, size: Size) -> None:
    inputs.log(folder, size.log_megabytes)
    run(folder, "monitor --log board.log")


def train(folder: Path, size: Size) -> None:
    run(
        folder,
        "train rcnx-chip --data pictures -o trained.keras --epochs 1",
        "tune rcnx-chip --data pictures -o study --trials 1 --epochs 1",
    )


def signals(folder: Path, size: Size) -> None:
    inputs.recordings(folder, size.pictures // 4)
    inputs.sensor_logs(folder, 50 * size.pictures)
    run(
        folder,
        "train keywords --data recordings -o keywords.keras --epochs 1",
        "convert keywords.keras -o keywords.tflite --calibration recordings --samples 200",
        "validate keywords.tflite --data recordings",
        "train series --data logs -o series.keras --epochs 1",
    )


def adapt(folder: Path, size: Size) -> None:
    run(folder, "adapt zoo:demo --data pictures --new-classes --epochs 1 -o adapted.tflite")


def scan(folder: Path, size: Size) -> None:
    inputs.scan(folder, size.scan_points)
    run(
        folder,
        f"scenes -o scenes.h5 --slices {size.slices} --seed {inputs.SEED}",
        "train pointnet --data scenes.h5 -o pointnet.keras --epochs 1",
        "segment sites.laz -o labelled.laz --units m",
    )


def progress(folder: Path, size: Size) -> None:
    inputs.site(folder, *size.site)
    run(folder, "progress scan.laz design.ifc -o report")


def render(folder: Path, size: Size) -> None:
    inputs.volume(folder, size.volume_side)
    inputs.timings(folder, size.rows)
    run(
        folder,
        "render volume.npy -o cast.png",
        "render volume.npy -o surfaces.png --iso 40 120 --mesh surfaces.ply",
        "view volume.npy",
        "perf learn times.csv -o table.perf --target ms",
        "perf predict table.perf times.csv -o predicted.csv",
        "perf learn volume.npy -o frames.perf --budget 40 --size 640x480",
        "perf size frames.perf --fps 10",
    )


def main() -> None:
    groups = {
        group.__name__: group
        for group in (start, deploy, monitor, train, signals, adapt, scan, progress, render)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=groups, default=list(groups))
    parser.add_argument("--small", action="store_true", help="leave out the large inputs")
    options, began = parser.parse_args(), time.perf_counter()
    print("input command function     MB", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        for name in ["small"] if options.small else SIZES:
            folder, size = Path(scratch) / name, SIZES[name]
            folder.mkdir()
            if {"deploy", "train", "adapt"} & set(options.only):
                inputs.pictures(folder, size.pictures)
            for group in options.only:
                groups[group](folder, size)
    print(f"All of it, with making the inputs: {time.perf_counter() - began:.0f} s of wall time.")


if __name__ == "__main__":
    main()
