"""Loops that only wait, whose turns are skipped: one second of them would take minutes to emulate.

There are three kinds. A spin on a flag repeats exactly, registers and all. A countdown has only its
counter. A poll of a timer changes only registers that follow the time, and counts nothing of its own.
"""

import re

import capstone
import numpy as np

from ..timing.addresses import REGISTERS
from ..timing.clock import BLOCKS_A_BATCH
from .cpu import Cpu
from .memory import Memory
from .timeline import IDLE_SECONDS, Timeline

MAX_LOOP_BLOCKS = 96
LEAST_SPIN_BLOCKS, LEAST_SPIN_TURNS = 24, 3
POLLS_BEFORE_A_TRIAL, TRIAL_POLLS = 16, 4
POLLS_AROUND_AN_INTERRUPT = 4
OVERSHOOT = 1 / 8  # of the time that a poll has waited: its next step
LAST_COUNTS = 4  # of a countdown, which run as they are
_COUNTDOWN = re.compile(r"(?:nop ;)*subs?(?:\.w)? (r\d+), (?:\1, )?#1;(?:nop ;)*(?:cmp(?:\.w)? \1, #0;)?bne")

Loop = tuple[int, ...]  # its blocks' numbers


class Waits:
    def __init__(self, cpu: Cpu, memory: Memory, timeline: Timeline) -> None:
        self.next_look = BLOCKS_A_BATCH  # in blocks: soon after a spin, and ever later while the core works
        self._cpu, self._memory, self._timeline, self._clock = cpu, memory, timeline, timeline.clock
        self._countdowns: dict[int, str | None] = {}  # by block: the register that counts
        self._verdicts: dict[Loop, bool] = {}  # whether it is a poll
        self._last_loop: Loop = ()
        self._repeats = self._grace = 0
        self._trial: list[np.ndarray] = []
        self._waited = 0.0
        self._time_was_read = False
        self._anchor = 0  # the block at whose reading of the time a turn begins
        self._turn: list[int] | None = None  # None once it is too long for a poll
        self._records = bytearray()
        self._clock.on_priced = self._extend_turn

    def skip(self) -> None:
        """Between two blocks: if the core has been spinning or counting down, go on to where that ends."""
        blocks, trace = self._clock.unpriced()
        time_was_read, self._time_was_read = self._time_was_read, False
        if time_was_read or len(blocks) <= LEAST_SPIN_BLOCKS:
            return
        self.next_look = min(2 * self.next_look, BLOCKS_A_BATCH)
        if len(set(blocks[-LEAST_SPIN_BLOCKS:])) == 1 and (register := self._countdown(blocks[-1])):
            self._count_down(register)
            self.next_look = 2 * LEAST_SPIN_BLOCKS
            return
        for period in range(1, min(MAX_LOOP_BLOCKS, len(blocks) // (LEAST_SPIN_TURNS + 1)) + 1):
            length = max(LEAST_SPIN_TURNS * period, LEAST_SPIN_BLOCKS)
            if blocks[-1 - period] == blocks[-1] and blocks[-length:] == blocks[-length - period : -period]:
                step, size = map(self._clock.record_bytes, (blocks[-period:], blocks[-length:]))
                # The record has no floating-point registers, so they could be changing.
                if trace[-size:] == trace[-size - step : -step] and not self._clock.uses_floats(
                    blocks[-period:]
                ):
                    self.next_look = 2 * (length + period)
                    self._timeline.idle()
                return

    def note_interrupt(self) -> None:
        self._grace = POLLS_AROUND_AN_INTERRUPT

    def note_time_read(self) -> None:
        """Before firmware reads a counter: if it is polling, let time pass in ever longer steps."""
        self._clock.now()
        self._time_was_read = True
        reader = self._clock.unpriced()[0][-1]
        if self._turn is not None and (reader != self._anchor or not self._turn):
            return  # a turn may read the time more than once
        loop, records = tuple(self._turn or ()), bytes(self._records)
        self._anchor, self._turn, self._records = reader, [], bytearray()
        self._repeats = self._repeats + 1 if loop and loop == self._last_loop else 0
        self._last_loop, self._grace = loop, self._grace - 1
        if self._verdicts.get(loop):
            step = min(self._waited * OVERSHOOT, IDLE_SECONDS)
            self._waited += step + len(loop) / self._timeline.hz
            self._timeline.idle(step)
            return
        if self._grace < 0:
            self._waited = 0
        if self._repeats < POLLS_BEFORE_A_TRIAL or loop in self._verdicts:
            self._trial.clear()
        else:
            self._try(loop, np.frombuffer(records, np.uint32))

    def _extend_turn(self, blocks: list[int], trace: bytes) -> None:
        """The last block is still running."""
        if self._turn is None or len(self._turn) + len(blocks) > MAX_LOOP_BLOCKS:
            self._turn = None
        else:
            self._turn += blocks[:-1]
            self._records += trace[: -self._clock.record_bytes(blocks[-1:])]

    def _try(self, loop: Loop, registers: np.ndarray) -> None:
        """Turns are made slightly unequal. A register that still moves evenly counts turns, not time."""
        self._trial.append(registers)
        if len(self._trial) < TRIAL_POLLS:
            self._clock.cycles.waiting += 2 * (len(self._trial) % 2)
            return
        steps = np.diff(self._trial, axis=0)
        counts = ((steps == steps[0]).all(axis=0) & (steps[0] != 0)).any()
        self._verdicts[loop] = not counts and not self._clock.uses_floats(loop)
        self._trial.clear()

    def _countdown(self, block: int) -> str | None:
        if block not in self._countdowns:
            code = self._memory.read(self._clock.starts[block], min(self._clock.sizes[block], 32))
            disassembler = capstone.Cs(capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB)
            disassembler.syntax = capstone.CS_OPT_SYNTAX_NOREGNAME
            text = ";".join(
                f"{name} {operands}" for _, _, name, operands in disassembler.disasm_lite(code, 0)
            )
            found = _COUNTDOWN.match(text)
            self._countdowns[block] = found[1] if found and found[1] in REGISTERS else None
        return self._countdowns[block]

    def _count_down(self, register: str) -> None:
        timeline, left = self._timeline, self._cpu[register]
        turn = self._clock.turn_cycles() / timeline.hz
        before = self._clock.cycles.waiting
        timeline.idle(min(max(left - LAST_COUNTS, 0) * turn, IDLE_SECONDS))
        self._cpu[register] = left - int((self._clock.cycles.waiting - before) / timeline.hz / turn)
