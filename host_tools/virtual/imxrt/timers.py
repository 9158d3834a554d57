"""The general-purpose timers (GPT), without their pins, and the periodic interrupt timer (PIT)."""

import math
from dataclasses import dataclass

from ....firmware_gen.targets.imxrt import registers as reg
from ....firmware_gen.targets.imxrt.soc import CRYSTAL_HZ
from ..core.processor import Processor
from ..core.timeline import Ticks
from .peripherals import BLOCK_BYTES, Peripherals

SLOW_CRYSTAL_HZ = 32768
COUNTS = 1 << 32
COMPARISONS, CHANNELS, CHANNEL_BYTES = 3, 4, 16
_CR, _PR, _SR, _IR, _OCR1, _CNT = (
    register.address % BLOCK_BYTES
    for register in (reg.GPT_CR, reg.GPT_PR, reg.GPT_SR, reg.GPT_IR, reg.GPT_OCR1, reg.GPT_CNT)
)


class Gpt:
    def __init__(self, core: Processor, chip: Peripherals, interrupt: int) -> None:
        self._core, self._chip, self._interrupt = core, chip, interrupt
        self._ticks = Ticks(core.timeline)
        self._words: dict[int, int] = {}
        self._reset()
        self.due, self._next = math.inf, 0
        core.timeline.sources.append(self)
        chip.observers.append(self._retune_if_running)

    def read(self, address: int, size: int = 4) -> int:
        if address % BLOCK_BYTES != _CNT:
            return self._words.get(address % BLOCK_BYTES, 0)
        self._core.waits.note_time_read()
        return (self._ticks.now() - self._origin) % self._period

    def write(self, address: int, value: int, size: int = 4) -> None:
        offset, was_enabled = address % BLOCK_BYTES, self._control("EN")
        if offset == _SR:
            self._words[_SR] &= ~value
        elif offset == _CR and reg.GPT_CR["SWR"].read(value):
            self._reset()
        else:
            self._words[offset] = value
        is_started_anew = self._control("EN") and self._control("ENMOD") and not was_enabled
        if is_started_anew or (offset == _OCR1 and not self._control("FRR")):
            self._origin = self._ticks.now()
        self._retune()

    def fire(self) -> None:
        for flag, count in self._marks().items():
            if (self._next - self._origin) % self._period == count:
                self._words[_SR] |= flag
        self._schedule(self._next)

    def _reset(self) -> None:
        self._words = {_CR: 0, _PR: 0, _SR: 0, _IR: 0} | {
            _OCR1 + 4 * n: COUNTS - 1 for n in range(COMPARISONS)
        }
        self._origin = self._ticks.now()

    def _control(self, name: str) -> int:
        return reg.GPT_CR[name].read(self._words[_CR])

    @property
    def _period(self) -> int:
        return COUNTS if self._control("FRR") else self._words[_OCR1] + 1

    def _marks(self) -> dict[int, int]:
        """Each flag, and the count that sets it."""
        marks = {1 << n: self._words[_OCR1 + 4 * n] for n in range(COMPARISONS)}
        marks[reg.GPT_SR["ROV"].mask] = COUNTS - 1
        return {flag: count for flag, count in marks.items() if count < self._period}

    def _retune_if_running(self) -> None:
        if self._control("EN"):
            self._ticks.set_hz(self._hz())
            self.due = self._ticks.time_of(self._next)
            self._core.timeline.reschedule()

    def _hz(self) -> float:
        first, second = (
            reg.GPT_PR[name].read(self._words[_PR]) + 1 for name in ("PRESCALER24M", "PRESCALER")
        )
        crystal = CRYSTAL_HZ / first * self._control("EN_24M")
        sources = {1: self._chip.timer_hz, 2: self._chip.timer_hz, 4: SLOW_CRYSTAL_HZ, 5: crystal}
        return sources.get(self._control("CLKSRC"), 0) / second * self._control("EN")

    def _retune(self) -> None:
        if self._control("EN"):
            self._core.need_timing()
        is_due = self.due <= self._core.timeline.seconds()
        self._ticks.set_hz(self._hz())
        self._schedule(self._ticks.now() - is_due)
        self._core.timeline.reschedule()

    def _schedule(self, after: int) -> None:
        ahead = ((count - (after - self._origin) - 1) % self._period + 1 for count in self._marks().values())
        self._next = after + min(ahead)
        self.due = self._ticks.time_of(self._next)
        self._core.nvic.set_line(self._interrupt, bool(self._words[_SR] & self._words[_IR]))


@dataclass
class _Channel:
    load: int = 0
    control: int = 0
    has_expired: bool = False
    left: int = 0  # of a chained one: expiries of the channel before, until its own
    expires_at: int = 0  # of any other: a tick

    def has(self, bit: str) -> bool:
        return bool(reg.PIT_TCTRL[bit].read(self.control))

    @property
    def counts_ticks(self) -> bool:
        return self.has("TEN") and not self.has("CHN")


class Pit:
    def __init__(self, core: Processor, chip: Peripherals) -> None:
        self._core, self._chip, self._ticks = core, chip, Ticks(core.timeline)
        self._channels = [_Channel() for _ in range(CHANNELS)]
        self._module_control, self._latched = reg.PIT_MCR.reset, 0
        self.due = math.inf
        core.timeline.sources.append(self)
        chip.observers.append(self._retune)

    def read(self, address: int, size: int = 4) -> int:
        channel, register = self._locate(address)
        if address == reg.PIT_LTMR64H.address:
            self._latched = self._count(self._channels[0])
            return self._count(self._channels[1])
        if channel is None:
            return {reg.PIT_MCR.address: self._module_control, reg.PIT_LTMR64L.address: self._latched}.get(
                address, 0
            )
        if register == reg.PIT_CVAL.address:
            return self._count(channel)
        values = {reg.PIT_LDVAL.address: channel.load, reg.PIT_TCTRL.address: channel.control}
        return values.get(register, channel.has_expired)

    def write(self, address: int, value: int, size: int = 4) -> None:
        channel, register = self._locate(address)
        if address == reg.PIT_MCR.address:
            self._module_control = value
        elif channel and register == reg.PIT_LDVAL.address:
            channel.load = value
        elif channel and register == reg.PIT_TFLG.address:
            channel.has_expired &= not value & 1
        elif channel and register == reg.PIT_TCTRL.address:
            was_enabled, channel.control = channel.has("TEN"), value & 7
            if channel.has("TEN") and not was_enabled:
                self._core.need_timing()
                channel.left, channel.expires_at = channel.load, self._ticks.now() + channel.load + 1
        self._retune()

    def fire(self) -> None:
        running = [number for number, channel in enumerate(self._channels) if channel.counts_ticks]
        first = min(running, key=lambda number: self._channels[number].expires_at)
        self._channels[first].has_expired = True
        self._channels[first].expires_at += self._channels[first].load + 1
        for channel in self._channels[first + 1 :]:
            if not (channel.has("TEN") and channel.has("CHN")):
                break
            channel.left -= 1
            if channel.left >= 0:
                break
            channel.left, channel.has_expired = channel.load, True
        self._schedule()

    def _locate(self, address: int) -> tuple[_Channel | None, int]:
        """With the address of the same register of the first channel."""
        number, offset = divmod(address - reg.PIT_LDVAL.address, CHANNEL_BYTES)
        return self._channels[number] if 0 <= number < CHANNELS else None, reg.PIT_LDVAL.address + offset

    def _count(self, channel: _Channel) -> int:
        self._core.waits.note_time_read()
        return max(channel.expires_at - 1 - self._ticks.now(), 0) if channel.counts_ticks else channel.left

    def _retune(self) -> None:
        is_on = not reg.PIT_MCR["MDIS"].read(self._module_control)
        if is_on or self.due < math.inf:
            self._ticks.set_hz(self._chip.timer_hz * is_on)
            self._schedule()
            self._core.timeline.reschedule()

    def _schedule(self) -> None:
        ticks = [channel.expires_at for channel in self._channels if channel.counts_ticks]
        self.due = self._ticks.time_of(min(ticks)) if ticks else math.inf
        is_raised = any(channel.has_expired and channel.has("TIE") for channel in self._channels)
        self._core.nvic.set_line(reg.INTERRUPTS["PIT"], is_raised)
