"""The flasher behind the UART, which answers each job as it comes."""

from collections.abc import Sequence
from contextlib import suppress

import serial

from ...common.console import note, progress
from ...common.errors import EdgesmithError
from ...firmware_gen.targets import frames
from ...firmware_gen.targets.board import BoardSpec
from ...firmware_gen.targets.imxrt import flasher, soc
from ...firmware_gen.targets.imxrt.boot_image import BootImage
from ...firmware_gen.targets.imxrt.flasher import Request
from ..link import Link, NoReplyError
from ..ports import PORT_ERRORS
from .device import Advance, unwatched
from .flasher_device import FlasherDevice, Job
from .uart_downloader import UartDownloader

REPLY_SECONDS = 0.25
ERASE_SECONDS = 2.0  # a data sheet's worst case for a block, with room
TRIAL_ATTEMPTS, FALLBACK_ATTEMPTS = 3, 24  # the second is enough noise for the flasher to give up a rate


class SerialFlash(FlasherDevice):
    def __init__(self, port: serial.Serial, board: BoardSpec) -> None:
        super().__init__(board)
        self.port, self._link = port, Link(port)

    def connect(self, baud: int, image: BootImage | None) -> None:
        code = flasher.build_flasher(self.board)
        rom = UartDownloader(self.port)
        rom.connect()
        if image is not None and image.dcd:
            rom.configure(image.dcd, flasher.ADDRESS)
        with progress("Loading the flasher", 2 * len(code)) as advance:
            # Always verified: a damaged one could erase anything.
            rom.load(flasher.ADDRESS, code, True, advance)
        rom.jump(flasher.ADDRESS)
        self._identify()
        if baud != self.port.baudrate:
            self._try_baud(baud)

    def start(self, image: BootImage) -> bool:
        """Whether the flasher confirmed that it is leaving. It can do so only once."""
        with suppress(NoReplyError):
            self._request(self._start_job(image), attempts=3)
            return True
        return False

    @property
    def heard_after_reply(self) -> bytes:
        return self._link.heard.rpartition(bytes([frames.END]))[2]

    def slow_down(self) -> None:
        """For a flasher that is left running, so that the next `flash` reaches it without a reset."""
        if self.port.baudrate != soc.DOWNLOAD_BAUD:
            with suppress(EdgesmithError):
                self._request(Job(Request.BAUD, (soc.DOWNLOAD_BAUD,)), attempts=TRIAL_ATTEMPTS)

    def _try_baud(self, baud: int) -> None:
        slow = self.port.baudrate
        with suppress(NoReplyError):  # if just the reply was lost, the flasher has changed all the same
            self._request(Job(Request.BAUD, (baud,)), attempts=2)
        try:
            self.port.baudrate = baud
            self._request(Job(Request.HELLO), attempts=TRIAL_ATTEMPTS)
        except (NoReplyError, ValueError, *PORT_ERRORS):
            note(f"The link does not work at {baud} baud, so it stays at {slow}.")
            self.port.baudrate = slow
            self._request(Job(Request.HELLO), attempts=FALLBACK_ATTEMPTS)

    def _ask(self, jobs: Sequence[Job], advance: Advance = unwatched) -> bytes:
        results = []
        for job in jobs:
            results.append(self._request(job))
            advance(job.progress)
        return b"".join(results)

    def _request(self, job: Job, attempts: int = 8) -> bytes:
        seconds = (
            ERASE_SECONDS if job.kind in (Request.CHECKSUM, Request.ERASE, Request.WRITE) else REPLY_SECONDS
        )
        if job.kind is Request.READ:
            seconds += self._link.wire_seconds(2 * self._sector)
        return self._result(job, self._link.request(job.kind, job.payload, seconds, attempts))
