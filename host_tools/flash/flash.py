"""`edgesmith flash`. Each function checks the file against the board before it touches anything."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import serial

from ...common.console import progress
from ...common.errors import EdgesmithError
from ...firmware_gen.targets.board import DEFAULT_BOARD, BoardSpec, load_board
from ...firmware_gen.targets.imxrt import soc
from ...firmware_gen.targets.imxrt.boot_header import image_space
from ...firmware_gen.targets.imxrt.boot_image import BootImage, cannot_boot, read_capped, read_image
from ...firmware_gen.targets.imxrt.pins import ROM_UART
from ..ports import FAST_BAUD, open_port, reopen_port, reporting_loss
from .device import FlashDevice
from .downloader import Downloader
from .drive import copy_to_drive, find_drive
from .probe import probe_flash
from .programming import Programmed, program
from .serial_flash import SerialFlash
from .starting import await_start
from .teensy import load_teensy
from .uart_downloader import UartDownloader
from .usb_downloader import UsbDownloader, plugged_roms
from .usb_flash import UsbFlash

Board = str | Path | BoardSpec
Port = str | serial.Serial | None
CONSOLE_RETURN_SECONDS = 5.0
Source = str | Path | bytes  # a .bin, .hex or .elf
_WAYS = {
    "serial": "over the UART (--port)",
    "usb": "over USB (--usb)",
    "probe": "by a debug probe (--probe)",
    "drive": "by DAPLink's drive (--drive)",
    "teensy": "by teensy_loader_cli (no option)",
}


@dataclass(frozen=True)
class Flashed:
    method: str  # "serial", "usb", "ram", "probe", "drive" or "teensy"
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
        by_rom = self.method in ("serial", "usb")
        advice = "\nIt boots after a reset if the boot switch is at 0010." if by_rom else ""
        return f"{verb} {self.bytes:,} bytes at {self.address:#010x}{sectors}: {state}{advice}"


def default_method(board: Board = DEFAULT_BOARD, port: Port = None) -> str:
    """Unless a port is named, USB if a ROM is waiting there, since it then ignores its UART."""
    spec = load_board(board)
    if spec.teensy_mcu:
        return "teensy"
    _require(spec, "serial")
    return "usb" if port is None and plugged_roms() else "serial"


def flash_serial(
    file: Source,
    port: Port = None,
    board: Board = DEFAULT_BOARD,
    *,
    baud: int = FAST_BAUD,
    verify: bool = True,
    backup: str | Path | None = None,
    restore: bool = False,
) -> Flashed:
    """Through the ROM's serial downloader. With `restore`, `file` is a backup: unchecked, and not started."""
    spec = _require(board, "serial")
    address, data, image = _contents(file, spec, backup, restore)
    if baud < soc.DOWNLOAD_BAUD or soc.uart_dividers(baud) is None:
        raise EdgesmithError(f"The flasher cannot run at {baud} baud.", "Try 115200, 460800 or 921600.")
    with opened(port) as link:
        device, has_left = SerialFlash(link, spec), False
        try:
            device.connect(baud, image)
            done = _program(device, spec, address, data, image, verify, backup)
            has_left = image is not None and device.start(image)
        finally:
            if not has_left:
                device.slow_down()
        heard = ""
        if image and spec.uart.instance == ROM_UART.instance:
            heard = await_start(link, spec, data, device.heard_after_reply)
    return Flashed(
        "serial", address, len(data), verify, bool(heard), done.sectors, done.sectors_written, heard, restore
    )


def flash_usb(
    file: Source,
    port: Port = None,
    board: Board = DEFAULT_BOARD,
    *,
    verify: bool = True,
    backup: str | Path | None = None,
    restore: bool = False,
) -> Flashed:
    """Through the ROM's USB port. With the console's `port`, the start is confirmed there."""
    spec = _require(board, "usb")
    address, data, image = _contents(file, spec, backup, restore)
    with _console(port, spec) as console, UsbDownloader(spec) as rom:
        device = UsbFlash(rom, spec)
        try:
            done = _program(device, spec, address, data, image, verify, backup)
        except EdgesmithError:
            with suppress(EdgesmithError):
                device.flush()  # a last write may mark the job as unfinished
            raise
        device.flush()
        if console:
            console.reset_input_buffer()
        if image:
            device.start(image)
        heard = await_start(console, spec, data) if console and image else ""
    return Flashed(
        "usb", address, len(data), verify, bool(heard), done.sectors, done.sectors_written, heard, restore
    )


def run_from_ram(
    file: Source, port: Port = None, board: Board = DEFAULT_BOARD, *, verify: bool = True, usb: bool = False
) -> Flashed:
    """Load and start a RAM image. Flash is not touched. With `usb`, `port` is only the console."""
    spec = load_board(board)
    if not spec.can_run_from_ram:
        raise EdgesmithError(f"The {spec.name} cannot run an image from RAM.", "Leave out --ram.")
    image = read_image(_source(file), spec, in_ram=True)
    with ExitStack() as stack:
        if usb:
            console = stack.enter_context(_console(port, spec))
            start_in_ram(stack.enter_context(UsbDownloader(spec)), image, verify)
        else:
            rom = UartDownloader(stack.enter_context(opened(port)))
            rom.connect()
            start_in_ram(rom, image, verify)
            console = rom.port if spec.uart.instance == ROM_UART.instance else None
        heard = await_start(console, spec, image.data) if console else ""
    return Flashed("ram", image.address, len(image.data), verify, bool(heard), heard=heard)


def start_in_ram(rom: Downloader, image: BootImage, verify: bool = True) -> None:
    with progress("Loading", len(image.data) * (1 + verify)) as advance:
        rom.load(image.address, image.data, verify, advance)
    rom.jump(image.address)


def flash_teensy(file: Source, port: Port = None, board: Board = "teensy41") -> Flashed:
    """PJRC's loader erases all but the EEPROM, and gives nothing to verify against."""
    spec = _require(board, "teensy")
    image = read_image(_source(file), spec)
    load_teensy(image, spec)
    with _returned_console(port, spec) as console:
        heard = await_start(console, spec, image.data) if console else ""
    return Flashed("teensy", image.address, len(image.data), False, bool(heard), heard=heard)


def flash_probe(
    file: Source,
    board: Board = DEFAULT_BOARD,
    *,
    probe_id: str | None = None,
    verify: bool = True,
    backup: str | Path | None = None,
    restore: bool = False,
) -> Flashed:
    spec = _require(board, "probe")
    address, data, image = _contents(file, spec, backup, restore)
    with probe_flash(spec, probe_id) as device:
        done = _program(device, spec, address, data, image, verify, backup)
        device.start()
    return Flashed(
        "probe", address, len(data), verify, False, done.sectors, done.sectors_written, "", restore
    )


def flash_drive(file: Source, drive: str | Path | None = None, board: Board = DEFAULT_BOARD) -> Flashed:
    """DAPLink decides what is erased, and gives nothing to verify against."""
    spec = _require(board, "drive")
    image = read_image(_source(file), spec)
    if any(span.overlaps(spec.flash_span.start, spec.flash_span.end) for span in spec.reserved):
        raise EdgesmithError(
            f"The {spec.name} has reserved regions in flash, and DAPLink may erase them.",
            "Use --port or --probe.",
        )
    with progress("Copying"):
        copy_to_drive(image.data, Path(drive) if drive else find_drive())
    return Flashed("drive", image.address, len(image.data), False, False)


def _program(
    device: FlashDevice,
    board: BoardSpec,
    address: int,
    data: bytes,
    image: BootImage | None,
    verify: bool,
    backup: str | Path | None,
) -> Programmed:
    offset, gaps = address - board.chip.flash_base, image.gaps if image else ()
    return program(device, board.flash, offset, data, verify, backup, gaps)


def _require(board: Board, method: str) -> BoardSpec:
    spec = load_board(board)
    if not spec.flash_methods:
        raise cannot_boot(spec)
    if method not in spec.flash_methods:
        raise EdgesmithError(
            f"The {spec.name} cannot be flashed {_WAYS[method]}.",
            f"Flash it {' or '.join(_WAYS[way] for way in spec.flash_methods)}.",
        )
    return spec


def _source(file: Source) -> Path | bytes:
    return file if isinstance(file, bytes) else Path(file)


def _contents(
    file: Source, board: BoardSpec, backup: str | Path | None, restore: bool
) -> tuple[int, bytes, BootImage | None]:
    file = _source(file)
    if backup is not None and Path(backup).exists():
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
def opened(port: Port, baud: int = soc.DOWNLOAD_BAUD) -> Iterator[serial.Serial]:
    """A port that the caller opened is left open, at the rate that it had."""
    with ExitStack() as stack:
        if port is None or isinstance(port, str):
            port = stack.enter_context(open_port(port, baud))
        else:
            stack.callback(setattr, port, "baudrate", port.baudrate)
        with reporting_loss(port):
            port.baudrate = baud
            yield port


@contextmanager
def _console(port: Port, board: BoardSpec) -> Iterator[serial.Serial | None]:
    """Only to listen at, and so only if it is named."""
    with ExitStack() as stack:
        yield None if port is None else stack.enter_context(opened(port, board.uart.baud))


@contextmanager
def _returned_console(port: Port, board: BoardSpec) -> Iterator[serial.Serial | None]:
    """Without what the old firmware printed. A Teensy's own USB port is gone while its loader runs."""
    with ExitStack() as stack:
        if isinstance(port, str):
            returned = reopen_port(port, board.uart.baud, CONSOLE_RETURN_SECONDS)
            if returned is None:
                raise EdgesmithError(
                    f"The image is on the board, but {port} cannot be opened to hear it start.",
                    "edgesmith's firmware prints only on pins 0 and 1. `edgesmith ports` lists the ports.",
                )
            port = stack.enter_context(returned)
        console = stack.enter_context(_console(port, board))
        if console:
            console.reset_input_buffer()
        yield console
