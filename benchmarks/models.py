"""Cycles, memory and estimated time of each model in a folder, on the virtual board.

python benchmarks/models.py FOLDER_OR_MODEL... [--layers] [--peers peers.tsv]

The peers' table has the columns model, peer, cycles, ram_bytes and flash_bytes.
"""

import argparse
import csv
import statistics
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from edgesmith.cli.output import print_table
from edgesmith.common.console import track, warn
from edgesmith.common.errors import EdgesmithError
from edgesmith.convert.loading import load_graph
from edgesmith.firmware_gen.application.sources import application
from edgesmith.firmware_gen.compiler import CompiledModel
from edgesmith.firmware_gen.image.build import build_firmware
from edgesmith.firmware_gen.targets.chip import Region
from edgesmith.host_tools.board import Board, Run
from edgesmith.host_tools.connect import VIRTUAL_TIMEOUTS
from edgesmith.host_tools.virtual.server import serve_board

FIGURES = ("cycles", "ram_bytes", "flash_bytes")


@dataclass(frozen=True)
class Trial:
    model: CompiledModel
    run: Run
    zero_wait_cycles: int
    board_ram_bytes: int  # all that the firmware takes, placed code and weights included

    def figure(self, name: str) -> int:
        return self.zero_wait_cycles if name == "cycles" else getattr(self.model, name)


def trial(path: Path, weights_in_flash: bool) -> Trial:
    graph = load_graph(path)
    firmware = build_firmware(graph, application(graph), weights_in_flash=weights_in_flash)
    inputs = [np.zeros(tensor.shape, tensor.dtype) for tensor in graph.inputs]
    with (
        serve_board(firmware.binary, firmware.board) as (port, virtual),
        Board(port, timeouts=VIRTUAL_TIMEOUTS) as board,
    ):
        run = board.run(inputs, by_layer=True)
        virtual.machine.clock.wait_states = False
        zero_wait = board.run(inputs)
    ram = sum(size for region, size in firmware.memory.items() if region != Region.FLASH)
    return Trial(firmware.model, run, zero_wait.cycles, ram)


def print_layers(placed: Trial) -> None:
    rows = [
        (
            layer.name,
            layer.kind,
            layer.bands,
            layer.macs,
            cycles,
            f"{cycles / layer.macs:.2f}" if layer.macs else "",
        )
        for layer, cycles in zip(placed.model.layers, placed.run.layer_cycles, strict=True)
    ]
    columns = ["layer", "kind", ">bands", ">MACs", ">cycles", ">cycles a MAC"]
    print_table(columns, rows, f"{placed.model.graph.name}, placed (estimated)")


def print_gains(trials: dict[str, Trial], table: Path) -> None:
    with table.open(encoding="utf-8") as stream:
        peers = [row for row in csv.DictReader(stream, delimiter="\t") if row["model"] in trials]
    for peer in dict.fromkeys(row["peer"] for row in peers):
        gains = {
            row["model"]: [int(row[name]) / trials[row["model"]].figure(name) for name in FIGURES]
            for row in peers
            if row["peer"] == peer
        }
        columns = list(zip(*gains.values(), strict=True))
        gains |= {"geometric mean": [*map(statistics.geometric_mean, columns)], "worst": [*map(min, columns)]}
        rows = [(name, *(f"{gain:.2f}x" for gain in row)) for name, row in gains.items()]
        print_table(["model", ">cycles", ">RAM", ">flash"], rows, f"Gain over {peer}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--layers", action="store_true", help="also print each model layer by layer")
    parser.add_argument("--peers", type=Path)
    options = parser.parse_args()
    paths = [
        p for given in options.models for p in (sorted(given.glob("*.tflite")) if given.is_dir() else [given])
    ]
    trials, rows = {}, []
    for path in track(paths, "Measuring", len(paths)):
        try:
            placed, in_flash = trial(path, weights_in_flash=False), trial(path, weights_in_flash=True)
        except EdgesmithError as error:
            warn(error.cause)
            continue
        trials[path.stem] = placed
        on_board = (part for one in (in_flash, placed) for part in (f"{one.run.ms:.2f}", one.board_ram_bytes))
        rows.append((path.stem, *map(placed.figure, FIGURES), *on_board))
        if options.layers:
            print_layers(placed)
    columns = [
        "model",
        ">cycles",
        ">RAM",
        ">flash",
        ">ms, in flash",
        ">total RAM",
        ">ms, placed",
        ">total RAM",
    ]
    print_table(
        columns,
        rows,
        "Modelled cycles with no wait states; estimated time with the weights in flash or placed",
    )
    if options.peers:
        print_gains(trials, options.peers)


if __name__ == "__main__":
    main()
