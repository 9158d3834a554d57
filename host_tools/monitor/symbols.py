"""The addresses in a fault report, as function names from the firmware's ELF."""

import re
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from ...common.errors import EdgesmithError

_CODE_ADDRESS = re.compile(r"\b(?:pc|lr)=0x([0-9a-fA-F]{1,8})\b")
_THUMB_BIT = 1


class Symbols:
    def __init__(self, elf: Path) -> None:
        try:
            with elf.open("rb") as file:
                tables = [
                    part for part in ELFFile(file).iter_sections() if isinstance(part, SymbolTableSection)
                ]
                self._functions = [
                    (symbol["st_value"] & ~_THUMB_BIT, symbol["st_size"], symbol.name)
                    for table in tables
                    for symbol in table.iter_symbols()
                    if symbol["st_info"]["type"] == "STT_FUNC"
                ]
        except (ELFError, ValueError, OverflowError) as error:
            raise EdgesmithError(
                f"{elf} is not an ELF file, or is damaged.",
                "Give the .elf that `build` wrote beside the .bin.",
            ) from error

    def explain(self, fault: str) -> str:
        """The report, with `(function+0x12)` after each address that lies in one."""
        return _CODE_ADDRESS.sub(lambda match: match[0] + self._place(int(match[1], 16) & ~_THUMB_BIT), fault)

    def _place(self, address: int) -> str:
        for start, size, name in self._functions:
            if start <= address < start + size:
                return f" ({name}+0x{address - start:x})"
        return ""
