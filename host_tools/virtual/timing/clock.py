"""The board's clocks: one that models cycles, and one that just follows the host's time."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ....firmware_gen.targets.board import BoardSpec
from ....firmware_gen.targets.cores import core_named
from ..cpu import Cpu, OnBlock
from ..events import BoardFault
from .addresses import REGISTERS, find_streams
from .core import CoreCycles
from .decode import SP, decode
from .stalls import MemoryStalls, UnalignedError

BLOCKS_A_BATCH = 8192
SHORT_GAP_BLOCKS = 48  # a loop that only waits runs fewer than this between two looks at the UART

ReadMemory = Callable[[int, int], bytes]


@dataclass
class Cycles:
    """Where the time went."""

    issue: float = 0
    branches: int = 0
    unaligned: int = 0
    memory: float = 0
    waiting: float = 0  # for the UART

    @property
    def working(self) -> float:
        return self.issue + self.branches + self.unaligned + self.memory

    @property
    def total(self) -> int:
        return int(self.working + self.waiting)


class HostClock:
    """Costs the emulator nothing, and says nothing of the chip's speed."""

    counts_blocks = False

    def __init__(self, board: BoardSpec) -> None:
        self._hz = board.clock_hz
        self._start = time.monotonic()

    def now(self) -> int:
        return int((time.monotonic() - self._start) * self._hz)

    def wait(self, seconds: float) -> None:
        """Time passes by itself."""

    def busy_seconds(self) -> float:
        return 0.0

    def set_caches(self, instructions: bool, data: bool) -> None:
        """There are none."""

    def forget_code(self) -> None:
        """None is remembered."""


class ModelledClock:
    """Records each block as it starts, and prices the record in batches."""

    def __init__(self, board: BoardSpec, read: ReadMemory) -> None:
        self.counts_blocks = False
        self.cycles = Cycles()
        self.wait_states = True  # off, all memory is as fast as TCM
        self._hz = board.clock_hz
        self._read = read
        self._core, self._stalls = CoreCycles(core_named(board.chip.core)), MemoryStalls(board)
        self._known: dict[int, tuple[int, int, int]] = {}  # address: number, stack offset, stack bytes
        self._addresses: list[int] = []
        self._blocks: list[int] = []
        self._trace = bytearray()
        self._last_priced = 0
        self._priced = 0
        # Blocks run, blocks priced and their cycles, at the last call of busy_seconds().
        self._mark = (0, 0, 0.0)

    def start(self, cpu: Cpu) -> None:
        """Only while the core is stopped."""
        self.counts_blocks = True
        cpu.hook_blocks(self._recorder(cpu))
        cpu.ctl_flush_tb()

    def now(self) -> int:
        """Cycles up to the start of the block that is running."""
        self._price()
        return self.cycles.total

    def wait(self, seconds: float) -> None:
        self.cycles.waiting += seconds * self._hz

    def busy_seconds(self) -> float:
        """Time at work since the last call, or 0 if the core has hardly run."""
        blocks, cycles = self._priced + len(self._blocks), 0.0
        run_then, priced_then, cycles_then = self._mark
        if blocks - run_then > SHORT_GAP_BLOCKS:
            self._price()
            # Some of what has been priced since then had already run.
            cycles = (self.cycles.working - cycles_then) * (blocks - run_then) / (blocks - priced_then)
        self._mark = (blocks, self._priced, self.cycles.working)
        return cycles / self._hz

    def set_caches(self, instructions: bool, data: bool) -> None:
        self._price()
        self._stalls.instruction_cache.enabled, self._stalls.data_cache.enabled = instructions, data

    def forget_code(self) -> None:
        self._known.clear()

    def _recorder(self, cpu: Cpu) -> OnBlock:
        """The hot path."""
        read_registers, values = cpu.register_reader(REGISTERS)
        sp = REGISTERS.index(SP)
        known, blocks, trace, read = self._known, self._blocks, self._trace, self._read

        def record(_engine: int, address: int, size: int) -> None:
            try:
                number, stack_offset, stack_bytes = known.get(address) or self._learn(address, size)
                read_registers()
                trace.extend(values)
                if stack_bytes:
                    trace.extend(read(values[sp] + stack_offset, stack_bytes))
                blocks.append(number)
                if len(blocks) > BLOCKS_A_BATCH:
                    self._price()
            except Exception as error:
                cpu.stop(error)

        return record

    def _learn(self, address: int, size: int) -> tuple[int, int, int]:
        block = decode(self._read(address, size), address)
        self._core.add(address, address + size, [instruction for _, instruction in block])
        streams = find_streams(block, lambda at: int.from_bytes(self._read(at, 4), "little"))
        window = self._stalls.add(address, address + size, streams)
        self._known[address] = (len(self._addresses), 4 * window.start, 4 * len(window))
        self._addresses.append(address)
        return self._known[address]

    def _price(self) -> None:
        """All but the last block, which has not finished."""
        if len(self._blocks) < 2:
            return
        numbers, trace = self._blocks.copy(), bytes(self._trace)
        finished = np.array(numbers[:-1])
        del self._blocks[:-1]
        del self._trace[: -self._stalls.record_bytes(numbers[-1])]
        try:
            unaligned, missed = self._stalls.cycles(finished, np.frombuffer(trace, np.uint32))
        except UnalignedError as error:
            why = "a multiple, double or floating-point access is not word-aligned"
            raise BoardFault(why, self._addresses[error.block]) from error
        self.cycles.issue += self._core.issue_cycles(self._last_priced, finished)
        self.cycles.branches += self._core.branch_cycles(numbers)
        self.cycles.unaligned += unaligned
        self.cycles.memory += missed * self.wait_states
        self._last_priced = numbers[-2]
        self._priced += len(finished)


Clock = HostClock | ModelledClock
