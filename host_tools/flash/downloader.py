"""A client of the boot ROM's serial download protocol, over the UART or USB."""

from abc import ABC, abstractmethod

from ...common.errors import EdgesmithError
from ...firmware_gen.targets.imxrt import sdp
from ...firmware_gen.targets.imxrt.sdp import Command, Operation
from .device import Advance, unwatched

REPLY_SECONDS = 1.0
LOAD_ATTEMPTS = 3
SWITCH_TO_DOWNLOADER = (
    "Set the boot switch (SW7 on the EVK, SW4 on the EVKB) to 0001, press reset and try again."
)


class GarbledError(EdgesmithError):
    """The ROM's reply was wrong, or did not come."""


class Downloader(ABC):
    place: str  # where the ROM is, for messages
    _backlog_seconds = 0.0  # for which the link may still be sending after a write returns

    @abstractmethod
    def _send(self, command: Command) -> None: ...

    @abstractmethod
    def _write(self, data: bytes, advance: Advance) -> None:
        """The data that follows a command."""

    @abstractmethod
    def _receive(self, count: int, patience: float, advance: Advance = unwatched) -> bytes:
        """Up to `count` bytes of the reply."""

    def load(self, address: int, data: bytes, verify: bool, advance: Advance) -> None:
        """The protocol has no checksum, so `verify` reads everything back."""
        for _ in range(LOAD_ATTEMPTS):
            self._send(Command(Operation.WRITE_FILE, address, count=len(data)))
            self._write(data, advance)
            self._expect(sdp.FILE_WRITTEN, f"load {len(data):,} bytes at {address:#010x}")
            if not verify or self.read(address, len(data), advance) == data:
                return
        raise self._garbled()

    def read(self, address: int, count: int, advance: Advance) -> bytes:
        self._send(Command(Operation.READ, address, bits=32, count=count))
        reply = self._receive(len(sdp.SECURITY_OPEN) + count, REPLY_SECONDS, advance)
        if not reply.startswith(sdp.SECURITY_OPEN) or len(reply) < len(sdp.SECURITY_OPEN) + count:
            raise self._garbled()
        return reply[len(sdp.SECURITY_OPEN) :]

    def configure(self, dcd: bytes, staging: int) -> None:
        """Run a DCD, as booting from flash would."""
        self._send(Command(Operation.WRITE_DCD, staging, count=len(dcd)))
        self._write(dcd, unwatched)
        self._expect(sdp.WRITTEN, "set up the SDRAM")

    def jump(self, ivt: int) -> None:
        self._send(Command(Operation.JUMP, ivt))
        if self._receive(len(sdp.SECURITY_OPEN), REPLY_SECONDS) != sdp.SECURITY_OPEN:
            raise self._garbled()

    @staticmethod
    def _is_open(status: bytes) -> bool:
        if status.startswith(sdp.SECURITY_CLOSED):
            raise EdgesmithError(
                "The chip is closed by its security fuses, and runs only signed images.",
                "Sign the image and load it with NXP's Secure Provisioning Tool.",
            )
        return status.startswith(sdp.SECURITY_OPEN)

    def _expect(self, word: bytes, action: str) -> None:
        reply = self._receive(8, REPLY_SECONDS + self._backlog_seconds)
        if reply == sdp.SECURITY_OPEN + sdp.REFUSED:
            raise EdgesmithError(
                f"The boot ROM refused to {action}.", "Check --board, reset it and try again."
            )
        if reply != sdp.SECURITY_OPEN + word:
            raise self._garbled()

    def _garbled(self) -> GarbledError:
        return GarbledError(
            f"Bytes were lost or changed on the way to the boot ROM on {self.place}.",
            "Check the cable, reset the board and try again.",
        )
