"""From the sections of the compiled objects to a placement, and from that to a linker script."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from ..elf import sections
from ..layer import round_up
from ..placement import ITEM_ALIGNMENT, Item, Kind, Placement, model_items
from ..program import Program
from ..targets.board import Span
from ..targets.chip import Chip, Region
from ..toolchain import shipped

SMALL_DATA_BYTES = 2048  # of the application's: counters and flags, which are worth their place in DTCM
KINDS = {"text": Kind.CODE, "rodata": Kind.WEIGHTS, "bss": Kind.DATA}


@dataclass(frozen=True)
class OutputSection:
    name: str
    region: Region
    loaded: bool  # copied from the image at start-up; otherwise zeroed
    patterns: Sequence[str]


def section_items(
    program: Program, chip: Chip, model_objects: Iterable[Path], other_objects: Iterable[Path]
) -> list[Item]:
    """An item for each section that could move, under the section's name and with the room that it takes."""
    traffic = {item.name: item.traffic for item in model_items(program, chip)}
    of_model = _sizes(model_objects, (".text.", ".rodata", ".bss."))
    items = []
    for name, size in (of_model + _sizes(other_objects, (".bss.",))).items():
        kind = KINDS[name.split(".")[1]]
        if name in of_model:
            symbol = name.split(".", 2)[-1].removeprefix("model_")
            items.append(Item(name, kind, size, traffic.get(symbol, size)))
        else:
            items.append(Item(name, kind, size, size * (size <= SMALL_DATA_BYTES)))
    return items


def _sizes(objects: Iterable[Path], prefixes: tuple[str, ...]) -> Counter[str]:
    """Sections of one name move together, whichever objects they are in."""
    sizes = Counter()
    for section in (section for path in objects for section in sections(path)):
        if section.name.startswith(prefixes):
            # A wide alignment pads the section itself, and the output section that holds it.
            padding = 2 * section.alignment if section.alignment > ITEM_ALIGNMENT else 0
            sizes[section.name] += round_up(section.size, ITEM_ALIGNMENT) + padding
    return sizes


def linker_script(
    placement: Placement, model_objects: Sequence[Path], regions: Sequence[Span], stack_bytes: int
) -> str:
    """The first region holds the image."""
    outputs = []
    for region in (Region.ITCM, Region.DTCM, Region.OCRAM, Region.SDRAM):
        here = [item for item, where in placement.regions.items() if where == region]
        for prefix, loaded in (("ramfunc" if region is Region.ITCM else "rodata", True), ("bss", False)):
            # Small constants of every object share names such as .rodata.cst32, and start-up
            # reads its own before anything is copied.
            files = [path.name for path in model_objects] if loaded else ["*"]
            names = [item.name for item in here if (item.kind is Kind.DATA) != loaded]
            patterns = [f'{file}("{name}")' for name in names for file in files]
            if patterns:
                outputs.append(OutputSection(f".{prefix}_{region}", region, loaded, patterns))
    outputs.append(OutputSection(".data", Region.DTCM, True, ["LONG(0) *(.data*)"]))
    outputs.append(OutputSection(".bss", Region.DTCM, False, ["*(.bss*) *(COMMON)"]))
    template = jinja2.Template(shipped("firmware.ld.j2")["firmware.ld.j2"], trim_blocks=True)
    return template.render(regions=regions, home=regions[0].name, sections=outputs, stack_bytes=stack_bytes)
