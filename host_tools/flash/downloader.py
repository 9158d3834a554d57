"""A client of the boot ROM's serial downloader. It sends the bytes that NXP's sdphost sends."""

import time
from collections.abc import Callable

import serial

from ...common.console import progress
from ...common.errors import EdgesmithError
from ...firmware_gen.application import protocol
from ...firmware_gen.targets.board import BITS_PER_BYTE
from ...firmware_gen.targets.imxrt import sdp
from ...firmware_gen.targets.imxrt.boot_image import BootImage
from ...firmware_gen.targets.imxrt.sdp import Command, Operation
from ..link import SLOW_RUN_SECONDS, Link, NoReplyError
from ..ports import pulse_break

REPLY_SECONDS = 1.0
RESET_SECONDS = 0.5
WAKE_SECONDS, WAKE_ATTEMPTS = 0.1, 30  # our firmware listens only between inferences
SEND_BYTES = 1024  # at a time, so that a progress bar moves
LOAD_ATTEMPTS = 3
UNFINISHED_LOAD_BYTES = 4096  # more than the flasher has
SWITCH_TO_DOWNLOADER = (
    "Set the boot switch (SW7 on the EVK, SW4 on the EVKB) to 0001, press reset and try again."
)


class Downloader:
    def __init__(self, port: serial.Serial) -> None:
        self.port = port

    def connect(self) -> None:
        """The ROM is asked first, because it has no way to skip what is meant for another."""
        heard = self._ask_status() or self._ask_status()  # it may have been starting
        if not heard.startswith(sdp.SECURITY_WORDS):
            heard = self._restart(heard)
            again = self._ask_status() or self._realign()
            heard = again if again.startswith(sdp.SECURITY_WORDS) else heard + again
        if heard.startswith(sdp.SECURITY_CLOSED):
            raise EdgesmithError(
                "The chip is closed by its security fuses, and runs only signed images.",
                "Sign the image and load it with NXP's Secure Provisioning Tool.",
            )
        if not heard.startswith(sdp.SECURITY_OPEN):
            raise self._not_in_downloader(heard)

    def load(self, address: int, data: bytes, verify: bool, advance: Callable[[float], None]) -> None:
        """The protocol has no checksum, so `verify` reads everything back."""
        for _ in range(LOAD_ATTEMPTS):
            self._send(Command(Operation.WRITE_FILE, address, count=len(data)))
            for at in range(0, len(data), SEND_BYTES):
                self.port.write(data[at : at + SEND_BYTES])
                self.port.flush()
                advance(len(data[at : at + SEND_BYTES]))
            self._expect(sdp.FILE_WRITTEN, f"load {len(data):,} bytes at {address:#010x}")
            if not verify or self.read(address, len(data), advance) == data:
                return
        raise self._garbled()

    def read(self, address: int, count: int, advance: Callable[[float], None]) -> bytes:
        self._send(Command(Operation.READ, address, bits=32, count=count))
        reply = self._receive(len(sdp.SECURITY_OPEN) + count, REPLY_SECONDS, advance)
        if not reply.startswith(sdp.SECURITY_OPEN) or len(reply) < len(sdp.SECURITY_OPEN) + count:
            raise self._garbled()
        return reply[len(sdp.SECURITY_OPEN) :]

    def configure(self, image: BootImage, staging: int) -> None:
        """Run the image's DCD, as booting it from flash would."""
        self._send(Command(Operation.WRITE_DCD, staging, count=len(image.dcd)))
        self.port.write(image.dcd)
        self._expect(sdp.WRITTEN, "set up the SDRAM")

    def jump(self, ivt: int) -> None:
        self._send(Command(Operation.JUMP, ivt))
        if self._receive(len(sdp.SECURITY_OPEN), REPLY_SECONDS) != sdp.SECURITY_OPEN:
            raise self._garbled()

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

    def _expect(self, word: bytes, action: str) -> None:
        # A USB bridge may still hold a few thousand bytes when flush() returns.
        reply = self._receive(8, REPLY_SECONDS + 4096 * BITS_PER_BYTE / self.port.baudrate)
        if reply == sdp.SECURITY_OPEN + sdp.REFUSED:
            raise EdgesmithError(
                f"The boot ROM refused to {action}.", "Check --board, reset it and try again."
            )
        if reply != sdp.SECURITY_OPEN + word:
            raise self._garbled()

    def _receive(self, count: int, patience: float, advance: Callable[[float], None] | None = None) -> bytes:
        """Up to `count` bytes, for as long as they could take on the line and `patience` more."""
        deadline = time.monotonic() + patience + count * BITS_PER_BYTE / self.port.baudrate
        data = bytearray()
        while len(data) < count and time.monotonic() < deadline:
            piece = self.port.read(count - len(data))
            data += piece
            if advance:
                advance(len(piece))
        return bytes(data)

    def _garbled(self) -> EdgesmithError:
        return EdgesmithError(
            f"Bytes were lost or changed on the way to the boot ROM on {self.port.port}. Flash is untouched.",
            "Check the cable, reset the board and try again.",
        )

    def _not_in_downloader(self, heard: bytes) -> EdgesmithError:
        if heard:
            return EdgesmithError(
                f"The board on {self.port.port} is in the wrong boot mode: it sends {heard[:40]!r}, "
                "which is not the serial downloader's answer.",
                f"{SWITCH_TO_DOWNLOADER} --probe needs no switch. For a virtual board, give it --downloader.",
            )
        return EdgesmithError(
            f"The board on {self.port.port} is silent.",
            "Check its power, and that this port is its LPUART1. Unplug its USB OTG port (J9 on the EVK): "
            f"with a host there, the ROM ignores the UART. {SWITCH_TO_DOWNLOADER}",
        )
