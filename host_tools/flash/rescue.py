"""The user's bytes that share a sector or block with the image, kept on disk while they are erased.

Between the erase and the rewrite they exist only in RAM. If power or the probe is lost just then,
the next `flash` of that chip finds the file and puts them back.
"""

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ...common.console import note, warn
from ...common.errors import EdgesmithError
from ...common.files import write_file
from ...firmware_gen.elf import ERASED
from ...firmware_gen.targets.imxrt.boot_header import FCB_TAG
from .device import FlashDevice, sector_checksums, unwatched

FORMAT_VERSION = 1


def rescue_file(chip_id: int) -> Path:
    return Path.home() / ".edgesmith" / "rescue" / f"{chip_id:016x}.json"


@contextmanager
def keeping_neighbours(
    device: FlashDevice, sector: int, offset: int, data: bytes, rewritten: Iterable[int]
) -> Iterator[None]:
    """For a block that writes `data` at `offset`, by way of the sectors at the `rewritten` offsets."""
    size, end = device.erase_bytes, offset + len(data)
    blank = sector_checksums(ERASED * size, sector)
    kept: dict[int, bytes] = {}
    expected: dict[int, list[int]] = {}
    for start in {at - at % size for at in rewritten}:
        if (offset <= start and start + size <= end) or device.checksums(start, size) == blank:
            continue
        old = device.read(start, size, unwatched)
        before, after = old[: max(offset - start, 0)], old[end - start :]
        kept |= {at: piece for at, piece in ((start, before), (end, after)) if piece.strip(ERASED)}
        new = before + data[max(start - offset, 0) : start + size - offset] + after
        expected[start] = sector_checksums(new, sector)
    if not kept:
        yield
        return

    path = rescue_file(device.chip_id)
    pieces = {str(at): piece.hex() for at, piece in kept.items()}
    write_file(path, json.dumps({"version": FORMAT_VERSION, "header": offset, "pieces": pieces}))
    yield
    for start, checksums in expected.items():
        if device.checksums(start, size) != checksums:
            device.write(offset, ERASED * min(sector, len(data)), unwatched)  # marks the job as unfinished
            raise EdgesmithError(
                f"Verification failed: the bytes beside the image, from offset {start:#x}, are wrong.",
                f"Reset the board and flash it again: they are safe in {path}.",
            )
    path.unlink()


def put_back_neighbours(device: FlashDevice, sector: int) -> None:
    """Repair what an interrupted `flash` of this chip lost."""
    path = rescue_file(device.chip_id)
    if not path.exists():
        return
    header, pieces = _read(path)
    repairs, only_erased = {}, True
    for at, piece in pieces.items():
        start = at - at % sector
        found = device.read(start, at + len(piece) - start, unwatched)
        if found[at - start :] != piece:
            repairs[start] = found[: at - start] + piece
            only_erased &= all(now & old == old for now, old in zip(found[at - start :], piece, strict=True))
    if repairs and (not only_erased or device.read(header, sector, unwatched).startswith(FCB_TAG)):
        # Another tool has written to it since, so what is there now may be newer.
        aside = path.rename(path.with_stem(f"{path.stem}-{int(time.time())}"))
        warn(f"The bytes beside the image have changed since an interrupted flash. The old are in {aside}.")
        return
    for start, contents in repairs.items():
        device.write(start, contents, unwatched)
        if device.checksums(start, len(contents)) != sector_checksums(contents, sector):
            raise EdgesmithError(
                f"The bytes that an interrupted flash erased at offset {start:#x} could not be put back.",
                f"Reset the board and try again. They are safe in {path}.",
            )
        note(f"Put back the bytes beside the image, at offset {start:#x}, that an interrupted flash erased.")
    path.unlink()


def _read(path: Path) -> tuple[int, dict[int, bytes]]:
    try:
        stored = json.loads(path.read_bytes())
        if stored["version"] > FORMAT_VERSION:
            raise EdgesmithError(f"{path} was written by a newer edgesmith.", "Flash this board with that.")
        return int(stored["header"]), {int(at): bytes.fromhex(text) for at, text in stored["pieces"].items()}
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise EdgesmithError(
            f"{path}, which holds bytes from an interrupted flash of this board, is damaged.",
            "Move it away, then flash again.",
        ) from error
