"""The core's own registers: MPU, caches, the cycle counter, SysTick and the interrupt controller."""

from collections.abc import Callable

from ....firmware_gen.targets import system_registers as reg
from ..events import Reset
from . import systick
from .memory import MPU_REGIONS, Memory
from .nvic import Nvic
from .register_file import RegisterFile
from .timeline import Timeline
from .waiting import Waits

DATA_CACHE_ID = 0xF01FE019
RESET_KEY = 0x05FA
_READ_ONLY = (reg.CPUID.address, reg.CCSIDR.address, reg.MPU_TYPE.address)
_CLEARED_BY_ONES = (reg.CFSR.address, reg.HFSR.address)
_MPU_ALIASES = range(reg.MPU_RASR.address + 4, reg.MPU_RASR.address + 28)


class System(RegisterFile):
    """`remap` says that the MPU has changed, and `changed` that any register has."""

    def __init__(
        self,
        memory: Memory,
        timeline: Timeline,
        nvic: Nvic,
        waits: Waits,
        remap: Callable[[], None],
        changed: Callable[[], None],
    ) -> None:
        super().__init__(reg.NAMED.values())
        self.systick = systick.SysTick(timeline, nvic)
        self._memory, self._timeline, self._nvic, self._waits = memory, timeline, nvic, waits
        self._remap, self._changed = remap, changed
        self._counter_origin = 0
        self.words[reg.CPUID.address] = reg.VIRTUAL_CPUID
        self.words[reg.CCSIDR.address] = DATA_CACHE_ID
        self.set_field(reg.MPU_TYPE, "DREGION", MPU_REGIONS)
        self._on_write(self._set_mpu, reg.MPU_CTRL, reg.MPU_RASR)
        self._on_write(self._set_mpu_base, reg.MPU_RBAR)
        self._on_write(self._show_mpu_region, reg.MPU_RNR)
        self._on_write(self._set_caches, reg.CCR)
        self._on_write(lambda _: timeline.clock.forget_code(), reg.ICIALLU)
        self._on_write(self._restart_counter, reg.DWT_CYCCNT, reg.DWT_CTRL, reg.DEMCR)
        self._on_write(self._control, reg.AIRCR)

    @property
    def fpu_enabled(self) -> bool:
        return bool(self.field(reg.CPACR, "CP10") & self.field(reg.CPACR, "CP11") & 1)

    @property
    def counts_cycles(self) -> bool:
        return bool(self.field(reg.DEMCR, "TRCENA") and self.field(reg.DWT_CTRL, "CYCCNTENA"))

    @property
    def runs_our_code(self) -> bool:
        """Our start-up fills even the reserved vectors, and the flasher leaves VTOR at untouched RAM."""
        table = self.words[reg.VTOR.address]
        return len({self._memory.word(table + 4 * number) for number in range(2, 16)}) == 1

    def read(self, address: int, size: int = 4) -> int:
        if address == reg.DWT_CYCCNT.address:
            self._waits.note_time_read()
            return self._counter()
        if address in systick.ADDRESSES:
            self._waits.note_time_read()
            return self.systick.read(address)
        return (
            self._nvic.read(address, size) if self._nvic.has_register(address) else self._part(address, size)
        )

    def write(self, address: int, value: int, size: int = 4) -> None:
        if address in _MPU_ALIASES:
            address = reg.MPU_RBAR.address + (address - reg.MPU_RBAR.address) % 8
        if address in systick.ADDRESSES:
            self.systick.write(address, value)
        elif self._nvic.has_register(address):
            self._nvic.write(address, value, size)
        elif address & ~3 in _CLEARED_BY_ONES:
            self.words[address & ~3] &= ~(value << 8 * (address & 3))
        elif address not in _READ_ONLY and not self._is_locked(address):
            if address in (reg.DWT_CTRL.address, reg.DEMCR.address):
                self.words[reg.DWT_CYCCNT.address] = self._counter()
            self._store(address & ~3, self._merged(address, value, size))
        self._changed()

    def _is_locked(self, address: int) -> bool:
        """Reports differ on whether the counter needs its key. Teensy's core gives none."""
        is_counter = address in (reg.DWT_CTRL.address, reg.DWT_CYCCNT.address)
        return is_counter and self.words[reg.DWT_LAR.address] != reg.DWT_UNLOCK_KEY and self.runs_our_code

    @property
    def _region(self) -> int:
        return self.words[reg.MPU_RNR.address] % MPU_REGIONS

    def _show_mpu_region(self, _before: int) -> None:
        self.words[reg.MPU_RBAR.address] = self._memory.mpu.bases[self._region] | self._region
        self.words[reg.MPU_RASR.address] = self._memory.mpu.attributes[self._region]

    def _set_mpu_base(self, before: int) -> None:
        if self.field(reg.MPU_RBAR, "VALID"):
            self.words[reg.MPU_RNR.address] = self.field(reg.MPU_RBAR, "REGION")
        self._memory.mpu.bases[self._region] = self.words[reg.MPU_RBAR.address] & ~0x1F
        self._show_mpu_region(before)
        self._remap()

    def _set_mpu(self, _before: int) -> None:
        self._memory.mpu.control = self.words[reg.MPU_CTRL.address]
        self._memory.mpu.attributes[self._region] = self.words[reg.MPU_RASR.address]
        self._remap()

    def _set_caches(self, _before: int) -> None:
        self._timeline.clock.set_caches(bool(self.field(reg.CCR, "IC")), bool(self.field(reg.CCR, "DC")))

    def _counter(self) -> int:
        elapsed = self._timeline.cycles() - self._counter_origin if self.counts_cycles else 0
        return (self.words[reg.DWT_CYCCNT.address] + elapsed) & 0xFFFFFFFF

    def _restart_counter(self, _before: int) -> None:
        self._counter_origin = self._timeline.cycles()

    def _control(self, _before: int) -> None:
        if self.field(reg.AIRCR, "VECTKEY") == RESET_KEY:
            if self.field(reg.AIRCR, "SYSRESETREQ"):
                raise Reset
            self._nvic.grouping = self.field(reg.AIRCR, "PRIGROUP")
        self.words[reg.AIRCR.address] = reg.AIRCR.reset | reg.AIRCR["PRIGROUP"].place(self._nvic.grouping)
