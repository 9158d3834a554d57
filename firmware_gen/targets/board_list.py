"""`edgesmith boards`."""

from dataclasses import dataclass

from .board import load_board
from .board_file import BOARDS


@dataclass(frozen=True)
class BoardInfo:
    name: str  # for --board
    chip: str
    clock_mhz: int
    ram_bytes: int  # on the chip
    flash_bytes: int
    sdram_bytes: int
    builds: bool  # whether `build` has start-up code for it
    flash_methods: tuple[str, ...]


def list_boards() -> list[BoardInfo]:
    """The shipped boards."""
    return [
        BoardInfo(
            name,
            board.chip.name,
            board.clock_mhz,
            board.chip.split.itcm + board.chip.split.dtcm + board.chip.split.ocram,
            board.flash.size,
            board.sdram.size if board.sdram else 0,
            board.chip.imxrt is not None,
            board.flash_methods,
        )
        for name, board in ((name, load_board(name)) for name in BOARDS.names())
    ]
