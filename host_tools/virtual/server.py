"""The virtual board behind a port that pyserial opens."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import serial

from ...firmware_gen.elf import ELF_MAGIC, Loadable, read_loadable
from ...firmware_gen.targets.board import DEFAULT_BOARD, BoardSpec, load_board
from ...firmware_gen.targets.imxrt.boot_header import FCB_TAG
from ...firmware_gen.targets.imxrt.boot_image import cannot_boot, read_capped, read_image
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
    with closing(SocketWire(settle_seconds=0)) as wire:
        port = open_port(wire.name, spec.uart.baud)
        try:
            with VirtualBoard(spec, wire, flash, timed=timed):
                yield port
        finally:
            threading.Thread(target=port.close, daemon=True).start()  # pyserial sleeps for 0.3 s after it


@contextmanager
def serve_board(
    image: str | Path | bytes | None = None,
    board: str | Path | BoardSpec = DEFAULT_BOARD,
    *,
    flash_file: str | Path | None = None,
    downloader: bool = False,
    pty: bool = False,
    tcp_port: int = 0,
    timed: bool = True,
    on_fault: Callable[[str], None] | None = None,
    on_warning: Callable[[str], None] | None = None,
    on_pin: Callable[[str, bool, float], None] | None = None,
) -> Iterator[tuple[str, VirtualBoard]]:
    """A board for other programs to reach, and the name of its port."""
    image = Path(image) if isinstance(image, str) else image
    flash_file = Path(flash_file) if flash_file else None
    spec = load_board(board)
    with closing(PtyWire() if pty else SocketWire(tcp_port)) as wire:
        flash, program = prepare_board(spec, image, flash_file)
        with VirtualBoard(
            spec,
            wire,
            flash,
            downloader=downloader,
            timed=timed,
            program=program,
            on_fault=on_fault,
            on_warning=on_warning,
            on_pin=on_pin,
        ) as virtual:
            yield wire.name, virtual


def programmed_flash(spec: BoardSpec, image: bytes | Path | None, file: Path | None = None) -> NorFlash:
    if image is None:
        return NorFlash(spec, file)
    if spec.chip.imxrt is None and isinstance(image, bytes):  # built for estimates: it has no boot header
        address, data = spec.chip.flash_base, image
    else:
        checked = read_image(image, spec, in_ram=False)
        address, data = checked.address, checked.data
    flash = NorFlash(spec, file)
    flash.replace(address - spec.chip.flash_base, data)
    return flash


def prepare_board(
    spec: BoardSpec, image: bytes | Path | None, file: Path | None = None
) -> tuple[NorFlash, Loadable | None]:
    """An .elf that the ROM would not boot, such as one linked for RAM, is left for a debugger's way in."""
    if spec.chip.imxrt is None and not isinstance(image, bytes):
        raise cannot_boot(spec)
    data = read_capped(image, spec) if isinstance(image, Path) else image or b""
    program = None
    with suppress(ValueError):  # reading it as an image names the damage
        program = read_loadable(data) if data.startswith(ELF_MAGIC) else None
    if program is None or any(part.startswith(FCB_TAG) for _, part in program.parts):
        return programmed_flash(spec, image, file), None
    flash, span = NorFlash(spec, file), spec.flash_span
    for address, part in program.parts:
        if span.start <= address <= span.end - len(part):
            flash.replace(address - span.start, part)
    return flash, program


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
