"""Listening for an image that has just been started."""

import re
import time

import serial

from ...common.errors import EdgesmithError
from ...firmware_gen.image.firmware import is_our_firmware
from ...firmware_gen.targets.board import BoardSpec
from ..link import read_available

# Our banner comes at once. If it is lost while the port changes its rate, the first result must do.
OUR_SECONDS, OTHERS_SECONDS = 15.0, 1.0
_LINE = re.compile(rb"(?<![ -~])[ -~]{3,}(?=[\r\n])")  # noise from a reset is seldom text


def await_start(port: serial.Serial, board: BoardSpec, image: bytes, heard: bytes = b"") -> str:
    """Its first line, or "" if its start is not confirmed. `port` is the board's console."""
    is_ours = is_our_firmware(image)
    port.baudrate = board.uart.baud
    deadline = time.monotonic() + (OUR_SECONDS if is_ours else OTHERS_SECONDS)
    while not (found := _LINE.search(heard)) and time.monotonic() < deadline:
        heard += read_available(port)
    line = found[0].decode().strip() if found else ""
    if line.startswith("FAULT: "):
        raise EdgesmithError(
            f"The image is on the board, but it stopped at once: {line}",
            "Check that it was built for this --board. `edgesmith monitor --elf FW.elf` names the function.",
        )
    if is_ours and not line:
        raise EdgesmithError(
            f"The image is on the board, but it has not started: {port.port} printed nothing.",
            f"Check that this is a {board.name} (--board), and that its file has the right flash and SDRAM.",
        )
    return line
