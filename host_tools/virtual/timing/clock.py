"""The core's clock, which models the cycles of each block that runs."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from ....firmware_gen.targets.board import BoardSpec
from ....firmware_gen.targets.cores import core_named
from ..core.cpu import Cpu, OnBlock
from ..events import BoardFault
from .addresses import REGISTERS, find_streams
from .core import CoreCycles
from .decode import SP, decode
from .ledger import CORE, Ledger
from .stalls import MemoryStalls, UnalignedError

BLOCKS_A_BATCH = 8192
SHORT_GAP_BLOCKS = 48  # a loop that only waits runs fewer than this between two looks at the UART

NOWHERE = 0xFFFFFFFE
RECORD_BYTES = 4 * len(REGISTERS)
_UNMASKS = re.compile(rb"([\x60-\x63]\xb6|[\x80-\x8f]\xf3..)\Z", re.DOTALL)  # CPSIE and MSR each end a block

ReadMemory = Callable[[int, int], bytes]


@dataclass
class Cycles:
    """Where the time went."""

    issue: float = 0
    branches: int = 0
    unaligned: int = 0
    memory: float = 0
    waiting: float = 0  # for the UART, a timer or an interrupt

    @property
    def working(self) -> float:
        return self.issue + self.branches + self.unaligned + self.memory

    @property
    def total(self) -> int:
        return int(self.working + self.waiting)


class ModelledClock:
    """Records each block as it starts, and prices the record in batches."""

    def __init__(self, board: BoardSpec, read: ReadMemory) -> None:
        self.counts_blocks = False
        self.cycles = Cycles()
        self.wait_states = True  # off, all memory is as fast as TCM
        self.ledger: Ledger | None = None  # takes the cycles of each block
        self.on_priced: Callable[[list[int], bytes], None] = lambda _blocks, _records: None
        self.starts: list[int] = []  # of each block, by its number
        self.sizes: list[int] = []
        self.cycles_per_block = 1.0  # lately
        self._read = read
        self._core, self._stalls = CoreCycles(core_named(board.chip.core)), MemoryStalls(board)
        self._known: dict[int, tuple[int, int, int]] = {}  # address: number, stack offset, stack bytes
        self._with_floats: set[int] = set()
        self._unmasking: set[int] = set()
        self._limit = [BLOCKS_A_BATCH]  # of blocks in the record, at which the hot path calls for attention
        self._budget = BLOCKS_A_BATCH  # the same, unless the limit is 0 to catch an instruction that unmasks
        self._blocks: list[int] = []
        self._trace = bytearray()
        self._last_priced = 0
        self._priced = self._last_address = 0
        # Blocks run, blocks priced and their cycles, at the last call of busy_cycles().
        self._mark = (0, 0, 0.0)
        self._empty = self._learn(NOWHERE, 0)[0]  # stands for a block that an exception came before
        self._blocks.append(self._empty)
        self._trace.extend(bytes(RECORD_BYTES))
        self.end_block = lambda: None  # before an exception changes the registers that a block has left

    def start(self, cpu: Cpu, attend: Callable[[int], None]) -> None:
        """Only while the core is stopped. `attend` gets a block's address before it runs, now and then."""
        self.counts_blocks = True
        cpu.hook_blocks(self._recorder(cpu, attend))
        cpu.ctl_flush_tb()

    def now(self) -> int:
        """Cycles up to the start of the block that is running."""
        self._price()
        return self.cycles.total

    def has_hardly_run(self) -> bool:
        """Whether `busy_cycles` would be 0. If so, this stands for that call."""
        blocks = self._priced + len(self._blocks)
        if blocks - self._mark[0] > SHORT_GAP_BLOCKS:
            return False
        self._mark = (blocks, self._priced, self.cycles.working)
        return True

    def busy_cycles(self) -> float:
        """Cycles at work since the last call, or 0 if the core has hardly run."""
        if self.has_hardly_run():
            return 0.0
        blocks = self._priced + len(self._blocks)
        run_then, priced_then, cycles_then = self._mark
        self._price()
        self._mark = (blocks, self._priced, self.cycles.working)
        # Some of what has been priced since then had already run.
        return (self.cycles.working - cycles_then) * (blocks - run_then) / (blocks - priced_then)

    def set_caches(self, instructions: bool, data: bool) -> None:
        self._price()
        self._stalls.instruction_cache.enabled, self._stalls.data_cache.enabled = instructions, data

    def set_core_hz(self, hz: float) -> None:
        self._stalls.buses.set_core_hz(hz)

    def forget_code(self) -> None:
        self._known.clear()

    def attend_after(self, blocks: int, or_unmasking: bool = False) -> None:
        self._budget = len(self._blocks) + blocks
        self._limit[0] = 0 if or_unmasking else self._budget

    def attend_soon(self) -> None:
        self._limit[0] = self._budget = 0

    def withdraw_block(self) -> None:
        """The last block did not run after all. Its registers stay, as those that the one before left."""
        number = self._blocks.pop()
        del self._trace[len(self._trace) - self._stalls.record_bytes(number) + RECORD_BYTES :]
        self._blocks.append(self._empty)

    @property
    def last_address(self) -> int:
        return next((self.starts[n] for n in reversed(self._blocks) if n != self._empty), self._last_address)

    def turn_cycles(self) -> float:
        """Of the running block, as a loop of its own."""
        return max(sum(self._core.issue_cycles(self._blocks[-1], np.array(self._blocks[-1:]))[1]), 1)

    def unpriced(self) -> tuple[list[int], bytearray]:
        """The latest blocks by number, and their records. The last block is running."""
        return self._blocks, self._trace

    def record_bytes(self, blocks: Iterable[int]) -> int:
        return sum(map(self._stalls.record_bytes, blocks))

    def uses_floats(self, blocks: Iterable[int]) -> bool:
        return not self._with_floats.isdisjoint(blocks)

    def _recorder(self, cpu: Cpu, attend: Callable[[int], None]) -> OnBlock:
        """The hot path."""
        read_registers, values = cpu.register_reader(REGISTERS)
        sp = REGISTERS.index(SP)
        known, blocks, trace, read = self._known, self._blocks, self._trace, self._read
        limit, unmasking = self._limit, self._unmasking

        def end_block() -> None:
            read_registers()
            trace.extend(values)
            blocks.append(self._empty)

        self.end_block = end_block

        def record(_engine: int, address: int, size: int) -> None:
            try:
                number, stack_offset, stack_bytes = known.get(address) or self._learn(address, size)
                read_registers()
                trace.extend(values)
                if stack_bytes:
                    trace.extend(read(values[sp] + stack_offset, stack_bytes))
                blocks.append(number)
                if len(blocks) > limit[0] and (len(blocks) > self._budget or blocks[-2] in unmasking):
                    attend(address)
            except Exception as error:
                cpu.stop(error)

        return record

    def _learn(self, address: int, size: int) -> tuple[int, int, int]:
        code, number = self._read(address, size), len(self.starts)
        block = decode(code, address)
        if any(instruction.uses_fpu for _, instruction in block):
            self._with_floats.add(number)
        if _UNMASKS.search(code[-4:]):
            self._unmasking.add(number)
        self._core.add(address, address + size, [instruction for _, instruction in block])
        streams = find_streams(block, lambda at: int.from_bytes(self._read(at, 4), "little"))
        window = self._stalls.add(address, address + size, streams)
        self._known[address] = (number, 4 * window.start, 4 * len(window))
        self.starts.append(address)
        self.sizes.append(size)
        return self._known[address]

    def _price(self) -> None:
        """All but the last block, which has not finished."""
        if len(self._blocks) < 2:
            return
        numbers, trace = self._blocks.copy(), bytes(self._trace)
        finished = np.array(numbers[:-1])
        self.on_priced(numbers, trace)
        del self._blocks[:-1]
        del self._trace[: -self._stalls.record_bytes(numbers[-1])]
        try:
            unaligned, missed = self._stalls.cycles(finished, np.frombuffer(trace, np.uint32), self.ledger)
        except UnalignedError as error:
            why = "a multiple, double or floating-point access is not word-aligned"
            raise BoardFault(why, self.starts[error.block]) from error
        issued, issue = self._core.issue_cycles(self._last_priced, finished)
        mispredicted, branches = self._core.branch_cycles(numbers)
        if self.ledger is not None:
            self.ledger.add(CORE, np.array(issued + mispredicted), np.array(issue + branches))
        before = self.cycles.working
        self.cycles.issue += sum(issue)
        self.cycles.branches += sum(branches)
        self.cycles.unaligned += unaligned
        self.cycles.memory += missed * self.wait_states
        self.cycles_per_block = max((self.cycles.working - before) / len(finished), 1)
        self._last_priced = numbers[-2]
        self._last_address = self.last_address if numbers[-2] == self._empty else self.starts[numbers[-2]]
        self._priced += len(finished)
        self._budget -= len(finished)
        self._limit[0] = max(self._limit[0] - len(finished), 0)
