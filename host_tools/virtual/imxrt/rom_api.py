"""The boot ROM's API, above all its FlexSPI NOR driver. Each entry is an SVC in the ROM, served here."""

import struct
from collections.abc import Sequence

import numpy as np

from ....firmware_gen.targets.board import BoardSpec
from ....firmware_gen.targets.chip import Chip
from ....firmware_gen.targets.imxrt import soc
from ....firmware_gen.targets.imxrt.boot_header import FCB_BYTES, FCB_TAG, flash_config
from ..core.memory import EXECUTE, READ, Bank, Memory
from ..events import BoardFault, Reset, ResetToDownloader
from ..nor_flash import NorFlash

# In the order of the driver's table, after its version; the last is in the ROM's own table.
ENTRIES = (
    "init",
    "program",
    "erase_all",
    "erase",
    "read",
    "clear_cache",
    "transfer",
    "update_lut",
    "get_config",
    "run_bootloader",
)
SUCCESS, INVALID_ARGUMENT = 0, 4
OPTION_TAG = 0xC
_TABLE, _DRIVER, _STUBS = (soc.ROM_BASE + offset for offset in (0x400, 0x440, 0x480))
_STUB = struct.pack("<HH", 0xDF00, 0x4770)  # svc 0; bx lr
_VERSION = 0x00010000


def rom_bank(chip: Chip) -> Bank:
    rom = bytearray(_STUBS - soc.ROM_BASE) + _STUB * len(ENTRIES)
    *entries, run_bootloader = [_STUBS + len(_STUB) * n + 1 for n in range(len(ENTRIES))]
    struct.pack_into("<I", rom, soc.ROM_API_POINTER - soc.ROM_BASE, _TABLE)
    struct.pack_into("<5I", rom, _TABLE - soc.ROM_BASE, _VERSION, _VERSION, 0, 0, _DRIVER)
    struct.pack_into("<I", rom, _TABLE - soc.ROM_BASE + chip.rom.run_bootloader_offset, run_bootloader)
    struct.pack_into(f"<{1 + len(entries)}I", rom, _DRIVER - soc.ROM_BASE, _VERSION, *entries)
    cells = np.frombuffer(rom.ljust(soc.ROM_BYTES, b"\0"), np.uint8)
    return Bank("ROM", soc.ROM_BASE, cells, soc.ROM_BYTES, READ | EXECUTE)


def entry_at(pc: int) -> str | None:
    index = (pc - _STUBS) // len(_STUB)
    return ENTRIES[index] if 0 <= index < len(ENTRIES) else None


class RomApi:
    def __init__(self, board: BoardSpec, memory: Memory, flash: NorFlash) -> None:
        self.board, self.memory, self.flash = board, memory, flash
        self._started = False

    def call(self, entry: str, arguments: Sequence[int], caller: int) -> int:
        """`arguments` are the first five, however many the entry takes."""
        instance, config, first, second, third = arguments
        if entry == "run_bootloader":
            wish = self.memory.word(arguments[0])
            raise ResetToDownloader if wish in (soc.ROM_RUN_DOWNLOADER, soc.ROM_RUN_USB_DOWNLOADER) else Reset
        if instance != self.board.chip.rom.flexspi_instance:
            return INVALID_ARGUMENT
        if entry == "clear_cache":
            return SUCCESS
        if entry == "get_config":
            tagged = self.memory.read(first, 4)[3] >> 4 == OPTION_TAG
            return _status(tagged and self.memory.write(config, flash_config(self.board.flash)))
        if not self.memory.read(config, FCB_BYTES).startswith(FCB_TAG):
            return INVALID_ARGUMENT
        if entry == "init":
            self._started = True
            self.memory.flash.size = self.board.flash.size
            return SUCCESS
        if not self._started:
            raise BoardFault(f"the ROM's flash driver was asked to {entry} before its init")
        if entry != "read" and self.memory.bank_at(caller) is self.memory.flash:
            raise BoardFault("flash was changed by code that runs from it")
        return _status(self._operate(entry, first, second, third))

    def _operate(self, entry: str, first: int, second: int, third: int) -> bool:
        size, page = self.board.flash.size, self.board.flash.page
        if entry == "read":
            return second + third <= size and self.memory.write(first, self.flash.read(second, third))
        if entry == "program":
            if first % page or first >= size or second % 4:
                return False
            self.flash.program(first, self.memory.read(second, page))
        elif entry == "erase":
            if first + second > size:
                return False
            self.flash.erase(first, second)
        elif entry == "erase_all":
            self.flash.erase(0, size)
        else:
            raise BoardFault(f"the ROM's {entry} entry is not modelled")
        return True


def _status(succeeded: bool) -> int:
    return SUCCESS if succeeded else INVALID_ARGUMENT
