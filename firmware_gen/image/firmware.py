"""A finished image, and its three files."""

import re
from dataclasses import dataclass
from pathlib import Path

from ...common.errors import EdgesmithError
from ...common.files import write_files
from ..compiler import CompiledModel
from ..elf import intel_hex, sections
from ..placement import Placement
from ..targets.board import BoardSpec, Span

BANNER = b"a compiled edgesmith model"  # our application prints it at reset


@dataclass(frozen=True)
class Firmware:
    binary: bytes
    elf: bytes
    board: BoardSpec
    model: CompiledModel
    placement: Placement
    regions: tuple[Span, ...]  # the first holds the image

    @property
    def hex(self) -> str:
        return intel_hex(self.binary, self.regions[0].start)

    @property
    def ram_bytes(self) -> int:
        """All that the model takes: its data and stack, and the code and weights that are copied to RAM."""
        return self.model.ram_bytes + self.placement.copied_bytes

    @property
    def memory(self) -> dict[str, int]:
        """Bytes used in each region."""
        parts = sections(self.elf)
        used = {}
        for region in self.regions:
            ends = (
                part.address + part.size for part in parts if region.overlaps(part.address, part.address + 1)
            )
            used[str(region.name)] = max(ends, default=region.start) - region.start
        return used | {str(self.regions[0].name): len(self.binary)}

    def memory_table(self) -> str:
        """As the linker prints it in MCUXpresso."""
        lines = ["Memory region         Used Size  Region Size  %age Used"]
        for region, used in zip(self.regions, self.memory.values(), strict=True):
            share = 100 * used / max(region.size, 1)
            lines.append(f"{region.name:>16}: {_size(used)}{_size(region.size)}    {share:6.2f}%")
        return "\n".join(lines)

    def write(self, path: Path) -> list[Path]:
        """Write `path`, which ends in .bin, and an .elf and a .hex beside it."""
        paths = output_paths(path)
        write_files(dict(zip(paths, (self.binary, self.elf, self.hex), strict=True)))
        return paths


def output_paths(path: Path) -> list[Path]:
    if path.suffix.lower() != ".bin":
        raise EdgesmithError(
            f"{path} does not end in .bin.",
            "Name the .bin, such as firmware.bin; the .elf and .hex go beside it.",
        )
    return [path, path.with_suffix(".elf"), path.with_suffix(".hex")]


def is_our_firmware(content: bytes) -> bool:
    """Any of the three files. A user's own project may hold our model, but not our application."""
    if content.startswith(b":"):
        records = re.findall(rb"^:\w{6}00((?:[0-9A-F]{2})*)\w{2}\s*$", content, re.MULTILINE)
        content = bytes.fromhex(b"".join(records).decode())
    return BANNER in content


def _size(count: int) -> str:
    for bits, unit in ((30, "GB"), (20, "MB"), (10, "KB")):
        if count and count % (1 << bits) == 0:
            return f"{count >> bits:10} {unit}"
    return f"{count:11} B"
