"""A model's latency on a board, estimated by running its firmware on the virtual one."""

from dataclasses import dataclass
from pathlib import Path

from ..common.errors import EdgesmithError
from ..convert.graph.ir import Graph
from ..firmware_gen.image.build import build_firmware
from ..firmware_gen.targets.board import DEFAULT_BOARD, BoardSpec
from ..firmware_gen.toolchain import shipped
from .ports import open_port
from .virtual.server import serve_board

MAX_SECONDS = 3600


@dataclass(frozen=True)
class Latency:
    """Of the first inference after start-up, so with cold caches."""

    cycles: int
    ms: float
    memory: dict[str, int]  # bytes used in each region


def estimate_latency(
    graph: Graph, board: str | Path | BoardSpec = DEFAULT_BOARD, *, weights_in_flash: bool = False
) -> Latency:
    firmware = build_firmware(
        graph, lambda _: shipped("stopwatch.c"), board, profile=False, weights_in_flash=weights_in_flash
    )
    with serve_board(firmware.binary, firmware.board) as (name, virtual), open_port(name) as port:
        port.timeout = MAX_SECONDS
        answer = port.readline().strip() or port.readline().strip()  # a fault starts with an empty line
    try:
        cycles = int(answer, 16)
    except ValueError as error:
        raise EdgesmithError(
            f"{graph.name} did not finish on the virtual board: {answer.decode(errors='replace')}",
            "Please report it with the model.",
        ) from error
    assert virtual.machine is not None
    cycles += (virtual.machine.clock.now() - cycles) >> 32 << 32  # the counter's wraps
    return Latency(cycles, 1000 * cycles / firmware.board.clock_hz, firmware.memory)
