"""Flash behind a debug probe, through pyOCD."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ...common.errors import EdgesmithError, needs_extra
from ...firmware_gen.elf import ERASED
from ...firmware_gen.targets.board import BoardSpec
from ...firmware_gen.targets.imxrt.registers import OCOTP_CFG0, OCOTP_CFG1
from .device import Advance, sector_checksums, unwatched

READ_BYTES = 1 << 14


@contextmanager
def probe_flash(board: BoardSpec, unique_id: str | None = None) -> Iterator["ProbeFlash"]:
    with needs_extra("probe"):
        from pyocd.core.exceptions import Error
        from pyocd.core.helpers import ConnectHelper
        from pyocd.core.session import Session
    try:
        probes = ConnectHelper.get_all_connected_probes(blocking=False, unique_id=unique_id)
        if not probes:
            raise EdgesmithError(
                f"No debug probe{f' with the id {unique_id}' if unique_id else ''} is plugged in.",
                "Connect the debug USB port (J41 on the EVK). On Linux, install pyOCD's udev rules.",
            )
        if len(probes) > 1:
            ids = ", ".join(probe.unique_id for probe in probes)
            raise EdgesmithError(f"Several probes are plugged in: {ids}.", "Pick one with --probe-id.")
        with Session(probes[0], target_override=board.probe_target) as session:
            yield ProbeFlash(session, board)
    except Error as error:
        raise EdgesmithError(
            f"The debug probe failed: {error}.",
            "Close any debugger that holds it. If the firmware locks the core, boot with the switch at 0001.",
        ) from error


class ProbeFlash:
    """A FlashDevice. pyOCD erases 64 KiB blocks, and is told to put back what the range leaves of them."""

    def __init__(self, session: Any, board: BoardSpec) -> None:
        self._session, self._board = session, board
        self.erase_bytes: int = self._region(board.chip.flash_base, 1).blocksize
        session.target.reset_and_halt()
        low, high = (session.target.read32(word.address) for word in (OCOTP_CFG0, OCOTP_CFG1))
        self.chip_id: int = high << 32 | low

    def checksums(self, offset: int, length: int) -> list[int]:
        return sector_checksums(self.read(offset, length, unwatched), self._board.flash.sector)

    def read(self, offset: int, length: int, advance: Advance) -> bytes:
        target, start = self._session.target, self._board.chip.flash_base + offset
        driver = self._region(start, length).flash
        driver.init(driver.Operation.VERIFY)  # blank flash is not mapped until its controller is set up
        try:
            data = bytearray()
            for at in range(0, length, READ_BYTES):
                data += bytes(target.read_memory_block8(start + at, min(READ_BYTES, length - at)))
                advance(min(READ_BYTES, length - at))
        finally:
            driver.cleanup()
        return bytes(data)

    def write(self, offset: int, data: bytes, advance: Advance) -> None:
        from pyocd.flash.loader import FlashLoader

        start, flash = self._board.chip.flash_base + offset, self._board.flash
        region = self._region(start, len(data))
        driver = region.flash
        if len(data) == flash.sector and not self.read(offset, len(data), unwatched).strip(ERASED):
            # With no erase the block is not written again, so the boot header truly comes last.
            driver.init(driver.Operation.PROGRAM)
            for at in reversed(range(0, len(data), region.page_size)):
                driver.program_page(start + at, list(data[at : at + region.page_size]))
            driver.cleanup()
        else:
            loader = FlashLoader(
                self._session,
                progress=unwatched,
                chip_erase="sector",
                smart_flash=False,
                keep_unwritten=True,
            )
            loader.add_data(start, data)
            loader.commit()
        advance(len(data))

    def start(self) -> None:
        self._session.target.reset()

    def _region(self, start: int, length: int) -> Any:
        region = self._session.target.memory_map.get_region_for_address(start)
        if region is None or not region.is_flash or start + length - 1 > region.end:
            raise EdgesmithError(
                f"pyOCD's {self._board.probe_target} has no flash at {start + length - 1:#010x}.",
                "Flash over the UART, with --port.",
            )
        return region
