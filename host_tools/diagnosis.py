"""Why a board does not answer, told from what it does send."""

import time

import serial

from ..common.errors import EdgesmithError
from .link import read_available
from .monitor.log_parser import LogParser
from .monitor.sources import looks_garbled
from .ports import SILENT_BOARD_REMEDY, reporting_loss

# The boot ROM's status command has 16 bytes. With each repeat it starts one byte later,
# because what was sent before may have left the ROM in the middle of a command.
_ROM_STATUS_AT_EVERY_OFFSET = (b"\x05\x05" + bytes(15)) * 17
_ROM_GREETINGS = (b"\x56\x78\x78\x56", b"\x12\x34\x34\x12")
ROM_WAIT_SECONDS = 0.5


def explain_silence(port: serial.Serial, heard: bytes) -> EdgesmithError:
    """`heard` is the last of what the board sent while it was being called."""
    place = f"The board on {port.port}"
    if not heard:
        heard = _ask_the_rom(port)
    if any(greeting in heard for greeting in _ROM_GREETINGS):
        return EdgesmithError(
            f"{place} is in its serial downloader, not running firmware.", SILENT_BOARD_REMEDY
        )
    if not heard:
        return EdgesmithError(f"{place} is silent.", SILENT_BOARD_REMEDY)
    if faults := LogParser().feed(heard + b"\n").faults:
        return EdgesmithError(
            f"{place} has stopped: {faults[-1]}",
            "Reset it. `edgesmith monitor --elf FW.elf` names the function.",
        )
    if looks_garbled(heard):
        return EdgesmithError(
            f"{place} sends something that is not text at {port.baudrate} baud.", "Give its rate with --baud."
        )
    return EdgesmithError(
        f"{place} prints text but does not answer requests.",
        "Put edgesmith's firmware on it with `edgesmith build` and `edgesmith flash`.",
    )


def _ask_the_rom(port: serial.Serial) -> bytes:
    heard, deadline = b"", time.monotonic() + ROM_WAIT_SECONDS
    with reporting_loss(port):
        port.write(_ROM_STATUS_AT_EVERY_OFFSET)
        while time.monotonic() < deadline and len(heard) < 8:
            heard += read_available(port)
    return heard
