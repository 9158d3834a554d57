"""The boot ROM's downloader on the UART. It gets the bytes that NXP's sdphost sends."""

import time

import serial

from ...common.console import progress
from ...common.errors import EdgesmithError
from ...firmware_gen.application import protocol
from ...firmware_gen.targets.board import BITS_PER_BYTE
from ...firmware_gen.targets.imxrt import sdp
from ...firmware_gen.targets.imxrt.sdp import Command, Operation
from ..link import SLOW_RUN_SECONDS, Link, NoReplyError
from ..ports import pulse_break
from .device import Advance, unwatched
from .downloader import SWITCH_TO_DOWNLOADER, Downloader

RESET_SECONDS = 0.5
WAKE_SECONDS, WAKE_ATTEMPTS = 0.1, 30  # our firmware listens only between inferences
SEND_BYTES = 1024  # at a time, so that a progress bar moves
UNFINISHED_LOAD_BYTES = 4096  # more than the flasher has
BRIDGE_BYTES = 4096  # that a USB bridge may still hold when flush() returns


class UartDownloader(Downloader):
    def __init__(self, port: serial.Serial) -> None:
        self.port, self.place = port, str(port.port)
        self._backlog_seconds = BRIDGE_BYTES * BITS_PER_BYTE / port.baudrate

    def connect(self) -> None:
        """The ROM is asked first, because it has no way to skip what is meant for another."""
        heard = self._ask_status() or self._ask_status()  # it may have been starting
        if not heard.startswith(sdp.SECURITY_WORDS):
            heard = self._restart(heard)
            again = self._ask_status() or self._realign()
            heard = again if again.startswith(sdp.SECURITY_WORDS) else heard + again
        if not self._is_open(heard):
            raise self._not_in_downloader(heard)

    def _restart(self, heard: bytes) -> bytes:
        """Get the board into its downloader if that can be done from here. Adds what it says to `heard`."""
        link = Link(self.port)
        link.heard = heard
        is_leaving = self._wake(link)
        if not is_leaving and link.awaits_slow_run:
            deadline = time.monotonic() + SLOW_RUN_SECONDS
            with progress("Waiting for the board to finish a run"):
                while not is_leaving and link.awaits_slow_run and time.monotonic() < deadline:
                    is_leaving = self._wake(link)
        if not is_leaving:
            pulse_break(self.port)  # not our firmware; but DAPLink resets the board on a break
        return link.heard + self._receive(1 << 10, RESET_SECONDS)

    @staticmethod
    def _wake(link: Link) -> bool:
        try:
            link.request(protocol.Command.DOWNLOADER, timeout=WAKE_SECONDS, attempts=WAKE_ATTEMPTS)
        except NoReplyError:
            return False
        return True

    def _realign(self) -> bytes:
        """Stray bytes leave the ROM in the middle of a command or a load. Finish it with zeros."""
        self.port.write(bytes(UNFINISHED_LOAD_BYTES))
        self._receive(UNFINISHED_LOAD_BYTES, RESET_SECONDS)
        for _ in range(sdp.COMMAND_BYTES):
            if reply := self._ask_status(WAKE_SECONDS):
                return reply
            self.port.write(bytes(1))
        return b""

    def _ask_status(self, patience: float = RESET_SECONDS) -> bytes:
        self._send(Command(Operation.STATUS))
        return self._receive(8, patience)

    def _send(self, command: Command) -> None:
        self.port.reset_input_buffer()
        self.port.write(command.encode())

    def _write(self, data: bytes, advance: Advance) -> None:
        for at in range(0, len(data), SEND_BYTES):
            self.port.write(data[at : at + SEND_BYTES])
            self.port.flush()
            advance(len(data[at : at + SEND_BYTES]))

    def _receive(self, count: int, patience: float, advance: Advance = unwatched) -> bytes:
        """Up to `count` bytes, for as long as they could take on the line and `patience` more."""
        deadline = time.monotonic() + patience + count * BITS_PER_BYTE / self.port.baudrate
        data = bytearray()
        while len(data) < count and time.monotonic() < deadline:
            piece = self.port.read(count - len(data))
            data += piece
            advance(len(piece))
        return bytes(data)

    def _not_in_downloader(self, heard: bytes) -> EdgesmithError:
        if heard:
            return EdgesmithError(
                f"The board on {self.port.port} is in the wrong boot mode: it sends {heard[:40]!r}, "
                "which is not the serial downloader's answer.",
                f"{SWITCH_TO_DOWNLOADER} --probe needs no switch. For a virtual board, give it --downloader.",
            )
        return EdgesmithError(
            f"The board on {self.port.port} is silent.",
            "Check its power, and that this port is its LPUART1. With a host on the chip's own USB port "
            f"(J9 on the EVK) the ROM ignores the UART: unplug that, or use --usb. {SWITCH_TO_DOWNLOADER}",
        )
