"""Reading and checking board files."""

from collections.abc import Collection
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from ...common.errors import EdgesmithError
from .board import BoardSpec, Flash, LineCost, Sdram, Span, Uart
from .chip import CHIPS, KIB, Chip, Region, load_chip
from .imxrt import board_settings as imxrt
from .settings import WORD, Catalogue, Table

# Version 2 added chip files, [costs], flash.config and the loaders' names.
BOARDS = Catalogue("board", Path(__file__).parent / "boards", version=2)
CACHED_REGIONS = {"flash": Region.FLASH, "ocram": Region.OCRAM, "sdram": Region.SDRAM}
MAX_LINE_CYCLES = 100_000


def read_board(source: str | Path) -> BoardSpec:
    top = BOARDS.open(source)
    chip = _chip(top)
    boots = chip.imxrt is not None

    def table(key: str, *keys: str) -> Table:
        return top.table(key, *keys, *imxrt.KEYS[key] * boots)

    top.allow("name", "chip", "core", "flash", "sdram", "reserved", "costs", *imxrt.TOP_KEYS * boots)
    core, flash = table("core", "clock_mhz"), table("flash", "size_kib", "clock_mhz", "pads")
    sdram = table("sdram", "size_kib", "clock_mhz", "bits") if "sdram" in top else None
    if sdram and not chip.memory(Region.SDRAM):
        top.refuse("sdram", f"false: the {chip.name}'s file gives it no address")
    board = BoardSpec(
        name=top.text("name"),
        chip=chip,
        clock_mhz=core.integer("clock_mhz", range(24, chip.max_mhz + 1)),
        millivolts=0,
        uart=Uart(),
        flash=_flash(flash, imxrt.FLASH_CLOCKS_MHZ if boots else range(1, 501)),
        sdram=_sdram(sdram) if sdram else None,
        costs=_costs(top),
    )
    _refuse_overlaps(board)
    board = replace(board, reserved=_reserved(top, chip))
    return imxrt.with_boot_settings(board, top, core, flash, sdram) if boots else board


def _chip(top: Table) -> Chip:
    is_file = top.text("chip").lower().endswith(".toml")
    return load_chip(top.text("chip") if is_file else top.choice("chip", CHIPS.names()))


def _flash(table: Table, clocks: Collection[int]) -> Flash:
    return Flash(
        size=table.integer("size_kib", range(64, 256 * 1024 + 1, 64)) * KIB,
        clock_mhz=table.integer("clock_mhz", clocks),
        pads=table.integer("pads", (1, 2, 4, 8, 64, 128, 256)),
    )


def _sdram(table: Table) -> Sdram:
    return Sdram(
        size=table.integer("size_kib", [1024 << n for n in range(10)]) * KIB,
        clock_mhz=table.integer("clock_mhz", range(24, 201)),
        bits=table.integer("bits", (8, 16, 32)),
        setup=(),
    )


def _costs(top: Table) -> tuple[tuple[Region, LineCost], ...]:
    if "costs" not in top:
        return ()
    costs = top.table("costs", *CACHED_REGIONS)
    rows = {CACHED_REGIONS[key]: costs.table(key, "transfer", "opening") for key in costs.values}
    return tuple(
        (region, LineCost(row.number("transfer", MAX_LINE_CYCLES), row.number("opening", MAX_LINE_CYCLES)))
        for region, row in rows.items()
    )


def _refuse_overlaps(board: BoardSpec) -> None:
    spans = sorted((board.flash_span, *board.largest_ram().values()), key=lambda span: span.start)
    for low, high in pairwise([*spans, Span("the core's registers", 0xE0000000, 0)]):
        if low.end > high.start:
            raise EdgesmithError(
                f"On the {board.name}, {low.name} overlaps {high.name}.",
                "Correct the addresses in the chip file, or the sizes in the board file.",
            )


def _reserved(top: Table, chip: Chip) -> tuple[Span, ...]:
    itcm, dtcm, ocram = (chip.start(region) for region in (Region.ITCM, Region.DTCM, Region.OCRAM))
    banked = [itcm, dtcm, ocram + chip.fixed_ocram_bytes]
    spans = []
    for row in top.rows("reserved", "name", "start", "size"):
        span = Span(row.text("name"), row.integer("start", WORD), row.integer("size", WORD[1:]))
        if chip.bank_count and any(
            span.overlaps(at, at + chip.bank_count * chip.bank_bytes) for at in banked
        ):
            fixed = f"the first {chip.fixed_ocram_bytes // KIB} KiB of OCRAM"
            row.refuse("start", f"a place in flash, SDRAM or {fixed}: FlexRAM is re-split")
        spans.append(span)
    return tuple(spans)
