"""Why a board does not answer, told from what it does send."""

import time

import serial

from ..common.errors import EdgesmithError
from ..firmware_gen.targets.imxrt import sdp
from .link import read_available
from .monitor.log_parser import LogParser
from .monitor.sources import looks_garbled
from .ports import SILENT_BOARD_REMEDY, reporting_loss

# With each repeat the command starts one byte later, because what was sent before may have left
# the ROM in the middle of another.
_ROM_STATUS_AT_EVERY_OFFSET = (sdp.Command(sdp.Operation.STATUS).encode() + bytes(1)) * (
    sdp.COMMAND_BYTES + 1
)
ROM_WAIT_SECONDS = 0.5


def explain_silence(port: serial.Serial, heard: bytes) -> EdgesmithError:
    """`heard` is the last of what the board sent while it was being called."""
    place = f"The board on {port.port}"
    if not heard:
        heard = _ask_the_rom(port)
    if any(greeting in heard for greeting in sdp.SECURITY_WORDS):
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
        "Put edgesmith's firmware on it with `build` and `flash`, or add `compile --server` to your own.",
    )


def _ask_the_rom(port: serial.Serial) -> bytes:
    heard, deadline = b"", time.monotonic() + ROM_WAIT_SECONDS
    with reporting_loss(port):
        port.write(_ROM_STATUS_AT_EVERY_OFFSET)
        while time.monotonic() < deadline and len(heard) < 8:
            heard += read_available(port)
    return heard
