"""Flash behind our flasher, which the ROM's downloader loads and which serves checksummed frames."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from ...common.errors import EdgesmithError
from ...firmware_gen.elf import ERASED
from ...firmware_gen.targets.board import BoardSpec
from ...firmware_gen.targets.imxrt import soc
from ...firmware_gen.targets.imxrt.boot_image import BootImage
from ...firmware_gen.targets.imxrt.flasher import Failure, Request
from .device import Advance, unwatched

CHECKSUM_SECTORS = 64  # in one request


@dataclass(frozen=True)
class Job:
    kind: Request
    words: tuple[int, ...] = ()
    data: bytes = b""
    progress: int = 0  # bytes of flash that it stands for

    @property
    def payload(self) -> bytes:
        return struct.pack(f"<{len(self.words)}I", *self.words) + self.data


class FlasherDevice(ABC):
    """A FlashDevice, whichever link carries its jobs."""

    def __init__(self, board: BoardSpec) -> None:
        self.board = board
        self._sector = self.erase_bytes = board.flash.sector
        self.chip_id = 0

    @abstractmethod
    def _ask(self, jobs: Sequence[Job], advance: Advance = unwatched) -> bytes:
        """The results of the jobs, joined."""

    def _post(self, jobs: Sequence[Job], advance: Advance) -> None:
        """Jobs with no result, which a link may keep until the next question."""
        self._ask(jobs, advance)

    def checksums(self, offset: int, length: int) -> list[int]:
        step, end = CHECKSUM_SECTORS * self._sector, offset + length
        jobs = [Job(Request.CHECKSUM, (at, min(step, end - at))) for at in range(offset, end, step)]
        return [checksum for (checksum,) in struct.iter_unpack("<I", self._ask(jobs))]

    def read(self, offset: int, length: int, advance: Advance) -> bytes:
        starts = range(offset, offset + length, self._sector)
        jobs = [Job(Request.READ, (at, self._sector), progress=self._sector) for at in starts]
        return self._ask(jobs, advance)[:length]

    def write(self, offset: int, data: bytes, advance: Advance) -> None:
        block, jobs = self.board.flash.block, []
        for at in range(0, len(data), self._sector):
            if (offset + at) % block == 0 and at + block <= len(data):  # far quicker than its sectors in turn
                jobs.append(Job(Request.ERASE, (offset + at, block)))
            piece = data[at : at + self._sector]
            jobs.append(Job(Request.WRITE, (offset + at, len(piece)), piece.rstrip(ERASED), len(piece)))
        self._post(jobs, advance)

    def _identify(self) -> None:
        self.chip_id = int.from_bytes(self._ask([Job(Request.HELLO)]), "little")

    @staticmethod
    def _start_job(image: BootImage) -> Job:
        return Job(Request.START, (image.entry, soc.DOWNLOAD_BASE if image.stack is None else image.stack))

    def _result(self, job: Job, reply: bytes) -> bytes:
        status = int.from_bytes(reply[:4], "little")
        if status == Failure.READ_BACK_DIFFERS:
            raise EdgesmithError(
                f"The sector at offset {job.words[0]:#x} did not take what was written to it.",
                "Reset the board and try again. If it recurs, the flash is worn or write-protected.",
            )
        if status:
            action = "find the flash" if job.kind is Request.HELLO else job.kind.name.lower()
            raise EdgesmithError(
                f"The boot ROM's driver failed to {action}, with status {status}.",
                f"Check that this is a {self.board.name} (--board), and the board file's flash.rom_option.",
            )
        return reply[4:]
