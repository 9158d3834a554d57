"""What each memory costs, for placement and for the virtual board's clock alike."""

from .board import BoardSpec, LineCost
from .chip import CACHE_LINE, Region

BUS_BYTES = 8  # AXI
BUS_LATENCY_CLOCKS = 3  # assumed: request, arbitration and first data
FLASH_COMMAND_CLOCKS = 26  # 8 of command, 6 of address, 6 dummy, 6 of chip select
SDRAM_OPENING_CLOCKS = 9  # assumed: precharge, activate and CAS latency, 3 each


def line_costs(board: BoardSpec) -> dict[Region, LineCost]:
    """For the memories behind the caches. TCM has no wait states."""
    bus_clock, flash = board.chip.ocram_clock_divider, board.flash
    latency = BUS_LATENCY_CLOCKS * bus_clock
    flash_clock = board.clock_mhz / flash.clock_mhz
    costs = {
        Region.OCRAM: LineCost(CACHE_LINE / BUS_BYTES * bus_clock + latency, 0),
        Region.FLASH: LineCost(
            CACHE_LINE * 8 / (flash.pads * (1 + flash.is_double_rate)) * flash_clock,
            FLASH_COMMAND_CLOCKS * flash_clock + latency,
        ),
    }
    if board.sdram:
        sdram_clock = board.clock_mhz / board.sdram.clock_mhz
        costs[Region.SDRAM] = LineCost(
            CACHE_LINE * 8 / board.sdram.bits * sdram_clock + latency, SDRAM_OPENING_CLOCKS * sdram_clock
        )
    return costs | {region: cost for region, cost in board.costs if region in costs}


def cycles_per_byte(board: BoardSpec) -> dict[Region, float]:
    """Of a stream that misses the cache."""
    cached = {region: cost.transfer / CACHE_LINE for region, cost in line_costs(board).items()}
    return {Region.ITCM: 0.0, Region.DTCM: 0.0} | cached
