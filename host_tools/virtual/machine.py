"""A chip from one reset to the next. This one has only its core, its memories and a console."""

from collections.abc import Callable
from dataclasses import dataclass

from ...firmware_gen.elf import Loadable
from ...firmware_gen.targets.board import BoardSpec
from ...firmware_gen.targets.system_registers import VIRTUAL_CONSOLE, VTOR
from .core.memory import PAGE_BYTES, Bank, Memory
from .core.processor import Processor
from .events import BoardFault
from .nor_flash import NorFlash
from .wire import LINE_FEED, Line

NO_BYTE = 0xFFFFFFFF
IDLE_POLLS = 3  # empty ones in a row, after which the firmware is taken to be waiting


@dataclass(frozen=True)
class Observers:
    """What a board tells its owner."""

    fault: Callable[[str], None] = lambda _why: None
    warning: Callable[[str], None] = lambda _why: None
    pin: Callable[[str, bool, float], None] | None = None  # its name, its level, and the seconds since reset


class Machine:
    def __init__(
        self, board: BoardSpec, flash: NorFlash, line: Line, timed: bool, observers: Observers, *roms: Bank
    ) -> None:
        self.board, self.line = board, line
        self.memory = Memory(board, flash)
        self.memory.banks += roms
        self.core = Processor(board, self.memory, line, timed, observers.fault)
        self.cpu, self.clock = self.core.cpu, self.core.clock

    def boot(self, downloader: bool, check_events: Callable[[], None]) -> None:
        """Run until a BoardEvent is raised."""
        self.cpu.map_device(VIRTUAL_CONSOLE, PAGE_BYTES, _Console(self.core, self.line))
        self.memory.start_external()
        vectors = self.core.system.words[VTOR.address] = self.board.chip.flash_base
        self.core.run(self.memory.word(vectors + 4), self.memory.word(vectors), check_events)

    def debug(self, program: Loadable, check_events: Callable[[], None]) -> None:
        """Start a program that has no boot header, as a debugger would. Flash holds its share already."""
        self.memory.start_external()
        for address, data in program.parts:
            if self.memory.bank_at(address) is not self.memory.flash and not self.memory.write(address, data):
                raise BoardFault(
                    f"the {self.board.name} has no RAM for {len(data):,} bytes at {address:#010x}", 0
                )
        vectors = self.core.system.words[VTOR.address] = program.vector_table or 0
        stack = self.memory.dtcm.start + self.memory.dtcm.size
        stack = stack if program.vector_table is None else self.memory.word(vectors)
        self.core.run(program.entry, stack, check_events)


class _Console:
    """It takes no time, and loses nothing."""

    def __init__(self, core: Processor, line: Line) -> None:
        self._timeline, self._line, self._empty_polls = core.timeline, line, 0

    def read(self, address: int, size: int = 4) -> int:
        self._line.flush()
        if self._empty_polls >= IDLE_POLLS and not self._line.incoming:
            self._timeline.idle()
        byte = self._line.take(1)
        self._empty_polls = 0 if byte else self._empty_polls + 1
        return byte[0] if byte else NO_BYTE

    def write(self, address: int, value: int, size: int = 4) -> None:
        self._line.put(value & 0xFF)
        if value == LINE_FEED:
            self._line.flush()
