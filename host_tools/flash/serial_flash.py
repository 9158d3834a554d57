"""Flash behind the UART: the ROM loads our flasher, and the flasher serves checksummed frames."""

import struct
from contextlib import suppress

import serial

from ...common.console import note, progress
from ...common.errors import EdgesmithError
from ...firmware_gen.elf import ERASED
from ...firmware_gen.targets import frames
from ...firmware_gen.targets.board import BITS_PER_BYTE, BoardSpec
from ...firmware_gen.targets.imxrt import flasher, soc
from ...firmware_gen.targets.imxrt.boot_image import BootImage
from ...firmware_gen.targets.imxrt.flasher import Failure, Request
from ..link import Link, NoReplyError
from ..ports import PORT_ERRORS
from .device import Advance
from .downloader import Downloader

REPLY_SECONDS = 0.25
ERASE_SECONDS = 2.0  # a data sheet's worst case for a block, with room
CHECKSUM_SECTORS = 64  # in one request
TRIAL_ATTEMPTS, FALLBACK_ATTEMPTS = 3, 24  # the second is enough noise for the flasher to give up a rate


class SerialFlash:
    """A FlashDevice."""

    def __init__(self, port: serial.Serial, board: BoardSpec) -> None:
        self.port, self.board = port, board
        self._link = Link(port)
        self._sector = self.erase_bytes = board.flash.sector
        self.chip_id = 0

    def connect(self, baud: int, image: BootImage | None) -> None:
        code = flasher.build_flasher(self.board)
        rom = Downloader(self.port)
        rom.connect()
        if image is not None and image.dcd:
            rom.configure(image, flasher.ADDRESS)
        with progress("Loading the flasher", 2 * len(code)) as advance:
            # Always verified: a damaged one could erase anything.
            rom.load(flasher.ADDRESS, code, True, advance)
        rom.jump(flasher.ADDRESS)
        self.chip_id = int.from_bytes(self._request(Request.HELLO), "little")
        if baud != self.port.baudrate:
            self._try_baud(baud)

    def checksums(self, offset: int, length: int) -> list[int]:
        step, end = CHECKSUM_SECTORS * self._sector, offset + length
        replies = (
            self._request(Request.CHECKSUM, at, min(step, end - at), seconds=ERASE_SECONDS)
            for at in range(offset, end, step)
        )
        return [checksum for reply in replies for (checksum,) in struct.iter_unpack("<I", reply)]

    def read(self, offset: int, length: int, advance: Advance) -> bytes:
        data = bytearray()
        reply_seconds = REPLY_SECONDS + 2 * self._sector * BITS_PER_BYTE / self.port.baudrate
        for at in range(offset, offset + length, self._sector):
            data += self._request(Request.READ, at, self._sector, seconds=reply_seconds)
            advance(self._sector)
        return bytes(data[:length])

    def write(self, offset: int, data: bytes, advance: Advance) -> None:
        block = self.board.flash.block
        for at in range(0, len(data), self._sector):
            if (offset + at) % block == 0 and at + block <= len(data):  # far quicker than its sectors in turn
                self._request(Request.ERASE, offset + at, block, seconds=ERASE_SECONDS)
            piece = data[at : at + self._sector]
            self._request(
                Request.WRITE, offset + at, len(piece), data=piece.rstrip(ERASED), seconds=ERASE_SECONDS
            )
            advance(len(piece))

    def start(self, image: BootImage) -> bool:
        """Whether the flasher confirmed that it is leaving. It can do so only once."""
        stack = soc.DOWNLOAD_BASE if image.stack is None else image.stack
        with suppress(NoReplyError):
            self._request(Request.START, image.entry, stack, attempts=3)
            return True
        return False

    @property
    def heard_after_reply(self) -> bytes:
        return self._link.heard.rpartition(bytes([frames.END]))[2]

    def slow_down(self) -> None:
        """For a flasher that is left running, so that the next `flash` reaches it without a reset."""
        if self.port.baudrate != soc.DOWNLOAD_BAUD:
            with suppress(EdgesmithError):
                self._request(Request.BAUD, soc.DOWNLOAD_BAUD, attempts=TRIAL_ATTEMPTS)

    def _try_baud(self, baud: int) -> None:
        slow = self.port.baudrate
        with suppress(NoReplyError):  # if just the reply was lost, the flasher has changed all the same
            self._request(Request.BAUD, baud, attempts=2)
        try:
            self.port.baudrate = baud
            self._request(Request.HELLO, attempts=TRIAL_ATTEMPTS)
        except (NoReplyError, ValueError, *PORT_ERRORS):
            note(f"The link does not work at {baud} baud, so it stays at {slow}.")
            self.port.baudrate = slow
            self._request(Request.HELLO, attempts=FALLBACK_ATTEMPTS)

    def _request(
        self, kind: Request, *words: int, data: bytes = b"", seconds: float = REPLY_SECONDS, attempts: int = 8
    ) -> bytes:
        reply = self._link.request(kind, struct.pack(f"<{len(words)}I", *words) + data, seconds, attempts)
        status = int.from_bytes(reply[:4], "little")
        if status == Failure.READ_BACK_DIFFERS:
            raise EdgesmithError(
                f"The sector at offset {words[0]:#x} did not take what was written to it.",
                "Reset the board and try again. If it recurs, the flash is worn or write-protected.",
            )
        if status:
            action = "find the flash" if kind is Request.HELLO else kind.name.lower()
            raise EdgesmithError(
                f"The boot ROM's driver failed to {action}, with status {status}.",
                f"Check that this is a {self.board.name} (--board), and the board file's flash.rom_option.",
            )
        return reply[4:]
