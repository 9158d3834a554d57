"""The flasher: a small program that the ROM's downloader loads, and the requests that it serves."""

from enum import IntEnum
from functools import cache

from ...application.protocol import Command
from ...elf import flatten
from ...toolchain import c_defines, shipped, temporary_workspace
from ..board import BoardSpec, Span
from ..chip import KIB
from ..frames import frame_header
from . import soc
from .boot_header import SHORT_HEADER_BYTES, image_vector_table
from .c_headers import chip_headers
from .pins import ROM_UART

ADDRESS = soc.DOWNLOAD_BASE
# Over USB, requests and replies lie in the RAM that the ROM's downloader reaches.
MAILBOX_BYTES = 220 * KIB
MAILBOX_REQUESTS, MAILBOX_REPLIES = ADDRESS + 32 * KIB, ADDRESS + 256 * KIB


class Request(IntEnum):
    """Frame kinds. Arguments are 32-bit words, and each reply starts with a status word, 0 for success."""

    LEAVE = Command.DOWNLOADER.value  # as the application does, so that a stopped `flash` needs no reset
    HELLO = 0x40  # -> the chip's unique id
    BAUD = 0x41  # rate
    CHECKSUM = 0x42  # offset, length -> the CRC-32 of each sector's share
    READ = 0x43  # offset, length -> one sector
    ERASE = 0x44  # offset, length
    WRITE = 0x45  # offset, length, bytes; 0xFF follows up to the length, and the rest of the sector is kept
    START = 0x46  # entry, stack


class Failure(IntEnum):
    """The flasher's own statuses; any other is the ROM's."""

    BAD_REQUEST = 0xED01
    READ_BACK_DIFFERS = 0xED02


@cache
def build_flasher(board: BoardSpec, over_usb: bool = False) -> bytes:
    """A RAM image to load at ADDRESS."""
    settings = {
        "FLEXSPI_INSTANCE": board.chip.rom.flexspi_instance,
        "FLASH_BYTES": board.flash.size,
        "FLASH_ROM_OPTION": board.flash.rom_option,
        "FLASH_SAMPLE_CLOCK": board.flash.sample_clock,
        "SECTOR_BYTES": board.flash.sector,
        "PAGE_BYTES": board.flash.page,
    }
    if over_usb:
        settings |= {
            "DOWNLOADER_ARGUMENT": soc.ROM_RUN_USB_DOWNLOADER,
            "MAILBOX_BYTES": MAILBOX_BYTES,
            "MAILBOX_REQUESTS": MAILBOX_REQUESTS,
            "MAILBOX_REPLIES": MAILBOX_REPLIES,
        }
    link = "mailbox.c" if over_usb else "uart.c"
    files = chip_headers(board.chip, ROM_UART, settings) | shipped("flasher.c", link)
    files["frame.h"] = frame_header()
    files["flasher.h"] = c_defines({f"FLASHER_{code.name}": code.value for code in (*Request, *Failure)})
    start = ADDRESS + SHORT_HEADER_BYTES
    with temporary_workspace() as workspace:
        script = f"IMAGE_START = {start:#x};\n" + shipped("flasher.ld")["flasher.ld"]
        code = flatten(workspace.link(workspace.compile(files, ["-Oz"]), script), start)
    return (
        image_vector_table(ADDRESS, start | 1, Span("flasher", ADDRESS, SHORT_HEADER_BYTES + len(code)))
        + code
    )
