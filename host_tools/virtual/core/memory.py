"""The memory map, and what the MPU and the state of the chip allow of it."""

from dataclasses import dataclass

import numpy as np
import unicorn
from unicorn.unicorn_py3.unicorn import Uc

from ....firmware_gen.targets import system_registers as reg
from ....firmware_gen.targets.board import BoardSpec, Span
from ....firmware_gen.targets.chip import RamSplit, Region
from ..nor_flash import NorFlash

READ, WRITE, EXECUTE = unicorn.UC_PROT_READ, unicorn.UC_PROT_WRITE, unicorn.UC_PROT_EXEC
ALL = READ | WRITE | EXECUTE
SYSTEM_SPACE = range(0xE0000000, 0xE0100000)  # the MPU has no say here
MPU_REGIONS = 16
PAGE_BYTES = 1024  # Unicorn's, and so the finest MPU region that the board honours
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
            size = 2 << rasr["SIZE"].read(word)
            if not word & 1 or size < PAGE_BYTES:
                continue
            if (
                address // size == base // size
                and not rasr["SRD"].read(word) >> (address % size * 8 // size) & 1
            ):
                rights = _PRIVILEGED_RIGHTS[rasr["AP"].read(word)]
                return rights | EXECUTE if rights and not rasr["XN"].read(word) else rights
        return ALL if reg.MPU_CTRL["PRIVDEFENA"].read(self.control) else 0


class Memory:
    def __init__(self, board: BoardSpec, flash: NorFlash) -> None:
        def ram(region: Region) -> Bank:
            span = largest.get(region, Span(region, 0, 0))
            cells = np.zeros(span.size, np.uint8)
            if region is not Region.SDRAM:  # untouched, it costs the host nothing
                cells[:] = _POWER_ON_BYTE
            return Bank(region, span.start, cells, 0)

        self.chip, largest = board.chip, board.largest_ram()
        if self.chip.bank_count:  # firmware may give all the banks to one memory
            banked = self.chip.bank_count * self.chip.bank_bytes
            largest = board.ram(RamSplit(banked, banked, self.chip.fixed_ocram_bytes + banked))
        self.itcm, self.dtcm, self.ocram = ram(Region.ITCM), ram(Region.DTCM), ram(Region.OCRAM)
        self.flash = Bank("flash", board.chip.flash_base, flash.cells, 0, READ | EXECUTE)
        self.sdram = ram(Region.SDRAM)
        self.banks = [self.dtcm, self.itcm, self.ocram, self.flash, self.sdram]
        self.mpu = Mpu()
        self._split = self.chip.split
        self.split(self.chip.split)

    def attach(self, cpu: Uc) -> None:
        for bank in self.banks:
            if bank.cells.size:
                cpu.mem_map_ptr(bank.start, bank.cells.size, ALL, bank.cells.ctypes.data)

    def split(self, split: RamSplit) -> None:
        if split != self._split:
            for cells in (self.itcm.cells, self.dtcm.cells, self.ocram.cells[self.chip.fixed_ocram_bytes :]):
                cells[:] = _POWER_ON_BYTE
        self._split = split
        self.itcm.size, self.dtcm.size, self.ocram.size = split.itcm, split.dtcm, split.ocram

    def start_external(self) -> None:
        """As start-up code or a debugger's script would leave flash and SDRAM."""
        self.flash.size, self.sdram.size = self.flash.cells.size, self.sdram.cells.size

    def word(self, address: int) -> int:
        return int.from_bytes(self.read(address, 4), "little")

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
