"""A board's flash, whichever way it is reached."""

import zlib
from collections.abc import Callable
from typing import Protocol

Advance = Callable[[float], None]


class FlashDevice(Protocol):
    """Offsets count from the start of flash, and fall on sectors."""

    erase_bytes: int  # the least that it can erase
    chip_id: int  # from the fuses: no two chips share one

    def checksums(self, offset: int, length: int) -> list[int]:
        """The CRC-32 of each sector's share of the range."""
        ...

    def read(self, offset: int, length: int, advance: Advance) -> bytes: ...

    def write(self, offset: int, data: bytes, advance: Advance) -> None:
        """Erase what must be, and keep every byte outside the range."""
        ...


def unwatched(_count: float) -> None:
    """An Advance for work too short to show."""


def sector_checksums(data: bytes, sector: int) -> list[int]:
    return [zlib.crc32(data[at : at + sector]) for at in range(0, len(data), sector)]
