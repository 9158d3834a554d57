"""An LPUART while interrupts drive it: bytes then come and go in the background, in the line's time."""

import math
from collections import deque

from ....firmware_gen.targets.imxrt import registers as reg
from ..core.processor import Processor
from ..wire import Line

_CTRL, _STAT, _WATER = reg.UART_CTRL, reg.UART_STAT, reg.UART_WATER
# Each enable in CTRL lies at the same bit as its flag in STAT.
INTERRUPT_ENABLES = sum(_CTRL[name].mask for name in ("ILIE", "RIE", "TCIE", "TIE"))


class InterruptDriven:
    """The receiver never overruns: the host's bytes wait until the handler has emptied it."""

    def __init__(self, core: Processor, interrupt: int, line: Line, fifo: deque[int]) -> None:
        self._core, self._timeline, self._interrupt = core, core.timeline, interrupt
        self._line, self._fifo = line, fifo
        self.byte_seconds, self._is_known = 0.0, False
        self.reset()

    def reset(self) -> None:
        self.is_active, self._is_idle = False, False
        self._control = self._water = self._unsent = 0
        self._depth, self._arriving = 1, b""
        self.due = self._sent_at = self._received_at = math.inf
        self._update()

    def configure(self, control: int, water: int, depth: int) -> None:
        self._control, self._water, self._depth = control, water, depth
        if control & INTERRUPT_ENABLES and not self._is_known:
            self._is_known = True
            self._timeline.sources.append(self)
            self._timeline.listeners.append(self._listen)
            self._core.need_timing()
        self._update()

    def status(self) -> int:
        waiting = max(self._unsent - 1, 0)
        flags = {
            "TDRE": waiting <= _WATER["TXWATER"].read(self._water),
            "TC": not self._unsent,
            "RDRF": len(self._fifo) > _WATER["RXWATER"].read(self._water),
            "IDLE": self._is_idle,
        }
        return sum(_STAT[name].mask for name, is_set in flags.items() if is_set)

    def counts(self) -> int:
        waiting = min(max(self._unsent - 1, 0), self._depth)
        return _WATER["RXCOUNT"].place(len(self._fifo)) | _WATER["TXCOUNT"].place(waiting)

    def clear(self, flags: int) -> None:
        self._is_idle &= not flags & _STAT["IDLE"].mask
        self._update()

    def take(self) -> int:
        byte = self._fifo.popleft() if self._fifo else reg.UART_DATA["RXEMPT"].mask
        self._update()
        self._listen()
        return byte

    def send(self, byte: int) -> None:
        self._line.put(byte)
        if not self._unsent:
            self._sent_at = self._timeline.seconds() + self.byte_seconds
        self._unsent += 1
        self._update()

    def fire(self) -> None:
        if self._sent_at <= self._received_at:
            self._unsent -= 1
            self._sent_at = self._sent_at + self.byte_seconds if self._unsent else math.inf
            if not self._unsent:
                self._line.flush()
        else:
            self._fifo.extend(self._arriving)
            self._is_idle |= not self._line.incoming
            self._arriving, self._received_at = b"", math.inf
        self._update()

    def _listen(self) -> bool:
        if not (self.is_active and _CTRL["RE"].read(self._control)):
            return False
        if not self._arriving and len(self._fifo) < self._depth:
            self._arriving = self._line.take(self._depth - len(self._fifo))
            if self._arriving:
                self._received_at = self._timeline.seconds() + len(self._arriving) * self.byte_seconds
                self._update()
        return True

    def _update(self) -> None:
        self.is_active = bool(self._control & INTERRUPT_ENABLES or self._unsent or self._arriving)
        if self._is_known:
            self._core.nvic.set_line(self._interrupt, bool(self.status() & self._control & INTERRUPT_ENABLES))
            self.due = min(self._sent_at, self._received_at)
            self._timeline.reschedule()
