"""A board that holds a given model: the user's, or a virtual one started for the purpose."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..convert.graph.ir import Graph
from ..firmware_gen.application.sources import application
from ..firmware_gen.image.build import Firmware, build_firmware
from .board import Board, Timeouts
from .ports import VIRTUAL
from .virtual.server import virtual_port

# Nothing is lost on the way to a board in this process, but a large model is slow to emulate.
VIRTUAL_TIMEOUTS = Timeouts(connect=600, reply=5)


@contextmanager
def connect(graph: Graph, port: str, board: str | Path, baud: int) -> Iterator[Board]:
    """For outputs alone: a virtual board started here keeps no time."""
    if port != VIRTUAL:
        with Board(port, graph, baud=baud) as device:
            yield device
        return
    firmware = build_firmware(graph, application(graph, runs_sample=False), board)
    with start_virtual(firmware, timed=False) as device:
        yield device


@contextmanager
def start_virtual(firmware: Firmware, timed: bool = True) -> Iterator[Board]:
    with (
        virtual_port(firmware.binary, firmware.board, timed) as port,
        Board(port, timeouts=VIRTUAL_TIMEOUTS) as device,
    ):
        yield device
