"""A board, as the build, the virtual board, the flasher and the estimates all see it."""

from dataclasses import dataclass
from pathlib import Path

from .chip import Chip, RamSplit, Region

DEFAULT_BOARD = "mimxrt1060-evk"
BITS_PER_BYTE = 10  # on a UART, with the start and stop bits


@dataclass(frozen=True)
class Uart:
    """Only a board that edgesmith can boot names the instance and the pads."""

    instance: int = 0
    baud: int = 115200
    tx: str = ""
    rx: str = ""


@dataclass(frozen=True)
class Flash:
    size: int
    clock_mhz: int
    pads: int
    is_double_rate: bool = False
    # The rest is for booting and programming it.
    page: int = 256
    sector: int = 4096
    block: int = 65536
    sample_clock: int = 0
    rom_option: int = 0  # tells the ROM's API how to probe the chip
    lut: tuple[tuple[int, tuple[int, ...]], ...] = ()  # (sequence number, its words)
    config: tuple[tuple[int, tuple[int, ...]], ...] = ()  # (offset in the configuration block, words)


@dataclass(frozen=True)
class Sdram:
    size: int
    clock_mhz: float
    bits: int
    setup: tuple[tuple[str, int, int], ...]  # ("write", address, value) or ("wait", address, mask)


@dataclass(frozen=True)
class LineCost:
    """Core cycles to move one cache line."""

    transfer: float
    opening: float  # on top of that, unless the line follows the one before


@dataclass(frozen=True)
class Span:
    """A named range of addresses."""

    name: str
    start: int
    size: int

    @property
    def end(self) -> int:
        return self.start + self.size

    def overlaps(self, start: int, end: int) -> bool:
        return start < self.end and self.start < end


@dataclass(frozen=True)
class BoardSpec:
    name: str
    chip: Chip
    clock_mhz: int
    millivolts: int
    uart: Uart
    flash: Flash
    sdram: Sdram | None
    reserved: tuple[Span, ...] = ()
    costs: tuple[tuple[Region, LineCost], ...] = ()  # measured or stated; the others are worked out
    probe_target: str = ""  # pyOCD's name
    teensy_mcu: str = ""  # teensy_loader_cli's name, for a board that is flashed through PJRC's loader

    @property
    def clock_hz(self) -> int:
        return self.clock_mhz * 1_000_000

    @property
    def flash_span(self) -> Span:
        return Span(Region.FLASH.value, self.chip.flash_base, self.flash.size)

    @property
    def flash_methods(self) -> tuple[str, ...]:
        """The ways in which `flash` can program it."""
        if self.chip.imxrt is None:
            return ()
        if self.teensy_mcu:
            return ("teensy",)
        return ("serial", "usb", "probe", "drive") if self.chip.imxrt.has_flash_driver else ("probe", "drive")

    @property
    def can_run_from_ram(self) -> bool:
        """A Teensy's loader chip keeps the ROM's downloader out of reach."""
        return bool(self.chip.imxrt and self.chip.imxrt.download_bytes and not self.teensy_mcu)

    def ram(self, split: RamSplit) -> dict[Region, Span]:
        sizes = {Region.DTCM: split.dtcm, Region.ITCM: split.itcm, Region.OCRAM: split.ocram}
        if self.sdram:
            sizes[Region.SDRAM] = self.sdram.size
        return {region: Span(region, self.chip.start(region), size) for region, size in sizes.items()}

    def largest_ram(self) -> dict[Region, Span]:
        """Each memory as large as any split makes it."""
        sizes = [(split.itcm, split.dtcm, split.ocram) for split in self.chip.splits()]
        return self.ram(RamSplit(*map(max, zip(*sizes, strict=True))))

    def unreserved(self, span: Span, alignment: int = 32) -> Span:
        """The longest stretch of `span` that the board file leaves free."""
        return max(self.free_stretches(span, alignment), key=lambda stretch: stretch.size)

    def free_stretches(self, span: Span, alignment: int) -> list[Span]:
        """In order. The first begins where `span` does, and is empty if that place is reserved."""
        gaps, start = [], span.start
        for taken in sorted(self.reserved, key=lambda region: region.start):
            if taken.overlaps(span.start, span.end):
                gaps.append((start, taken.start // alignment * alignment))
                start = max(start, -(-taken.end // alignment) * alignment)
        return [Span(span.name, start, max(end - start, 0)) for start, end in (*gaps, (start, span.end))]


def load_board(board: "str | Path | BoardSpec" = DEFAULT_BOARD) -> BoardSpec:
    """A shipped board by name, or a board file by path."""
    from .board_file import read_board  # which builds the classes above

    return board if isinstance(board, BoardSpec) else read_board(board)
