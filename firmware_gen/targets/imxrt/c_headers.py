"""The C headers that carry the chip's registers and a board's settings to the start-up code."""

from collections.abc import Mapping

from ...toolchain import c_defines, c_pairs, shipped
from .. import system_registers
from ..board import BoardSpec, Span, Uart
from ..chip import MIB, Chip, RamSplit, Region
from . import registers, soc
from .pins import UART_GATES, UART_PAD_SETTINGS, uart_pins

PERIPHERALS = Span("peripherals", 0x40000000, 4 * MIB)
FAST_GPIO = Span("GPIO6 to GPIO9", 0x42000000, MIB)
_RASR = system_registers.MPU_RASR
_CLOSED = _RASR["XN"].mask
_WRITE_BACK = _RASR["TEX"].place(1) | _RASR["C"].mask | _RASR["B"].mask  # a store, too, brings its line in
_RAM = _RASR["AP"].place(3) | _WRITE_BACK
_READ_ONLY = _RASR["AP"].place(6) | _WRITE_BACK
_DEVICE = _RASR["AP"].place(3) | _RASR["TEX"].place(2) | _RASR["XN"].mask


def chip_headers(chip: Chip, console: Uart, settings: Mapping[str, int | str]) -> dict[str, str]:
    """Every header that the shipped C includes. `settings` join the console's in board_config.h."""
    return shipped("board.h", "chip.h") | {
        "registers.h": c_defines(_register_values(chip, console)),
        "board_config.h": c_defines({**_console_values(console), **settings}),
    }


def startup_settings(board: BoardSpec, split: RamSplit, flash: bool, sdram: bool) -> dict[str, int | str]:
    dividers = soc.core_clock_dividers(board.clock_mhz)
    assert dividers is not None
    ram = board.ram(split)
    regions = [
        (Span("everything", 0, 1 << 32), _CLOSED),
        *((ram[region], _RAM) for region in (Region.ITCM, Region.DTCM, Region.OCRAM)),
        (PERIPHERALS, _DEVICE),
        (FAST_GPIO, _DEVICE),
    ]
    words = [(span.start, mpu_attributes(span.size, kind)) for span, kind in regions]
    from_gpr17 = ("INIT_ITCM_EN", "INIT_DTCM_EN", "FLEXRAM_BANK_CFG_SEL")
    return {
        "CORE_HZ": board.clock_hz,
        "CORE_VOLTAGE_STEP": (board.millivolts - soc.VOLTAGE_FLOOR_MV) // soc.VOLTAGE_STEP_MV,
        "CORE_PLL_MULTIPLIER": dividers[0],
        "CORE_ARM_DIVIDER": dividers[1],
        "CORE_AHB_DIVIDER": dividers[2],
        "CORE_IPG_DIVIDER": -(-board.clock_mhz // soc.MAX_IPG_MHZ),
        "FLEXRAM_BANKS": soc.flexram_word(board.chip, split),
        "FLEXRAM_FROM_GPR17": sum(registers.GPR16[name].mask for name in from_gpr17),
        "MPU_REGIONS": c_pairs(words + external_regions(board, flash, sdram)),
    }


def external_regions(board: BoardSpec, flash: bool, sdram: bool) -> list[tuple[int, int]]:
    """The MPU's two words for each. Only a memory that has been set up may be opened."""
    regions = [(board.chip.flash_base, mpu_attributes(board.flash.size, _READ_ONLY))] * flash
    if sdram and board.sdram:
        regions.append((board.chip.start(Region.SDRAM), mpu_attributes(board.sdram.size, _RAM)))
    return regions


def mpu_attributes(size: int, kind: int) -> int:
    """RASR for a region of the next power of two, less the eighths of it that lie beyond `size`."""
    bits = max((size - 1).bit_length(), 8)
    eighths = -(-size * 8 // (1 << bits))
    return kind | _RASR["SRD"].place(0xFF << eighths) | _RASR["SIZE"].place(bits - 1) | _RASR["ENABLE"].mask


def _register_values(chip: Chip, console: Uart) -> dict[str, int | str]:
    values: dict[str, int | str] = {
        "DWT_UNLOCK_KEY": system_registers.DWT_UNLOCK_KEY,
        "RTWDOG_UNLOCK_KEY": registers.RTWDOG_UNLOCK_KEY,
        "VIRTUAL_CPUID": system_registers.VIRTUAL_CPUID,
        "ROM_API_POINTER": soc.ROM_API_POINTER,
        "ROM_RUN_DOWNLOADER": soc.ROM_RUN_DOWNLOADER,
        "ROM_RUN_BOOTLOADER_OFFSET": chip.rom.run_bootloader_offset,
        "ROM_STACK": soc.ROM_STACK,
        "CRYSTAL_HZ": soc.CRYSTAL_HZ,
    }
    for name, register in registers.NAMED.items():
        shift = (console.instance - 1) * registers.UART_STRIDE if name.startswith("UART_") else 0
        values[f"{name}_ADDRESS"] = register.address + shift
        values[name] = f"(*(volatile uint{register.bits}_t *){name}_ADDRESS)"
        for field_name, field in register.fields.items():
            values[f"{name}_{field_name}_SHIFT"] = field.shift
            values[f"{name}_{field_name}_MASK"] = f"{field.mask:#x}u"
    return values


def _console_values(console: Uart) -> dict[str, int | str]:
    writes = []
    for pin in uart_pins(console):
        writes += [(pin.mux_address, pin.mux_mode), (pin.control_address, UART_PAD_SETTINGS)]
        if pin.select_address:
            writes.append((pin.select_address, pin.select_value))
    values: dict[str, int | str] = {"CONSOLE_BAUD": console.baud, "CONSOLE_PIN_SETTINGS": c_pairs(writes)}
    for name, (register, gate) in {"CONSOLE": UART_GATES[console.instance], **registers.GATES}.items():
        values[f"{name}_GATE"] = f"WORD_AT({registers.CCGR[register].address:#x})"
        values[f"{name}_GATE_MASK"] = f"{3 << 2 * gate:#x}u"
    return values
