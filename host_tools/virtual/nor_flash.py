"""NOR flash: erasing sets whole sectors to 0xFF, and programming can only clear bits."""

import secrets
import zlib
from pathlib import Path

import numpy as np

from ...common.errors import EdgesmithError
from ...common.files import write_file
from ...firmware_gen.elf import ERASED
from ...firmware_gen.targets.board import BoardSpec


class NorFlash:
    def __init__(self, board: BoardSpec, file: Path | None = None) -> None:
        """With `file`, the contents live in it, and every change is there at once."""
        self.layout = board.flash
        # The board's identity lasts as long as its flash.
        self.chip_id = secrets.randbits(32) if file is None else zlib.crc32(bytes(file.resolve()))
        self.cells: np.ndarray = (
            np.full(board.flash.size, 0xFF, np.uint8) if file is None else _open(file, board)
        )

    def read(self, offset: int, length: int) -> bytes:
        return self.cells[offset : offset + length].tobytes()

    def erase(self, offset: int, length: int) -> None:
        """Every sector that the range touches."""
        sector = self.layout.sector
        self.cells[offset // sector * sector : -(-(offset + length) // sector) * sector] = 0xFF

    def program(self, offset: int, data: bytes) -> None:
        self.cells[offset : offset + len(data)] &= np.frombuffer(data, np.uint8)

    def replace(self, offset: int, data: bytes) -> None:
        """As a programmer would leave it."""
        self.cells[offset : offset + len(data)] = np.frombuffer(data, np.uint8)


def _open(file: Path, board: BoardSpec) -> np.ndarray:
    if not file.exists():
        write_file(file, ERASED * board.flash.size)
    if file.stat().st_size != board.flash.size:
        raise EdgesmithError(
            f"{file} has {file.stat().st_size:,} bytes, but the board's flash has {board.flash.size:,}.",
            "Name a new file, and it is created blank. An image goes before --flash, as FW.bin.",
        )
    return np.memmap(file, np.uint8, "r+")
