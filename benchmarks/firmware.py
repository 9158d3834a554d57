"""What it costs to build a model's firmware, to run it on the virtual board and to flash it.

python benchmarks/firmware.py MODEL.tflite... [--board BOARD]
"""

import argparse
import os
from pathlib import Path

from edgesmith.cli.output import print_table
from edgesmith.convert.loading import load_graph
from edgesmith.firmware_gen.application.sources import application
from edgesmith.firmware_gen.image.build import build_firmware
from edgesmith.firmware_gen.targets.board import DEFAULT_BOARD, BoardSpec, load_board
from edgesmith.host_tools.flash.flash import flash_serial
from edgesmith.host_tools.virtual.server import virtual_port

COLUMNS = ("model", ">build, CPU s", ">first result, CPU s", ">image bytes", ">image / wire bytes")


def cpu_seconds() -> float:
    return sum(os.times()[:4])  # with the compiler's


def wire_bytes(image: bytes, board: BoardSpec) -> int:
    """Both ways, to flash a blank board: the flasher, its read-back, framing and verification included."""
    sizes = []
    with virtual_port(None, board, timed=False) as port:
        write, read = port.write, port.read
        port.write = lambda data: sizes.append(len(data)) or write(data)
        port.read = lambda size=1: sizes.append(len(data := read(size))) or data
        flash_serial(image, port, board)
    return sum(sizes)


def measure(path: Path, board: BoardSpec) -> list[object]:
    start = cpu_seconds()
    graph = load_graph(path)
    image = build_firmware(graph, application(graph), board).binary
    built = cpu_seconds()
    with virtual_port(image, board) as port:
        port.timeout = 600
        port.read_until(b"Inference time")
    ran = cpu_seconds()
    share = len(image) / wire_bytes(image, board)
    return [path.stem, f"{built - start:.1f}", f"{ran - built:.2f}", len(image), f"{share:.0%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--board", default=DEFAULT_BOARD)
    options = parser.parse_args()
    board = load_board(options.board)
    print_table(COLUMNS, [measure(path, board) for path in options.models], board.name)


if __name__ == "__main__":
    main()
