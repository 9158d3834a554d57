"""The memory map, and what the MPU and the state of the chip allow of it."""

from dataclasses import dataclass

import numpy as np
import unicorn
from unicorn.unicorn_py3.unicorn import Uc

from ...firmware_gen.targets import chip
from ...firmware_gen.targets.board import BoardSpec
from ...firmware_gen.targets.imxrt import registers as reg
from .nor_flash import NorFlash

READ, WRITE, EXECUTE = unicorn.UC_PROT_READ, unicorn.UC_PROT_WRITE, unicorn.UC_PROT_EXEC
ALL = READ | WRITE | EXECUTE
SYSTEM_SPACE = range(0xE0000000, 0xE0100000)  # the MPU has no say here
MPU_REGIONS = 16
_POWER_ON_BYTE = 0xA5  # RAM is not zero after power-on, nor after FlexRAM is dealt out again
_PRIVILEGED_RIGHTS = (0, READ | WRITE, READ | WRITE, READ | WRITE, 0, READ, READ, READ)  # by RASR.AP


@dataclass
class Bank:
    name: str
    start: int
    cells: np.ndarray  # as large as it can ever be
    size: int  # what is there now
    rights: int = ALL


class Mpu:
    def __init__(self) -> None:
        self.control = 0
        self.bases = [0] * MPU_REGIONS
        self.attributes = [0] * MPU_REGIONS

    def rights(self, address: int) -> int:
        if not reg.MPU_CTRL["ENABLE"].read(self.control) or address in SYSTEM_SPACE:
            return ALL
        rasr = reg.MPU_RASR
        for base, word in zip(reversed(self.bases), reversed(self.attributes), strict=True):
            if not word & 1:
                continue
            size = 2 << rasr["SIZE"].read(word)
            if (
                address // size == base // size
                and not rasr["SRD"].read(word) >> (address % size * 8 // size) & 1
            ):
                rights = _PRIVILEGED_RIGHTS[rasr["AP"].read(word)]
                return rights | EXECUTE if rights and not rasr["XN"].read(word) else rights
        return ALL if reg.MPU_CTRL["PRIVDEFENA"].read(self.control) else 0


class Memory:
    def __init__(self, board: BoardSpec, flash: NorFlash, rom: bytes) -> None:
        def ram(name: str, start: int, capacity: int) -> Bank:
            return Bank(name, start, np.full(capacity, _POWER_ON_BYTE, np.uint8), 0)

        flexram = chip.BANKS * chip.BANK_BYTES
        rom_cells = np.frombuffer(bytearray(rom.ljust(chip.ROM_BYTES, b"\0")), np.uint8)
        self.itcm = ram("ITCM", chip.ITCM_BASE, flexram)
        self.dtcm = ram("DTCM", chip.DTCM_BASE, flexram)
        self.ocram = ram("OCRAM", chip.OCRAM_BASE, chip.FIXED_OCRAM_BYTES + flexram)
        self.flash = Bank("flash", board.chip.flash_base, flash.cells, 0, READ | EXECUTE)
        self.sdram = Bank(
            "SDRAM", chip.SDRAM_BASE, np.zeros(board.sdram.size if board.sdram else 0, np.uint8), 0
        )
        self.rom = Bank("ROM", chip.ROM_BASE, rom_cells, chip.ROM_BYTES, READ | EXECUTE)
        self.banks = [self.dtcm, self.itcm, self.ocram, self.flash, self.sdram, self.rom]
        self.mpu = Mpu()
        self.flexram = chip.FlexRam(0, 0, 0)
        self.split(chip.FlexRam())

    def attach(self, cpu: Uc) -> None:
        for bank in self.banks:
            if bank.cells.size:
                cpu.mem_map_ptr(bank.start, bank.cells.size, ALL, bank.cells.ctypes.data)

    def split(self, flexram: chip.FlexRam) -> None:
        if flexram != self.flexram:
            for cells in (self.itcm.cells, self.dtcm.cells, self.ocram.cells[chip.FIXED_OCRAM_BYTES :]):
                cells[:] = _POWER_ON_BYTE
        self.flexram = flexram
        self.itcm.size, self.dtcm.size = flexram.itcm_bytes, flexram.dtcm_bytes
        self.ocram.size = flexram.ocram_bytes

    def bank_at(self, address: int, length: int = 1) -> Bank | None:
        for bank in self.banks:
            if 0 <= address - bank.start <= bank.size - length:
                return bank
        return None

    def read(self, address: int, length: int) -> bytes:
        """Zeros where there is no memory."""
        bank = self.bank_at(address)
        if bank is None:
            return bytes(length)
        return bank.cells[address - bank.start : address - bank.start + length].tobytes().ljust(length, b"\0")

    def write(self, address: int, data: bytes) -> bool:
        """False, with nothing written, unless the whole range is RAM."""
        bank = self.bank_at(address, len(data))
        if bank is None or not bank.rights & WRITE:
            return False
        bank.cells[address - bank.start : address - bank.start + len(data)] = np.frombuffer(data, np.uint8)
        return True
