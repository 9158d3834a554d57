"""The virtual board behind a port that pyserial opens."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import serial

from ...firmware_gen.targets.board import DEFAULT_BOARD, BoardSpec, load_board
from ...firmware_gen.targets.imxrt.boot_image import read_image
from ..ports import open_port
from .board import VirtualBoard
from .nor_flash import NorFlash
from .wire import PtyWire, SocketWire


@contextmanager
def virtual_port(
    image: bytes | None, board: str | Path | BoardSpec = DEFAULT_BOARD, timed: bool = True
) -> Iterator[serial.Serial]:
    """An open port to a board that has just booted `image`, or to a blank one."""
    spec = load_board(board)
    flash = programmed_flash(spec, image)
    with (
        closing(SocketWire(settle_seconds=0)) as wire,
        open_port(wire.name, spec.uart.baud) as port,
        VirtualBoard(spec, wire, flash, timed=timed),
    ):
        yield port


@contextmanager
def serve_board(
    image: Path | bytes | None = None,
    board: str | Path | BoardSpec = DEFAULT_BOARD,
    *,
    flash_file: Path | None = None,
    downloader: bool = False,
    pty: bool = False,
    tcp_port: int = 0,
    timed: bool = True,
    on_fault: Callable[[str], None] | None = None,
) -> Iterator[tuple[str, VirtualBoard]]:
    """A board for other programs to reach, and the name of its port."""
    spec = load_board(board)
    with closing(PtyWire() if pty else SocketWire(tcp_port)) as wire:
        flash = programmed_flash(spec, image, flash_file)
        with VirtualBoard(
            spec, wire, flash, downloader=downloader, timed=timed, on_fault=on_fault
        ) as virtual:
            yield wire.name, virtual


def programmed_flash(spec: BoardSpec, image: bytes | Path | None, file: Path | None = None) -> NorFlash:
    if image is None:
        return NorFlash(spec, file)
    checked = read_image(image, spec, in_ram=False)
    flash = NorFlash(spec, file)
    flash.replace(checked.address - spec.chip.flash_base, checked.data)
    return flash


def attend(board: VirtualBoard) -> None:
    """Keep the board on until Ctrl-C. Each line of input presses its reset button."""
    with suppress(KeyboardInterrupt):
        with suppress(OSError):  # under nohup or setsid there is no input to read
            if sys.stdin is not None and _may_read_input():
                for _ in sys.stdin:
                    board.reset()
        while board.is_on:
            time.sleep(0.2)


def _may_read_input() -> bool:
    """A background job that reads its terminal is suspended."""
    return os.name != "posix" or not sys.stdin.isatty() or os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
