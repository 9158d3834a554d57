"""The functions in a firmware's ELF file, by address and by name."""

import bisect
import difflib
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

import itanium_demangler
from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from ..common.errors import EdgesmithError

_CODE_ADDRESS = re.compile(r"\b(?:pc|lr)=0x([0-9a-fA-F]{1,8})\b")
_LONG_BRANCH = re.compile(r"__Thumb\w*Thunk_|__\w+_veneer$")
_THUMB_BIT = 1


class Symbols:
    def __init__(self, elf: Path) -> None:
        self._elf = elf
        try:
            with elf.open("rb") as file:
                tables = [
                    part for part in ELFFile(file).iter_sections() if isinstance(part, SymbolTableSection)
                ]
                self._functions = sorted(
                    (symbol["st_value"] & ~_THUMB_BIT, symbol["st_size"], symbol.name)
                    for table in tables
                    for symbol in table.iter_symbols()
                    if symbol["st_info"]["type"] == "STT_FUNC" and symbol["st_shndx"] != "SHN_UNDEF"
                )
        except (ELFError, ValueError, OverflowError) as error:
            raise EdgesmithError(
                f"{elf} is not an ELF file, or is damaged.", "Give the .elf that the linker wrote."
            ) from error
        self._starts = [start for start, _, _ in self._functions]

    def starts_of(self, function: str) -> list[int]:
        """A C++ function goes by its name without the parameters, so there may be several."""
        last_word = function.rpartition(":")[2]
        candidates = (entry for entry in self._functions if last_word in entry[2])
        return [start for start, _, name in candidates if function in (name, readable(name))]

    def require(self, function: str) -> list[int]:
        if starts := self.starts_of(function):
            return starts
        names = [readable(name) for _, _, name in self._functions]
        close = [name for name in names if name.endswith(f"::{function}")][:1]
        close = close or difflib.get_close_matches(function, names, 1)
        raise EdgesmithError(
            f"{self._elf} has no function {function}.",
            f"Did you mean {close[0]}?"
            if close
            else "It may be inlined, or the file stripped of its symbols.",
        )

    def name_at(self, address: int) -> str:
        """Code outside any function goes by the kilobyte that it lies in."""
        found = self._function_at(address)
        return readable(found[1]) if found else f"(at {address & ~0x3FF:#010x})"

    def explain(self, fault: str) -> str:
        """The report, with `(function+0x12)` after each address that lies in one."""
        return _CODE_ADDRESS.sub(lambda match: match[0] + self._place(int(match[1], 16) & ~_THUMB_BIT), fault)

    def _place(self, address: int) -> str:
        found = self._function_at(address)
        return f" ({readable(found[1])}+0x{address - found[0]:x})" if found else ""

    def _function_at(self, address: int) -> tuple[int, str] | None:
        """One in assembly may state no size, and is taken to reach to the next."""
        index = bisect.bisect_right(self._starts, address) - 1
        if index < 0:
            return None
        start, size, name = self._functions[index]
        following = self._starts[index + 1] if index + 1 < len(self._starts) else start
        return (start, name) if address < (start + size if size else following) else None


@cache
def readable(symbol: str) -> str:
    if _LONG_BRANCH.match(symbol):
        return "(long branches)"
    with suppress(Exception):  # the library knows most of C++, and raises various things on the rest
        if tree := itanium_demangler.parse(symbol.partition(".")[0]):
            return str(tree.name if tree.kind == "func" else tree).replace("_GLOBAL__N_1::", "")
    return symbol
