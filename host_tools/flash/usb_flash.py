"""The flasher behind the ROM's USB port. It runs once for each batch of jobs, and returns to the ROM."""

import secrets
import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress

from ...common.errors import EdgesmithError
from ...firmware_gen.targets.board import BoardSpec
from ...firmware_gen.targets.frames import OVERHEAD_BYTES, REPLY, Frame, FrameDecoder
from ...firmware_gen.targets.imxrt import flasher
from ...firmware_gen.targets.imxrt.boot_image import BootImage
from ...firmware_gen.targets.imxrt.flasher import MAILBOX_BYTES, MAILBOX_REPLIES, MAILBOX_REQUESTS, Request
from .device import Advance, unwatched
from .downloader import GarbledError
from .flasher_device import CHECKSUM_SECTORS, FlasherDevice, Job
from .usb_downloader import UsbDownloader

BATCH_ATTEMPTS = 3
_MAILBOX_HEAD = struct.Struct("<II")  # the length of its frames, and for requests their CRC


class UsbFlash(FlasherDevice):
    """Each return to the ROM is a new USB connection, so writes wait for the next question."""

    def __init__(self, rom: UsbDownloader, board: BoardSpec) -> None:
        super().__init__(board)
        self._rom, self._code = rom, flasher.build_flasher(board, over_usb=True)
        self._sequence = secrets.randbelow(1 << 16)  # so that the replies of an earlier run do not match
        self._waiting: list[tuple[Job, Advance]] = []
        self._identify()

    def flush(self) -> None:
        self._ask([])

    def start(self, image: BootImage) -> None:
        self._launch([self._frame(self._start_job(image))], image.dcd)

    def _post(self, jobs: Sequence[Job], advance: Advance) -> None:
        self._waiting += [(job, advance) for job in jobs]

    def _ask(self, jobs: Sequence[Job], advance: Advance = unwatched) -> bytes:
        queue, self._waiting, results = self._waiting + [(job, advance) for job in jobs], [], []
        for batch in self._batches(queue):
            results += self._run([job for job, _ in batch])
            for job, its_advance in batch:
                its_advance(job.progress)
        return b"".join(results)

    def _batches(self, queue: list[tuple[Job, Advance]]) -> Iterator[list[tuple[Job, Advance]]]:
        """Any byte of a reply may need an escape."""
        longest = {Request.READ: self._sector, Request.CHECKSUM: 4 * CHECKSUM_SECTORS}
        first = size = 0
        for index, (job, _) in enumerate(queue):
            reply = 2 * (OVERHEAD_BYTES + 4 + longest.get(job.kind, 8)) + 2
            needed = max(len(Frame(job.kind, 0, job.payload).encode()) + OVERHEAD_BYTES, reply)
            if size + needed > MAILBOX_BYTES:
                yield queue[first:index]
                first, size = index, 0
            size += needed
        if queue:
            yield queue[first:]

    def _run(self, jobs: list[Job]) -> list[bytes]:
        for _ in range(BATCH_ATTEMPTS):
            requests = [self._frame(job) for job in jobs]
            with suppress(GarbledError):
                self._launch(requests)
            self._rom.reconnect()
            replies, results = self._fetch_replies(), []
            for job, request in zip(jobs, requests, strict=True):
                if (reply := replies.get((request.kind | REPLY, request.sequence))) is None:
                    break
                results.append(self._result(job, reply))
            else:
                return results
        raise EdgesmithError(
            "The flasher's replies did not come back over USB.",
            "Reset the board and try again, with another cable or without a hub. Or use --port or --probe.",
        )

    def _frame(self, job: Job) -> Frame:
        self._sequence = (self._sequence + 1) % (1 << 16)
        return Frame(job.kind, self._sequence, job.payload)

    def _launch(self, requests: list[Frame], dcd: bytes = b"") -> None:
        if dcd:
            self._rom.configure(dcd, flasher.ADDRESS)
        data = b"".join(request.encode() for request in requests)
        self._rom.load(
            MAILBOX_REQUESTS, _MAILBOX_HEAD.pack(len(data), zlib.crc32(data)) + data, False, unwatched
        )
        self._rom.load(flasher.ADDRESS, self._code, True, unwatched)  # a damaged one could erase anything
        self._rom.jump(flasher.ADDRESS)

    def _fetch_replies(self) -> dict[tuple[int, int], bytes]:
        try:
            length, _ = _MAILBOX_HEAD.unpack(self._rom.read(MAILBOX_REPLIES, _MAILBOX_HEAD.size, unwatched))
            words = (min(length, MAILBOX_BYTES) + 3) // 4 or 1
            data = self._rom.read(MAILBOX_REPLIES + _MAILBOX_HEAD.size, 4 * words, unwatched)
        except GarbledError:
            return {}
        return {(frame.kind, frame.sequence): frame.payload for frame in FrameDecoder().feed(data)}
