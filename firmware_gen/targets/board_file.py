"""Reading and checking board files. A file may start from another, named by `extends`."""

import difflib
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any, NoReturn

from ...common.errors import EdgesmithError
from . import chip
from .board import BoardSpec, Flash, Sdram, Span, Uart
from .imxrt.pins import UART_PINS, UartPin

BOARDS = Path(__file__).parent / "boards"
FORMAT_VERSION = 1
MAX_FILE_BYTES = chip.MIB
MAX_EXTENDS = 8
MAX_SETUP_COMMANDS = 210  # about as many as the ROM takes in a DCD
FLASH_CLOCKS_MHZ = (30, 50, 60, 75, 80, 100, 120, 133, 166)
LUT_SEQUENCES = {
    "read": 0,
    "read_status": 1,
    "write_enable": 3,
    "erase_sector": 5,
    "erase_block": 8,
    "page_program": 9,
    "erase_chip": 11,
}
WORD = range(1 << 32)
REGISTER_ADDRESSES = range(0, 0xF0000000, 4)


def shipped_boards() -> list[str]:
    return sorted(path.stem for path in BOARDS.glob("*.toml"))


def read_board(board: str | Path) -> BoardSpec:
    path = _find(board, Path())
    top = _Table(_read_settings(path, MAX_EXTENDS), str(board))
    top.allow("name", "chip", "core", "uart", "flash", "sdram", "reserved")
    core = top.table("core", "clock_mhz", "millivolts")
    mhz = core.integer("clock_mhz", range(24, 601))
    if chip.core_clock_dividers(mhz) is None:
        core.refuse("clock_mhz", "a clock that the PLL can make, such as a multiple of 6")
    return BoardSpec(
        name=top.text("name"),
        chip=chip.CHIPS[top.choice("chip", chip.CHIPS)],
        clock_mhz=mhz,
        millivolts=core.integer("millivolts", range(chip.least_millivolts(mhz), 1301, 25)),
        uart=_uart(top.table("uart", "instance", "baud", "tx", "rx")),
        flash=_flash(top),
        sdram=_sdram(top),
        reserved=_reserved(top),
    )


def _find(board: str | Path, folder: Path) -> Path:
    name = str(board).lower()
    if name in shipped_boards():
        return BOARDS / f"{name}.toml"
    if not (folder / board).is_file():
        raise EdgesmithError(
            f"{board} is neither a board's name nor a file.",
            f"Give a .toml board file, or one of: {', '.join(shipped_boards())}.",
        )
    return folder / board


def _read_settings(path: Path, depth: int) -> dict[str, Any]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise EdgesmithError(f"{path} is over 1 MiB, too large for a board file.", "Check the path.")
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise EdgesmithError(
            f"{path} is not a TOML file in UTF-8: {error}.", "Correct it; docs/boards.md has an example."
        ) from error
    if settings.pop("version", FORMAT_VERSION) != FORMAT_VERSION:
        raise EdgesmithError(
            f"{path} is not a board file of version {FORMAT_VERSION}.", "Update edgesmith to read it."
        )
    if "extends" not in settings:
        return settings
    if depth == 0:
        raise EdgesmithError(
            f"{path} extends itself, or a chain of over {MAX_EXTENDS} files.", "Correct its 'extends' line."
        )
    base = _read_settings(_find(str(settings.pop("extends")), path.parent), depth - 1)
    return _merged(base | {"name": path.stem}, settings)


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merged(base[key], value) if both_tables else value
    return merged


class _Table:
    """A TOML table whose getters name the file, the key and the accepted values when they refuse."""

    def __init__(self, values: dict[str, Any], file: str, prefix: str = "") -> None:
        self.values, self.file, self.prefix = values, file, prefix

    def refuse(self, key: str, expected: str) -> NoReturn:
        found = f"is {self.values[key]!r:.60}" if key in self.values else "is missing"
        raise EdgesmithError(f"In {self.file}, {self.prefix}{key} {found}.", f"Set it to {expected}.")

    def allow(self, *keys: str) -> None:
        for key in self.values:
            if key not in keys:
                close = difflib.get_close_matches(key.lower(), keys, 1)
                raise EdgesmithError(
                    f"In {self.file}, {self.prefix}{key} is not a setting.",
                    f"Did you mean {close[0]}?" if close else f"The settings there are: {', '.join(keys)}.",
                )

    def table(self, key: str, *keys: str) -> "_Table":
        if not isinstance(self.values.get(key), dict):
            self.refuse(key, f"a table with {', '.join(keys)}")
        table = _Table(self.values[key], self.file, f"{self.prefix}{key}.")
        table.allow(*keys)
        return table

    def rows(self, key: str, *keys: str) -> list["_Table"]:
        rows = self.values.get(key, [])
        if not isinstance(rows, list):
            self.refuse(key, f"a list of tables, each with {', '.join(keys)}")
        numbered = _Table({f"{key}[{n}]": row for n, row in enumerate(rows)}, self.file, self.prefix)
        return [numbered.table(name, *keys) for name in numbered.values]

    def text(self, key: str) -> str:
        if not isinstance(self.values.get(key), str):
            self.refuse(key, "text in quotes")
        return self.values[key]

    def choice(self, key: str, choices: Collection[str]) -> str:
        spelled = {choice.lower(): choice for choice in choices}
        value = str(self.values.get(key)).lower()
        return spelled[value] if value in spelled else self.refuse(key, f"one of: {', '.join(choices)}")

    def integer(self, key: str, allowed: Collection[int]) -> int:
        value = self.values.get(key)
        if type(value) is int and value in allowed:
            return value
        if not isinstance(allowed, range):
            self.refuse(key, f"one of: {', '.join(map(str, allowed))}")
        steps = f", in steps of {allowed.step}" if allowed.step > 1 else ""
        self.refuse(key, f"a whole number from {allowed[0]} to {allowed[-1]}{steps}")

    def words(self, key: str, most: int) -> tuple[int, ...]:
        value = self.values.get(key)
        words = value if isinstance(value, list) else [value]
        if not 0 < len(words) <= most or not all(type(word) is int and word in WORD for word in words):
            self.refuse(key, f"a list of up to {most} 32-bit numbers")
        return tuple(word for word in words if word is not None)


def _uart(table: _Table) -> Uart:
    instance, baud = table.integer("instance", range(1, 9)), table.integer("baud", range(300, 6_000_001))
    if chip.uart_dividers(baud) is None:
        table.refuse("baud", "a rate that the 24 MHz crystal can make, such as 115200 or 921600")

    def pin(signal: str) -> UartPin:
        pads = {pin.pad: pin for pin in UART_PINS if (pin.uart, pin.signal) == (instance, signal)}
        return pads[table.choice(signal, pads)]

    return Uart(instance, baud, pin("tx"), pin("rx"))


def _flash(top: _Table) -> Flash:
    sizes = ("size_kib", "page_bytes", "sector_bytes", "block_bytes")
    table = top.table("flash", *sizes, "clock_mhz", "pads", "sample_clock", "rom_option", "lut")
    lut = table.table("lut", *LUT_SEQUENCES)
    lut.words("read", 4)  # the one that booting needs
    return Flash(
        size=table.integer("size_kib", range(64, 256 * 1024 + 1, 64)) * chip.KIB,
        clock_mhz=table.integer("clock_mhz", FLASH_CLOCKS_MHZ),
        pads=table.integer("pads", (1, 2, 4, 8)),
        page=table.integer("page_bytes", (256, 512)),
        sector=table.integer("sector_bytes", (4096,)),
        block=table.integer("block_bytes", (32768, 65536)),
        sample_clock=table.integer("sample_clock", range(4)),
        rom_option=table.integer("rom_option", WORD),
        lut=tuple((LUT_SEQUENCES[name], lut.words(name, 4)) for name in lut.values),
    )


def _sdram(top: _Table) -> Sdram | None:
    if top.values.get("sdram", False) is False:
        return None
    table = top.table("sdram", "size_kib", "clock_mhz", "bits", "setup")
    setup: list[tuple[str, int, int]] = []
    for row in table.rows("setup", "write", "values", "repeat", "wait", "mask"):
        if "wait" in row.values:
            setup.append(("wait", row.integer("wait", WORD), row.integer("mask", WORD)))
            continue
        repeat = row.integer("repeat", range(1, 256)) if "repeat" in row.values else 1
        address, values = row.integer("write", REGISTER_ADDRESSES), row.words("values", 64) * repeat
        setup += [("write", address + 4 * n, value) for n, value in enumerate(values)]
        if len(setup) > MAX_SETUP_COMMANDS:
            break
    if not 0 < len(setup) <= MAX_SETUP_COMMANDS:
        table.refuse("setup", f"the 1 to {MAX_SETUP_COMMANDS} register writes that start the SDRAM")
    return Sdram(
        size=table.integer("size_kib", [1024 << n for n in range(10)]) * chip.KIB,
        clock_mhz=table.integer("clock_mhz", range(24, 201)),
        bits=table.integer("bits", (8, 16)),
        setup=tuple(setup),
    )


def _reserved(top: _Table) -> tuple[Span, ...]:
    spans = []
    for row in top.rows("reserved", "name", "start", "size"):
        span = Span(row.text("name"), row.integer("start", WORD), row.integer("size", WORD[1:]))
        flexram = (chip.OCRAM_BASE + chip.FIXED_OCRAM_BYTES, chip.OCRAM_BASE + 2 * chip.FIXED_OCRAM_BYTES)
        if span.start < chip.OCRAM_BASE or span.overlaps(*flexram):
            row.refuse("start", "a place in flash, SDRAM or the first 512 KiB of OCRAM: FlexRAM is re-split")
        spans.append(span)
    return tuple(spans)
