"""A chip as data: its core, caches and memories, from a file in chips/ or one of the user's own."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from pathlib import Path

from .settings import WORD, Catalogue, Table

KIB, MIB = 1 << 10, 1 << 20
CACHE_LINE = 32  # of every Cortex-M that has caches
DEFAULT_CHIP = "mimxrt1062"
CHIPS = Catalogue("chip", Path(__file__).parent / "chips", version=1)
_SIZES_KIB = range(4, 16 * KIB + 1)


class Region(StrEnum):
    """Memories, under the names that MCUXpresso projects give them. OCRAM is any cached RAM on the chip."""

    FLASH = "BOARD_FLASH"
    ITCM = "SRAM_ITC"
    DTCM = "SRAM_DTC"
    OCRAM = "SRAM_OC"
    SDRAM = "BOARD_SDRAM"


@dataclass(frozen=True)
class Cache:
    size: int
    ways: int
    line: int = CACHE_LINE

    @property
    def useful_bytes(self) -> int:
        """Random replacement never fills a cache with the right lines."""
        return self.size * 3 // 4

    def miss_rate(self, working_set: int) -> float:
        """The share of reads that miss, when so many bytes are read again and again."""
        return max(0.0, 1 - self.useful_bytes / max(working_set, 1))


@dataclass(frozen=True)
class ChipMemory:
    region: Region
    start: int
    sections: tuple[str, ...]  # in the vendor's projects: one name, or the MCUXpresso IDE's and then GCC's


@dataclass(frozen=True)
class RamSplit:
    """Bytes of each memory on the chip."""

    itcm: int
    dtcm: int
    ocram: int


@dataclass(frozen=True)
class BootRom:
    """Of an i.MX RT10xx, the family for which edgesmith has start-up code."""

    flexspi_instance: int
    has_flash_driver: bool
    run_bootloader_offset: int  # in the table of its API
    download_bytes: int  # of OCRAM that a RAM image may take
    usb_product: int
    probe_target: str  # pyOCD's name


@dataclass(frozen=True)
class Chip:
    name: str
    core: str
    max_mhz: int
    data_cache: Cache
    instruction_cache: Cache
    memories: tuple[ChipMemory, ...]
    ocram_clock_divider: int
    split: RamSplit  # at reset
    bank_bytes: int  # of the banks that firmware may share out anew
    bank_count: int
    least_ocram_banks: int
    imxrt: BootRom | None

    def memory(self, region: Region) -> ChipMemory | None:
        return next((memory for memory in self.memories if memory.region is region), None)

    def start(self, region: Region) -> int:
        memory = self.memory(region)
        assert memory is not None, region
        return memory.start

    @property
    def flash_base(self) -> int:
        return self.start(Region.FLASH)

    @property
    def rom(self) -> BootRom:
        assert self.imxrt is not None, f"the {self.name} is no i.MX RT10xx"
        return self.imxrt

    @property
    def fixed_ocram_bytes(self) -> int:
        """The part of OCRAM that is in no bank."""
        if not self.bank_count:
            return self.split.ocram
        return self.split.itcm + self.split.dtcm + self.split.ocram - self.bank_count * self.bank_bytes

    @property
    def most_dtcm_bytes(self) -> int:
        return max(split.dtcm for split in self.splits())

    def splits(self) -> Iterator[RamSplit]:
        """Every way to share out the banks. The one at reset is first, so that it wins a tie."""
        yield self.split
        bank = self.bank_bytes
        for ocram in range(self.least_ocram_banks, self.bank_count - 1):
            for itcm in range(1, self.bank_count - ocram):
                dtcm = self.bank_count - ocram - itcm
                yield RamSplit(itcm * bank, dtcm * bank, self.fixed_ocram_bytes + ocram * bank)


def load_chip(chip: str | Path = DEFAULT_CHIP) -> Chip:
    """A shipped chip by name, or a chip file by path."""
    return _shipped_chip(str(chip).lower()) if str(chip).lower() in CHIPS.names() else _read_chip(chip)


@cache
def _shipped_chip(name: str) -> Chip:
    return _read_chip(name)


def _read_chip(source: str | Path) -> Chip:
    top = CHIPS.open(source)
    top.allow(
        "name", "core", "max_mhz", "caches", "itcm", "dtcm", "ocram", "flash", "sdram", "banks", "imxrt"
    )
    caches = top.table("caches", "data_kib", "data_ways", "instruction_kib", "instruction_ways")
    tables = {
        Region.ITCM: top.table("itcm", "start", "size_kib", "sections"),
        Region.DTCM: top.table("dtcm", "start", "size_kib", "sections"),
        Region.OCRAM: top.table("ocram", "start", "size_kib", "sections", "clock_divider"),
        Region.FLASH: top.table("flash", "start"),
    }
    if "sdram" in top:
        tables[Region.SDRAM] = top.table("sdram", "start", "sections")
    sizes = [tables[region].integer("size_kib", _SIZES_KIB) * KIB for region in list(tables)[:3]]
    banks = top.table("banks", "size_kib", "count", "least_ocram") if "banks" in top else None
    chip = Chip(
        name=top.text("name"),
        core=top.choice("core", ["cortex-m7"]),
        max_mhz=top.integer("max_mhz", range(24, 2001)),
        data_cache=_cache(caches, "data"),
        instruction_cache=_cache(caches, "instruction"),
        memories=tuple(_memory(region, table) for region, table in tables.items()),
        ocram_clock_divider=tables[Region.OCRAM].integer("clock_divider", range(1, 17)),
        split=RamSplit(*sizes),
        bank_bytes=(banks.integer("size_kib", _SIZES_KIB) if banks else 32) * KIB,
        bank_count=banks.integer("count", range(2, 17)) if banks else 0,
        least_ocram_banks=banks.integer("least_ocram", range(15)) if banks else 0,
        imxrt=_boot_rom(top) if "imxrt" in top else None,
    )
    if banks and not 0 <= chip.fixed_ocram_bytes <= chip.split.ocram:
        banks.refuse("count", "as many banks as hold both TCMs, and no more than OCRAM besides")
    return chip


def _cache(table: Table, kind: str) -> Cache:
    return Cache(
        table.integer(f"{kind}_kib", (4, 8, 16, 32, 64)) * KIB, table.integer(f"{kind}_ways", (2, 4))
    )


def _memory(region: Region, table: Table) -> ChipMemory:
    start = table.integer("start", range(0, 0xE0000000, 4 * KIB))
    if region is Region.FLASH:
        return ChipMemory(region, start, ())
    names = table.values.get("sections")
    is_list = isinstance(names, list) and len(names) in (1, 2)
    if not (is_list and names and all(re.fullmatch(r"[\w.$]+", str(name), re.ASCII) for name in names)):
        table.refuse("sections", 'a list of one or two section names, such as [".bss.dtcm"]')
    return ChipMemory(region, start, tuple(map(str, names)))


def _boot_rom(top: Table) -> BootRom:
    keys = ("flexspi_instance", "has_flash_driver", "run_bootloader_offset", "download_kib")
    table = top.table("imxrt", *keys, "usb_product", "probe_target")
    return BootRom(
        flexspi_instance=table.integer("flexspi_instance", (0, 1)),
        has_flash_driver=table.flag("has_flash_driver"),
        run_bootloader_offset=table.integer("run_bootloader_offset", (0, 8)),
        download_bytes=table.integer("download_kib", range(481)) * KIB,
        usb_product=table.integer("usb_product", WORD[: 1 << 16]),
        probe_target=table.text("probe_target"),
    )
