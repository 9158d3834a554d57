"""`edgesmith flash`. Each function checks the file against the board before it touches anything."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import serial

from ...common.console import progress
from ...common.errors import EdgesmithError
from ...firmware_gen.targets.board import DEFAULT_BOARD, BoardSpec, load_board
from ...firmware_gen.targets.imxrt import soc
from ...firmware_gen.targets.imxrt.boot_header import image_space
from ...firmware_gen.targets.imxrt.boot_image import BootImage, read_capped, read_image
from ..ports import FAST_BAUD, open_port, reporting_loss
from .downloader import Downloader
from .drive import copy_to_drive, find_drive
from .probe import probe_flash
from .programming import program
from .serial_flash import SerialFlash
from .starting import await_start

Board = str | Path | BoardSpec
Port = str | serial.Serial | None


@dataclass(frozen=True)
class Flashed:
    method: str  # "serial", "ram", "probe" or "drive"
    address: int
    bytes: int
    verified: bool
    started: bool  # the firmware was heard from
    sectors: int | None = None
    sectors_written: int | None = None
    heard: str = ""  # the firmware's first words
    is_backup: bool = False

    def describe(self) -> str:
        verb = {"ram": "Loaded", "drive": "Copied"}.get(self.method, "Flashed")
        sectors = f" ({self.sectors_written} of {self.sectors} sectors written)" if self.sectors else ""
        start = ", started." if self.started else "." if self.is_backup else ". Its start was not confirmed."
        state = ("verified" if self.verified else "unverified") + start
        advice = "\nIt boots after a reset if the boot switch is at 0010." if self.method == "serial" else ""
        return f"{verb} {self.bytes:,} bytes at {self.address:#010x}{sectors}: {state}{advice}"


def flash_serial(
    file: Path | bytes,
    port: Port = None,
    board: Board = DEFAULT_BOARD,
    *,
    baud: int = FAST_BAUD,
    verify: bool = True,
    backup: Path | None = None,
    restore: bool = False,
) -> Flashed:
    """Through the ROM's serial downloader. With `restore`, `file` is a backup: unchecked, and not started."""
    spec = load_board(board)
    address, data, image = _contents(file, spec, backup, restore)
    if baud < soc.DOWNLOAD_BAUD or soc.uart_dividers(baud) is None:
        raise EdgesmithError(f"The flasher cannot run at {baud} baud.", "Try 115200, 460800 or 921600.")
    with _opened(port) as link:
        device, has_left = SerialFlash(link, spec), False
        try:
            device.connect(baud, image)
            done = program(device, spec.flash, address - spec.chip.flash_base, data, verify, backup)
            has_left = image is not None and device.start(image)
        finally:
            if not has_left:
                device.slow_down()
        heard = await_start(link, spec, data, device.heard_after_reply) if image else ""
    counts = done.sectors, done.sectors_written
    return Flashed("serial", address, len(data), verify, bool(heard), *counts, heard, restore)


def run_from_ram(
    file: Path | bytes, port: Port = None, board: Board = DEFAULT_BOARD, *, verify: bool = True
) -> Flashed:
    """Load and start a RAM image. Flash is not touched."""
    spec = load_board(board)
    image = read_image(file, spec, in_ram=True)
    with _opened(port) as link:
        rom = Downloader(link)
        rom.connect()
        with progress("Loading", len(image.data) * (1 + verify)) as advance:
            rom.load(image.address, image.data, verify, advance)
        rom.jump(image.address)
        heard = await_start(link, spec, image.data)
    return Flashed("ram", image.address, len(image.data), verify, bool(heard), heard=heard)


def flash_probe(
    file: Path | bytes,
    board: Board = DEFAULT_BOARD,
    *,
    probe_id: str | None = None,
    verify: bool = True,
    backup: Path | None = None,
    restore: bool = False,
) -> Flashed:
    spec = load_board(board)
    address, data, _ = _contents(file, spec, backup, restore)
    with probe_flash(spec, probe_id) as device:
        done = program(device, spec.flash, address - spec.chip.flash_base, data, verify, backup)
        device.start()
    return Flashed(
        "probe", address, len(data), verify, False, done.sectors, done.sectors_written, "", restore
    )


def flash_drive(file: Path | bytes, drive: Path | None = None, board: Board = DEFAULT_BOARD) -> Flashed:
    """DAPLink decides what is erased, and gives nothing to verify against."""
    spec = load_board(board)
    image = read_image(file, spec)
    if any(span.overlaps(spec.flash_span.start, spec.flash_span.end) for span in spec.reserved):
        raise EdgesmithError(
            f"The {spec.name} has reserved regions in flash, and DAPLink may erase them.",
            "Use --port or --probe.",
        )
    with progress("Copying"):
        copy_to_drive(image.data, drive or find_drive())
    return Flashed("drive", image.address, len(image.data), False, False)


def _contents(
    file: Path | bytes, board: BoardSpec, backup: Path | None, restore: bool
) -> tuple[int, bytes, BootImage | None]:
    if backup is not None and backup.exists():
        raise EdgesmithError(
            f"{backup} exists, and may be the only copy of what the board held.",
            "Name a new file, or leave out --backup if this is a second try.",
        )
    if not restore:
        image = read_image(file, board)
        return image.address, image.data, image
    space, data = image_space(board), file if isinstance(file, bytes) else read_capped(file, board)
    if not 0 < len(data) <= space.size:
        raise EdgesmithError(
            f"The backup has {len(data):,} bytes, and the {board.name} takes 1 to {space.size:,}.",
            "Give a file that --backup wrote, with the same --board.",
        )
    return space.start, data, None


@contextmanager
def _opened(port: Port) -> Iterator[serial.Serial]:
    """A port that the caller opened is left open, at the rate that it had."""
    with ExitStack() as stack:
        if port is None or isinstance(port, str):
            port = stack.enter_context(open_port(port, soc.DOWNLOAD_BAUD))
        else:
            stack.callback(setattr, port, "baudrate", port.baudrate)
        with reporting_loss(port):
            port.baudrate = soc.DOWNLOAD_BAUD
            yield port
