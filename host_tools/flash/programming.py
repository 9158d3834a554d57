"""The order in which flash is changed, whichever way it is reached."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from ...common.console import progress
from ...common.errors import EdgesmithError
from ...common.files import write_file
from ...firmware_gen.image.boot_header import ERASED
from ...firmware_gen.target.board import Flash

Advance = Callable[[float], None]


class FlashDevice(Protocol):
    """Offsets count from the start of flash, and fall on sectors."""

    erase_bytes: int  # the least that it can erase

    def checksums(self, offset: int, length: int) -> list[int]:
        """The CRC-32 of each sector's share of the range."""
        ...

    def read(self, offset: int, length: int, advance: Advance) -> bytes: ...

    def write(self, offset: int, data: bytes, advance: Advance) -> None:
        """Erase what must be, and keep every byte outside the range."""
        ...


@dataclass(frozen=True)
class Programmed:
    sectors: int
    sectors_written: int


def sector_checksums(data: bytes, sector: int) -> list[int]:
    return [zlib.crc32(data[at : at + sector]) for at in range(0, len(data), sector)]


def program(
    device: FlashDevice,
    flash: Flash,
    offset: int,
    data: bytes,
    verify: bool = True,
    backup: Path | None = None,
) -> Programmed:
    """Until the last write the boot header is blank, so a board that is cut off boots into its downloader."""
    sector = flash.sector
    wanted = sector_checksums(data, sector)
    found = device.checksums(offset, len(data))
    if backup is not None:
        with progress("Saving the backup", len(data)) as advance:
            write_file(backup, device.read(offset, len(data), advance))
    changed = [index for index, checksum in enumerate(wanted) if found[index] != checksum]
    if not changed:
        return Programmed(len(wanted), 0)

    header, runs = (
        data[:sector],
        _runs([index * sector for index in changed if index], sector, device.erase_bytes),
    )
    written = 1 + sum(map(len, runs)) // sector
    with progress("Writing", written * sector) as advance:
        device.write(offset, ERASED * len(header), lambda _: None)
        for run in runs:
            device.write(offset + run.start, data[run.start : run.stop], advance)
        if verify:
            _compare(device.checksums(offset, len(data))[1:], wanted[1:], offset + sector, sector)
        device.write(offset, header, advance)
    if verify:
        _compare(device.checksums(offset, len(header)), wanted[:1], offset, sector)
    return Programmed(len(wanted), written)


def _runs(starts: list[int], sector: int, erase_bytes: int) -> list[range]:
    """Ranges that cover the sectors. Two that lie closer than one erase are joined."""
    runs: list[range] = []
    for start in starts:
        first = runs.pop().start if runs and start - runs[-1].stop < erase_bytes else start
        runs.append(range(first, start + sector))
    return runs


def _compare(found: list[int], wanted: list[int], offset: int, sector: int) -> None:
    for index, (have, want) in enumerate(zip(found, wanted, strict=True)):
        if have != want:
            raise EdgesmithError(
                f"Verification failed: the sector at offset {offset + index * sector:#x} is wrong.",
                "Reset the board and try again. If it recurs, the flash is worn or write-protected.",
            )
