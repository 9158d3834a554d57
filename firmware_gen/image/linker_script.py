"""From the sections of the compiled objects to a placement, and from that to a linker script."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from ..elf import sections
from ..placement import Item, Kind, Placement, model_items
from ..program import Program
from ..targets.board import Span
from ..targets.chip import Chip, Region
from ..toolchain import shipped

SMALL_DATA_BYTES = 2048  # of the application's: counters and flags, which are worth their place in DTCM


@dataclass(frozen=True)
class OutputSection:
    name: str
    region: Region
    loaded: bool  # copied from the image at start-up; otherwise zeroed
    patterns: Sequence[str]


def section_items(
    program: Program, chip: Chip, model_objects: Iterable[Path], other_objects: Iterable[Path]
) -> list[Item]:
    """An item for each section that could move, under the section's name and with its true size."""
    traffic = {item.name: item.traffic for item in model_items(program, chip)}
    items = []
    for section in (section for path in model_objects for section in sections(path)):
        symbol = section.name.split(".", 2)[-1].removeprefix("model_")
        kind = Kind.DATA if section.is_writable else Kind.CODE if section.is_code else Kind.WEIGHTS
        if section.name.startswith((".text.", ".rodata", ".bss.")):
            items.append(Item(section.name, kind, section.size, traffic.get(symbol, section.size)))
    for section in (section for path in other_objects for section in sections(path)):
        if section.name.startswith(".bss."):
            is_small = section.size <= SMALL_DATA_BYTES
            items.append(Item(section.name, Kind.DATA, section.size, section.size * is_small))
    return items


def linker_script(placement: Placement, regions: Sequence[Span], stack_bytes: int) -> str:
    """The first region holds the image."""
    outputs = []
    for region in (Region.ITCM, Region.DTCM, Region.OCRAM, Region.SDRAM):
        here = [item for item, where in placement.regions.items() if where == region]
        for prefix, loaded in (("ramfunc" if region is Region.ITCM else "rodata", True), ("bss", False)):
            # Small constants of every object share names such as .rodata.cst32, and start-up
            # reads its own before anything is copied.
            files = "*model*.o" if loaded else "*"
            patterns = [f'{files}("{item.name}")' for item in here if (item.kind is Kind.DATA) != loaded]
            if patterns:
                outputs.append(OutputSection(f".{prefix}_{region}", region, loaded, patterns))
    outputs.append(OutputSection(".data", Region.DTCM, True, ["LONG(0) *(.data*)"]))
    outputs.append(OutputSection(".bss", Region.DTCM, False, ["*(.bss*) *(COMMON)"]))
    template = jinja2.Template(shipped("firmware.ld.j2")["firmware.ld.j2"], trim_blocks=True)
    return template.render(regions=regions, home=regions[0].name, sections=outputs, stack_bytes=stack_bytes)
