"""A library that Arduino and PlatformIO take as it is, placed in the sections of Teensy 4's core."""

from ..layer import round_up
from ..targets.chip import KIB, Chip, Region
from .project import Project

TEENSY = "teensy41"  # the 4.0 has the same RAM
SKETCH_CODE_BYTES, SKETCH_DATA_BYTES = 64 * KIB, 96 * KIB  # left to the sketch, the core and the stack
HEAP_BYTES, LEAST_HEAP_BYTES = 256 * KIB, 32 * KIB  # in OCRAM, which USB's buffers share


def _budgets(chip: Chip, code_bytes: int, data_bytes: int) -> dict[str, int]:
    """Teensy's linker puts all code in ITCM, and makes DTCM of the banks that are left."""
    itcm = round_up(code_bytes + SKETCH_CODE_BYTES, chip.bank_bytes)
    dtcm = max(chip.bank_count * chip.bank_bytes - itcm - SKETCH_DATA_BYTES, 0)
    ocram = chip.fixed_ocram_bytes - (HEAP_BYTES if data_bytes <= dtcm else LEAST_HEAP_BYTES)
    return {"dtcm": dtcm, "ocram": ocram}


ARDUINO = Project(
    templates={
        "library.properties": "arduino/library.properties.j2",
        "src/{name}_board.c": "arduino/board.c.j2",
        "examples/Serve/Serve.ino": "arduino/Serve.ino.j2",
    },
    example="examples/",
    # Constants go to DTCM unless they are in .progmem.
    sections={Region.FLASH: ".progmem", Region.DTCM: ".bss.dtcm", Region.OCRAM: ".dmabuffers"},
    budgets=_budgets,
    has_all_code_in_itcm=True,
)
