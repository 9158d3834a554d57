"""Reading object files and linked programs, and writing the flat forms of an image."""

import io
from dataclasses import dataclass
from pathlib import Path

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

ERASED = b"\xff"
HEX_RECORD_BYTES = 16


@dataclass(frozen=True)
class Section:
    name: str
    address: int
    size: int
    file_offset: int
    is_code: bool
    is_writable: bool
    is_zeros: bool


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
        )
        for section in parsed.iter_sections()
        if section["sh_flags"] & SH_FLAGS.SHF_ALLOC and section["sh_size"]
    ]


def flatten(elf: bytes, start: int) -> bytes:
    """What a loader would write, from `start` on."""
    loads = [part for part in ELFFile(io.BytesIO(elf)).iter_segments("PT_LOAD") if part["p_filesz"]]
    image = bytearray()
    for part in sorted(loads, key=lambda part: part["p_paddr"]):
        assert part["p_paddr"] - start >= len(image)
        image = image.ljust(part["p_paddr"] - start, ERASED) + part.data()
    return bytes(image)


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
