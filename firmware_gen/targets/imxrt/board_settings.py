"""The part of a board file that booting an i.MX RT needs: voltage, console, FlexSPI and SDRAM set-up."""

from dataclasses import replace

from ..board import BoardSpec, Flash, Uart
from ..settings import WORD, Table
from . import soc
from .pins import UART_PINS

FLASH_CLOCKS_MHZ = (30, 50, 60, 75, 80, 100, 120, 133, 166)
MAX_SETUP_COMMANDS = 210  # about as many as the ROM takes in a DCD
CONFIG_BYTES = 512
LUT_SEQUENCES = {
    "read": 0,
    "read_status": 1,
    "write_enable": 3,
    "erase_sector": 5,
    "erase_block": 8,
    "page_program": 9,
    "erase_chip": 11,
}
LUT_DOUBLE_RATE = 0x8000  # in an instruction's opcode
REGISTER_ADDRESSES = range(0, 0xF0000000, 4)
TOP_KEYS = ("uart", "probe_target", "teensy_mcu")
KEYS = {
    "core": ("millivolts",),
    "flash": ("page_bytes", "sector_bytes", "block_bytes", "sample_clock", "rom_option", "lut", "config"),
    "sdram": ("setup",),
}


def with_boot_settings(
    board: BoardSpec, top: Table, core: Table, flash: Table, sdram: Table | None
) -> BoardSpec:
    if soc.core_clock_dividers(board.clock_mhz) is None:
        core.refuse("clock_mhz", "a clock that the PLL can make, such as a multiple of 6")
    return replace(
        board,
        millivolts=core.integer("millivolts", range(soc.least_millivolts(board.clock_mhz), 1301, 25)),
        uart=_uart(top.table("uart", "instance", "baud", "tx", "rx")),
        flash=_flash(board.flash, flash, board.chip.rom.has_flash_driver),
        sdram=replace(board.sdram, setup=_sdram_setup(sdram)) if board.sdram and sdram else None,
        probe_target=top.text("probe_target") if "probe_target" in top else board.chip.rom.probe_target,
        teensy_mcu=top.choice("teensy_mcu", ("TEENSY40", "TEENSY41")) if "teensy_mcu" in top else "",
    )


def _uart(table: Table) -> Uart:
    instance, baud = table.integer("instance", range(1, 9)), table.integer("baud", range(300, 6_000_001))
    if soc.uart_dividers(baud) is None:
        table.refuse("baud", "a rate that the 24 MHz crystal can make, such as 115200 or 921600")

    def pad(signal: str) -> str:
        return table.choice(
            signal, [pin.pad for pin in UART_PINS if (pin.uart, pin.signal) == (instance, signal)]
        )

    return Uart(instance, baud, pad("tx"), pad("rx"))


def _flash(flash: Flash, table: Table, has_flasher: bool) -> Flash:
    table.integer("pads", (1, 2, 4, 8))
    lut = table.table("lut", *LUT_SEQUENCES)
    read = lut.words("read", 4)  # the one that booting needs
    config = []
    for row in table.rows("config", "offset", "words"):
        offset = row.integer("offset", range(4, CONFIG_BYTES, 4))
        config.append((offset, row.words("words", (CONFIG_BYTES - offset) // 4)))
    hyperflash = () if has_flasher else (256 * 1024,)  # the flasher holds one sector in its RAM
    return replace(
        flash,
        is_double_rate=bool(read[0] & LUT_DOUBLE_RATE),
        page=table.integer("page_bytes", (256, 512)),
        sector=table.integer("sector_bytes", (4096, *hyperflash)),
        block=table.integer("block_bytes", (32768, 65536, *hyperflash)),
        sample_clock=table.integer("sample_clock", range(4)),
        rom_option=table.integer("rom_option", WORD),
        lut=tuple((LUT_SEQUENCES[name], lut.words(name, 4)) for name in lut.values if name in lut),
        config=tuple(config),
    )


def _sdram_setup(table: Table) -> tuple[tuple[str, int, int], ...]:
    table.integer("bits", (8, 16))
    setup: list[tuple[str, int, int]] = []
    for row in table.rows("setup", "write", "values", "repeat", "wait", "mask"):
        if "wait" in row:
            setup.append(("wait", row.integer("wait", WORD), row.integer("mask", WORD)))
            continue
        repeat = row.integer("repeat", range(1, 256)) if "repeat" in row else 1
        address, values = row.integer("write", REGISTER_ADDRESSES), row.words("values", 64) * repeat
        setup += [("write", address + 4 * n, value) for n, value in enumerate(values)]
        if len(setup) > MAX_SETUP_COMMANDS:
            break
    if not 0 < len(setup) <= MAX_SETUP_COMMANDS:
        table.refuse("setup", f"the 1 to {MAX_SETUP_COMMANDS} register writes that start the SDRAM")
    return tuple(setup)
