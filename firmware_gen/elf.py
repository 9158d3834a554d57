"""Reading object files and linked programs, and writing the flat forms of an image."""

import io
from dataclasses import dataclass
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from intelhex import IntelHex, IntelHexError

ERASED = b"\xff"
ELF_MAGIC = b"\x7fELF"
HEX_RECORD_BYTES = 16
VECTOR_ALIGNMENT = 256


@dataclass(frozen=True)
class Section:
    name: str
    address: int
    size: int
    file_offset: int
    is_code: bool
    is_writable: bool
    is_zeros: bool
    alignment: int


def sections(elf: bytes | Path) -> list[Section]:
    """Those that take up memory on the board."""
    parsed = ELFFile(io.BytesIO(elf.read_bytes() if isinstance(elf, Path) else elf))
    return [
        Section(
            section.name,
            section["sh_addr"],
            section["sh_size"],
            section["sh_offset"],
            bool(section["sh_flags"] & SH_FLAGS.SHF_EXECINSTR),
            bool(section["sh_flags"] & SH_FLAGS.SHF_WRITE),
            section["sh_type"] == "SHT_NOBITS",
            section["sh_addralign"],
        )
        for section in parsed.iter_sections()
        if section["sh_flags"] & SH_FLAGS.SHF_ALLOC and section["sh_size"]
    ]


@dataclass(frozen=True)
class Loadable:
    """What a loader would write: (address, bytes), in order."""

    parts: tuple[tuple[int, bytes], ...]
    entry: int = 0

    @property
    def start(self) -> int:
        return self.parts[0][0]

    @property
    def end(self) -> int:
        return max(address + len(data) for address, data in self.parts)

    @property
    def vector_table(self) -> int | None:
        """The first place that could hold one, and names the entry as its reset handler."""
        handler = self.entry.to_bytes(4, "little")
        for address, data in self.parts:
            for at in range(-address % VECTOR_ALIGNMENT, len(data), VECTOR_ALIGNMENT):
                if data[at + 4 : at + 8] == handler:
                    return address + at
        return None

    @property
    def gaps(self) -> tuple[range, ...]:
        """What lies between the parts, in offsets from the start."""
        gaps, reached = [], self.start
        for address, data in self.parts:
            if address > reached:
                gaps.append(range(reached - self.start, address - self.start))
            reached = max(reached, address + len(data))
        return tuple(gaps)

    def flat(self, start: int) -> bytes:
        image = bytearray(ERASED * (self.end - start))
        for address, data in self.parts:
            image[address - start : address - start + len(data)] = data
        return bytes(image)


def read_loadable(data: bytes) -> Loadable | None:
    """Of an ELF or Intel HEX file, and None of any other. Raises ValueError if it is damaged."""
    if not data.startswith((ELF_MAGIC, b":")):
        return None
    try:
        loadable = _elf_parts(data) if data.startswith(ELF_MAGIC) else _hex_parts(data)
    except (ELFError, IntelHexError, UnicodeError, OverflowError) as error:
        raise ValueError("it is a damaged ELF or Intel HEX file") from error
    if not loadable.parts:
        raise ValueError("it has nothing to load")
    return loadable


def _elf_parts(data: bytes) -> Loadable:
    """By section, as objcopy does: a segment may also hold the file's own headers."""
    parsed = ELFFile(io.BytesIO(data))
    if parsed["e_machine"] != "EM_ARM":
        raise ValueError("it is an ELF file for another kind of processor")
    segments, parts = list(parsed.iter_segments("PT_LOAD")), []
    for part in (part for part in sections(data) if not part.is_zeros):
        if part.file_offset + part.size > len(data):
            raise ValueError("it is cut short")
        for segment in segments:
            if 0 <= (within := part.file_offset - segment["p_offset"]) < segment["p_filesz"]:
                parts.append(
                    (segment["p_paddr"] + within, data[part.file_offset : part.file_offset + part.size])
                )
                break
    return Loadable(tuple(sorted(parts)), parsed["e_entry"] | 1)


def _hex_parts(data: bytes) -> Loadable:
    records = IntelHex(io.StringIO(data.decode("ascii")))
    parts = tuple((start, records.tobinstr(start, end - 1)) for start, end in records.segments())
    return Loadable(parts, (records.start_addr or {}).get("EIP", 0) | 1)


def flatten(elf: bytes, start: int) -> bytes:
    """What a loader would write, from `start` on."""
    return _elf_parts(elf).flat(start)


def intel_hex(data: bytes, start: int) -> str:
    def record(kind: int, address: int, payload: bytes) -> str:
        body = bytes([len(payload), address >> 8 & 0xFF, address & 0xFF, kind]) + payload
        return f":{body.hex().upper()}{-sum(body) & 0xFF:02X}\n"

    lines = []
    for offset in range(0, len(data), HEX_RECORD_BYTES):
        address = start + offset
        if offset == 0 or address & 0xFFFF == 0:
            lines.append(record(4, 0, (address >> 16).to_bytes(2, "big")))
        lines.append(record(0, address, data[offset : offset + HEX_RECORD_BYTES]))
    return "".join(lines) + record(1, 0, b"")
