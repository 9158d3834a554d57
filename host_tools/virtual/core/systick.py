"""The core's own timer."""

import math

from ....firmware_gen.targets import system_registers as reg
from .nvic import SYS_TICK, Nvic
from .timeline import Ticks, Timeline

REFERENCE_HZ = 100_000  # the clock that it can take in place of the core's, on the i.MX RT
ADDRESSES = (reg.SYST_CSR.address, reg.SYST_RVR.address, reg.SYST_CVR.address)
_CSR = reg.SYST_CSR


class SysTick:
    """It counts down to zero, stays there for a tick, and goes on from the reload value."""

    def __init__(self, timeline: Timeline, nvic: Nvic) -> None:
        self.due = math.inf
        self._timeline, self._nvic, self._ticks = timeline, nvic, Ticks(timeline)
        self._control = self._reload = 0
        self._loads_at = 1  # the tick at which it takes, or took, the reload value
        self._loaded = 0  # the value that it took
        self._has_wrapped = False
        timeline.sources.append(self)

    @property
    def is_enabled(self) -> bool:
        return bool(_CSR["ENABLE"].read(self._control))

    def read(self, address: int) -> int:
        if address == reg.SYST_RVR.address:
            return self._reload
        now = self._ticks.now()
        if address == reg.SYST_CVR.address:
            return max(self._loads_at + self._loaded - now, 0) if now >= self._loads_at else 0
        has_wrapped, self._has_wrapped = self._has_wrapped, False
        return self._control | _CSR["COUNTFLAG"].place(has_wrapped)

    def write(self, address: int, value: int) -> None:
        if address == _CSR.address:
            self._control = value & 7
        elif address == reg.SYST_CVR.address:
            self._loads_at, self._has_wrapped = self._ticks.now() + 1, False
        else:
            self._reload = reg.SYST_RVR["RELOAD"].read(value)
            if not self._loaded:
                self._loads_at = self._ticks.now() + 1
        if self._ticks.now() < self._loads_at:
            self._loaded = self._reload
        self.retune()

    def retune(self) -> None:
        hz = self._timeline.hz if _CSR["CLKSOURCE"].read(self._control) else REFERENCE_HZ
        self._ticks.set_hz(hz * self.is_enabled)
        self._schedule()
        self._timeline.reschedule()

    def fire(self) -> None:
        self._has_wrapped = True
        self._loads_at, self._loaded = self._loads_at + self._loaded + 1, self._reload
        self._schedule()
        if _CSR["TICKINT"].read(self._control):
            self._nvic.pend(SYS_TICK)

    def _schedule(self) -> None:
        self.due = self._ticks.time_of(self._loads_at + self._loaded) if self._loaded else math.inf
