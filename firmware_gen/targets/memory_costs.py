"""What each memory costs, for placement and for the virtual board's clock alike. See docs/timing.md."""

from dataclasses import dataclass
from enum import StrEnum

from .board import BoardSpec
from .chip import CACHE_BYTES, CACHE_LINE

OCRAM_CLOCK_DIVIDER, OCRAM_BUS_BYTES = 4, 8
BUS_LATENCY_CYCLES = 3 * OCRAM_CLOCK_DIVIDER  # assumed: request, arbitration and first data
FLASH_COMMAND_CLOCKS = 26  # 8 of command, 6 of address, 6 dummy, 6 of chip select
SDRAM_OPENING_CLOCKS = 9  # assumed: precharge, activate and CAS latency, 3 each
UNALIGNED_LOAD_CYCLES = 3
USEFUL_CACHE_BYTES = CACHE_BYTES * 3 // 4  # random replacement never fills a cache with the right lines


class Region(StrEnum):
    """Memories, under the names that MCUXpresso projects give them."""

    FLASH = "BOARD_FLASH"
    ITCM = "SRAM_ITC"
    DTCM = "SRAM_DTC"
    OCRAM = "SRAM_OC"
    SDRAM = "BOARD_SDRAM"


@dataclass(frozen=True)
class LineCost:
    """Core cycles to move one cache line."""

    transfer: float
    opening: float  # on top of that, unless the line follows the one before


def line_costs(board: BoardSpec) -> dict[Region, LineCost]:
    """For the memories behind the caches. TCM has no wait states."""
    flash_clock = board.clock_mhz / board.flash.clock_mhz
    costs = {
        Region.OCRAM: LineCost(CACHE_LINE / OCRAM_BUS_BYTES * OCRAM_CLOCK_DIVIDER + BUS_LATENCY_CYCLES, 0),
        Region.FLASH: LineCost(
            CACHE_LINE * 8 / board.flash.pads * flash_clock,
            FLASH_COMMAND_CLOCKS * flash_clock + BUS_LATENCY_CYCLES,
        ),
    }
    if board.sdram:
        sdram_clock = board.clock_mhz / board.sdram.clock_mhz
        costs[Region.SDRAM] = LineCost(
            CACHE_LINE * 8 / board.sdram.bits * sdram_clock + BUS_LATENCY_CYCLES,
            SDRAM_OPENING_CLOCKS * sdram_clock,
        )
    return costs


def miss_rate(working_set: int) -> float:
    """The share of a cache's reads that miss, when so many bytes are read again and again."""
    return max(0.0, 1 - USEFUL_CACHE_BYTES / max(working_set, 1))


def cycles_per_byte(board: BoardSpec) -> dict[Region, float]:
    """Of a stream that misses the cache."""
    cached = {region: cost.transfer / CACHE_LINE for region, cost in line_costs(board).items()}
    return {Region.ITCM: 0.0, Region.DTCM: 0.0} | cached
