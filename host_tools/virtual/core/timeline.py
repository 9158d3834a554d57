"""The board's time, and the events that timers and UARTs have due in it."""

import math
import time
from collections.abc import Callable
from typing import Protocol

from ..timing.clock import ModelledClock
from ..wire import Line

IDLE_SECONDS = 0.005  # the longest step of a core that waits


class Source(Protocol):
    due: float  # in seconds; infinite while it has nothing to do

    def fire(self) -> None: ...


class Timeline:
    """Cycles are priced in batches, so the clock passes an event before that can be noticed.

    Until the event has fired, firmware reads the time at which it was due. Counters therefore
    never disagree with the interrupts that have been taken.
    """

    def __init__(self, clock: ModelledClock, line: Line, hz: float, follows_host: bool) -> None:
        self.clock, self.hz, self.due = clock, hz, math.inf
        self.is_catching_up = False  # a handler runs for one event, while later ones are due as well
        self.sources: list[Source] = []
        self.listeners: list[Callable[[], bool]] = []  # each looks at the line, and says if it ever will
        self._line = line
        self._host_start = time.monotonic() if follows_host else None
        self._cycles_then, self._seconds_then = 0, 0.0

    def leave_host_time(self) -> None:
        self.clock.cycles.waiting += self._clock_cycles() - self.clock.now()
        self._host_start = None

    def set_hz(self, hz: float) -> None:
        now = self._clock_cycles()
        self._cycles_then, self._seconds_then, self.hz = now, self._seconds_at(now), hz
        self.clock.set_core_hz(hz)

    def seconds(self) -> float:
        return self._read()[0]

    def cycles(self) -> int:
        return self._read()[1]

    def clock_seconds(self) -> float:
        """As the clock has it, whatever events are still to fire."""
        return self._seconds_at(self._clock_cycles())

    def overdue_seconds(self) -> float:
        """Negative before the next event."""
        return self.clock_seconds() - self.due

    def reschedule(self) -> None:
        """A source has changed its `due`."""
        before, self.due = self.due, min((source.due for source in self.sources), default=math.inf)
        if self.due < before:
            self.clock.attend_soon()

    def fire_next(self) -> bool:
        """False if nothing is due yet."""
        if self.due == math.inf or self.overdue_seconds() < 0:
            return False
        min(self.sources, key=lambda source: source.due).fire()
        self.reschedule()
        return True

    def listen(self) -> bool:
        """Whether bytes from the host could interrupt the core."""
        return sum(listener() for listener in self.listeners) > 0

    def wait(self, seconds: float) -> None:
        """The core did nothing for so long."""
        if self._host_start is None:
            self.clock.cycles.waiting += seconds * self.hz
            if self.due < math.inf and not self.is_catching_up:
                self.clock.attend_soon()

    def idle(self, seconds: float = IDLE_SECONDS) -> None:
        """Wait in the host's time too, so that it can keep up. An event or a byte ends the wait early."""
        ahead = max(1 / self.hz - self.overdue_seconds(), 0) if self.due < math.inf else math.inf
        seconds, start = min(seconds, ahead), time.monotonic()
        is_cut_short = self._line.pause(seconds)
        if self._host_start is None:
            waited = min(time.monotonic() - start, seconds) if is_cut_short else seconds
            self.clock.cycles.waiting += waited * self.hz
        if seconds == ahead or (is_cut_short and self.listeners):
            self.clock.attend_soon()

    def _read(self) -> tuple[float, int]:
        cycles = self._clock_cycles()
        seconds = self._seconds_at(cycles)
        if seconds < self.due:
            return seconds, cycles
        if not self.is_catching_up:
            self.clock.attend_soon()
        return self.due, cycles - int((seconds - self.due) * self.hz)

    def _clock_cycles(self) -> int:
        if self._host_start is None:
            return self.clock.now()
        return int((time.monotonic() - self._host_start) * self.hz)

    def _seconds_at(self, cycles: int) -> float:
        return self._seconds_then + (cycles - self._cycles_then) / self.hz


class Ticks:
    """The edges of a timer's clock, whose rate may change. At a rate of 0 it stands still."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._hz = self._count_then = self._seconds_then = 0.0

    def set_hz(self, hz: float) -> None:
        if hz != self._hz:
            now = self._timeline.seconds()
            self._count_then, self._seconds_then, self._hz = self._count_at(now), now, hz

    def now(self) -> int:
        return int(self._count_at(self._timeline.seconds()) + 1e-3)  # a due time must round to its own tick

    def time_of(self, tick: int) -> float:
        return self._seconds_then + (tick - self._count_then) / self._hz if self._hz else math.inf

    def _count_at(self, seconds: float) -> float:
        return self._count_then + (seconds - self._seconds_then) * self._hz
