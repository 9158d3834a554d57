"""A board, as the build, the virtual board, the flasher and the estimates all see it."""

from dataclasses import dataclass
from pathlib import Path

from .chip import DOWNLOAD_BAUD, Chip
from .imxrt.pins import UART_PINS, UartPin

DEFAULT_BOARD = "mimxrt1060-evk"
_LUT_ADDRESS_OPCODES = (0x02, 0x22)  # single and double data rate


@dataclass(frozen=True)
class Uart:
    instance: int
    baud: int
    tx: UartPin
    rx: UartPin


_FIRST_UART_PINS = {pin.signal: pin for pin in UART_PINS if pin.uart == 1}
# The serial downloader is here, wherever the board's console is.
ROM_UART = Uart(1, DOWNLOAD_BAUD, _FIRST_UART_PINS["tx"], _FIRST_UART_PINS["rx"])


@dataclass(frozen=True)
class Flash:
    size: int
    clock_mhz: int
    pads: int
    page: int
    sector: int
    block: int
    sample_clock: int
    rom_option: int  # tells the ROM's API how to probe the chip
    lut: tuple[tuple[int, tuple[int, ...]], ...]  # (sequence number, its words)

    @property
    def readable_bytes(self) -> int:
        """As far as the address in the read command reaches. Beyond that, reads wrap round."""
        steps = [half for word in dict(self.lut)[0] for half in (word & 0xFFFF, word >> 16)]
        bits = [step & 0xFF for step in steps if step >> 10 in _LUT_ADDRESS_OPCODES]
        return min(self.size, 1 << max(bits, default=32))


@dataclass(frozen=True)
class Sdram:
    size: int
    clock_mhz: float
    bits: int
    setup: tuple[tuple[str, int, int], ...]  # ("write", address, value) or ("wait", address, mask)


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

    @property
    def clock_hz(self) -> int:
        return self.clock_mhz * 1_000_000

    @property
    def flash_span(self) -> Span:
        return Span("BOARD_FLASH", self.chip.flash_base, self.flash.size)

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
