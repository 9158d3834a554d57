"""The core from one reset to the next: it runs, takes exceptions, sleeps and faults."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import unicorn
from unicorn.unicorn_py3.unicorn import Uc, UcError

from ....firmware_gen.targets import system_registers as reg
from ....firmware_gen.targets.board import BoardSpec
from ..events import BoardFault, Halt
from ..timing.clock import BLOCKS_A_BATCH, ModelledClock
from ..timing.decode import decode
from ..wire import Line
from . import nvic
from .cpu import Cpu
from .faults import CoreFault, exact_address, refused_access
from .memory import EXECUTE, READ, SYSTEM_SPACE, WRITE, Memory
from .stacking import IT_STATE, TO_HANDLER, Frames
from .system import System
from .timeline import Timeline
from .waiting import Waits

ENTRY_CYCLES, RETURN_CYCLES = 12, 10
BLOCKS_BETWEEN_EVENTS = 2048  # at most, which bounds how late an interrupt can come
HANDLER_BLOCKS = 256  # that a handler gets, before the events behind it fire
SPIN = b"\xfe\xe7"  # b .
WAIT_FOR_EVENT, YIELD = b"\x20\xbf", b"\x10\xbf"
_SVC_TRAP, _RETURN_TRAP = 2, 8  # QEMU's numbers
_NEEDED = {unicorn.UC_MEM_READ: READ, unicorn.UC_MEM_WRITE: WRITE, unicorn.UC_MEM_FETCH: EXECUTE}


@dataclass
class _Resume(Exception):
    pc: int


@dataclass
class _Taken(Exception):
    number: int
    resume_at: int


@dataclass
class _Returned(Exception):
    exc_return: int


class Processor:
    """It is timed once firmware starts anything that could tell the time: start-up is faster without."""

    def __init__(
        self, board: BoardSpec, memory: Memory, line: Line, timed: bool, report: Callable[[str], None]
    ) -> None:
        self.cpu, self.memory = Cpu(), memory
        self.clock = ModelledClock(board, memory.read)
        self.timeline = Timeline(self.clock, line, board.clock_hz, follows_host=not timed)
        self.nvic = nvic.Nvic(self.clock.attend_soon)
        self.waits = Waits(self.cpu, memory, self.timeline)
        self.system = System(memory, self.timeline, self.nvic, self.waits, self.remap, self._check_timing)
        self.serve_call: Callable[[int], bool] = lambda _pc: False  # a chip's ROM may answer an SVC itself
        self._frames = Frames(self.cpu, memory)
        self._timed, self._needs_timing, self._report = timed, False, report
        memory.attach(self.cpu)
        self.cpu.map_device(SYSTEM_SPACE.start, len(SYSTEM_SPACE), self.system)
        # With its own TLB the board decides on each page, and stores run twenty times faster.
        self.cpu.ctl_set_tlb_mode(unicorn.UC_TLB_VIRTUAL)
        self.cpu.hook_add(unicorn.UC_HOOK_TLB_FILL, self._translate)
        self.cpu.hook_add(unicorn.UC_HOOK_INTR, self._trap)
        self.cpu.hook_add(unicorn.UC_HOOK_EDGE_GENERATED, self._check_new_block)

    @property
    def pc(self) -> int:
        return self.cpu["pc"]

    def need_timing(self) -> None:
        """Interrupts come between timed blocks, so they bring timing even to a board without it."""
        self._needs_timing = not self.clock.counts_blocks

    def remap(self) -> None:
        self.cpu.ctl(unicorn.UC_CTL_TLB_FLUSH, unicorn.UC_CTL_IO_WRITE)

    def run(self, entry: int, stack: int, check_events: Callable[[], None]) -> None:
        """Until a BoardEvent is raised."""
        self.cpu["sp"] = stack
        # Unicorn announces each new block but the first.
        first = self.cpu.hook_add(unicorn.UC_HOOK_BLOCK, self._check_block, begin=entry - 1, end=entry - 1)
        while True:
            check_events()
            if self._needs_timing:
                self.cpu.hook_del(first)
                self._needs_timing = False
                self.timeline.leave_host_time()
                self.clock.start(self.cpu, self._attend)
            try:
                self._execute(entry)
            except _Resume as resume:
                entry = resume.pc | 1
            except _Taken as taken:
                entry = self._enter(taken.number, taken.resume_at)
            except _Returned as returned:
                entry = self._leave(returned.exc_return)
            except CoreFault as fault:
                entry = self._take_fault(fault)
            else:
                self._sleep(check_events)
                entry = self.pc | 1

    def _execute(self, entry: int) -> None:
        try:
            self.cpu.run(entry)
        except UcError as error:
            hint = self.memory.read(self.pc - 2, 2)
            if error.errno == unicorn.UC_ERR_INSN_INVALID and hint in (WAIT_FOR_EVENT, YIELD):
                raise _Resume(self.pc) from error  # Unicorn stops after either; the core may just go on
            cause = "UNDEFINSTR" if self.cpu["xpsr"] >> 24 & 1 else "INVSTATE"
            raise CoreFault("an instruction that the core cannot run", (cause,)) from error

    def _check_timing(self) -> None:
        counts = self._timed and self.system.counts_cycles
        if counts or self.system.systick.is_enabled or self.nvic.enabled or self.nvic.pending:
            self.need_timing()

    def _attend(self, address: int) -> None:
        """Before the block at `address` runs: fire what is due, and take an interrupt if one is ready."""
        self.waits.skip()
        self.clock.now()
        self.timeline.is_catching_up = False
        self.timeline.listen()
        number = self._fire_until_ready()
        if number is None:
            self._plan()
        elif self.cpu["cpsr"] & IT_STATE:  # Unicorn cannot stop there
            self.clock.attend_soon()
        else:
            self.clock.withdraw_block()
            self.cpu.stop(_Taken(number, address))

    def _fire_until_ready(self, wakes: bool = False) -> int | None:
        """One event at a time, so that none is lost for having been noticed late."""
        while (number := self._ready(wakes)) is None and self.timeline.fire_next():
            pass
        return number

    def _ready(self, wakes: bool = False) -> int | None:
        number = self.nvic.most_urgent()
        return number if number and self.nvic.priority(number) < self._priority(wakes) else None

    def _priority(self, wakes: bool = False) -> int:
        """What an exception must be below to be taken. One that `wakes` the core may be masked."""
        masks = [self.nvic.running_priority]
        if base := self.nvic.group(self.cpu["basepri"]):
            masks.append(base)
        if not wakes and self.cpu["primask"]:
            masks.append(0)
        return -1 if self.cpu["faultmask"] else min(masks)

    def _plan(self) -> None:
        """Choose how many blocks may run before the next look."""
        timeline = self.timeline
        blocks = BLOCKS_BETWEEN_EVENTS if self.nvic.enabled else BLOCKS_A_BATCH
        if timeline.due < math.inf:
            overdue = timeline.overdue_seconds()
            timeline.is_catching_up = overdue >= 0
            ahead = int(-overdue * timeline.hz / self.clock.cycles_per_block)
            blocks = HANDLER_BLOCKS if overdue >= 0 else min(ahead * 7 // 8, BLOCKS_BETWEEN_EVENTS)
        if not self.nvic.active:
            blocks = min(blocks, self.waits.next_look)
        number = self.nvic.most_urgent()
        is_masked = number is not None and self.nvic.priority(number) < self.nvic.running_priority
        self.clock.attend_after(blocks, or_unmasking=is_masked)

    def _enter(self, number: int, resume_at: int) -> int:
        handler = self._handler(number)
        if handler is None:
            raise BoardFault(f"exception {number} has no handler", resume_at)
        self.clock.end_block()
        self._frames.push(number, resume_at, self._saves_floats)
        self.nvic.activate(number)
        self.waits.note_interrupt()
        self.clock.cycles.issue += ENTRY_CYCLES
        self._plan()
        return handler

    def _leave(self, exc_return: int) -> int:
        if not self.nvic.active:
            raise BoardFault("the core returned from an exception that it had not taken")
        if self.nvic.active[-1] != nvic.NMI:
            self.cpu["faultmask"] = 0
        self.nvic.finish()
        self.clock.end_block()
        resume_at = self._frames.pop(exc_return, self._saves_floats)
        self.clock.cycles.issue += RETURN_CYCLES
        if number := self._fire_until_ready():
            return self._enter(number, resume_at)
        self._plan()
        return resume_at

    @property
    def _saves_floats(self) -> bool:
        return bool(self.system.field(reg.FPCCR, "ASPEN"))

    def _handler(self, number: int) -> int | None:
        handler = self.memory.word(self.system.words[reg.VTOR.address] + 4 * number)
        return handler if handler % 2 and self.memory.bank_at(handler) else None

    def _sleep(self, check_events: Callable[[], None]) -> None:
        while True:
            check_events()
            may_be_called = self.timeline.listen()
            if self._fire_until_ready(wakes=True):
                self.clock.attend_soon()
                return
            if self.timeline.due == math.inf and not may_be_called:
                raise Halt
            self.timeline.idle()

    def _take_fault(self, fault: CoreFault) -> int:
        pc = self.pc if fault.pc is None else fault.pc
        address = exact_address(self.cpu, self.memory, fault.page, pc)
        why, words = fault.why.format(address), self.system.words
        number, enable = fault.exception
        if not self.system.field(reg.SHCSR, enable) or self.nvic.priority(number) >= self._priority():
            number, words[reg.HFSR.address] = nvic.HARD_FAULT, reg.HFSR["FORCED"].mask
        if nvic.HARD_FAULT in self.nvic.active or self._handler(number) is None:
            raise BoardFault(f"{why}, with no handler to take it", pc)
        self._report(f"{why} pc={pc:#010x}")
        words[reg.CFSR.address] |= sum(reg.CFSR[cause].mask for cause in fault.causes)
        words[reg.BFAR.address] = words[reg.MMFAR.address] = address
        return self._enter(number, pc)

    def _translate(self, _cpu: Uc, address: int, access: int, entry: Any, _data: None) -> bool:
        needed = _NEEDED[access]
        # For this hook Unicorn writes out the state of an IT block, and never takes it back:
        # the next block would run under that condition.
        if needed != EXECUTE and (status := self.cpu["cpsr"]) & IT_STATE:
            self.cpu["cpsr"] = status & ~IT_STATE
        bank = self.memory.bank_at(address)
        is_register = not bank and any(address in registers for registers in self.cpu.register_ranges)
        present = bank.rights if bank else (READ | WRITE) * is_register
        allowed = self.memory.mpu.rights(address)
        if present & allowed & needed:
            # A page that is both writable and executable would send every store down Unicorn's slow path.
            entry.paddr = address
            entry.perms = present & allowed & (READ | EXECUTE if needed == EXECUTE else ~EXECUTE)
            return True
        self.cpu.stop_reason = self.cpu.stop_reason or refused_access(address, needed, present, allowed)
        return False

    def _check_new_block(self, cpu: Uc, block: Any, _previous: Any, _data: None) -> None:
        """Once, as Unicorn translates it, so that running it costs nothing."""
        if self._needs_timing:
            raise _Resume(block.pc)
        self._check_block(cpu, block.pc, block.size, None)

    def _check_block(self, _cpu: Uc, address: int, size: int, _data: None) -> None:
        code = self.memory.read(address, size)
        may_be_interrupted = self.nvic.enabled or self.nvic.pending or self.system.systick.is_enabled
        if code == SPIN and (not may_be_interrupted or self.nvic.running_priority < 0):
            raise Halt
        if not self.system.fpu_enabled:
            for at, instruction in decode(code, address):
                if instruction.uses_fpu:
                    raise CoreFault("the FPU was used before it was enabled", ("NOCP",), pc=at)

    def _trap(self, _cpu: Uc, number: int, _data: None) -> None:
        if number == _RETURN_TRAP and self.pc | 0x1F == TO_HANDLER | 0x1F:
            self.cpu.stop(_Returned(self.pc | 1))
        elif number == _SVC_TRAP and self.serve_call(self.pc):
            pass
        elif number == _SVC_TRAP and self.nvic.priority(nvic.SV_CALL) < self._priority():
            self.cpu.stop(_Taken(nvic.SV_CALL, self.pc))
        else:
            why = "a breakpoint, system call or instruction that the core refuses"
            self.cpu.stop(CoreFault(why, ("UNDEFINSTR",)))
