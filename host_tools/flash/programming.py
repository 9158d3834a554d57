"""The order in which flash is changed."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...common.console import progress
from ...common.errors import EdgesmithError
from ...common.files import write_file
from ...firmware_gen.elf import ERASED
from ...firmware_gen.targets.board import Flash
from .device import FlashDevice, sector_checksums, unwatched
from .rescue import keeping_neighbours, put_back_neighbours


@dataclass(frozen=True)
class Programmed:
    sectors: int
    sectors_written: int


def program(
    device: FlashDevice,
    flash: Flash,
    offset: int,
    data: bytes,
    verify: bool = True,
    backup: str | Path | None = None,
    gaps: Sequence[range] = (),
) -> Programmed:
    """Until the last write the boot header is blank, so a board that is cut off boots into its downloader."""
    sector = flash.sector
    put_back_neighbours(device, sector)
    with progress("Comparing"):
        found = device.checksums(offset, len(data))
        data = _with_gaps_kept(device, sector, offset, data, gaps, found)
    wanted = sector_checksums(data, sector)
    if backup is not None:
        with progress("Saving the backup", len(data)) as advance:
            write_file(Path(backup), device.read(offset, len(data), advance))
    changed = [index for index, checksum in enumerate(wanted) if found[index] != checksum]
    if not changed:
        return Programmed(len(wanted), 0)

    header = data[:sector]
    runs = _runs([index * sector for index in changed if index], sector, device.erase_bytes)
    rewritten = [offset, *(offset + at for run in runs for at in run[::sector])]
    with (
        progress("Writing", len(rewritten) * sector) as advance,
        keeping_neighbours(device, sector, offset, data, rewritten),
    ):
        device.write(offset, ERASED * len(header), unwatched)
        for run in runs:
            device.write(offset + run.start, data[run.start : run.stop], advance)
        if verify:
            _compare(device.checksums(offset, len(data))[1:], wanted[1:], offset + sector, sector)
        device.write(offset, header, advance)
    if verify:
        _compare(device.checksums(offset, len(header)), wanted[:1], offset, sector)
    return Programmed(len(wanted), len(rewritten))


def _with_gaps_kept(
    device: FlashDevice, sector: int, offset: int, data: bytes, gaps: Sequence[range], found: list[int]
) -> bytes:
    """A sector for which the file has no byte may hold the user's data, so it stays as it is."""
    kept, (blank,) = bytearray(data), sector_checksums(ERASED * sector, sector)
    for gap in gaps:
        used = [at for at in range(-(-gap.start // sector), gap.stop // sector) if found[at] != blank]
        if used:
            start, end = used[0] * sector, (used[-1] + 1) * sector
            kept[start:end] = device.read(offset + start, end - start, unwatched)
    return bytes(kept)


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
